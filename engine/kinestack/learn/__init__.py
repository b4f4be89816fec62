"""The learned parts of the visual microphone. They need the extra ``learn``; results do not."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from kinestack.errors import missing_extra

if TYPE_CHECKING:
    from kinestack.learn.extension import Extension, train_extension
    from kinestack.learn.microphone import Microphone, train_microphone
    from kinestack.learn.records import ExtendedSound, Training

__all__ = [
    "ExtendedSound",
    "Extension",
    "Microphone",
    "Training",
    "train_extension",
    "train_microphone",
]
_RESULTS = ["ExtendedSound", "Training"]


def _installed() -> bool:
    return all(map(find_spec, ("torch", "safetensors")))


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kinestack.learn' has no attribute {name!r}")
    if name in _RESULTS:
        return getattr(import_module("kinestack.learn.records"), name)
    if not _installed():
        raise missing_extra("learn", "the learned methods need PyTorch and safetensors")
    return getattr(import_module(f"kinestack.learn.{name.removeprefix('train_').lower()}"), name)


def __dir__() -> list[str]:
    # help() and completion fetch every name that is listed.
    return __all__ if _installed() else _RESULTS
