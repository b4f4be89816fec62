"""``kinestack rod``."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from kinestack.cli.options import Folder, Input, Run
from kinestack.cli.parsing import MICRONS, quantity


def _length(text: str) -> Any:
    return Option(metavar="LENGTH", help=text)


@dataclass(frozen=True)
class Sizes:
    length: Annotated[str, _length("The free length, as 55.88cm. A bare number is in m.")]
    density: Annotated[float, Option(help="The material's density, in kg/m³.")]
    diameter: Annotated[str | None, _length("The diameter of a round rod.")] = None
    thickness: Annotated[str | None, _length("The thickness of a bar, along its motion.")] = None
    length_error: Annotated[str, _length("The standard error of the length.")] = "0"
    density_error: Annotated[float, Option(help="The standard error of the density.")] = 0
    section_error: Annotated[str, _length("That of the diameter or the thickness.")] = "0"
    near: Annotated[float | None, Option(metavar="HZ", help="A guess at the first mode.")] = None

    def keywords(self) -> dict[str, Any]:
        metres = {unit: size / 1e6 for unit, size in MICRONS.items()} | {"": 1}
        return vars(self) | {
            name: quantity(f"--{name.replace('_', '-')}", text, metres, "a length, as 3mm or 0.003")
            for name, text in vars(self).items()
            if isinstance(text, str)
        }


def command(
    recording: Annotated[str, Argument(help="A video or stack, or a .mat, .npy or .wav signal.")],
    out: Folder,
    sizes: Sizes,
    read: Input,
    run: Run,
) -> None:
    """Find Young's modulus of a clamped rod from its vibration."""
    from kinestack.jobs.vibration import rod_modulus

    options = sizes.keywords() | read.rate
    summary = rod_modulus(recording, run.output(out), read.reading(), run.running(), **options)
    run.report(summary, out)
