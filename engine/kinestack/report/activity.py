"""Figures and tables of activity maps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kinestack.report.components import bounding_box
from kinestack.report.page import Figure, Table
from kinestack.report.panels import ROBUST, Panel, robust_limits, strip
from kinestack.speckle import Analysis, Comparison
from kinestack.speckle.analysis import label

_MEANINGS = {
    "gd": "Generalised differences: the sum of |x[k] − x[l]| over all pairs of frames, in grey "
    "levels.",
    "contrast": "Temporal contrast: the standard deviation over the original's mean.",
    "fujii": "Fujii's index: Σ|x[k+1] − x[k]| over the sum of the two original frames.",
    "avd": "The mean of |x[k+1] − x[k]|, in grey levels.",
    "wgd": "Weighted generalised differences: Σ pₗ·|x[k] − x[k+l]| over frames k and lags l, in "
    "grey levels.",
    "std": "The standard deviation over time, in grey levels.",
    "range": "The greatest value less the least, in grey levels.",
    "lasca": "Spatial contrast: in a window of one frame, the standard deviation over the "
    "original's mean.",
    "mean": "The mean over time, with the frame means put back, in grey levels.",
    "snr": "The mean over the standard deviation, with the frame means put back.",
}
"""In the order of the page: what shows activity best comes first."""
_SAY_LITTLE = ("mean", "snr")


def grid(result: Analysis | Comparison) -> list[str | Figure]:
    """A figure for each descriptor, with a panel for each sequence that is not empty."""
    change = isinstance(result, Comparison)
    box = bounding_box(result.mask)
    titles, window = _titles(result), 1
    scale = f"runs from its percentile {ROBUST[0]} to {ROBUST[1]}"
    text = f"Each map has its own colour scale, which {scale}."
    if change:
        window = max(3, min(next(iter(result.maps["original"].values()))[box].shape) // 40 | 1)
        text = (
            "Red is more after than before, and blue is less. Single grains differ by chance, so "
            f"these pictures are averaged over {window}×{window} pixels; result.h5 is not. "
            "Each map has its own colour scale, "
            f"centred on zero, which covers its percentiles {ROBUST[0]} to {ROBUST[1]}."
        )
    text += " Light grey pixels are masked or undefined."
    if result.mask is not None and result.mask[box].shape != result.mask.shape:
        text += " The maps show rows {0.start}:{0.stop} and columns {1.start}:{1.stop}.".format(
            *box
        )

    items: list[str | Figure] = [text]
    for name, meaning in _MEANINGS.items():
        if name in result.maps["original"]:
            shown = [s for s in titles if name not in _SAY_LITTLE or s in ("original", "P1")]
            panels = [
                Panel(
                    f"{'Δ ' * change}{name}, {titles[s]}",
                    _averaged(result.maps[s][name][box], window),
                )
                for s in shown
            ]
            if len(shown) < len(titles):
                meaning += " For P2 and P3 it says little, and is only in result.h5."
            image = strip(panels, "RdBu_r" if change else "viridis", centred=change)
            items.append(Figure(f"map-{name}", image, meaning))
    return items


def leading(result: Comparison) -> str:
    """The descriptor that stands for the others."""
    return next(name for name in _MEANINGS if name in result.maps["original"])


def side_by_side(result: Comparison) -> list[Figure]:
    """The leading descriptor's maps before and after, on shared colour scales."""
    name, box = leading(result), bounding_box(result.mask)
    rows: dict[str, list[Panel]] = {"before": [], "after": []}
    for sequence, title in _titles(result).items():
        images = [side.maps[sequence][name][box] for side in (result.before, result.after)]
        limits = robust_limits(np.stack(images))
        for row, image in zip(rows.values(), images, strict=True):
            row.append(Panel(f"{name}, {title}", image, limits))
    return [
        Figure(when, strip(row), f"{name} {when}. Each column's two maps share their colours.")
        for when, row in rows.items()
    ]


def statistics(result: Analysis) -> Table:
    rows = [
        (sequence, name, *_summary(image))
        for sequence, maps in result.maps.items()
        for name, image in maps.items()
    ]
    columns = ("sequence", "descriptor", "mean", "sd", "pixels")
    return Table("maps", columns, rows, "Each map, averaged over its pixels", folded=True)


def changes(result: Comparison) -> Table:
    rows = []
    for sequence, maps in result.maps.items():
        for name, change in maps.items():
            known = np.isfinite(change)
            before, after = (
                _summary(side.maps[sequence][name][known])[0]
                for side in (result.before, result.after)
            )
            rows.append((sequence, name, before, after, *_summary(change)))
    columns = ("sequence", "descriptor", "before", "after", "change", "sd of change", "pixels")
    return Table("maps", columns, rows, "Each map, averaged over its pixels.")


def _titles(result: Analysis | Comparison) -> dict[str, str]:
    mapped = {name: ranks for name, ranks in result.classes.items() if result.maps[name]}
    return {"original": "original"} | {n: f"{n} ({label(ranks)})" for n, ranks in mapped.items()}


def _averaged(image: NDArray[Any], window: int) -> NDArray[Any]:
    if window == 1:
        return image
    known = np.isfinite(image)
    total, weight = (
        ndimage.uniform_filter(layer, window, np.float64)
        for layer in (np.where(known, image, 0), 1.0 * known)
    )
    return np.asarray(np.divide(total, weight, out=np.full(image.shape, np.nan), where=known))


def _summary(image: NDArray[Any]) -> tuple[float | None, float | None, int]:
    values = image[np.isfinite(image)].astype(np.float64)
    if not values.size:
        return None, None, 0
    return float(values.mean()), float(values.std()), values.size
