"""Sets of principal components, as users write them."""

import re

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError


def parse(text: str, count: int) -> range | str:
    """The name of a class, or the ranks from 0 that a span of components from 1 stands for."""
    text = text.strip().upper()
    if text in ("P1", "P2", "P3"):
        return text
    match = re.fullmatch(r"(?:PC)?(\d+)(\s*[-–]\s*(?:PC)?(\d*))?", text)
    if match is None:
        raise InputError(f"cannot keep {text!r}; give components such as 1-30,35 or 69-, or P3")
    first, last = int(match[1]), int(match[3] or count) if match[2] else int(match[1])
    if not 1 <= first <= last <= count:
        raise InputError(f"cannot keep {text}: the components run upwards from 1 to {count}")
    return range(first - 1, last)


def describe(ranks: NDArray[np.intp]) -> str:
    runs = np.split(ranks + 1, np.flatnonzero(np.diff(ranks) > 1) + 1)
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
