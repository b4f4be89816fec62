"""The verb ``flow``."""

import re
from collections.abc import Iterable
from typing import Any, get_args

from kinestack.choices import ConfidenceMeasure, FlowMethod
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Choice, File, Flag, Number, Positive, Value, Whole


class Blocks(Value):
    """A block's frames, rows and columns, with None for a whole axis; or the side of a square."""

    def metavar(self) -> str:
        return "SIZE"

    def wanted(self) -> str:
        return (
            "whole, the side of squares such as 32, or frames, rows and columns such as 16x32x32, "
            "with at least 4 rows and columns"
        )

    def parse(self, text: str) -> Any:
        parts = re.split("[x×]", text.strip().lower())
        sizes = [None if part in ("all", "whole") else int(part) for part in parts]
        return sizes[0] if len(sizes) == 1 else sizes

    def check(self, value: Any) -> tuple[int | None, ...]:
        sizes = list(value) if isinstance(value, Iterable) else [None, value, value]
        kinds = Whole(1), Whole(4), Whole(4)
        return tuple(
            None if s is None else kind.check(s) for s, kind in zip(sizes, kinds, strict=True)
        )


METHODS = get_args(FlowMethod)
"""The names of the methods."""

METHOD: Option[FlowMethod] = Option(
    "method", "dis", Choice(METHODS, form="NAME"), f"{Choice(METHODS).wanted()}."
)
SMOOTHNESS = Option(
    "smoothness",
    1.0,
    Number(1e-3, 1e3),
    "A factor on the method's regularisation; raise it for noise.",
)
PAIRS = Option(
    "pairs", False, Flag(), "The frames are separate pairs, A, B, A, B…, as in particle images."
)
GRID = Option(
    "grid",
    None,
    Whole(2, form="PIXELS"),
    "The spacing of the table of vectors; 16 by default. Giving it lists each field of a film too.",
)
BLOCKS = Option(
    "blocks",
    (None, None, None),
    Blocks(),
    "For the features: whole (the default), squares as 32, or frames×rows×columns as 16x32x32.",
)
CONFIDENCE = Option(
    "confidence",
    None,
    Choice(get_args(ConfidenceMeasure), {"none": None}),
    "What weights the features; none by default.",
)

FLOW = Verb(
    "flow",
    "Write the optical flow, with maps of speed, divergence and curl.",
    run="kinestack.flow.run:flow",
    inputs=(
        shared.argument(
            "recording",
            "A stack or video file, a folder or glob of numbered images, or two or more images.",
            many=True,
        ),
    ),
    options=(
        *(METHOD, SMOOTHNESS, PAIRS, shared.SCREEN),
        Option("mask", None, File(), "A picture that is black at the pixels to leave out."),
        Option(
            "interval",
            None,
            Positive(
                unit="s",
                needs_unit=True,
                form="TIME",
                advice="a positive time with its unit, as 200us; a function takes seconds",
            ),
            "The time between the two frames of a field; by default that of the frame rate.",
        ),
        GRID,
        Option(
            "suffix",
            "h5",
            Choice(("h5", "flo")),
            "One HDF5 file, or a .flo for each field.",
            flag="--format",
        ),
        Option("pictures", False, Flag(), "Write each field as a colour-wheel picture."),
        *(BLOCKS, CONFIDENCE),
    ),
    pages={"flow.motion": "kinestack.flow.page"},
    batch="flow",
    study=(),
)
