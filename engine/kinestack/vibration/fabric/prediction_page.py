"""The report of the properties that a model predicts for new clips."""

from kinestack.report import Section, Table, cell
from kinestack.verbs import Summary
from kinestack.vibration.fabric import page
from kinestack.vibration.fabric.model import FabricModel, FabricPrediction


def measure(result: FabricPrediction) -> Summary:
    rows, notes = _rows(result), []
    facts = {f"{result.parameters['name']} of {clip}": cell(value) for clip, value in rows[:10]}
    if (model := result.exhibits.get("model")) is not None:
        facts["accuracy"] = f"{page.accuracy(model)}, if filmed and shaken as in training"
        notes = _doubts(result, model)
    return Summary(facts, {"predictions": dict(rows)}, notes, title="Predicted fabric properties")


def draw(result: FabricPrediction) -> list[Section]:
    columns, caption = ("clip", result.parameters["name"]), "In the units of the training table."
    return [Section("Clips", [Table("predictions", columns, _rows(result), caption)])]


def _rows(result: FabricPrediction) -> list[tuple[str, float]]:
    return list(zip(result.clips, result.values.tolist(), strict=True))


def _doubts(result: FabricPrediction, model: FabricModel) -> list[str]:
    low, high = float(model.true.min()), float(model.true.max())
    notes = [
        f"The prediction for {clip} lies outside {cell(low)} to {cell(high)}, the range that the "
        "model was trained on."
        for clip, value in _rows(result)
        if not low <= value <= high
    ]
    notes += [
        f"The spectrum of {clip} is unlike any in training, so its prediction means little."
        for clip, familiar in zip(result.clips, model.is_familiar(result.features), strict=True)
        if not familiar
    ]
    return notes + page.doubts(model)
