"""The report of a recording's time history and time scales."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.report.panels import common_limits, finite_values, strip, unmarked
from kinestack.speckle.history.dynamics import Dynamics
from kinestack.speckle.history.structure_function import FEWEST_FRAMES
from kinestack.speckle.region_figures import GREY, marks, number, panel, summary, time_unit
from kinestack.verbs import Measurement, Summary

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
_SQUARED = "grey levels²"
_FEW = 0.1
"""A smaller share of the pixels may have a correlation time by chance, and a biased one."""
_CELLS = 256


def measure(result: Dynamics) -> Summary:
    found = _values(result)
    head = {"history": "{} pixels through {} frames".format(*result.history.shape)}
    facts = {name: cell(found[name]) for name in ("avd", "inertia", "numad")}
    told = summary("Speckle time history", result, head, facts, found, result.history.shape[1])
    return replace(told, finding=_finding(result, found))


def _finding(result: Dynamics, found: dict[str, Any]) -> str:
    unit, resolved = time_unit(result), f"{found['resolved']:.0%} of the pixels"
    if result.correlation_time is None:
        return f"A correlation time needs {FEWEST_FRAMES} frames, and the recording has fewer."
    if found["correlation_time"] is not None:
        time = f"{found['correlation_time']:.3g} {unit}"
        return f"The speckle's correlation time is {time} at the median; {resolved} have one."
    if found["lower_bound"] is not None:
        return (
            f"The correlation time is not resolved: it is above {found['lower_bound']:.3g} {unit} "
            f"in {found['too_slow']:.0%} of the pixels. Record for longer."
        )
    return (
        f"The correlation time is not resolved: only {resolved} have one. Most others are faster "
        "than the camera, or change no more than its noise."
    )


def measurements(result: Dynamics) -> list[Measurement]:
    found = _values(result)
    units = {"avd": "grey levels", "inertia": _SQUARED, "numad": ""}
    units["correlation_time"] = time_unit(result)
    return [Measurement(name.replace("_", " "), found[name], unit) for name, unit in units.items()]


def panels(result: Dynamics) -> list[Panel]:
    shown = [
        panel(result, f"structure function, lag {result.lags[k]}", "structure", result.structure[k])
        for k in (0, -1)
    ]
    shown += [panel(result, "power", "band", image) for image in result.bands]
    shown = [replace(each, unit=_SQUARED) for each in shown]
    if result.correlation_time is not None:
        shown.append(panel(result, "τ", "correlation_time", result.correlation_time))
    return shown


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
            strip([replace(each, limits=limits, unit=_SQUARED) for each in maps]),
            f"The structure function at some lags in frames, on one colour scale. {pictured}",
        ),
        Table("correlation", [*columns, *result.correlation], curves, "The correlation", True),
        Table("structure", [*columns, "mean"], steps, "The structure function", True),
    ]
    first = (
        [] if result.correlation_time is None else [Section("Correlation time", [_times(result)])]
    )

    edges = list(zip(result.edges[:-1].tolist(), result.edges[1:].tolist(), strict=True))
    maps = [
        replace(panel(result, f"{low:.3g} to {high:.3g} {hertz}", "band", image), unit=_SQUARED)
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
        *first,
        Section("Time history", [_history(result, seconds)]),
        Section("Co-occurrence", [_matrix(result), scalars]),
        Section("Correlation", by_lag),
        Section("Filter bands", by_band),
    ]


def _times(result: Dynamics) -> Figure:
    assert result.correlation_time is not None
    unit = "frames" if result.fps is None else "seconds"
    title = f"τ ({time_unit(result)})"
    maps = [replace(panel(result, title, "correlation_time", result.correlation_time), unit=unit)]
    caption = "The field's correlation time. It is undefined where a pixel is still, or too fast"
    bound = result.lower_bound
    if bound is not None and (slow := np.isfinite(bound)).any():
        image = np.where(np.isfinite(result.structure[0]), slow, np.nan)
        beyond = panel(result, f"τ above {np.nanmax(bound):.3g} {time_unit(result)}", "", image)
        maps.append(replace(beyond, key=None, limits=(0, 1), unit="1 where not resolved"))
    caption += f" or too slow for the recording. {GREY}{marks(result)}"
    return Figure("correlation_time", strip(maps, side=700), caption)


def _values(result: Dynamics) -> dict[str, Any]:
    """Return the scalars, and the median correlation time or else its lower bound."""
    counted = result.cooccurrence
    found = {name: number(value) for name, value in counted.scalars.items()}
    found |= {f"row_{name}": number(value) for name, value in counted.row_scalars.items()}

    def known(image: NDArray[Any] | None) -> NDArray[Any]:
        parts = () if image is None else finite_values(image, result.saturated)
        return np.concatenate([np.empty(0, np.float32), *parts])

    pixels = max(1, len(known(result.structure[0])))
    times, bounds = known(result.correlation_time), known(result.lower_bound)
    median = bound = None
    if len(bounds) >= max(len(times), _FEW * pixels):
        bound = float(bounds[0])
    elif len(times) >= _FEW * pixels:
        # The pixels that are too slow belong at the top of the order.
        median = float(np.median(np.append(times, np.full(len(bounds), np.inf))))
    shares = {"resolved": len(times) / pixels, "too_slow": len(bounds) / pixels}
    return found | {"correlation_time": median, "lower_bound": bound} | shares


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
