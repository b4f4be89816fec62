"""Figures and tables of activity maps."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import host
from kinestack.report import Panel, style
from kinestack.report.page import Figure, Table
from kinestack.report.panels import ROBUST, bounding_box, common_limits, strip, unmarked
from kinestack.speckle.classes.analysis import Analysis, label
from kinestack.speckle.classes.comparison import Comparison
from kinestack.speckle.descriptors.findings import bar_label, from_zero, with_scale
from kinestack.speckle.descriptors.meanings import MEANINGS
from kinestack.speckle.options import DECORRELATION

_SAY_LITTLE = ("mean", "snr")
_LEADING_SIDE = 768
_UNSATURATED = "unsaturated pixels"


def grid(result: Analysis | Comparison) -> list[str | Figure]:
    """A paragraph, and a figure for each classic descriptor with a panel for each sequence."""
    change = isinstance(result, Comparison)
    box = bounding_box(result.mask)
    titles, window = _titles(result), 1
    look, marked = style.current(), saturated(result)
    text = "The maps of a row share one" if look.shared else "Each map has its own"
    text += f" colour scale{', centred on zero' * change}, which covers the percentiles "
    text += f"{ROBUST[0]} to {ROBUST[1]}{', unless its limits were given' * bool(look.limits)}."
    if change:
        window = max(3, min(next(iter(result.maps["original"].values()))[box].shape) // 40 | 1)
        text = (
            "Red is more after than before, and blue is less. Single grains differ by chance, so "
            f"these pictures are averaged over {window}×{window} pixels; result.h5 is not. "
        ) + text
    text += " Under each map is the share of noise in the variance that it measures."
    text += " Light grey pixels are masked or undefined."
    if marked is not None:
        text += (
            f" Magenta pixels, {np.count_nonzero(marked):,} in all, are saturated in a quarter of "
            "the frames or more, so their activity is not known. The colour scales, the TIFF "
            "files and the table's last columns leave them out."
        )
    if result.mask is not None and result.mask[box].shape != result.mask.shape:
        text += " The maps show rows {0.start}:{0.stop} and columns {1.start}:{1.stop}.".format(
            *box
        )

    items: list[str | Figure] = [text]
    for name, meaning in MEANINGS.items():
        if name in result.maps["original"] and name != DECORRELATION:
            shown = [s for s in titles if name not in _SAY_LITTLE or s in ("original", "P1")]
            panels = [panel(result, s, name, marked, window) for s in shown]
            if len(shown) < len(titles):
                meaning += " For P2 and P3 it says little, and is only in result.h5."
            image = strip(panels, "RdBu_r" if change else "viridis", centred=change)
            items.append(Figure(f"map-{name}", image, meaning))
    return items if items[1:] else []


def telling(result: Analysis) -> list[tuple[str, str]]:
    """Return the sequence and the descriptor of each map that is worth showing, best first."""
    return [
        (sequence, name)
        for name in MEANINGS
        for sequence, maps in result.maps.items()
        if name in maps and (name not in _SAY_LITTLE or sequence in ("original", "P1"))
    ]


def decorrelation(result: Analysis | Comparison) -> list[Figure]:
    """The figure that leads a report, if it has that descriptor."""
    if DECORRELATION not in result.maps["original"]:
        return []
    caption, marked = MEANINGS[DECORRELATION], saturated(result)
    caption += " Light grey pixels are masked, or show no speckle above the noise."
    caption += " Magenta ones are saturated." * (marked is not None)
    shown = panel(result, "original", DECORRELATION, marked)
    if isinstance(result, Analysis):
        shown = with_scale(shown)
        return [Figure(f"map-{DECORRELATION}", strip([shown], side=_LEADING_SIDE), caption)]
    sides = {"before": result.before, "after": result.after}
    both = [panel(side, "original", DECORRELATION, saturated(side)) for side in sides.values()]
    limits = from_zero(DECORRELATION, common_limits(both))
    both = [replace(p, title=when, limits=limits) for when, p in zip(sides, both, strict=True)]
    change = strip([shown], "RdBu_r", centred=True)
    return [
        Figure(DECORRELATION, strip(both), caption),
        Figure(
            f"map-{DECORRELATION}", change, "After − before: red is faster, and blue is slower."
        ),
    ]


def noise_share(result: Analysis | Comparison, sequence: str, name: str) -> float | None:
    """A classic descriptor's share of noise; in a comparison, the greater of the two."""
    shares = (side.noise_shares.get(sequence, {}).get(name) for side in _sides(result))
    return max((share for share in shares if share is not None), default=None)


def noisier(result: Analysis | Comparison, sequence: str, name: str) -> Analysis:
    """The recording whose share of noise counts."""
    return max(_sides(result), key=lambda side: noise_share(side, sequence, name) or 0)


def _sides(result: Analysis | Comparison) -> tuple[Analysis, ...]:
    return (result.before, result.after) if isinstance(result, Comparison) else (result,)


def saturated(result: Analysis | Comparison) -> NDArray[np.bool_] | None:
    """The pixels that are saturated, in either recording of a comparison; None if none is."""
    found = [side.checks.saturated_pixels for side in _sides(result) if side.checks is not None]
    marks = [marked for marked in found if marked is not None and marked.any()]
    return np.asarray(np.any(marks, axis=0)) if marks else None


