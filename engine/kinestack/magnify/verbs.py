"""The verb ``magnify``."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args

from kinestack.choices import Amplified, MagnifyMethod, MotionModel
from kinestack.errors import InputError
from kinestack.verbs import Option, Verb, changed, shared
from kinestack.verbs.values import Choice, Flag, Number, Positive, Rectangle, Whole
from kinestack.vibration import verbs as vibration

METHODS = {
    "phase": ("orientations", "smoothing"),
    "riesz": ("smoothing",),
    "eulerian": ("amplify", "amplitude"),
    "large-motion": ("region", "model", "orientations", "smoothing"),
}
"""Each method's own options."""
COMMON = "band", "at", "gain", "fps", "levels"

METHOD: Option[MagnifyMethod] = Option(
    "method",
    "phase",
    Choice(tuple(METHODS), {"large_motion": "large-motion"}),
    "How the change is measured.",
)
BAND = replace(vibration.BAND, help="What to magnify, in Hz; by default around the best mode.")
AT = Option(
    "at", None, Positive(unit="Hz", form="HZ"), "A frequency to magnify, in place of a band."
)
GAIN = Option(
    "gain",
    None,
    Number(-1, 1e6),
    "Motion in the band grows by 1 + this factor; by default as far as keeps the picture whole.",
)
SMOOTHING = Option(
    "smoothing", 1, Whole(0, 100), "How often phases are blurred. Raise it for noise."
)
AMPLIFY: Option[Amplified] = Option(
    "amplify",
    "motion",
    Choice(("motion", "colour"), {"color": "colour"}),
    "For eulerian: what to enlarge.",
)
MODEL: Option[MotionModel] = Option(
    "model",
    "translation",
    Choice(get_args(MotionModel)),
    "For large-motion: how the object travels.",
)
OF_METHODS: tuple[Option[Any], ...] = (
    *(BAND, AT, GAIN),
    replace(shared.LEVELS, help="The pyramid's octaves; by default 5, or as many as fit."),
    *(shared.ORIENTATIONS, SMOOTHING, AMPLIFY),
    Option(
        "amplitude", None, Positive(), "For eulerian: the motion in pixels, which limits the gain."
    ),
    Option(
        "region",
        None,
        Rectangle(),
        "For large-motion: the object, as a rectangle of the whole first frame.",
    ),
    MODEL,
)


def require_taken(method: str, names: Iterable[str]) -> None:
    """Refuse an option that belongs to another method."""
    for name in sorted(set(names) - {*COMMON, *METHODS[method]}):
        takers = " or ".join(other for other, own in METHODS.items() if name in own)
        remedy = f"leave it out, or use the method {takers}" if takers else "check its spelling"
        raise InputError(f"{name} is not an option of the method {method}; {remedy}")


def _check(values: Mapping[str, Any]) -> None:
    require_taken(values["method"], changed(OF_METHODS, values))


MAGNIFY = Verb(
    "magnify",
    "Write a video in which small motions, or changes of colour, are large enough to see.",
    run="kinestack.magnify.run:magnify",
    options=(
        *(METHOD, *OF_METHODS, shared.SCREEN),
        Option(
            "suffix",
            "mp4",
            Choice(("mp4", "mkv", "h5", "npy", "tif")),
            "An mp4 for players; the others are lossless.",
            flag="--format",
        ),
        Option("side_by_side", False, Flag(), "Put the original to the left of each frame."),
        Option(
            "playback",
            None,
            Positive(form="RATE"),
            "The video's rate; by default real time up to 60 fps, else 30.",
        ),
    ),
    pages={"magnify.Magnification": "kinestack.magnify.page"},
    check=_check,
    batch="magnify",
)
