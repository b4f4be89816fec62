"""The report of a model of dynamic textures, and of its evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.classification import confusion
from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table
from kinestack.texture.model import Classifier
from kinestack.texture.neighbours import standardised
from kinestack.verbs import Summary

_BESIDE = "accuracy_from", "accuracy_to", "majority_rate", "classifier"


def measure(model: Classifier) -> Summary:
    score = model.evaluation
    facts = {
        "clips": f"{len(model.clips)} in {len(model.classes)} classes"
        + (f", and {len(model.skipped)} unreadable" if model.skipped else ""),
        "features": caption(model.parameters),
        "classifier": model.classifier,
        "recognised": f"{score.confusion.trace()} of {len(model.clips)} ({score.accuracy:.1%})",
        "95% interval": "{:.1%} to {:.1%}".format(*score.interval),
        "majority rate": f"{score.majority_rate:.1%}",
    }
    if model.limit is not None:
        facts["unknown"] = f"beyond a distance of {model.limit:.3g}"
    if len(model.values) > len(model.clips):
        facts["blocks"] = f"{score.block_accuracy:.1%} of {len(model.values):,} recognised"
    details = {}
    for name, row in zip(model.classes, score.confusion, strict=True):
        found = (f"{n} as {other}" for n, other in zip(row, model.classes, strict=True) if n)
        details[f"class {name}"] = ", ".join(found)
    values = model.scores() | {
        "classes": model.classes,
        "limit": model.limit,
        "confusion": score.confusion.tolist(),
        "skipped": {row[0]: row[1] for row in model.skipped},
        "comparison": _compared(model),
    }
    return Summary(facts, values, model.notes, title="Dynamic textures", details=details)


def caption(way: Mapping[str, Any]) -> str:
    weights = f", weighted by {way['confidence']}" if way["confidence"] else ""
    return f"{way['method']} flow{weights}; blocks: {_blocks(way)}"


def _compared(model: Classifier) -> list[dict[str, Any]]:
    return list(model.exhibits.get("comparison", [model.scores()]))


def draw(model: Classifier) -> list[Section]:
    score, classes = model.evaluation, model.classes
    recognition: list[Figure | Table] = [
        confusion.confusion(score.confusion, classes, "Clips by leave-one-out"),
        _counts("confusion", classes, score.confusion, "Clips"),
    ]
    if len(model.values) > len(model.clips):
        recognition.append(_counts("block_confusion", classes, score.block_confusion, "Blocks"))
    comparison = Table(
        "comparison",
        ["method", "confidence", "blocks", "accuracy", "block_accuracy", *_BESIDE],
        [
            [
                way["method"],
                way["confidence"] or "none",
                _blocks(way),
                way["accuracy"],
                way["block_accuracy"],
                *way.get("interval", (None, None)),
                way.get("majority_rate"),
                way.get("classifier"),
            ]
            for way in _compared(model)
        ],
        "The share of clips, and of blocks, that were recognised, with the clips' 95% interval.",
    )
    each = zip(model.clips, model.groups, model.labels, score.predicted, strict=True)
    rows = [
        [name, group or None, classes[a], classes[b], int(a == b)] for name, group, a, b in each
    ]
    clips = Table("clips", ["file", "group", "label", "found", "right"], rows, "Each clip", True)
    blocks = zip(model.owners, model.values.tolist(), strict=True)
    rows = [[model.clips[k], classes[model.labels[k]], *values] for k, values in blocks]
    table = Table("features", ["file", "label", *model.names], rows, "Each block, unscaled", True)
    return [
        Section("Recognition", [*recognition, clips]),
        Section("Comparison", [comparison]),
        Section("Features", [_spread(model), table]),
        *unreadable(model.skipped),
    ]


def _blocks(way: Mapping[str, Any]) -> str:
    sizes = way["blocks"]
    return "×".join(str(size or "all") for size in sizes) if any(sizes) else "whole"


def unreadable(skipped: Sequence[Sequence[str]]) -> list[Section]:
    table = Table("skipped", ["file", "reason"], skipped, "Left out.", len(skipped) > 10)
    return [Section("Unreadable clips", [table])] if skipped else []


def _counts(name: str, classes: Sequence[str], matrix: NDArray[Any], what: str) -> Table:
    rows = [[label, *row] for label, row in zip(classes, matrix.tolist(), strict=True)]
    return Table(name, ["true \\ found", *classes], rows, f"{what} by true and found class.")


def class_colours(count: int) -> NDArray[Any]:
    if count <= 10:
        return np.asarray(plots.colour_map("tab10")(np.arange(count)))
    return np.asarray(plots.colour_map("turbo")(np.linspace(0, 1, count)))


def legend(axes: Any, classes: Sequence[str], shown: Sequence[int]) -> None:
    from matplotlib.patches import Patch

    names, colours = confusion.drawn(classes), class_colours(len(classes))
    if len(shown) <= confusion.MOST_NAMED:
        patches, texts = [Patch(color=colours[k]) for k in shown], [f" {names[k]}" for k in shown]
        axes.legend(patches, texts, loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.25)


def _spread(model: Classifier) -> Figure:
    count, places = len(model.classes), np.arange(len(model.names))
    scaled = standardised(model.values, model.values, model.names)
    with plots.plot(1, height=2.9, right=0.8, bottom=0.2) as drawn:
        axes = drawn.axes[0]
        for k, colour in enumerate(class_colours(count)):
            own = scaled[model.labels[model.owners] == k]
            low, middle, high = np.percentile(own, [10, 50, 90], axis=0)
            x = places + 0.7 * ((k + 0.5) / count - 0.5)
            axes.vlines(x, low, high, color=colour)
            axes.plot(x, middle, "o", ms=3, color=colour)
        axes.set_xticks(places, model.names, rotation=30, ha="right", rotation_mode="anchor")
        axes.set(ylabel="standard deviations")
        legend(axes, model.classes, range(count))
    text = "Each class's median, and its range from the 10th to the 90th percentile."
    return Figure("features", drawn.image, text)
