"""The report of a recording's time history and time scales."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.report.panels import common_limits, finite_values, strip, unmarked
from kinestack.speckle.history.dynamics import Dynamics
from kinestack.speckle.region_figures import GREY, marks, number, panel, summary, time_unit
from kinestack.verbs import Summary

MAPS = ("correlation_time", "structure", "band")
_ACROSS = 4

_MEANINGS = {
    "avd": "|i − j|",
    "inertia": "(i − j)²",
    "avd_variance": "inertia − avd²",
    "rvd": "j − i",
    "rvd_variance": "inertia − rvd²",
    "numad": "|i − j|/(i + j)",
    "numad_squared": "(i − j)²/(i + j)²",
}
_POWER = "The power in each band, in squared grey levels."
_CELLS = 256


def measure(result: Dynamics) -> Summary:
    found = _values(result)
    head = {"history": "{} pixels through {} frames".format(*result.history.shape)}
    facts = {name: cell(found[name]) for name in ("avd", "inertia", "numad")}
    if found["correlation_time"] is not None:
        facts["correlation time"] = (
            f"{cell(found['correlation_time'])} {time_unit(result)}, the median of the "
            f"{found['resolved']:.0%} of pixels that have one"
        )
    return summary("Speckle time history", result, head, facts, found, result.history.shape[1])


def draw(result: Dynamics) -> list[Section]:
    rate = result.fps or 1
    seconds, hertz = ("frames", "cycles/frame") if result.fps is None else ("s", "Hz")
    structure, power = (_means(result, maps) for maps in (result.structure, result.bands))
    counted, pictured = result.cooccurrence, f"{GREY}{marks(result)}"
    rows = [
        (
            name,
            meaning,
            number(counted.scalars[name]),
            number(counted.row_scalars.get(name, np.nan)),
        )
        for name, meaning in _MEANINGS.items()
    ]
    caption = (
        "Means over the steps from a grey level i to the next, j. They are weighted by the matrix "
        "over its total, and by each of its rows over its own sum."
    )
    scalars = Table("scalars", ["measure", "of", "by total", "by rows"], rows, caption)

    lags = np.arange(len(result.correlation.get("pearson", ())))
    curves = [
        (k, k / rate, *map(number, r))
        for k, *r in zip(lags.tolist(), *result.correlation.values(), strict=True)
    ]
    steps = [(k, k / rate, number(m)) for k, m in zip(result.lags.tolist(), structure, strict=True)]
    chosen = np.unique(np.linspace(0, len(result.lags) - 1, _ACROSS).round().astype(int))
    maps = [
        panel(result, f"lag {result.lags[k]}", "structure", result.structure[k]) for k in chosen
    ]
    limits, columns = common_limits(maps), ["lag (frames)", f"delay ({seconds})"]
    by_lag: list[Figure | Table] = [
        _lags(result, structure, seconds),
        Figure(
            "structure",
            strip([replace(each, limits=limits) for each in maps]),
            f"The structure function at some lags in frames, on one colour scale. {pictured}",
        ),
        Table("correlation", [*columns, *result.correlation], curves, "The correlation", True),
        Table("structure", [*columns, "mean"], steps, "The structure function", True),
    ]
    if result.correlation_time is not None:
        times = panel(result, f"τ ({seconds})", "correlation_time", result.correlation_time)
        caption = (
            "The field's correlation time, from each pixel's autocorrelation. It is undefined "
        )
        caption += f"where a pixel is still, or too fast or too slow for the recording. {pictured}"
        by_lag.insert(1, Figure("correlation_time", strip([times], side=700), caption))

    edges = list(zip(result.edges[:-1].tolist(), result.edges[1:].tolist(), strict=True))
    maps = [
        panel(result, f"{low:.3g} to {high:.3g} {hertz}", "band", image)
        for (low, high), image in zip(edges, result.bands, strict=True)
    ]
    by_band: list[Figure | Table] = [
        Figure(f"bands-{k // _ACROSS + 1}", strip(maps[k : k + _ACROSS]), _POWER)
        for k in range(0, len(maps), _ACROSS)
    ]
    bands = [(*band, number(mean)) for band, mean in zip(edges, power, strict=True)]
    columns = [f"from ({hertz})", f"to ({hertz})", "mean power"]
    by_band.append(Table("bands", columns, bands, "In squared grey levels, over the pixels."))

    return [
        Section("Time history", [_history(result, seconds)]),
        Section("Co-occurrence", [_matrix(result), scalars]),
        Section("Correlation", by_lag),
        Section("Filter bands", by_band),
    ]


def _values(result: Dynamics) -> dict[str, Any]:
    """The scalars, and the median correlation time with the share of pixels that have one."""
    counted, times = result.cooccurrence, []
    found = {name: number(value) for name, value in counted.scalars.items()}
    found |= {f"row_{name}": number(value) for name, value in counted.row_scalars.items()}
    if result.correlation_time is not None:
        times = list(finite_values(unmarked(result.correlation_time, result.saturated)))
    pixels = max(1, sum(map(len, finite_values(unmarked(result.structure[0], result.saturated)))))
    median = float(np.median(np.concatenate(times))) if times else None
    return found | {"correlation_time": median, "resolved": sum(map(len, times)) / pixels}


def _means(result: Dynamics, maps: NDArray[Any]) -> NDArray[np.float64]:
    sums = [
        np.sum(
            [(v.sum(dtype=float), v.size) for v in finite_values(unmarked(m, result.saturated))]
            or [(np.nan, 1)],
            0,
        )
        for m in maps
    ]
    return np.array([total / count for total, count in sums])


def _history(result: Dynamics, unit: str) -> Figure:
    frame = result.exhibits.get("frame", np.full(result.structure.shape[1:], np.nan))
    history, (down, right) = result.history, result.points.T
    low, high = common_limits([Panel("", history.astype(float))]) or (0, 1)
    with plots.plot(2, 3, height=3, left=0.01) as drawn:
        where, course = drawn.axes
        plots.show(where, frame, "pixels", cmap="gray", vmin=low, vmax=high)
        where.plot(right, down, "o", color=plots.ORANGE, markersize=1.2, markeredgewidth=0)
        extent = 0, history.shape[1] / (result.fps or 1), len(history), 0
        shown = history[:: -(-len(history) // 2048), :: -(-history.shape[1] // 2048)]
        course.imshow(shown, "gray", aspect="auto", vmin=low, vmax=high, extent=extent)
        course.set(xlabel=f"time ({unit})", ylabel="pixel", title="time history")
    caption = "Each chosen pixel is a row. Calm ones draw long streaks, and active ones short ones."
    return Figure("history", drawn.image, caption)


def _matrix(result: Dynamics) -> Figure:
    levels, (rows, columns, counts) = result.cooccurrence.levels, result.cooccurrence.entries
    first, last = min(rows.min(), columns.min()), max(rows.max(), columns.max())
    half = (levels[1] - levels[0]) / 2 if len(levels) > 1 else 0.5
    span, cells = (levels[first] - half, levels[last] + half), min(_CELLS, last - first + 1)
    before, after = levels[rows], levels[columns]
    matrix = np.histogram2d(before, after, cells, [span, span], weights=counts)[0]
    reach = np.abs(after - before).max() + half
    bins = min(_CELLS - 1, round(reach / half))
    shares, edges = np.histogram(
        after - before, bins, (-reach, reach), weights=counts / counts.sum()
    )
    with plots.plot(1, 1.3, height=3.1) as drawn:
        square, steps = drawn.axes
        square.imshow(np.log1p(matrix), "Blues", origin="lower", extent=(*span, *span))
        square.set(xlabel="next level j", ylabel="level i", title="co-occurrence matrix")
        steps.stairs(shares, edges, fill=True, color=plots.BLUE)
        steps.set(xlabel="j − i", ylabel="share of steps", title="steps")
    caption = "How often level i is followed by j, darker on a logarithmic scale. Activity spreads "
    return Figure("cooccurrence", drawn.image, caption + "the matrix away from its diagonal.")


def _lags(result: Dynamics, structure: NDArray[np.float64], unit: str) -> Figure:
    rate, order = result.fps or 1, np.argsort(result.lags)
    with plots.plot(1, 1, height=2.4) as drawn:
        alike, apart = drawn.axes
        for (kind, curve), colour in zip(
            result.correlation.items(), (plots.BLUE, plots.ORANGE), strict=False
        ):
            alike.plot(np.arange(len(curve)) / rate, curve, color=colour, label=kind)
        if result.correlation:
            alike.legend()
        alike.set(xlabel=f"lag ({unit})", ylabel="correlation")
        apart.plot(result.lags[order] / rate, structure[order], ".-", color=plots.BLUE)
        plots.logarithmic(
            apart, "x", 0.8 * result.lags.min() / rate, 1.2 * result.lags.max() / rate
        )
        apart.set(xlabel=f"lag ({unit})", ylabel="structure function", ylim=(0, None))
    caption = "Left: the correlation between frames, across the history's pixels. Right: the mean "
    return Figure("lags", drawn.image, caption + "of (x[k + lag] − x[k])² over all pixels.")
