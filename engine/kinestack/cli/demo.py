"""``kinestack demo``."""

from pathlib import Path

from kinestack.cli.options import Folder, Run, Seed, Shape
from kinestack.cli.parsing import numbers


def command(
    *,
    out: Folder = Path("kinestack-demo"),
    shape: Shape = "398,512,512",
    seed: Seed = 0,
    run: Run,
) -> None:
    """Find the relief of a simulated coin under drying paint."""
    from kinestack.jobs.speckle import demo

    size = numbers("--shape", shape, int, "398,512,512")
    run.report(demo(run.output(out), run.running(), size, seed), out)
