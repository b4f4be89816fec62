"""The verb ``fabric``."""

from collections.abc import Mapping
from typing import Any, get_args

from kinestack.choices import Regression
from kinestack.errors import InputError
from kinestack.verbs import Option, Verb, changed, shared
from kinestack.verbs.values import Choice, Text, Whole

METHOD: Option[Regression] = Option(
    "method", "pls", Choice(get_args(Regression)), "Partial least squares, or principal components."
)
COMPONENTS = Option(
    "components", None, Whole(1), "The model's components; by default the best number."
)
_TRAINING = (
    Option(
        "name",
        "stiffness",
        Text(form="NAME"),
        "The table's column to learn, such as area_weight.",
        flag="--property",
    ),
    *(METHOD, COMPONENTS),
)


def _check(values: Mapping[str, Any]) -> None:
    if values["model"] is not None and changed(_TRAINING, values):
        raise InputError("a model fixes --property, --method and --components; leave them out")


FABRIC = Verb(
    "fabric",
    "Learn a fabric's stiffness or area weight from its motion, or predict it.",
    run="kinestack.vibration.fabric.run:fabric",
    inputs=[
        shared.argument(
            "clips", "A table of clips to train on; or, with --model, new clips.", many=True
        )
    ],
    options=(shared.MODEL, *_TRAINING),
    pages={
        "vibration.FabricModel": "kinestack.vibration.fabric.page",
        "vibration.FabricPrediction": "kinestack.vibration.fabric.prediction_page",
    },
    check=_check,
)
