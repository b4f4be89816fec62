"""Maps side by side, each with a title and a colour bar.

They are drawn straight into a palette image. That keeps each pixel of a map, at a third of the
bytes and a tenth of the time of a Matplotlib figure.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from kinestack.backend import host
from kinestack.report import plots, style, vector
from kinestack.report.page import GRAINY, VALUES, VECTOR
from kinestack.report.panel import MARKED, Panel, fitted_title, font, ticks_for

LEVELS = "viridis"
"""The colour map of levels, unless the style has another."""
ROBUST = (1, 99)
"""The percentiles between which colours run."""

_GAP = 36
_TITLE = 54
_BAR = 20
_FOOT = 84
_UNIT = 30
_GREYS = 32
"""Palette entries for the paper, text and missing pixels; the colour map has the rest."""
_COLOURS = 255 - _GREYS
_MARKED = 255
_MISSING = 26
_PERCENTILE_SAMPLES = 2**16


def unmarked(image: NDArray[Any], marked: NDArray[np.bool_] | None) -> NDArray[Any]:
    """The image with NaN for its marked pixels."""
    return image if marked is None else np.where(marked, np.nan, image)


def bounding_box(mask: NDArray[np.bool_] | None) -> tuple[slice, slice]:
    """The rows and columns that hold the pixels used."""
    if mask is None:
        return slice(None), slice(None)
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def finite_values(
    image: NDArray[Any], without: NDArray[np.bool_] | None = None
) -> Iterator[NDArray[Any]]:
    """An image's finite values in parts, none of them empty or large."""
    for band in host.bands(image):
        counted = _counted(image, without, band)
        if (values := image[band].ravel() if counted.all() else image[band][counted]).size:
            yield values


def _counted(image: NDArray[Any], without: NDArray[np.bool_] | None, band: slice) -> Any:
    return np.isfinite(image[band]) if without is None else np.isfinite(image[band]) > without[band]


def robust_limits(
    image: NDArray[Any], centred: bool = False, without: NDArray[np.bool_] | None = None
) -> tuple[float, float] | None:
    """The ends of a colour bar that outliers do not move; None if no pixel is finite."""
    count = sum(np.count_nonzero(_counted(image, without, band)) for band in host.bands(image))
    if not count:
        return None
    stride = count // _PERCENTILE_SAMPLES | 1
    sample = np.concatenate([values[::stride].copy() for values in finite_values(image, without)])
    # Sorting is vectorised, and several times as fast as the selection in np.percentile.
    sample.sort()
    places = np.multiply(ROBUST, (len(sample) - 1) / 100)
    below, above = (sample[to(places).astype(int)].astype(float) for to in (np.floor, np.ceil))
    low, high = below + (above - below) * (places % 1)
    if low == high:
        ends = [
            float(end) for part in finite_values(image, without) for end in (part.min(), part.max())
        ]
        low, high = min(ends), max(ends)
    if centred:
        high = max(abs(low), abs(high))
        low = -high
    margin = 0.0 if high - low > 1e-9 * abs(high) else 0.1 * abs(high) or 1.0
    return float(low - margin), float(high + margin)


def strip(
    panels: Sequence[Panel],
    colours: str = LEVELS,
    *,
    centred: bool = False,
    side: int = 512,
    step: float | None = 1,
) -> Image.Image:
    """One row of panels, `side` pixels wide each, whose maps share a shape.

    With `centred`, zero takes the middle colour. `step` is as in `Style.scale_bar`.
    """
    return grid([panels], colours, centred=centred, side=side, step=step)


def grid(
    lines: Sequence[Sequence[Panel]],
    colours: str = LEVELS,
    *,
    centred: bool = False,
    side: int = 512,
    step: float | None = 1,
) -> Image.Image:
    """Return several rows of panels as one picture. The options are those of `strip`."""
    look = style.current()
    colours = look.colours or colours if colours == LEVELS else colours
    lines = [_with_limits(line, centred, look) for line in lines]
    scale_bar = look.scale_bar(lines[0][0].image.shape[1], step)
    sheet = _stacked([_row(line, colours, side, scale_bar) for line in lines])
    if look.vector:
        sheet.info[VECTOR] = vector.grid(lines, colours, side, scale_bar, look.vector)
    if look.tiff and (maps := [p for line in lines for p in line if p.key is not None]):
        sheet.info[VALUES] = lambda: {p.title: p.values() if p.values else p.image for p in maps}
    return sheet


