"""The figure, the table and the facts that every report of a motion spectrum shares."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kinestack.report import plots
from kinestack.report.page import Figure, Table


class Mark(NamedTuple):
    frequency: float
    label: str
    doubtful: bool = False


def rate_facts(fps: float, source: str, nyquist: float | None = None) -> dict[str, str]:
    return {
        "frame rate": f"{fps:.6g} fps ({source})",
        "Nyquist limit": f"{nyquist or fps / 2:.6g} Hz; what is faster shows at a lower frequency",
    }


def figure(result: Any, marks: Sequence[Mark], caption: str, **layout: Any) -> Figure:
    """The power and its running median. With ``low=``, frequencies from there are logarithmic."""
    frequencies, power = result.frequencies[1:], result.power[1:]
    with plots.plot(1) as drawn:
        axes = drawn.axes[0]
        axes.plot(frequencies, power, color=plots.BLUE, linewidth=0.6, label="power")
        axes.plot(frequencies, result.background[1:], color=plots.ORANGE, label="running median")
        plots.logarithmic(axes, "y", result.background[1:].min() / 4, power.max() * 8)
        axes.set_xlim(0, frequencies[-1])
        if "low" in layout:
            plots.logarithmic(axes, "x", layout["low"], frequencies[-1])
        for mark in marks:
            place = mark.frequency, np.interp(mark.frequency, frequencies, power)
            colour = "#888888" if mark.doubtful else plots.RED
            axes.plot(*place, "o", markersize=2.5, color=colour)
            axes.annotate(
                mark.label, place, (0, 4), textcoords="offset points", ha="center", color=colour
            )
        axes.set(xlabel="frequency (Hz)", ylabel=layout.get("unit", "power density"))
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, borderaxespad=0)
    return Figure("spectrum", drawn.image, caption)


def table(result: Any) -> Table:
    rows = np.column_stack([result.frequencies, result.power, result.background]).tolist()
    columns = "frequency (Hz)", "power", "running median"
    return Table("spectrum", columns, rows, "The spectrum", folded=True)
