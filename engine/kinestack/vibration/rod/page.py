"""The report of a rod's modulus."""

import numpy as np

from kinestack.report import Section, Table
from kinestack.verbs import Measurement, Summary
from kinestack.vibration import spectrum_figure
from kinestack.vibration.rod.modulus import RATIOS, Rod


def measure(rod: Rod) -> Summary:
    facts = spectrum_figure.rate_facts(rod.fps, rod.fps_source) | {
        "first mode": f"{rod.frequency:.4g} ± {rod.frequency_error:.2g} Hz",
        "Young's modulus": f"{rod.modulus / 1e9:.4g} ± {rod.modulus_error / 1e9:.2g} GPa",
    }
    names = "fps", "fps_source", "modulus", "modulus_error", "frequency", "frequency_error"
    values = {name: getattr(rod, name) for name in names}
    return Summary(facts, values, rod.notes, title="Young's modulus of a rod")


def measurements(rod: Rod) -> list[Measurement]:
    return [
        Measurement("modulus", rod.modulus, "Pa"),
        Measurement("frequency", rod.frequency, "Hz"),
    ]


def draw(rod: Rod) -> list[Section]:
    found = {n: f for n, f in enumerate(rod.matched.tolist(), 1) if np.isfinite(f)}
    marks = [
        spectrum_figure.Mark(frequency, f"mode {number}") for number, frequency in found.items()
    ]
    caption = "The spectrum, and the peaks that lie in a clamped rod's ratios."
    curve = spectrum_figure.figure(
        rod, marks, caption, low=max(rod.frequencies[1], rod.frequency / 4)
    )
    rows = [(n, ratio, ratio * rod.frequency, found.get(n)) for n, ratio in enumerate(RATIOS, 1)]
    columns = "mode", "ratio", "expected (Hz)", "found (Hz)"
    modes = Table("modes", columns, rows, "A peak matches within 3%, unless it is a mains line.")
    method = (
        "For a slender rod that is clamped at one end, f₁ = 0.1399·(d/L²)·√(E/ρ); a bar "
        "has 0.16154·h in place of 0.1399·d. The error of f₁ holds the widths of a bin and "
        "of the line, any split of it, and the disagreement between the modes."
    )
    return [
        Section("Modes", [curve, modes, spectrum_figure.table(rod)]),
        Section("Method", [method]),
    ]
