"""Maps side by side, each with a title and a colour bar.

They are drawn straight into a palette image. That keeps each pixel of a map, at a third of the
bytes and a tenth of the time of a Matplotlib figure.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from kinestack.backend import host

ROBUST = (1, 99)
"""The percentiles between which colours run."""

_GAP = 36
_TITLE = 54
_BAR = 20
_FOOT = 84
_GREYS = 32
"""Palette entries for the paper, text and missing pixels; the colour map has the rest."""
_COLOURS = 256 - _GREYS
_MISSING = 26
_PERCENTILE_SAMPLES = 2**16


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    image: NDArray[Any]
    """(H, W) values, or (H, W, 3) bytes of a picture that is coloured already."""
    limits: tuple[float, float] | None = None
    """The ends of the colour bar; robust ones by default."""
    bar: bool = True


def finite_values(image: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """An image's finite values in parts, none of them empty or large."""
    for band in host.bands(image):
        if (values := image[band][np.isfinite(image[band])]).size:
            yield values


def robust_limits(image: NDArray[Any], centred: bool = False) -> tuple[float, float] | None:
    """The ends of a colour bar that outliers do not move; None if no pixel is finite."""
    count = sum(np.count_nonzero(np.isfinite(image[band])) for band in host.bands(image))
    if not count:
        return None
    stride = count // _PERCENTILE_SAMPLES | 1
    sample = np.concatenate([values[::stride].astype(float) for values in finite_values(image)])
    low, high = np.percentile(sample, ROBUST)
    if low == high:
        ends = [float(end) for part in finite_values(image) for end in (part.min(), part.max())]
        low, high = min(ends), max(ends)
    if centred:
        high = max(abs(low), abs(high))
        low = -high
    margin = 0.0 if high - low > 1e-9 * abs(high) else 0.1 * abs(high) or 1.0
    return float(low - margin), float(high + margin)


def strip(
    panels: Sequence[Panel], colours: str = "viridis", *, centred: bool = False, side: int = 512
) -> Image.Image:
    """One row of panels, `side` pixels wide each, whose maps share a shape.

    With `centred`, zero takes the middle colour.
    """
    rows, columns = panels[0].image.shape[:2]
    scale = side / max(rows, columns)
    size = max(_BAR, round(columns * scale)), max(_BAR, round(rows * scale))
    foot = _FOOT if any(panel.bar for panel in panels) else _GAP // 2
    sheet = Image.new("L", (len(panels) * (side + _GAP), _TITLE + size[1] + foot), 255)
    draw = ImageDraw.Draw(sheet)
    patches, pictures = [], []
    for index, panel in enumerate(panels):
        left = _GAP // 2 + index * (side + _GAP)
        middle, bottom = left + side // 2, _TITLE + size[1]
        draw.text((middle, _TITLE - 14), panel.title, 0, _font(30), anchor="ms")
        limits = panel.limits or robust_limits(panel.image, centred)
        if limits is None:
            draw.text((middle, _TITLE + size[1] // 2), "undefined", 110, _font(26), anchor="mm")
            continue
        corner = middle - size[0] // 2, _TITLE
        if panel.image.ndim == 3:
            pictures.append((Image.fromarray(panel.image).resize(size), corner))
        else:
            patches.append((_indexed(panel.image, limits, size), corner))
        if panel.bar:
            ramp = np.linspace(0, 1, side)[None]
            patches.append((_indexed(ramp, (0, 1), (side, _BAR)), (left, bottom + 10)))
            _draw_ticks(draw, limits, left, bottom + 10 + _BAR, side)

    sheet = sheet.point(lambda grey: grey * _GREYS // 256)
    for patch, corner in patches:
        sheet.paste(patch, corner)
    greys = np.linspace(0, 255, _GREYS).round().astype(np.uint8).repeat(3)
    shades = matplotlib.colormaps[colours](np.linspace(0, 1, _COLOURS), bytes=True)[:, :3]
    sheet.putpalette(greys.tobytes() + shades.tobytes())
    sheet = sheet.convert("RGB") if pictures else sheet
    for picture, corner in pictures:
        sheet.paste(picture, corner)
    return sheet


def _indexed(
    image: NDArray[Any], limits: tuple[float, float], size: tuple[int, int]
) -> Image.Image:
    shrinks = size[0] < image.shape[1] or size[1] < image.shape[0]
    method = Image.Resampling.BOX if shrinks else Image.Resampling.NEAREST

    def resized(layer: NDArray[Any], height: int) -> NDArray[Any]:
        picture = Image.fromarray(layer.astype(np.float32, copy=False))
        return np.asarray(picture.resize((size[0], height), method))

    narrowed = []
    for band in host.bands(image):
        shares = ((image[band] - np.float64(limits[0])) / (limits[1] - limits[0])).clip(0, 1)
        known = ~np.isnan(shares)
        narrowed.append([resized(part, len(part)) for part in (np.where(known, shares, 0), known)])
    total, weight = (resized(np.vstack(parts), size[1]) for parts in zip(*narrowed, strict=True))
    levels = np.rint(total / np.maximum(weight, 1e-6) * (_COLOURS - 1)) + _GREYS
    return Image.fromarray(np.where(weight > 1e-6, levels, _MISSING).astype(np.uint8))


def _draw_ticks(
    draw: ImageDraw.ImageDraw, limits: tuple[float, float], left: int, top: int, side: int
) -> None:
    low, high = limits
    font = _font(26)
    for bins in (5, 3, 2, 1):
        ticks = MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
        ticks = [float(tick) for tick in ticks if low <= tick <= high] or [low, high]
        labels = [_label(tick, high - low) for tick in ticks]
        widths = [font.getlength(label) for label in labels]
        if max(widths) * len(ticks) <= 0.75 * side:
            break
    for tick, label, width in zip(ticks, labels, widths, strict=True):
        x = left + round((tick - low) / (high - low) * (side - 2))
        draw.line([(x, top), (x, top + 8)], 0, 2)
        # A label at either end may reach into the gap, but not as far as its neighbour's.
        reach = width / 2 - _GAP / 3
        draw.text((np.clip(x, left + reach, left + side - reach), top + 12), label, 0, font, "mt")


def _label(tick: float, span: float) -> str:
    rounded = round(tick, 3 - int(np.floor(np.log10(span)))) + 0.0
    text = f"{rounded:.12g}"
    if rounded and span >= 1e5:
        text = np.format_float_scientific(rounded, trim="-", exp_digits=1).replace("+", "")
    return text.replace("-", "−")


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
