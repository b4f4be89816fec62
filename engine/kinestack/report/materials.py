"""The reports of a rod's modulus, and of a model for fabrics."""

import numpy as np

from kinestack.report import plots, spectrum
from kinestack.report.page import Figure, Page, Section, Table, cell
from kinestack.vibration import FabricModel, Rod
from kinestack.vibration.fabric import FREQUENCIES, FabricPrediction
from kinestack.vibration.rod import RATIOS

_USELESS = (
    "On specimens that it had not seen, the model's predictions did not rise with the true "
    "values, so they mean little. Train it on more specimens, filmed and shaken alike."
)


def rod_page(rod: Rod) -> Page:
    facts = spectrum.rate_facts(rod.fps, rod.fps_source) | {
        "first mode": f"{rod.frequency:.4g} ± {rod.frequency_error:.2g} Hz",
        "Young's modulus": f"{rod.modulus / 1e9:.4g} ± {rod.modulus_error / 1e9:.2g} GPa",
    }
    found = {n: f for n, f in enumerate(rod.matched.tolist(), 1) if np.isfinite(f)}
    marks = [spectrum.Mark(frequency, f"mode {number}") for number, frequency in found.items()]
    caption = "The spectrum, and the peaks that lie in a clamped rod's ratios."
    curve = spectrum.figure(rod, marks, caption, low=max(rod.frequencies[1], rod.frequency / 4))
    rows = [(n, ratio, ratio * rod.frequency, found.get(n)) for n, ratio in enumerate(RATIOS, 1)]
    columns = "mode", "ratio", "expected (Hz)", "found (Hz)"
    modes = Table("modes", columns, rows, "A peak matches within 3%, unless it is a mains line.")
    method = (
        "For a slender rod that is clamped at one end, f₁ = 0.1399·(d/L²)·√(E/ρ); a bar "
        "has 0.16154·h in place of 0.1399·d. The error of f₁ holds the widths of a bin and "
        "of the line, and the disagreement between the modes."
    )
    sections = [Section("Modes", [curve, modes, spectrum.table(rod)]), Section("Method", [method])]
    return Page("Young's modulus of a rod", rod, facts, sections, rod.notes)


def model_page(model: FabricModel, clips: list[str]) -> Page:
    name = model.parameters["name"]
    kind = {"pls": "partial least squares", "pcr": "principal-component regression"}
    facts = {
        "trained on": f"{len(clips)} clips of {len(set(model.specimens))} specimens",
        "model": f"log {name} by {kind[model.parameters['method']]}, {model.components} components",
        "unseen specimens": f"R = {model.correlation:.2f}; {_accuracy(model)}",
    }
    with plots.plot(2, 3) as drawn:
        fit, weights = drawn.axes
        both = np.concatenate([model.true, model.predicted])
        ends = both.min() / 1.3, both.max() * 1.3
        fit.plot(ends, ends, color="#bbbbbb")
        fit.plot(model.true, model.predicted, "o", markersize=2.5, color=plots.BLUE)
        for which in "xy":
            plots.logarithmic(fit, which, *ends)
        fit.set(xlabel="measured", ylabel="predicted", title=f"R = {model.correlation:.2f}")
        weights.axhline(0, color="#bbbbbb")
        weights.plot(FREQUENCIES, model.sensitivity, color=plots.BLUE)
        weights.set(
            xlabel="frequency (Hz)", ylabel="coefficient", title="sensitivity", xlim=(0, 15)
        )
    caption = (
        f"Left: each clip's {name}, predicted by a model that saw no clip of its specimen. Right: "
        "how motion at each frequency raises or lowers the logarithm of the prediction."
    )
    rows = list(
        zip(clips, model.specimens, model.true.tolist(), model.predicted.tolist(), strict=True)
    )
    sensitivity = np.column_stack([FREQUENCIES, model.sensitivity]).tolist()
    items: list[Figure | Table] = [
        Figure("validation", drawn.image, caption),
        Table("predictions", ("clip", "specimen", "measured", "predicted"), rows, "Every clip."),
        Table("sensitivity", ("frequency (Hz)", "coefficient"), sensitivity, "The model", True),
    ]
    notes = [_USELESS] if not model.correlation > 0 else []
    return Page("A model of fabrics", model, facts, [Section("Validation", items)], notes)


def prediction_page(result: FabricPrediction, model: FabricModel) -> Page:
    name, rows = (
        model.parameters["name"],
        list(zip(result.clips, result.values.tolist(), strict=True)),
    )
    facts = {f"{name} of {clip}": cell(value) for clip, value in rows[:10]}
    facts["accuracy"] = f"{_accuracy(model)}, if filmed and shaken as in training"
    low, high = model.true.min(), model.true.max()
    notes = [
        f"The prediction for {clip} lies outside {cell(float(low))} to {cell(float(high))}, the "
        "range that the model was trained on."
        for clip, value in rows
        if not low <= value <= high
    ]
    notes += [
        f"The spectrum of {clip} is unlike any in training, so its prediction means little."
        for clip, familiar in zip(result.clips, model.is_familiar(result.features), strict=True)
        if not familiar
    ]
    notes += [_USELESS] if not model.correlation > 0 else []
    table = Table("predictions", ("clip", name), rows, "In the units of the training table.")
    return Page("Predicted fabric properties", result, facts, [Section("Clips", [table])], notes)


def _accuracy(model: FabricModel) -> str:
    return f"typically within a factor of {model.typical_factor:.2f}"
