"""``kinestack sar segment``, ``merge``, ``texseg`` and ``colseg``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from typer import Argument, Option

from kinestack.cli.commands import group, register
from kinestack.cli.options import Folder, Input, Run, Seed

_PFA = "The false-alarm rate: the chance that equal regions stay apart."

Images = Annotated[
    list[str], Argument(help="An image; or its dates, as files, a folder or a glob.")
]
Labels = Annotated[
    Path, Option(metavar="FILE", help="A raster of labels, or the folder of an earlier run.")
]
Looks = Annotated[float | None, Option(help="The looks of one pixel; estimated by default.")]
Correlation = Annotated[
    float | None,
    Option(help="The speckle's autocorrelation, summed over all lags; estimated by default."),
]


@dataclass(frozen=True)
class Pixels:
    scale: Annotated[
        str | None,
        Option(help="intensity, amplitude or db, for real pixels; scattering, for complex bands."),
    ] = None
    nodata: Annotated[float | None, Option(help="A further value for missing pixels.")] = None
    polygons: Annotated[bool, Option(help="Write the regions' outlines as GeoJSON.")] = True


@dataclass(frozen=True)
class Annealing:
    heading: ClassVar = "Annealing"

    preset: Annotated[
        Literal["fast", "default", "sensitive"],
        Option(help="Sets the defaults of the options below."),
    ] = "default"
    pfa: Annotated[float | None, Option(help=_PFA)] = None
    region_size: Annotated[int | None, Option(help="The pixels of each first rectangle.")] = None
    shape: Annotated[float | None, Option(help="Smaller values give smoother boundaries.")] = None
    cooling: Annotated[float | None, Option(help="The temperature's factor for each sweep.")] = None
    stopping: Annotated[float | None, Option(help="The last temperature; the first is 1.")] = None
    rounds: Annotated[int | None, Option(help="The rounds of annealing and merging.")] = None
    merge: Annotated[bool, Option(help="Merge, or keep the raw regions of one anneal.")] = True
    seed: Seed = 0


def segment(
    *,
    images: Images,
    out: Folder,
    pixels: Pixels,
    looks: Looks = None,
    correlation: Correlation = None,
    annealing: Annealing,
    read: Input,
    run: Run,
) -> None:
    """Cut a radar scene into regions of constant backscatter."""
    options = vars(pixels) | vars(annealing)
    _start("segment", images, out, read, run, looks=looks, correlation=correlation, **options)


def merge(
    *,
    images: Images,
    labels: Labels,
    out: Folder,
    pixels: Pixels,
    pfa: Annotated[float, Option(help=_PFA)] = 1e-3,
    absolute: Annotated[
        float | None, Option(metavar="DB", help="Also join means less than this far apart.")
    ] = None,
    annealed: Annotated[
        bool | None,
        Option(
            "--annealed/--fixed",
            help="Whether segment drew the labels; by default their file says.",
        ),
    ] = None,
    looks: Looks = None,
    correlation: Correlation = None,
    read: Input,
    run: Run,
) -> None:
    """Join neighbouring regions that do not differ significantly."""
    options = {"labels": labels, "pfa": pfa, "absolute": absolute, "annealed": annealed}
    speckle = {"looks": looks, "correlation": correlation}
    _start("merge", images, out, read, run, **options, **speckle, **vars(pixels))


def texseg(
    *,
    images: Images,
    out: Folder,
    pixels: Pixels,
    measure: Annotated[
        Literal["blacknell-tough", "log"], Option(help="The measure of texture.")
    ] = "blacknell-tough",
    correlation: Correlation = None,
    annealing: Annealing,
    read: Input,
    run: Run,
) -> None:
    """Cut a radar scene into regions of constant texture."""
    options = vars(pixels) | vars(annealing)
    _start("texseg", images, out, read, run, measure=measure, correlation=correlation, **options)


def colseg(
    *,
    images: Images,
    labels: Labels,
    out: Folder,
    pixels: Pixels,
    by: Annotated[
        Literal["mean", "blacknell-tough", "log", "order", "contrast"],
        Option(help="The statistic to paint."),
    ] = "mean",
    read: Input,
    run: Run,
) -> None:
    """Paint regions with their mean, texture, gamma order or contrast."""
    _start("colseg", images, out, read, run, labels=labels, by=by, **vars(pixels))


def _start(verb: str, images: list[str], out: Path, read: Input, run: Run, **options: Any) -> None:
    from kinestack.jobs import sar

    given = {name: value for name, value in options.items() if value is not None}
    job = getattr(sar, verb)
    run.report(job(images, run.output(out), read.reading(), run.running(), **given), out)


app = group("Cut radar scenes into regions.")
for _command in (segment, merge, texseg, colseg):
    register(app, _command.__name__, _command)
