"""The verb ``activity``."""

from dataclasses import replace

from kinestack.speckle import options
from kinestack.verbs import Option, Verb
from kinestack.verbs.values import Flag, stretch

NAMES = replace(options.NAMES, default=(options.DECORRELATION, "avd"))
MAPS = Option(
    "maps", True, Flag(), "Keep each window's maps, or only the curves.", flag="--movie/--no-movie"
)


def default_window(frames: int) -> int:
    """Return the frames in a window of a recording that has so many."""
    return max(min(frames, 4), frames // 10)


ACTIVITY = Verb(
    "activity",
    "Follow speckle activity over time, as for drying or germination.",
    run="kinestack.speckle.activity.run:activity",
    options=(
        Option(
            "window", None, stretch(), "A window's length, as 32 or 2s; by default a tenth of all."
        ),
        Option("step", None, stretch(), "From one window to the next; half a window by default."),
        *(MAPS, *options.REGIONS, options.MASK, options.SATURATION_LEVEL, options.SCREEN, NAMES),
        *(each for each in options.OF_DESCRIPTORS if each.name != options.LASCA_FRAME.name),
    ),
    takes=options.TAKEN,
    pages={"speckle.Timeline": "kinestack.speckle.activity.page"},
    check=options.check_regions,
    batch="activity",
    study=("channel", "window"),
)
