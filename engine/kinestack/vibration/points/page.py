"""The report of virtual sensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table
from kinestack.report.panels import robust_limits
from kinestack.verbs import Measurement, Summary
from kinestack.verbs.verb import first_few
from kinestack.vibration import spectrum_figure
from kinestack.vibration.points.sensors import Points, Sensor
from kinestack.vibration.points.series import PADDING

_MOST_DRAWN = 10
_BRIEF = "up to {peak:.3g} {unit}; {amplitude:.3g} {unit} at {frequency:.5g} Hz"
_AXES = "right", "down"
_QUANTITIES = {"displacement": "", "velocity": "/s", "acceleration": "/s²"}


def measure(result: Points) -> Summary:
    unit = result.unit
    facts = {"frames": str(len(result.pixels))}
    facts |= spectrum_figure.rate_facts(result.fps, result.fps_source)
    rows = {sensor.name: _levels(result, sensor) for sensor in result}
    details = {
        f"point {name}": "lost" if row["peak"] is None else _BRIEF.format(unit=unit, **row)
        for name, row in rows.items()
    }
    values: dict[str, Any] = {"fps": result.fps, "fps_source": result.fps_source, "unit": unit}
    values |= {f"{name}.{key}": value for name, row in rows.items() for key, value in row.items()}
    return Summary(facts, values, result.notes, title="Virtual sensors", details=first_few(details))


def measurements(result: Points) -> list[Measurement]:
    units = {f"rms_{quantity}": result.unit + per for quantity, per in _QUANTITIES.items()}
    units |= {"peak": result.unit, "frequency": "Hz", "amplitude": result.unit}
    rows = {sensor.name: _levels(result, sensor) for sensor in result}
    return [
        Measurement(name.replace("_", " "), row[name], unit, point)
        for name, unit in units.items()
        for point, row in rows.items()
    ]


def draw(result: Points) -> list[Section]:
    sensors, unit = list(result), result.unit
    sections = [Section("Points", [_places(result), _table(result, sensors)])]
    for quantity, per in _QUANTITIES.items():
        curves = {sensor.name: getattr(sensor, quantity) for sensor in sensors}
        items = _curves(quantity, ("time (s)", result.times), quantity, unit + per, curves)
        sections.append(Section(quantity.capitalize(), items))
    spectra = {sensor.name: sensor.spectrum for sensor in sensors}
    axis = "frequency (Hz)", result.frequencies
    return [*sections, Section("Spectra", _curves("spectra", axis, "amplitude", unit, spectra))]


def _levels(result: Points, sensor: Sensor) -> dict[str, float | None]:
    names = "peak", *(f"rms_{quantity}" for quantity in _QUANTITIES), "frequency", "amplitude"
    lost = np.isnan(sensor.displacement[:, 0])
    if np.isnan(sensor.acceleration).all():
        return dict.fromkeys(names) | {"lost": float(lost.mean())}
    sizes = [np.linalg.norm(np.nanstd(getattr(sensor, name), axis=0)) for name in _QUANTITIES]
    heights = np.linalg.norm(sensor.spectrum, axis=1)
    # The first two bins hold what is left of the trend.
    first = min(2 * PADDING, len(heights) - 1)
    line = first + heights[first:].argmax()
    peak = np.nanmax(np.linalg.norm(sensor.displacement, axis=1))
    values = peak, *sizes, result.frequencies[line], heights[line], lost.mean()
    return dict(zip((*names, "lost"), map(float, values), strict=True))


def _table(result: Points, sensors: Sequence[Sensor]) -> Table:
    unit = result.unit
    columns = ["point", f"peak ({unit})"]
    columns += [f"rms {quantity} ({unit}{per})" for quantity, per in _QUANTITIES.items()]
    columns += ["tallest line (Hz)", f"its amplitude ({unit})", "share lost", "seen only along (°)"]
    rows = [
        (sensor.name, *_levels(result, sensor).values(), None if np.isnan(turn) else round(turn))
        for sensor, turn in zip(sensors, result.directions.tolist(), strict=True)
    ]
    caption = (
        "The peak is the largest distance from the place in the first frame. A point on a plain "
        "edge shows its motion in one direction only, which runs from right to down."
    )
    return Table("points", columns, rows, caption)


def _places(result: Points) -> Figure:
    from matplotlib.patches import Rectangle

    height, width = result.frame.shape
    low, high = robust_limits(result.frame) or (None, None)
    with plots.plot(1, height=min(4.5, 0.8 + 6.4 * height / width)) as drawn:
        axes = drawn.axes[0]
        axes.imshow(result.frame, "gray", vmin=low, vmax=high)
        for number, (top, left, rows, columns) in enumerate(result.boxes):
            colour = f"C{number}" if number < _MOST_DRAWN else "white"
            axes.add_patch(
                Rectangle((left - 0.5, top - 0.5), columns, rows, fill=False, color=colour)
            )
            if number < _MOST_DRAWN:
                label = {"facecolor": colour, "linewidth": 0, "pad": 1}
                name = result.names[number]
                axes.text(
                    left, top - 2, name, color="white", va="bottom", bbox=label, parse_math=False
                )
        axes.set(xlabel="column", ylabel="row")
    return Figure("points", drawn.image, "The boxes that were followed, in the first frame.")


def _curves(
    name: str,
    axis: tuple[str, NDArray[Any]],
    quantity: str,
    unit: str,
    curves: dict[str, NDArray[Any]],
) -> list[Figure | Table]:
    label, places = axis
    with plots.plot(1, 1, height=2.4) as drawn:
        drawn.axes[1].sharey(drawn.axes[0])
        for direction, axes in enumerate(drawn.axes):
            for values in list(curves.values())[:_MOST_DRAWN]:
                axes.plot(places, values[:, direction], linewidth=0.6)
            axes.set(xlabel=label, xlim=(0, places[-1]))
            if name != "spectra":
                axes.ticklabel_format(axis="y", scilimits=(-2, 4))
            axes.set_title(_AXES[direction])
            if name == "spectra" and any((values > 0).any() for values in curves.values()):
                axes.set_yscale("log")
                top = max(np.nan_to_num(values).max() for values in curves.values())
                axes.set_ylim(1e-4 * top, 2 * top)
        drawn.axes[0].set_ylabel(f"{quantity} ({unit})")
        legend = drawn.axes[1].legend(drawn.axes[1].lines, list(curves)[:_MOST_DRAWN], ncols=2)
        for text in legend.get_texts():
            text.set_parse_math(False)
    caption = f"The {quantity} of each point" + ", under a Hann window" * (name == "spectra")
    columns = [label, *(f"{point} {way} ({unit})" for point in curves for way in _AXES)]
    rows = np.column_stack([places, *curves.values()]).tolist()
    shown = min(len(columns), 1 + 2 * _MOST_DRAWN)
    return [
        Figure(name, drawn.image, caption + "."),
        Table(name, columns, rows, caption, True, shown),
    ]
