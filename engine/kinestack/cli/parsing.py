"""The texts of options as values. Each kind of value has one syntax, whichever command takes it."""

import re
from collections.abc import Mapping
from typing import Any

from kinestack.errors import InputError

SECONDS = {"min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6}
MICRONS = {"m": 1e6, "cm": 1e4, "mm": 1e3, "um": 1, "µm": 1, "μm": 1, "nm": 1e-3}
BLOCKS = "whole, the side of squares such as 32, or frames, rows and columns such as 16x32x32"


def number(option: str, text: str, example: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} is {text!r}; give a number, as in {example}") from None


def numbers(option: str, text: str, kind: type, example: str) -> tuple[Any, ...]:
    """The numbers in a list such as ``398,512,512`` or ``398x512x512``."""
    try:
        return tuple(kind(part) for part in re.split("[,x×]", text))
    except ValueError:
        raise InputError(f"{option} is {text!r}; give numbers, as in {example}") from None


def quantity(option: str, text: str, units: Mapping[str, float], form: str) -> float:
    """A number times its unit. `units` has the key "" if a bare number will do."""
    match = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\D*)", text.strip())
    if match is None or match[2] not in units:
        raise InputError(f"{option} is {text!r}; give {form}")
    return float(match[1]) * units[match[2]]


def frequencies(option: str, text: str, example: str) -> tuple[float, ...]:
    """Those in ``20,80`` or ``20Hz,80Hz``."""
    return numbers(option, re.sub(r"(?<=[\d.])\s*Hz", "", text, flags=re.I), float, example)


def band(text: str | None) -> tuple[float, ...] | None:
    if text is not None and text.count(",") != 1:
        raise InputError(f"--band is {text!r}; give two frequencies in Hz, as in 20,80")
    return None if text is None else frequencies("--band", text, "20,80")


def names(text: str) -> list[str]:
    """The words in a list such as ``gd, Fujii``."""
    return [name.strip().lower() for name in text.split(",")]


def span(option: str, text: str) -> slice:
    """The slice in a text such as ``0:200``."""
    return _slices(option, text, "0:200")[0]


def region(option: str, text: str) -> tuple[slice, slice]:
    """The rows and columns in a text such as ``110:366,400:656``."""
    rows, columns = _slices(option, text, "110:366,400:656")
    return rows, columns


def blocks(text: str) -> tuple[int | None, ...]:
    """The frames, rows and columns in ``whole``, ``32``, ``16x32x32`` or ``16xallxall``."""
    parts = re.split("[x×]", "all" if text == "whole" else text)
    if len(parts) not in (1, 3) or not all(part == "all" or part.isdecimal() for part in parts):
        raise InputError(f"--blocks is {text!r}; give {BLOCKS}")
    sizes = [None if part == "all" else int(part) for part in parts]
    return tuple(sizes) if len(sizes) == 3 else (None, sizes[0], sizes[0])


def _slices(option: str, text: str, example: str) -> list[slice]:
    parts = text.replace(" ", "").split(",")
    valid = all(re.fullmatch(r"(-?\d+)?(:(-?\d+)?){1,2}", part) for part in parts)
    if not valid or len(parts) != len(example.split(",")):
        raise InputError(f"{option} is {text!r}; write it as in {example}")
    return [slice(*(int(end) if end else None for end in part.split(":"))) for part in parts]
