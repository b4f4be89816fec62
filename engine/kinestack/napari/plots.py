"""The panel's two plots: the classes of components, and the curves of regions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from kinestack.report.plots import BLUE, GREEN, ORANGE, RED
from kinestack.speckle.classes.analysis import Analysis
from kinestack.speckle.descriptors.findings import bar_label
from kinestack.speckle.descriptors.meanings import UNITS
from kinestack.speckle.lsci import page
from kinestack.speckle.lsci.perfusion import Perfusion
from kinestack.speckle.region_figures import time_unit

_COLOURS = BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", "#f0e442"
_TEXT = 8


def colour_of(region: int) -> str:
    """Return the colour of a region's outline and of its curve."""
    return str(_COLOURS[region % len(_COLOURS)])


def draw_classes(figure: Figure, result: Analysis, limits: tuple[int, int]) -> None:
    """Draw each component's share of the variance, with a line at each of the `limits`."""
    # New axes would lie elsewhere until they are drawn, and a limit that is dragged would jump.
    axes = figure.gca()
    axes.clear()
    axes.set(xscale="log", yscale="log")
    shares = np.asarray(result.pca.weights)
    # Components of repeated frames hold only rounding error, which would flatten the rest.
    shares = np.where(shares > 1e-12, shares, np.nan)
    ranks = np.arange(1, len(shares) + 1)
    ends = 0, *limits, len(shares)
    for number, name in enumerate(result.classes):
        part = slice(ends[number], ends[number + 1])
        axes.plot(ranks[part], shares[part], ".", color=_COLOURS[number], markersize=4, label=name)
    for limit in limits:
        axes.axvline(limit + 0.5, color="black", linewidth=1.5)
    axes.set_xlim(0.45, 1.15 * len(shares))
    axes.legend(fontsize=_TEXT, handletextpad=0, loc="upper right")
    axes.xaxis.set_major_formatter("{x:g}")
    _label(axes, "component", "share of the variance")


def dragged(limits: tuple[int, int], held: int, place: float, most: int) -> tuple[int, int]:
    """Return the limits with number `held` at `place` on the plot. It stops at the other one."""
    rank = min(max(round(place - 0.5), 0), most)
    return (min(rank, limits[1]), limits[1]) if held == 0 else (limits[0], max(rank, limits[0]))


def nearest_limit(limits: tuple[int, int], place: float) -> int:
    """Return which limit lies nearer to `place` on the plot's logarithmic axis."""
    return int(place**2 > (limits[0] + 0.5) * (limits[1] + 0.5))


def draw_curves(figure: Figure, result: Any) -> None:
    """Draw each quantity of ``activity`` or ``lsci`` over time, with a line for each region."""
    figure.clear()
    if isinstance(result, Perfusion):
        names = [name for name in page.MAPS if name in result.curves and name != "still_share"]
        labels = {name: page.MAPS[name] for name in names}
    else:
        labels = {name: f"{name}\n{_unit(result, name)}" for name in result.curves}
    rows = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
    style = ".-" if len(result.times) < 80 else "-"
    for axes, (name, label) in zip(rows, labels.items(), strict=True):
        for number, region in enumerate(result.regions.names):
            curve = result.curves[name][:, number]
            axes.plot(result.times, curve, style, color=colour_of(number), label=region)
        # Without its zero, the noise of a flat curve looks like a change.
        axes.axhline(0, color="grey", linewidth=0.5)
        _label(axes, f"time ({time_unit(result)})" * (axes is rows[-1]), label)
    rows[0].legend(fontsize=_TEXT, ncols=4, title_fontsize=_TEXT, title="region")


def _unit(result: Any, name: str) -> str:
    """Return a descriptor's unit, with the greatest share of noise that any region has."""
    shares = np.nan_to_num(result.noise_shares.get(name, ()))
    if not shares.size:
        return UNITS[name]
    return bar_label(name, float(shares.mean(axis=0).max()), result.noise)


def _label(axes: Any, across: str, up: str) -> None:
    axes.set_xlabel(across, fontsize=_TEXT)
    axes.set_ylabel(up, fontsize=_TEXT)
    axes.tick_params(labelsize=_TEXT)
