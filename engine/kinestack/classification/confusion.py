"""Users' names of classes in figures, and the confusion matrix between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import plots
from kinestack.report.page import Figure

MOST_NAMED = 20

_LONGEST_NAME = 18
_FIRST_UNDRAWN = 0x500
"""The figures' font has Latin, Greek and Cyrillic, which end before this code point."""


def drawn(classes: Sequence[str]) -> list[str]:
    """Labels as figures can show them. One that they cannot goes by its place in the tables."""
    names = []
    for number, name in enumerate(classes, 1):
        fits = name.isprintable() and ord(max(name, default=" ")) < _FIRST_UNDRAWN
        short = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
        names.append(short.replace("$", r"\$") if fits else f"class {number}")
    return names


def confusion(counts: NDArray[Any], classes: Sequence[str], what: str) -> Figure:
    """`counts` has a row for each true class. `what` was counted, and begins the caption."""
    count, shares = len(classes), counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    names = drawn(classes) if count <= MOST_NAMED else []
    longest = max(map(len, names), default=0)
    foot = 0.5 + 0.04 * longest
    height = foot + min(1.5 + 0.2 * count, 5)
    with plots.plot(1, height=height, bottom=foot / height) as sheet:
        axes = sheet.axes[0]
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xlabel="found", ylabel="true")
        slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if longest > 2 else {}
        axes.set_xticks(range(len(names)), names, **slant)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts) if names else ():
            ink = "white" if shares[row, column] > 0.55 else plots.INK
            axes.text(column, row, counts[row, column], color=ink, ha="center", va="center")
    caption = f"{what}. Darker is a larger share of the row, and the order is the table's."
    return Figure("confusion", sheet.image, caption)
