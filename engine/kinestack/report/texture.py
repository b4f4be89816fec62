"""The reports of dynamic texture recognition: of an evaluation, and of new clips."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import labels, plots
from kinestack.report.flow import BOUNDS
from kinestack.report.page import Figure, Page, Section, Table
from kinestack.texture import Classification, Classifications, Classifier
from kinestack.texture.clips import Variant
from kinestack.texture.neighbours import scales, vote

MOST_MAPS = 12
EVALUATION_FILES = (
    *("confusion.png", "confusion.csv", "block_confusion.csv", "comparison.csv", "clips.csv"),
    *("features.png", "features.csv", "skipped.csv"),
)
LABEL_FILES = (
    *("labels.csv", "blocks.csv", "skipped.csv"),
    *(f"label_map_{number}.png" for number in range(1, MOST_MAPS + 1)),
)


def caption(way: Variant) -> str:
    weights = f", weighted by {way.confidence}" if way.confidence else ""
    return f"{way.method} flow{weights}; blocks: {_blocks(way)}"


def evaluation_page(model: Classifier, models: Sequence[Classifier], facts: dict[str, str]) -> Page:
    """`models` are all that were compared."""
    score, classes = model.evaluation, model.classes
    recognition: list[Figure | Table] = [
        labels.confusion(score.confusion, classes, "Clips by leave-one-out"),
        _counts("confusion", classes, score.confusion, "Clips"),
    ]
    if len(model.values) > len(model.clips):
        recognition.append(_counts("block_confusion", classes, score.block_confusion, "Blocks"))
    comparison = Table(
        "comparison",
        ["method", "confidence", "blocks", "accuracy", "block_accuracy"],
        [
            [
                *(way.method, way.confidence or "none", _blocks(way)),
                *(other.evaluation.accuracy, other.evaluation.block_accuracy),
            ]
            for other, way in ((other, other.variant()) for other in models)
        ],
        "The share of clips, and of blocks, that were recognised.",
    )
    each = zip(model.clips, model.groups, model.labels, score.predicted, strict=True)
    rows = [
        [name, group or None, classes[a], classes[b], int(a == b)] for name, group, a, b in each
    ]
    clips = Table("clips", ["file", "group", "label", "found", "right"], rows, "Each clip", True)
    blocks = zip(model.owners, model.values.tolist(), strict=True)
    rows = [[model.clips[k], classes[model.labels[k]], *values] for k, values in blocks]
    table = Table("features", ["file", "label", *model.names], rows, "Each block, unscaled", True)
    sections = [
        Section("Recognition", [*recognition, clips]),
        Section("Comparison", [comparison]),
        Section("Features", [_spread(model), table]),
        *_skipped(model.skipped),
    ]
    return Page("Dynamic textures", model, facts, sections, model.notes)


def label_page(
    result: Classifications,
    frames: Sequence[NDArray[Any]],
    skipped: Sequence[Sequence[str]],
    facts: dict[str, str],
    notes: Sequence[str],
) -> Page:
    """`frames` has one for each of the first clips, which get a map."""
    found = list(result.clips.values())
    rows = [[c.source, c.label, c.shares[c.label], float(np.median(c.distance))] for c in found]
    text = "The share of blocks that agree, and their median distance from the nearest example."
    table = Table("labels", ["file", "label", "share", "distance"], rows, text)
    rows = [
        [clip.source, *bounds, clip.classes[label], distance]
        for clip in found
        for bounds, label, distance in zip(
            clip.features.bounds.reshape(-1, 6).tolist(),
            clip.label_map.flat,
            clip.distance.ravel().tolist(),
            strict=True,
        )
    ]
    blocks = Table("blocks", ["file", *BOUNDS, "label", "distance"], rows, "Each block", True)
    maps = [_label_map(k + 1, found[k], frame) for k, frame in enumerate(frames)]
    sections = [
        Section("Labels", [table, blocks]),
        *([Section("Label maps", maps)] if maps else []),
        *_skipped(skipped),
    ]
    return Page("Dynamic textures", result, facts, sections, notes)


def _blocks(way: Variant) -> str:
    return "×".join(str(size or "all") for size in way.blocks) if any(way.blocks) else "whole"


def _skipped(skipped: Sequence[Sequence[str]]) -> list[Section]:
    table = Table("skipped", ["file", "reason"], skipped, "Left out.", len(skipped) > 10)
    return [Section("Unreadable clips", [table])] if skipped else []


def _counts(name: str, classes: Sequence[str], matrix: NDArray[Any], what: str) -> Table:
    rows = [[label, *row] for label, row in zip(classes, matrix.tolist(), strict=True)]
    return Table(name, ["true \\ found", *classes], rows, f"{what} by true and found class.")


def _colours(count: int) -> NDArray[Any]:
    if count <= 10:
        return np.asarray(plots.colour_map("tab10")(np.arange(count)))
    return np.asarray(plots.colour_map("turbo")(np.linspace(0, 1, count)))


def _legend(axes: Any, classes: Sequence[str], shown: Sequence[int]) -> None:
    from matplotlib.patches import Patch

    names, colours = labels.drawn(classes), _colours(len(classes))
    if len(shown) <= labels.MOST_NAMED:
        patches, texts = [Patch(color=colours[k]) for k in shown], [f" {names[k]}" for k in shown]
        axes.legend(patches, texts, loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.25)


def _spread(model: Classifier) -> Figure:
    count, places = len(model.classes), np.arange(len(model.names))
    scaled = (model.values - model.values.mean(axis=0)) / scales(model.values, model.names)
    with plots.plot(1, height=2.9, right=0.8, bottom=0.2) as drawn:
        axes = drawn.axes[0]
        for k, colour in enumerate(_colours(count)):
            own = scaled[model.labels[model.owners] == k]
            low, middle, high = np.percentile(own, [10, 50, 90], axis=0)
            x = places + 0.7 * ((k + 0.5) / count - 0.5)
            axes.vlines(x, low, high, color=colour)
            axes.plot(x, middle, "o", ms=3, color=colour)
        axes.set_xticks(places, model.names, rotation=30, ha="right", rotation_mode="anchor")
        axes.set(ylabel="standard deviations")
        _legend(axes, model.classes, range(count))
    text = "Each class's median, and its range from the 10th to the 90th percentile."
    return Figure("features", drawn.image, text)


def _label_map(number: int, clip: Classification, frame: NDArray[Any]) -> Figure:
    times, rows, columns = clip.label_map.shape
    colours = _colours(len(clip.classes))
    series = zip(*(a.reshape(times, -1).T for a in (clip.label_map, clip.distance)), strict=True)
    usual = np.reshape([vote(*one) for one in series], (rows, columns))
    with plots.plot(
        1, 1, height=0.4 + plots.height_for(frame, 2.7), left=0.01, right=0.8, wspace=0.1
    ) as drawn:
        left, right = drawn.axes
        plots.show(left, frame, "in space", cmap="gray")
        left.imshow(colours[usual], alpha=0.45, extent=left.images[0].get_extent())
        edges = clip.features.bounds[:: rows * columns, 0]
        below = np.zeros(times)
        for k, colour in enumerate(colours):
            share = (clip.label_map == k).mean(axis=(1, 2))
            steps = [*edges[:, 0], edges[-1, 1]]
            right.stairs(below + share, steps, baseline=below, fill=True, color=colour)
            below = below + share
        right.set(title="in time", xlabel="field", yticks=[], ylim=(0, 1), xlim=steps[::times])
        _legend(right, clip.classes, np.unique(clip.label_map).tolist())
    text = f"{Path(clip.source).name}: each place's commonest label, and each label's share."
    return Figure(f"label_map_{number}", drawn.image, text)
