"""The report of a compressed volume."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import plots
from kinestack.report.page import Figure, Page, Section, Table
from kinestack.report.panels import Panel, robust_limits, strip
from kinestack.tensor import Tucker

AXES = ("slice", "row", "column")
_COLOURS = (plots.BLUE, plots.ORANGE, plots.GREEN)
_FLOOR = 1e-14
"""Below this, what is left of a sum of shares is rounding."""


def page(
    result: Tucker,
    middle: Sequence[int],
    before: Sequence[NDArray[Any]],
    after: Sequence[NDArray[Any]],
    squares: NDArray[Any],
    peaks: NDArray[Any],
    facts: dict[str, str],
    notes: Sequence[str],
) -> Page:
    """`before` and `after` are cuts at `middle`; `squares` and `peaks` are each slice's errors."""
    slices = []
    for axis, (old, new) in enumerate(zip(before, after, strict=True)):
        old, new = (_to_scale(cut.astype(float), result.spacing, axis) for cut in (old, new))
        limits, far = robust_limits(old), float(np.abs(new - old).max()) or 1.0
        panels = [
            Panel("before", old, limits),
            Panel("after", new, limits),
            Panel("after − before", new - old, (-far, far)),
        ]
        caption = f"The cut through {AXES[axis]} {middle[axis]}."
        slices.append(Figure(f"slices_{axis}", strip(panels, "gray", side=660), caption))

    rms = np.sqrt(squares / (result.shape[1] * result.shape[2]))
    with plots.plot(1, 1, height=2.1) as drawn:
        for axes, values, name in zip(drawn.axes, (rms, peaks), ("rms", "largest"), strict=True):
            axes.plot(values, ".-" if len(values) < 60 else "-", color=plots.BLUE, ms=3)
            axes.set(xlabel="slice", ylabel=f"{name} error", ylim=(0, 1.08 * values.max() or 1))
    rows = list(zip(range(len(rms)), rms.tolist(), peaks.tolist(), strict=True))
    errors: list[Figure | Table] = [
        Figure("errors", drawn.image, "The error of each slice, in the volume's units."),
        Table("errors", ["slice", "rms error", "largest error"], rows, "Each slice", folded=True),
    ]
    # The core's own sum is too coarse to give what is left when that is small.
    kept = [
        np.minimum(each - each[-1] + 1 - result.relative_error**2, 1)
        for each in result.cumulative_energy
    ]
    caption = (
        "The share of the energy that is kept with only the first vectors of one axis, and the "
        "relative error that this leaves."
    )
    sections = [
        Section("Before and after", slices),
        Section("Energy", energy(kept, caption)),
        Section("Error by slice", errors),
    ]
    return Page("Tensor compression", result, facts, sections, notes)


def energy(
    shares: Sequence[NDArray[Any]], caption: str, ranks: Sequence[int] = ()
) -> list[Figure | Table]:
    """The cumulative energy of each mode, as curves and as a table. `ranks` are marked."""
    left = [np.sqrt((1 - each).clip(min=_FLOOR)) for each in shares]
    with plots.plot(1, 1, height=2.4) as drawn:
        for axes, curves in zip(drawn.axes, (shares, left), strict=True):
            for mode, (curve, colour) in enumerate(zip(curves, _COLOURS, strict=True)):
                style = ".-" if len(curve) < 40 else "-"
                axes.plot(
                    1 + np.arange(len(curve)),
                    curve,
                    style,
                    color=colour,
                    ms=3,
                    label=f"{AXES[mode]}s",
                )
                if ranks:
                    axes.plot(ranks[mode], curve[ranks[mode] - 1], "o", color=colour, mfc="none")
            axes.set_xlabel("rank")
            axes.locator_params(axis="x", integer=True)
        drawn.axes[0].set_ylabel("cumulative energy")
        drawn.axes[0].ticklabel_format(axis="y", useOffset=False)
        drawn.axes[0].legend(loc="lower right")
        drawn.axes[1].set_ylabel("relative error")
        seen = np.concatenate(left)
        least = seen.min(where=seen > _FLOOR**0.5, initial=seen.max())
        plots.logarithmic(drawn.axes[1], "y", least / 1.7, 1.7 * seen.max())
    rows = [
        [rank + 1, *(float(each[rank]) if rank < len(each) else None for each in shares)]
        for rank in range(max(map(len, shares)))
    ]
    columns = ["rank", *(f"{name}s" for name in AXES)]
    table = Table("energy", columns, rows, "Cumulative energy", folded=True)
    return [Figure("energy", drawn.image, caption), table]


def _to_scale(cut: NDArray[Any], spacing: Sequence[float] | None, axis: int) -> NDArray[Any]:
    """A cut with its thick voxels repeated, so that it has its true proportions."""
    if spacing is None:
        return cut
    steps = np.delete(spacing, axis)
    sizes = np.minimum(cut.shape * steps / steps.min(), max(2048, *cut.shape)).round().astype(int)
    return cut[
        np.ix_(*(np.arange(new) * old // new for new, old in zip(sizes, cut.shape, strict=True)))
    ]
