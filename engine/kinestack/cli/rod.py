"""``kinestack rod``."""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from kinestack.cli.options import Folder, Input, Run


@dataclass(frozen=True)
class Sizes:
    length: Annotated[float, Option(help="The free length, in m.")]
    density: Annotated[float, Option(help="In kg/m³.")]
    diameter: Annotated[float | None, Option(help="Of a round rod, in m.")] = None
    thickness: Annotated[float | None, Option(help="Of a bar, along its motion, in m.")] = None
    length_error: Annotated[float, Option(help="The length's standard error.")] = 0
    density_error: Annotated[float, Option(help="The density's.")] = 0
    section_error: Annotated[float, Option(help="The diameter's or the thickness's.")] = 0
    near: Annotated[float | None, Option(metavar="HZ", help="A guess at the first mode.")] = None


def command(
    recording: Annotated[str, Argument(help="A video or stack, or a .mat, .npy or .wav signal.")],
    out: Folder,
    sizes: Sizes,
    read: Input,
    run: Run,
) -> None:
    """Find Young's modulus of a clamped rod from its vibration."""
    from kinestack.jobs.vibration import rod_modulus

    options = vars(sizes) | read.rate
    summary = rod_modulus(recording, run.output(out), read.reading(), run.running(), **options)
    run.report(summary, out)
