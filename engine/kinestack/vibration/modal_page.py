"""The modes' part of a vibration's report: their table, their shapes and the evidence for them."""

import numpy as np

from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table
from kinestack.vibration import shape_figures
from kinestack.vibration.analysis import Vibration
from kinestack.vibration.modes import Evidence

_DECADES = 6
"""The range of a spectrogram's colours."""


def table(result: Vibration) -> Table:
    unit = " (px)" if result.frame.size else ""
    columns = ["mode", "frequency (Hz)", "± 95% (Hz)", "damping", "95% from", "95% to", "ratio"]
    columns += [f"amplitude{unit}", "direction (°)", "likely to be", "its error", "from"]
    rows = [
        (
            number,
            mode.frequency,
            mode.frequency_interval and mode.frequency_interval[1] - mode.frequency,
            mode.damping,
            *(mode.damping_interval or (None, None)),
            mode.ratio,
            mode.amplitude,
            round(mode.direction) if result.frame.size else None,
            "; ".join(f"{name} ({why})" for name, why in mode.flags.items()) or None,
            mode.damping_error,
            mode.damping_method,
        )
        for number, mode in enumerate(result.modes, 1)
    ]
    caption = (
        "Damping is a share of critical damping. It is left empty where the line is narrower than "
        "two bins and shows no clean decay: a longer record may resolve it. The ratio is the "
        "peak's power over its surroundings. The amplitude is the shape's root mean square, and "
        "the direction runs from right to down."
    )
    return Table("modes", columns, rows, caption, shown=10)


def sections(result: Vibration) -> list[Section]:
    found, has_shapes = [], result.frame.size or result.displacement.shape[1] > 1
    if result.modes and has_shapes:
        shapes = shape_figures.figures(result.frame, result.modes, "shapes")
        likeness = [_mac(result)] if len(result.modes) > 1 else []
        found.append(Section("Mode shapes", [*shapes, *likeness]))
    if result.shapes and has_shapes:
        named = shape_figures.figures(result.frame, result.shapes, "named")
        found.append(Section("Shapes at the named frequencies", named))
    if (evidence := result.evidence) is not None:
        figures = [_stabilisation(result, evidence), _spectrogram(result, evidence)]
        found.append(Section("Evidence", figures))
    return found


def _mac(result: Vibration) -> Table:
    numbers = range(1, len(result.modes) + 1)
    rows = [
        (number, *row) for number, row in zip(numbers, result.mac.round(2).tolist(), strict=True)
    ]
    caption = "The modal assurance criterion: 1 for the same shape, and 0 for orthogonal ones"
    return Table("mac", ["mode", *map(str, numbers)], rows, caption, folded=True)


def _stabilisation(result: Vibration, evidence: Evidence) -> Figure:
    frequencies, *values = evidence.singular_values.T
    places, orders, is_stable = evidence.stabilisation.T
    with plots.plot(1, right=0.93) as drawn:
        axes = drawn.axes[0]
        for rank, value in enumerate(values):
            axes.plot(frequencies, value, color=plots.BLUE, linewidth=0.6, alpha=0.55**rank)
        plots.logarithmic(
            axes, "y", max(values[0].min() / 30, 1e-14 * values[0].max()), values[0].max() * 4
        )
        plots.logarithmic(axes, "x", frequencies[0], result.fps / 2)
        axes.set(xlabel="frequency (Hz)", ylabel="singular value")
        for mode in result.modes:
            axes.axvline(mode.frequency, color="#bbbbbb", linewidth=0.5, zorder=0)
        poles = axes.twinx()
        styles = (0, "x", "#888888", "new pole"), (1, "o", plots.RED, "stable pole")
        for state, marker, colour, label in styles:
            chosen = is_stable == state
            poles.plot(
                places[chosen], orders[chosen], marker, color=colour, markersize=2, label=label
            )
        poles.yaxis.get_major_locator().set_params(integer=True)
        poles.set(ylabel="model order", ylim=(0, orders.max(initial=8) + 1))
        poles.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, borderaxespad=0)
    caption = (
        "The stabilisation diagram of each octave, over the singular values of the cross-spectra. "
        "A mode is a column of stable poles, which keep their frequency, damping and shape as the "
        "order rises. A peak in the second singular value is a second mode at that frequency."
    )
    return Figure("stabilisation", drawn.image, caption)


def _spectrogram(result: Vibration, evidence: Evidence) -> Figure:
    power, duration = evidence.spectrogram, len(result.displacement) / result.fps
    decibels = 10 * np.log10((power / power.max()).clip(min=10.0**-_DECADES))
    with plots.plot(1, right=1) as drawn:
        axes = drawn.axes[0]
        extent = 0, duration, 0, result.fps / 2
        image = axes.imshow(decibels, "magma", aspect="auto", origin="lower", extent=extent)
        axes.figure.colorbar(image, label="power (dB)", pad=0.02, fraction=0.1)
        axes.set(xlabel="time (s)", ylabel="frequency (Hz)")
    caption = "The spectrogram. A mode stays level, whereas a sweep or a run-up slopes."
    return Figure("spectrogram", drawn.image, caption)
