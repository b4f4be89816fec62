"""The errors and warnings that kinestack raises on purpose."""

import math
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Integral, Real


class InputError(ValueError):
    """Data or an option cannot be used. The message names the cause and the remedy."""


class DeviceError(RuntimeError):
    """The requested device cannot be used. The message names the cause and the remedy."""


class RecordingWarning(UserWarning):
    """A recording has a flaw that changes what a result means. The result's notes say the same."""


_listener: ContextVar[Callable[[Iterable[str]], object] | None] = ContextVar(
    "listener", default=None
)


@contextmanager
def noting_findings(listener: Callable[[Iterable[str]], object]) -> Iterator[None]:
    """Within this block, hand findings to `listener` instead of warning of them."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def warn_of_recording(findings: Iterable[str]) -> None:
    """Give a `RecordingWarning` for each finding, at the line that called into kinestack."""
    if (listener := _listener.get()) is not None:
        listener(findings)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("kinestack."):
        frame, level = frame.f_back, level + 1
    for finding in findings:
        warnings.warn(finding, RecordingWarning, stacklevel=level)


def positive(name: str, value: object) -> float:
    """The option `name` as a float, if it is a positive and finite number."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} is {value!r}; give a positive number")
    return float(value)


def whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    """The option `name` as an int, if it is a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"from {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} is {value!r}; give a whole number {span}")
    return int(value)


def missing_extra(extra: str, need: str) -> InputError:
    """The error for a `need` that the optional dependencies `extra` would meet."""
    from importlib import metadata

    remedy = f'in kinestack\'s folder, run pip install ".[{extra}]"'
    with suppress(metadata.PackageNotFoundError):
        # An install from a wheel or a git URL has no folder, and no index has this project.
        listed = (line.partition(";") for line in metadata.requires("kinestack") or ())
        own = [name for name, _, marker in listed if re.search(f"extra == .{extra}\\W", marker)]
        if own:
            names = " ".join(f'"{name.strip()}"' for name in own)
            remedy = f"run pip install {names}; or, {remedy}"
    return InputError(f"{need}; {remedy}")
