"""``kinestack demo``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from kinestack.cli.options import Folder, Run, Shape, numbers


def command(
    *,
    out: Folder = Path("kinestack-demo"),
    shape: Shape = "398,512,512",
    seed: Annotated[int, Option(min=0, help="Another seed gives other speckle.")] = 0,
    run: Run,
) -> None:
    """Find the relief of a simulated coin under drying paint."""
    from kinestack.jobs.speckle import demo

    size = numbers("--shape", shape, int, "398,512,512")
    run.report(demo(run.output(out), run.running(), size, seed), out)
