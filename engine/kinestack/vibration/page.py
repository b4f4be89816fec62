"""The report of a vibration analysis."""

import numpy as np

from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.verbs import Measurement, Summary
from kinestack.vibration import modal_page, spectrum_figure
from kinestack.vibration.analysis import Vibration


def measure(result: Vibration) -> Summary:
    frames, (height, width) = len(result.displacement), result.frame.shape
    size = f"{height}×{width}" if height else f"{result.displacement.shape[1]} signals"
    facts = {"frames": f"{frames} of {size}, so a bin is {cell(result.resolution)} Hz"}
    facts |= spectrum_figure.rate_facts(result.fps, result.fps_source)
    for number, mode in enumerate(result.modes[:3], 1):
        damping = "unresolved" if mode.damping is None else f"{mode.damping:.2g}"
        amplitude = f"{mode.amplitude:.2g}{' px' if height else ''}"
        doubts = "".join(f"; likely {name} ({why})" for name, why in mode.flags.items())
        facts[f"mode {number}"] = f"{mode.frequency:.5g} Hz, {amplitude}, damping {damping}{doubts}"
    names = ["frequency", "damping", "damping_method", "amplitude", "ratio", "flags"]
    names += "frequency_interval", "damping_interval"
    modes = [{name: getattr(mode, name) for name in names} for mode in result.modes]
    values = {"fps": result.fps, "fps_source": result.fps_source}
    values |= {name: modes[0][name] if modes else None for name in names[:4]}
    return Summary(facts, values | {"modes": modes}, result.notes, title="Vibration analysis")


def measurements(result: Vibration) -> list[Measurement]:
    """Return those of the strongest mode that is no artefact.

    Weaker modes change places from one recording to the next, and so do not compare by rank.
    """
    mode = next((mode for mode in result.modes if not mode.flags), None)
    units = {"frequency": "Hz", "damping": "", "amplitude": "px" if result.frame.size else ""}
    return [Measurement(name, getattr(mode, name, None), unit) for name, unit in units.items()]


def draw(result: Vibration) -> list[Section]:
    marks = [
        spectrum_figure.Mark(mode.frequency, str(number), bool(mode.flags))
        for number, mode in enumerate(result.modes, 1)
    ]
    unit = "power (rad²/Hz)" if result.frame.size else "power density"
    caption = (
        f"The mean power of the {'local phase' if result.frame.size else 'signals'}, under a Hann "
        "window. Modes are numbered by how far they stand out; grey ones are probably not modes."
    )
    curve = spectrum_figure.figure(result, marks, caption, unit=unit)
    listed: list[Figure | Table] = [curve, modal_page.table(result), spectrum_figure.table(result)]
    sections = [Section("Spectrum", listed), *modal_page.sections(result)]
    if not result.frame.size:
        return sections
    sections.append(Section("Displacement", _displacement(result)))
    return sections


def _displacement(result: Vibration) -> list[Figure | Table]:
    times = np.arange(len(result.displacement)) / result.fps
    with plots.plot(1, height=2.2) as drawn:
        axes = drawn.axes[0]
        styles = ("right", plots.BLUE), ("down", plots.ORANGE)
        for series, (name, colour) in zip(result.displacement.T, styles, strict=True):
            axes.plot(times, series, color=colour, linewidth=0.6, label=name)
        axes.set(xlabel="time (s)", ylabel="displacement (px)", xlim=(0, times[-1]))
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, borderaxespad=0)
    caption = (
        "The mean motion of all that was analysed, weighted by texture. Parts that stand still or "
        "move in opposition lessen it; select one part with --roi."
    )
    rows = np.column_stack([times, result.displacement]).tolist()
    table = Table(
        "displacement",
        ("time (s)", "right (px)", "down (px)"),
        rows,
        "The displacement in each frame",
        True,
    )
    return [Figure("displacement", drawn.image, caption), table]