def panel(
    result: Analysis | Comparison,
    sequence: str,
    name: str,
    marked: NDArray[np.bool_] | None,
    window: int = 1,
) -> Panel:
    image, box = result.maps[sequence][name], bounding_box(result.mask)
    change, inside = isinstance(result, Comparison), None if marked is None else marked[box]
    return Panel(
        f"{'Δ ' * change}{name}, {_titles(result)[sequence]}",
        _averaged(image[box], window, inside),
        key=f"{sequence}.{'change-' * change}{name}",
        marked=inside,
        values=lambda: unmarked(image, marked),
        unit=bar_label(
            name, noise_share(result, sequence, name), noisier(result, sequence, name).noise
        ),
    )


def leading(result: Comparison) -> str:
    """The classic descriptor that stands for the others; empty if there is none."""
    mapped = (name for name in MEANINGS if name in result.maps["original"])
    return next((name for name in mapped if name != DECORRELATION), "")


def side_by_side(result: Comparison) -> list[Figure]:
    """The leading descriptor's maps before and after, on shared colour scales."""
    name, sides = leading(result), (result.before, result.after)
    rows: dict[str, list[Panel]] = {"before": [], "after": []}
    for sequence in _titles(result):
        panels = [panel(side, sequence, name, saturated(side)) for side in sides]
        limits = common_limits(panels)
        for row, each in zip(rows.values(), panels, strict=True):
            row.append(replace(each, limits=limits))
    return [
        Figure(when, strip(row), f"{name} {when}. Each column's two maps share their colours.")
        for when, row in rows.items()
    ]


def statistics(result: Analysis) -> Table:
    rows, marked = [], saturated(result)
    for sequence, maps in result.maps.items():
        for name, image in maps.items():
            whole = _summary(image)
            share = noise_share(result, sequence, name)
            rows.append((sequence, name, *whole, *_unsaturated(image, marked, whole), share))
    columns = ("sequence", "descriptor", "mean", "sd", "pixels", "unsaturated mean", _UNSATURATED)
    return Table(
        "maps",
        (*columns, "share of noise"),
        rows,
        "Each map, averaged over its pixels",
        folded=True,
    )


def changes(result: Comparison, only: str | None = None) -> Table:
    """Return the means before and after, of all descriptors or of `only` one."""
    rows, marked = [], saturated(result)
    for sequence, maps in result.maps.items():
        for name, change in maps.items():
            if only not in (None, name):
                continue
            before, after = (
                _summary(side.maps[sequence][name], change)[0]
                for side in (result.before, result.after)
            )
            whole = _summary(change)
            shares = (noise_share(side, sequence, name) for side in _sides(result))
            unsaturated = _unsaturated(change, marked, whole)
            rows.append((sequence, name, before, after, *whole, *unsaturated, *shares))
    columns = ("sequence", "descriptor", "before", "after", "change", "sd of change", "pixels")
    more = ("unsaturated change", _UNSATURATED, "noise before", "noise after")
    caption = (
        "Each map, averaged over its pixels. Where the share of noise is over a half, a change "
        "says nothing about the sample."
    )
    return Table("maps", (*columns, *more), rows, caption)


def _unsaturated(
    image: NDArray[Any],
    marked: NDArray[np.bool_] | None,
    whole: tuple[float | None, float | None, int],
) -> tuple[float | None, int]:
    """The mean and the number of the finite pixels that are not marked, from those of all."""
    mean, _, count = whole
    if marked is None or mean is None:
        return mean, count
    total = mean * count
    for band in host.bands(image):
        values = image[band][marked[band]]
        values = values[np.isfinite(values)]
        total, count = total - float(values.sum(dtype=float)), count - values.size
    return total / count if count else None, count


def _titles(result: Analysis | Comparison) -> dict[str, str]:
    titles = {"original": "original"}
    for name, ranks in result.classes.items():
        is_noise = all(name in side.noise_classes for side in _sides(result))
        if result.maps[name]:
            titles[name] = f"{name} ({'noise' if is_noise else label(ranks)})"
    return titles


def _averaged(
    image: NDArray[Any], window: int, without: NDArray[np.bool_] | None = None
) -> NDArray[Any]:
    if window == 1:
        return image
    from scipy import ndimage

    averaged, half = np.full(image.shape, np.nan, image.dtype), window // 2
    for band in host.bands(image, 4 * window):
        part = image[(top := max(0, band.start - half)) : band.stop + half]
        known, inside = np.isfinite(part), slice(band.start - top, band.stop - top)
        if without is not None:
            known &= ~without[top : band.stop + half]
        total, weight = (
            ndimage.uniform_filter(layer, window, np.float64)[inside]
            for layer in (np.where(known, part, 0), 1.0 * known)
        )
        np.divide(total, weight, out=averaged[band], where=known[inside])
    return averaged


def _summary(
    image: NDArray[Any], other: NDArray[Any] | None = None
) -> tuple[float | None, float | None, int]:
    """The mean, sd and number of the pixels that are finite, in `other` if that is given."""
    parts = []
    for band in host.bands(image):
        values = image[band][np.isfinite((image if other is None else other)[band])]
        if values.size:
            parts.append((values.size, values.mean(dtype=float), values.var(dtype=float)))
        host.release(other)
    if not parts:
        return None, None, 0
    sizes, means, variances = np.array(parts).T
    mean = np.average(means, weights=sizes)
    variance = np.average(variances + (means - mean) ** 2, weights=sizes)
    return float(mean), float(np.sqrt(variance)), int(sizes.sum())
