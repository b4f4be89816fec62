"""The report of a model for fabrics."""

import numpy as np

from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table
from kinestack.verbs import Summary
from kinestack.vibration import shape_figures
from kinestack.vibration.fabric.model import FREQUENCIES, FabricModel

_USELESS = (
    "On specimens that it had not seen, the model's predictions did not rise with the true "
    "values, so they mean little. Train it on more specimens, filmed and shaken alike."
)


def measure(model: FabricModel) -> Summary:
    name = model.parameters["name"]
    kind = {"pls": "partial least squares", "pcr": "principal-component regression"}
    facts = {
        "trained on": f"{len(model.true)} clips of {len(set(model.specimens))} specimens",
        "model": f"log {name} by {kind[model.parameters['method']]}, {model.components} components",
        "unseen specimens": f"R = {model.correlation:.2f}; {accuracy(model)}",
    }
    values = {"correlation": model.correlation, "typical_factor": model.typical_factor}
    values |= {"components": model.components, "clips": len(model.true)}
    return Summary(facts, values, doubts(model), title="A model of fabrics")


def draw(model: FabricModel) -> list[Section]:
    name, clips = (
        model.parameters["name"],
        model.exhibits.get("clips", range(1, len(model.true) + 1)),
    )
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
    sections = [Section("Validation", items)]
    if shapes := model.exhibits.get("shapes"):
        clip = clips[model.exhibits["shown"]]
        text = f"How the clip {clip} moves at the frequencies that sway the prediction most."
        figures = shape_figures.figures(model.exhibits["frame"], shapes, "shapes")
        sections.append(Section("Shapes", [text, *figures]))
    return sections


def doubts(model: FabricModel) -> list[str]:
    return [] if model.correlation > 0 else [_USELESS]


def accuracy(model: FabricModel) -> str:
    return f"typically within a factor of {model.typical_factor:.2f}"
