"""One map of a figure, and the ticks of its colour bar, for pictures and vector files alike."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageFont

MISSING, MARKED = (214, 214, 214), (255, 0, 200)
"""The colours of pixels without a value, and of those whose value is not to be trusted."""


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    image: NDArray[Any]
    """(H, W) values, or (H, W, 3) bytes of a picture that is coloured already."""
    limits: tuple[float, float] | None = None
    """The ends of the colour bar; robust ones by default."""
    bar: bool = True
    key: str | None = None
    """The quantity, as ``"gd"`` or ``"P3.gd"``, by which a style can set or share the limits."""
    marked: NDArray[np.bool_] | None = None
    """Pixels that are drawn in magenta, and do not count towards the limits."""
    values: Callable[[], NDArray[Any]] | None = None
    """Gives the map to save as TIFF, if `image` is cropped or smoothed."""
    unit: str = ""
    """What is written under the colour bar."""


def fitted_title(title: str, room: int) -> tuple[str, int]:
    """Return a title and its font's size, shrunk and then shortened to fit so many pixels."""
    size = next((size for size in (30, 26, 22) if font(size).getlength(title) <= room), 20)
    text, kept = title, min(len(title), room) // 2
    while kept > 1 and font(size).getlength(text) > room:
        kept -= 1
        text = f"{title[:kept]}…{title[-kept:]}"
    return text, size


def ticks_for(limits: tuple[float, float], side: int) -> tuple[list[float], list[str]]:
    """As many round values as fit under a colour bar, and their labels."""
    from matplotlib.ticker import MaxNLocator

    low, high = limits
    for bins in (5, 3, 2, 1):
        ticks = MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
        ticks = [float(tick) for tick in ticks if low <= tick <= high] or [low, high]
        labels = [_label(tick, high - low) for tick in ticks]
        if max(map(font(26).getlength, labels)) * len(ticks) <= 0.75 * side:
            break
    return list(ticks), labels


def _label(tick: float, span: float) -> str:
    rounded = round(tick, 3 - int(np.floor(np.log10(span)))) + 0.0
    text = f"{rounded:.12g}"
    if rounded and span >= 1e5:
        text = np.format_float_scientific(rounded, trim="-", exp_digits=1).replace("+", "")
    return text.replace("-", "−")


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
