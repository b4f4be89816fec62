"""Figures and tables of principal components."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.pca import PrincipalComponents
from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table
from kinestack.report.panels import strip
from kinestack.speckle.classes.eigenvalue_errors import resolved_rank
from kinestack.speckle.time_scales import TimeScales

SHOWN = 6
_MOST_CELLS = 600
"""Fewer than the picture of the spectra has pixels, so that none of them is dropped."""


def recording_facts(
    model: PrincipalComponents, fps: float | None, source: str | None
) -> dict[str, str]:
    count = model.component_count
    held = f"the first {count} are held, with {model.weight_of(range(count)):.1%} of the variance"
    return {
        "frames": f"{model.frame_count}, with {model.pixel_count:,} pixels used",
        **({"components": held} if count < model.frame_count else {}),
        "frame rate": "not known, so frequencies are in cycles per frame"
        if fps is None
        else f"{fps:.6g} fps ({source})",
    }


def draw_weights(
    axes: Any, model: PrincipalComponents, errors: NDArray[Any] | None = None, **style: Any
) -> tuple[float, float]:
    """Plot the weights of all but null components, and return the least and the greatest."""
    rank = resolved_rank(model.eigenvalues)
    numbers, weights = np.arange(1, rank + 1), model.weights[:rank]
    style = {"color": plots.INK, **style}
    axes.plot(numbers, weights, "o", markersize=1.8, markeredgewidth=0, **style)
    if errors is not None:
        reach = errors[:rank] / model.all_eigenvalues.sum()
        lower = np.maximum(weights - reach, weights / 1000)
        axes.vlines(numbers, lower, weights + reach, style["color"], linewidth=0.5)
    return weights[-1], weights[0]


def label_components(axes: Any, count: int, name: str, low: float, high: float) -> None:
    """Make `axes` a log-log plot of `name`, between `low` and `high`, against the component."""
    plots.logarithmic(axes, "x", 0.85, count * 1.1)
    plots.logarithmic(axes, "y", low / 2, high * 2)
    axes.set(xlabel="principal component", ylabel=name)


def eigenvectors(model: PrincipalComponents, scales: TimeScales) -> Figure:
    """The first eigenvectors in time, beside their spectra."""
    count = min(SHOWN, resolved_rank(model.eigenvalues))
    times = np.arange(model.frame_count) / (scales.fps or 1)
    frequencies = scales.spectrum_frequencies
    power = scales.spectra[:count]
    # Wide enough for nine tenths of each one's power.
    reach = max(8, 2 * int((power.cumsum(axis=1) < 0.9).sum(axis=1).max()))
    with plots.plot(3, 2, height=0.8 + 0.36 * count) as drawn:
        courses, spectra = drawn.axes
        for rank in range(count):
            course, spectrum = model.eigenvectors[:, rank], power[rank, :reach]
            courses.axhline(-rank, color="#cccccc", linewidth=0.5)
            courses.plot(times, 0.45 * course / np.abs(course).max() - rank, color=plots.BLUE)
            heights = 0.85 * spectrum / spectrum.max() - rank - 0.45
            spectra.fill_between(frequencies[:reach], -rank - 0.45, heights, color=plots.BLUE, lw=0)
        names = [f"PC{rank + 1}" for rank in range(count)]
        for axes, end in ((courses, times[-1]), (spectra, frequencies[:reach][-1])):
            axes.set_yticks(-np.arange(count), names)
            axes.set(xlim=(0, end), ylim=(0.45 - count, 0.55))
        courses.set(xlabel=f"time ({scales.time_unit})", title="eigenvector")
        spectra.locator_params("x", nbins=4)
        spectra.set(xlabel=f"frequency ({scales.frequency_unit})", title="power spectrum")
    caption = (
        "The first eigenvectors, about their zero lines, and their power spectra. "
        "Each is scaled to its own largest value."
    )
    return Figure("eigenvectors", drawn.image, caption)


def spectra(scales: TimeScales, limits: tuple[int, ...]) -> Figure:
    """All spectra as one picture, with the measured and the nominal frequencies."""
    count, frequencies = len(scales.peaks), scales.spectrum_frequencies
    # The leading components of a long record fill only the lowest frequencies.
    frequencies = frequencies[frequencies <= 4 * max(scales.frequencies[count - 1], *scales.peaks)]
    top, power = frequencies[-1], scales.spectra[:, : len(frequencies)]
    for axis, size in enumerate(power.shape):
        starts = np.arange(0, size, -(-size // _MOST_CELLS))
        power = np.maximum.reduceat(power, starts, axis=axis)
    shade = np.sqrt(power / power.max(axis=1, keepdims=True)).T
    numbers = np.arange(1, count + 1)
    with plots.plot(1, 1) as drawn:
        picture, peaks = drawn.axes
        grey = np.rint(255 - 255 * shade).astype(np.uint8)[..., None].repeat(3, axis=2)
        extent = (0.5, count + 0.5, 0, top)
        picture.imshow(grey, origin="lower", aspect="auto", extent=extent, interpolation="nearest")
        peaks.plot(numbers, scales.peaks, "o", ms=1.8, mew=0, color=plots.INK, label="measured")
        peaks.plot(numbers, scales.frequencies[:count], color=plots.RED, label="nominal")
        peaks.legend(loc="lower right", markerscale=2, frameon=True, edgecolor="none")
        for axes, title in ((picture, "power spectra"), (peaks, "peak frequency")):
            for limit in {limit for limit in limits if 0 < limit < count}:
                axes.axvline(limit + 0.5, color=plots.BLUE, linestyle="--", linewidth=0.7)
            axes.set(xlim=extent[:2], ylim=(-0.02 * top, 1.02 * top), title=title)
            axes.set(xlabel="principal component", ylabel=f"frequency ({scales.frequency_unit})")
    caption = (
        "The spectrum of every eigenvector (darker is stronger), and its peak against the nominal "
        "frequency r·fps/(2N). Where the peaks leave the line, rank is a poor guide to time scale. "
        "Dashed lines are class limits."
    )
    return Figure("spectra", drawn.image, caption)


def table(model: PrincipalComponents, **more: Any) -> Table:
    """A row for each component that is held; `more` adds columns, which may go on beyond those."""
    columns = {
        "PC": np.arange(1, len(model.eigenvalues) + 1),
        "eigenvalue": model.eigenvalues,
        "weight": model.weights,
        "cumulative weight": model.weights.cumsum(),
        **more,
    }
    held = (np.asarray(column)[: model.component_count].tolist() for column in columns.values())
    rows = list(zip(*held, strict=True))
    return Table("components", list(columns), rows, "Every component", folded=True)


def pixels_used(
    title: str, frames: dict[str, Any], mask: NDArray[np.bool_] | None, *more: Panel
) -> list[Section]:
    """Show those raw `frames` that are not None under their names, and the mask."""
    panels = [
        Panel(name, frame, unit="grey levels")
        for name, frame in frames.items()
        if frame is not None
    ]
    if mask is not None:
        panels.append(Panel("mask", mask, limits=(0, 1), bar=False))
        caption = f"The white part of the mask, {mask.mean():.1%} of the frame, is used."
    elif panels:
        caption = "All {}×{} pixels are used.".format(*panels[0].image.shape)
    else:
        return []
    return [Section(title, [Figure("mask", strip([*panels, *more], "gray", side=700), caption)])]
