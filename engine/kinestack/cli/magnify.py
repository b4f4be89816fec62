"""``kinestack magnify``."""

from typing import Annotated, Any, Literal

from typer import Option

from kinestack.cli.options import Folder, Input, Recording, Run, numbers
from kinestack.cli.options import region as parse_region


def command(
    *,
    recording: Recording,
    out: Folder,
    method: Annotated[str, Option(help="phase, riesz, eulerian or large-motion.")] = "phase",
    band: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="In Hz; around the strongest mode otherwise.")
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
        float | None, Option(metavar="RATE", help="The video's; real time up to 60 fps, or 30.")
    ] = None,
    levels: Annotated[int | None, Option(help="Octaves; five, or as many as fit.")] = None,
    orientations: Annotated[int | None, Option(help="Steerable bands in each octave; 4.")] = None,
    smoothing: Annotated[
        int | None, Option(help="How often phases are blurred; 1. Raise it for noise.")
    ] = None,
    amplify: Annotated[str | None, Option(help="For eulerian: motion, or colour.")] = None,
    amplitude: Annotated[
        float | None, Option(help="For eulerian: the motion in pixels, which limits the gain.")
    ] = None,
    region: Annotated[
        str | None,
        Option(metavar="R0:R1,C0:C1", help="For large-motion: the object in the first frame."),
    ] = None,
    model: Annotated[str | None, Option(help="For large-motion: translation, or affine.")] = None,
    read: Input,
    run: Run,
) -> None:
    """Write a video in which small motions, or changes of colour, are large enough to see."""
    from kinestack.jobs.magnification import magnify

    own: dict[str, Any] = {
        "band": None if band is None else numbers("--band", band, float, "120,136"),
        "playback": playback,
        "levels": levels,
        "orientations": orientations,
        "smoothing": smoothing,
        "amplify": amplify,
        "amplitude": amplitude,
        "region": None if region is None else parse_region("--region", region),
        "model": model,
    }
    own = {name: value for name, value in own.items() if value is not None} | read.rate
    own |= {"method": method, "gain": gain, "suffix": suffix, "side_by_side": side_by_side}
    run.report(magnify(recording, run.output(out), read.reading(), run.running(), **own), out)
