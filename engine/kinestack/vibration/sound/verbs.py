"""The verb ``sound``."""

from collections.abc import Mapping
from typing import Any, get_args

from kinestack.choices import SoundMethod
from kinestack.errors import InputError
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Choice, File, Flag, Number
from kinestack.vibration.verbs import LINE_DELAY, REGION

WEIGHTS = "weights.safetensors"
"""A network's file in the folder of its training."""

METHOD: Option[SoundMethod] = Option(
    "method",
    "phase",
    Choice(get_args(SoundMethod)),
    "Local phase, or mean intensity as a plain baseline.",
)
HIGHPASS = Option(
    "highpass",
    None,
    Number(0, unit="Hz", form="HZ"),
    "The lowest frequency kept; at most 50 by default.",
)
DENOISE = Option("denoise", True, Flag(), "Clean the sound by spectral subtraction.")


def _check(values: Mapping[str, Any]) -> None:
    if values["microphone"] and (values["method"] != METHOD.default or values["line_delay"]):
        raise InputError("--microphone does not go with --method or --line-delay; give one")


SOUND = Verb(
    "sound",
    "Recover the sound that shakes a filmed object.",
    run="kinestack.vibration.sound.run:sound",
    options=(
        *(METHOD, LINE_DELAY, HIGHPASS, DENOISE),
        Option(
            "microphone",
            None,
            File(inside=WEIGHTS),
            "Measure the motion with a network from kinestack train microphone.",
        ),
        Option(
            "extension",
            None,
            File(inside=WEIGHTS),
            "Also guess the higher band, with a network from kinestack train extension.",
        ),
        *(shared.LEVELS, shared.ORIENTATIONS, REGION, shared.SCREEN),
    ),
    pages=dict.fromkeys(
        ("vibration.Sound", "learn.ExtendedSound"), "kinestack.vibration.sound.page"
    ),
    check=_check,
    batch="sound",
)
