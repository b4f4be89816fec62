"""The verb ``texture``."""

from collections.abc import Mapping
from typing import Any, get_args

from kinestack.choices import LeftOut, TextureClassifier
from kinestack.classification.options import GROUP
from kinestack.errors import InputError
from kinestack.flow import verbs as flow
from kinestack.verbs import Option, Verb, changed, shared
from kinestack.verbs.values import Choice, Flag, Several, Value


def _compared(option: Option[Any], default: Any) -> Option[Any]:
    kind = Several(option.kind, form=f"{option.metavar},…")
    return Option(option.name, default, kind, f"{option.help} Several are compared.")


LEAVE_OUT: Option[LeftOut] = Option(
    "leave_out",
    "group",
    Choice(get_args(LeftOut)),
    "What the evaluation leaves out: each clip or named group, or each block, which flatters.",
)
CLASSIFIERS = get_args(TextureClassifier)[1:]
"""From the simplest, which wins a tie."""
CLASSIFIER: Option[TextureClassifier] = Option(
    "classifier",
    "auto",
    Choice(("auto", *CLASSIFIERS)),
    "What tells the classes apart; auto chooses inside the training clips.",
)
RESAMPLE = Option(
    "resample",
    True,
    Flag(),
    "Bring the clips to one scale and frame rate.",
    flag="--resample/--no-resample",
)
_TRAINING = (
    *(_compared(option, (option.default,)) for option in (flow.METHOD, flow.CONFIDENCE)),
    Option(
        "features", None, Several(Value(), form="NAME,…"), "The features to use; all by default."
    ),
    CLASSIFIER,
    LEAVE_OUT,
    GROUP,
)


def _check(values: Mapping[str, Any]) -> None:
    if values["model"] and (changed(_TRAINING, values) or len(values["blocks"] or ()) > 1):
        raise InputError("a model fixes how clips are described; give at most one --blocks")


TEXTURE = Verb(
    "texture",
    "Recognise clips by their motion: evaluate and save a model, or apply one.",
    run="kinestack.texture.run:texture",
    inputs=[
        shared.argument(
            "clips",
            "A folder with a folder for each class, or a table with the columns file, label and "
            "perhaps group. With --model: the clips to classify, or folders of them.",
            many=True,
        )
    ],
    options=(shared.MODEL, _compared(flow.BLOCKS, None), RESAMPLE, shared.SCREEN, *_TRAINING),
    pages={
        "texture.model": "kinestack.texture.page",
        "texture.classification": "kinestack.texture.labels_page",
        "texture.classifications": "kinestack.texture.labels_page",
    },
    check=_check,
)