def _stacked(rows: list[Image.Image]) -> Image.Image:
    """Return rows of maps, which share a palette, one below the other."""
    if len(rows) == 1:
        return rows[0]
    size = max(row.width for row in rows), sum(row.height for row in rows)
    sheet = rows[0].crop((0, 0, *size))
    sheet.paste(_GREYS - 1 if sheet.mode == "P" else "white", (0, 0, *size))
    for row, top in zip(rows, accumulate((row.height for row in rows), initial=0), strict=False):
        sheet.paste(row, (0, top))
    return sheet


def _row(
    panels: Sequence[Panel], colours: str, side: int, scale_bar: style.ScaleBar | None
) -> Image.Image:
    """Draw panels whose limits are settled."""
    rows, columns = panels[0].image.shape[:2]
    scale = side / max(rows, columns)
    size = max(_BAR, round(columns * scale)), max(_BAR, round(rows * scale))
    foot = _FOOT if any(panel.bar for panel in panels) else _GAP // 2
    foot += _UNIT if any(panel.unit for panel in panels) else 0
    sheet = Image.new("L", (len(panels) * (side + _GAP), _TITLE + size[1] + foot), 255)
    draw = ImageDraw.Draw(sheet)
    patches, pictures, bars = [], [], []
    for index, panel in enumerate(panels):
        left = _GAP // 2 + index * (side + _GAP)
        middle, bottom = left + side // 2, _TITLE + size[1]
        title, points = fitted_title(panel.title, side + _GAP // 2)
        draw.text((middle, _TITLE - 14), title, 0, font(points), anchor="ms")
        if (limits := panel.limits) is None:
            draw.text((middle, _TITLE + size[1] // 2), "undefined", 110, font(26), anchor="mm")
            continue
        corner = middle - size[0] // 2, _TITLE
        if panel.image.ndim == 3:
            pictures.append((Image.fromarray(panel.image).resize(size), corner))
        else:
            patches.append((_indexed(panel.image, limits, size, panel.marked), corner))
        if scale_bar is not None:
            bar = _scale_bar(round(scale_bar.pixels * size[0] / columns), scale_bar.label)
            bars.append((bar, (corner[0] + size[0] - bar.width - 9, bottom - bar.height - 9)))
        if panel.bar:
            ramp = np.linspace(0, 1, side)[None]
            patches.append((_indexed(ramp, (0, 1), (side, _BAR)), (left, bottom + 10)))
            _draw_ticks(draw, limits, left, bottom + 10 + _BAR, side)
            draw.text((middle, bottom + _FOOT + _UNIT - 16), panel.unit, 60, font(26), anchor="ms")

    sheet = sheet.point(lambda grey: grey * _GREYS // 256)
    for patch, corner in (*patches, *((b.point(lambda g: g * _GREYS // 256), c) for b, c in bars)):
        sheet.paste(patch, corner)
    greys = np.linspace(0, 255, _GREYS).round().astype(np.uint8).repeat(3)
    shades = plots.colour_map(colours)(np.linspace(0, 1, _COLOURS), bytes=True)[:, :3]
    sheet.putpalette(greys.tobytes() + shades.tobytes() + bytes(MARKED))
    sheet = sheet.convert("RGB") if pictures else sheet
    for picture, corner in pictures:
        sheet.paste(picture, corner)
    for bar, corner in bars if pictures else ():
        sheet.paste(bar, corner)
    sheet.info[GRAINY] = scale <= 1 and not pictures
    return sheet


def common_limits(panels: Sequence[Panel], centred: bool = False) -> tuple[float, float] | None:
    """The ends of one colour bar that covers the robust range of each of the panels."""
    ends: list[float] = []
    for panel in panels:
        ends += (
            robust_limits(panel.image, centred, panel.marked)
            or robust_limits(panel.image, centred)
            or ()
        )
    return (min(ends), max(ends)) if ends else None


def _with_limits(panels: Sequence[Panel], centred: bool, look: style.Style) -> list[Panel]:
    """The panels with the limits that the style gives, or else their own, or else robust ones."""
    own = [panel.limits or common_limits([panel], centred) for panel in panels]
    names = [panel.key and panel.key.rpartition(".")[2] for panel in panels]
    settled = []
    for panel, limits, name in zip(panels, own, names, strict=True):
        if limits and panel.key:
            ends = [e for o, n in zip(own, names, strict=True) if o and n == name for e in o]
            limits = look.limits_of(panel.key) or (
                (min(ends), max(ends)) if look.shared else limits
            )
        settled.append(replace(panel, limits=limits))
    return settled


def _scale_bar(length: int, label: str) -> Image.Image:
    """A black bar under its label, on white."""
    patch = Image.new("L", (max(length, round(font(26).getlength(label))) + 18, 54), 255)
    draw, left = ImageDraw.Draw(patch), (patch.width - length) // 2
    draw.text((patch.width // 2, 28), label, 0, font(26), "ms")
    draw.rectangle((left, 39, left + max(1, length) - 1, 46), 0)
    return patch


def _indexed(
    image: NDArray[Any],
    limits: tuple[float, float],
    size: tuple[int, int],
    marked: NDArray[np.bool_] | None = None,
) -> Image.Image:
    shrinks = size[0] < image.shape[1] or size[1] < image.shape[0]
    method = Image.Resampling.BOX if shrinks else Image.Resampling.NEAREST
    shares = _shrunk(image, limits, size) if shrinks else _shares(image, limits)
    levels = np.multiply(shares, _COLOURS - 1, out=shares)
    levels += _GREYS + 0.5  # The cast to bytes then rounds them.
    # fmax passes over NaN, and the missing pixels' entry lies below all colours.
    np.fmax(levels, _MISSING, out=levels)
    picture = Image.fromarray(levels.astype(np.uint8)).resize(size, method)
    if marked is not None:
        marks = Image.fromarray(marked.view(np.uint8) * np.uint8(255)).resize(size, method)
        picture.paste(_MARKED, mask=Image.fromarray(np.asarray(marks) >= 64))
    return picture


def _shares(values: NDArray[Any], limits: tuple[float, float]) -> NDArray[np.float32]:
    """How far each value is from the lower limit to the upper, from 0 to 1."""
    shares = np.empty(values.shape, np.float32)
    with np.errstate(over="ignore"):
        np.multiply(values - np.float64(limits[0]), 1 / (limits[1] - limits[0]), out=shares)
    return shares.clip(0, 1, out=shares)


def _shrunk(
    image: NDArray[Any], limits: tuple[float, float], size: tuple[int, int]
) -> NDArray[Any]:
    """The `_shares`, averaged down over the pixels that have a value."""

    def resized(layer: NDArray[Any], height: int) -> NDArray[Any]:
        picture = Image.fromarray(layer.astype(np.float32, copy=False))
        return np.asarray(picture.resize((size[0], height), Image.Resampling.BOX))

    narrowed = []
    for band in host.bands(image):
        shares = _shares(image[band], limits)
        known = ~np.isnan(shares)
        weight = np.ones((len(known), size[0]), "f4") if known.all() else resized(known, len(known))
        narrowed.append((resized(np.fmax(shares, 0), len(known)), weight))
    total, weight = (resized(np.vstack(parts), size[1]) for parts in zip(*narrowed, strict=True))
    return np.asarray(total / np.where(weight > 1e-6, weight, np.float32(np.nan)))


def _draw_ticks(
    draw: ImageDraw.ImageDraw, limits: tuple[float, float], left: int, top: int, side: int
) -> None:
    low, high = limits
    for tick, label in zip(*ticks_for(limits, side), strict=True):
        x = left + round((tick - low) / (high - low) * (side - 2))
        draw.line([(x, top), (x, top + 8)], 0, 2)
        # A label at either end may reach into the gap, but not as far as its neighbour's.
        reach = font(26).getlength(label) / 2 - _GAP / 3
        draw.text(
            (np.clip(x, left + reach, left + side - reach), top + 12), label, 0, font(26), "mt"
        )
