"""The reports of a classification of volumes, and of a search among them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import compression, labels, plots
from kinestack.report.page import Figure, Page, Section, Table
from kinestack.report.panels import Panel, robust_limits, strip
from kinestack.tensor import Index, Neighbours, Recognition, modes
from kinestack.tensor.modes import words
from kinestack.tensor.sets import resized

SHOWN_QUERIES = 6
_SHOWN_NEIGHBOURS = 5
_COLOURS = {
    "subspace": plots.BLUE,
    "svm": plots.RED,
    "nearest": plots.GREEN,
    "mutual": plots.ORANGE,
}


def classification(result: Recognition, facts: dict[str, str], notes: Sequence[str]) -> Page:
    """The rates of all trials, and the answers of the chosen one."""
    columns = ["classifier", "method", "ranks", "core size", "options"]
    columns += [f"{s} {r}" for s in ("validation", "test") for r in ("accuracy", "balanced")]
    rows = [
        [
            t.classifier,
            t.method,
            words(t.ranks),
            math.prod(t.ranks),
            t.options,
            *t.validation,
            *t.test,
        ]
        for t in result.trials
    ]
    rates: list[Figure | Table] = [
        _rates(result),
        Table("rates", columns, rows, "Every trial", folded=True),
    ]

    counts, classes = result.confusion, result.classes
    tested, right = counts.sum(axis=1).tolist(), counts.diagonal().tolist()
    recalls = [
        [name, n, hits, hits / n if n else None]
        for name, n, hits in zip(classes, tested, right, strict=True)
    ]
    answers = [
        [name, classes[truth], classes[answer]]
        for name, truth, answer in zip(result.names, result.truth, result.predicted, strict=True)
    ]
    many = len(classes) > labels.MOST_NAMED
    on_test: list[Figure | Table] = [
        labels.confusion(counts, classes, "The test volumes"),
        Table("classes", ["class", "tested", "right", "recall"], recalls, "Each class", many),
        Table("test", ["volume", "label", "answer"], answers, "Each test volume", folded=True),
    ]
    sections = [Section("Recognition rate against size", rates), Section("Test volumes", on_test)]
    if result.query_names:
        guesses = zip(result.query_names, result.query_predicted, strict=True)
        rows = [[name, classes[code]] for name, code in guesses]
        table = Table("queries", ["volume", "answer"], rows, "The class found for each query.")
        sections.insert(0, Section("Queries", [table]))
    return Page("Tensor recognition", result, facts, sections, notes)


def _rates(result: Recognition) -> Figure:
    balanced = result.parameters["select"] == "balanced"
    name = "balanced accuracy" if balanced else "accuracy"
    floor = 1 / len(set(result.truth.tolist())) if balanced else result.majority_rate
    sizes = [math.prod(trial.ranks) for trial in result.trials]
    with plots.plot(1, 1, height=3.0) as drawn:
        for axes, split in zip(drawn.axes, ("validation", "test"), strict=True):
            for label in dict.fromkeys(trial.name for trial in result.trials):
                own = [trial for trial in result.trials if trial.name == label]
                points = [(math.prod(t.ranks), 100 * getattr(t, split)[balanced]) for t in own]
                style = "s--" if own[0].method == "dct" else "o-"
                colour = _COLOURS[own[0].classifier]
                axes.plot(*zip(*points, strict=True), style, color=colour, ms=2.5, label=label)
            chosen = math.prod(result.chosen.ranks), 100 * getattr(result.chosen, split)[balanced]
            axes.plot(*chosen, "o", color=plots.INK, mfc="none", ms=9, label="chosen")
            axes.set(title=split, xlabel="numbers in a core", ylabel=f"{name} (%)")
            plots.logarithmic(axes, "x", min(sizes) / 1.5, 1.5 * max(sizes))
            if max(sizes) > 20 * min(sizes):
                axes.xaxis.get_major_locator().set_params(subs=(1,))
        label = "chance" if balanced else "majority rate"
        drawn.axes[1].axhline(100 * floor, color=plots.INK, ls=":", label=label)
        low, high = zip(*(axes.get_ylim() for axes in drawn.axes), strict=True)
        for axes in drawn.axes:
            axes.set_ylim(min(low), max(high) + 0.3 * (max(high) - min(low)))
            axes.set_yticks([t for t in axes.get_yticks() if min(low) <= t <= min(100, max(high))])
        drawn.axes[1].legend(loc="upper center", ncols=3, fontsize=6, columnspacing=1)
    caption = "The choice is made on the left alone. The right shows how each would have fared."
    return Figure("rates", drawn.image, caption)


def search(
    index: Index, found: Neighbours, middles: Sequence[NDArray[Any]], facts: dict[str, str]
) -> Page:
    """`middles` are the middle slices of the first queries."""
    rows = [
        [query, rank + 1, index.names[place], float(distance)]
        + ([] if index.labels is None else [index.labels[place]])
        for query, places, far in zip(found.queries, found.indices, found.distances, strict=True)
        for rank, (place, distance) in enumerate(zip(places, far, strict=True))
    ]
    columns = ["query", "rank", "volume", "distance", *["label"] * (index.labels is not None)]
    caption = "The nearest volumes, by the distance between cores"
    items: list[Figure | Table] = [Table("neighbours", columns, rows, caption, len(rows) > 60)]
    for number, middle in enumerate(middles):
        places = found.indices[number, :_SHOWN_NEIGHBOURS]
        cuts = [_middle(index, place) for place in places]
        if middle.shape != cuts[0].shape:
            middle = resized(middle[None], (1, *index.basis.shape[1:]))[0]
        panels = [Panel("query", middle, robust_limits(middle))]
        panels += [Panel(f"rank {n}", cut, panels[0].limits) for n, cut in enumerate(cuts, 1)]
        caption = (
            f"The middle slice of {found.queries[number]}, and of its neighbours as the index "
            f"holds them: {', '.join(index.names[place] for place in places)}."
        )
        items.append(Figure(f"query_{number + 1}", strip(panels, "gray", side=320), caption))
    caption = "The share of the variance along each axis's first vectors. Rings mark the ranks."
    energy = compression.energy(index.basis.cumulative_energy, caption, index.basis.ranks)
    return Page(
        "Tensor search", found, facts, [Section("Neighbours", items), Section("Index", energy)]
    )


def _middle(index: Index, place: int) -> NDArray[Any]:
    (first, *others), at = index.basis.factors, index.basis.shape[0] // 2
    cut = modes.products(np, index.cores[place], [first[at : at + 1], *others])[0]
    return np.asarray(cut if index.basis.mean is None else cut + index.basis.mean[at])
