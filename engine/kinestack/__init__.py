"""Analysis of image stacks, on a GPU where there is one and on the CPU otherwise.

Everything is imported on first use, so ``import kinestack`` loads no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kinestack._version import __version__
from kinestack.errors import DeviceError, InputError, RecordingWarning

if TYPE_CHECKING:
    from kinestack import (
        flow,
        io,
        learn,
        magnify,
        pca,
        pyramid,
        sar,
        simulate,
        speckle,
        tensor,
        texture,
        vibration,
    )
    from kinestack.app.batch.running import batch
    from kinestack.app.study.running import study
    from kinestack.io import Stack, open
    from kinestack.results import load

__all__ = [
    "DeviceError",
    "InputError",
    "RecordingWarning",
    "Stack",
    "__version__",
    "batch",
    "flow",
    "io",
    "learn",
    "load",
    "magnify",
    "open",
    "pca",
    "pyramid",
    "sar",
    "simulate",
    "speckle",
    "study",
    "tensor",
    "texture",
    "vibration",
]

_HOMES = {
    "Stack": "io",
    "open": "io",
    "load": "results",
    "batch": "app.batch.running",
    "study": "app.study.running",
}


if not TYPE_CHECKING:  # A type checker would take any misspelt name for a lazy one.

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f"kinestack.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"kinestack.{name}")
        raise AttributeError(f"module 'kinestack' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
