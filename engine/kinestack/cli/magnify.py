"""``kinestack magnify``."""

from typing import Annotated, Any, Literal

from typer import Option

from kinestack.cli import parsing
from kinestack.cli.options import Folder, Input, Recording, Run


def command(
    *,
    recording: Recording,
    out: Folder,
    method: Annotated[
        str, Option(metavar="NAME", help="phase, riesz, eulerian or large-motion.")
    ] = "phase",
    band: Annotated[
        str | None,
        Option(
            metavar="LOW,HIGH", help="What to magnify, in Hz; by default around the strongest mode."
        ),
    ] = None,
    gain: Annotated[float, Option(help="Motion in the band grows by 1 + this factor.")] = 20,
    suffix: Annotated[
        Literal["mp4", "mkv", "h5", "npy", "tif"],
        Option("--format", help="An mp4 for players; the others are lossless."),
    ] = "mp4",
    side_by_side: Annotated[
        bool, Option("--side-by-side", help="Put the original to the left of each frame.")
    ] = False,
    playback: Annotated[
        float | None,
        Option(
            metavar="RATE", help="The video's rate; by default real time up to 60 fps, else 30."
        ),
    ] = None,
    levels: Annotated[
        int | None, Option(help="The pyramid's octaves; by default 5, or as many as fit.")
    ] = None,
    orientations: Annotated[
        int | None, Option(help="Oriented bands in each octave; 4 by default.")
    ] = None,
    smoothing: Annotated[
        int | None, Option(help="How often phases are blurred; 1 by default. Raise it for noise.")
    ] = None,
    amplify: Annotated[
        str | None,
        Option(metavar="motion|colour", help="For eulerian: what to enlarge; motion by default."),
    ] = None,
    amplitude: Annotated[
        float | None, Option(help="For eulerian: the motion in pixels, which limits the gain.")
    ] = None,
    region: Annotated[
        str | None,
        Option(
            metavar="R0:R1,C0:C1",
            help="For large-motion: the object, as a rectangle of the whole first frame.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="translation|affine",
            help="For large-motion: how the object travels; translation by default.",
        ),
    ] = None,
    read: Input,
    run: Run,
) -> None:
    """Write a video in which small motions, or changes of colour, are large enough to see."""
    from kinestack.jobs.magnification import magnify

    own: dict[str, Any] = {
        "band": parsing.band(band),
        "playback": playback,
        "levels": levels,
        "orientations": orientations,
        "smoothing": smoothing,
        "amplify": amplify,
        "amplitude": amplitude,
        "region": None if region is None else parsing.region("--region", region),
        "model": model,
    }
    own = {name: value for name, value in own.items() if value is not None} | read.rate
    own |= {"method": method, "gain": gain, "suffix": suffix, "side_by_side": side_by_side}
    run.report(magnify(recording, run.output(out), read.reading(), run.running(), **own), out)
