"""The verb ``segment``."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kinestack.errors import InputError
from kinestack.speckle import options
from kinestack.speckle.classes.verbs import CLASSES
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Whole

MOST_REGIONS = 16
COUNT = Option("count", None, Whole(1, MOST_REGIONS), "The number of regions; found by default.")

_EXAMPLES = (
    replace(
        options.REGIONS[0],
        help="A rectangle of the whole frame that shows what one region is like; repeat it.",
    ),
    replace(
        options.REGIONS[1],
        help="A few painted places of each region to learn from: a picture, or Fiji's ROIs.",
    ),
)


def _check(values: Mapping[str, Any]) -> None:
    options.check_regions(values)
    if values["count"] is not None and (values["regions"] or values["labels"]) is not None:
        raise InputError("the painted regions set their own number; leave out --count")


SEGMENT = Verb(
    "segment",
    "Find regions of like speckle activity, with their areas and levels.",
    run="kinestack.speckle.segmentation.run:segment",
    inputs=[
        replace(
            shared.RECORDING,
            help="A recording, or the output folder of an earlier speckle or lsci.",
        )
    ],
    options=(
        *(COUNT, *_EXAMPLES, options.MASK, CLASSES),
        *(options.GAIN, options.SATURATION_LEVEL, options.SCREEN),
    ),
    takes=options.TAKEN,
    pages={"speckle.Segmentation": "kinestack.speckle.segmentation.page"},
    check=_check,
    batch="segment",
    study=("channel", "frames", "classes", "count"),
)
