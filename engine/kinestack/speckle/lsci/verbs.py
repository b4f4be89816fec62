"""The verb ``lsci``."""

from typing import get_args

from kinestack.choices import Edges
from kinestack.speckle import options
from kinestack.verbs import Option, Verb
from kinestack.verbs.values import Choice, Flag, Positive, Whole, stretch

WINDOW = Option(
    "window", 7, Whole(1, 999, odd=True), "A window's odd side in pixels; 1 for temporal contrast."
)
DEPTH = Option("depth", 1, stretch(), "A window's length, as 25 or 1s; 1 for spatial contrast.")
EDGES: Option[Edges] = Option(
    "edges",
    "shrink",
    Choice(get_args(Edges)),
    "What a window does at the frame's edge.",
)
EXPOSURE = Option(
    "exposure",
    None,
    Positive(
        unit="s",
        needs_unit=True,
        form="TIME",
        advice="a positive time with its unit, as 5ms or 800us; a function takes seconds",
    ),
    "The camera's exposure, as 5ms, for correlation times.",
)
BETA = Option(
    "beta",
    None,
    Positive(),
    "The corrected K² of a still sample; by default that of a still part of the frame, or 1.",
)

LSCI = Verb(
    "lsci",
    "Map laser speckle contrast, flow and correlation time.",
    run="kinestack.speckle.lsci.run:lsci",
    options=(
        *(WINDOW, DEPTH),
        Option("step", None, stretch(), "From one window to the next; its depth by default."),
        *(EDGES, EXPOSURE, BETA, options.GAIN, options.MODEL),
        Option(
            "keep_stack",
            False,
            Flag(),
            "Write each window's contrast to contrast.tif.",
            flag="--stack",
        ),
        *(*options.REGIONS, options.MASK, options.SATURATION_LEVEL, options.SCREEN),
    ),
    takes=options.TAKEN,
    pages={"speckle.Perfusion": "kinestack.speckle.lsci.page"},
    check=options.check_regions,
    batch="lsci",
    study=("channel",),
)
