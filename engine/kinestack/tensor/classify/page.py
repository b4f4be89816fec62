"""The report of a classification of volumes."""

import math
from typing import Any

from kinestack.classification import confusion, scores
from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table
from kinestack.tensor.classify.recognition import Recognition
from kinestack.tensor.modes import words
from kinestack.verbs.verb import Summary, first_few

_COLOURS = {
    "subspace": plots.BLUE,
    "svm": plots.RED,
    "nearest": plots.GREEN,
    "mutual": plots.ORANGE,
}


def measure(result: Recognition) -> Summary:
    chosen, counts, (low, high) = result.chosen, result.counts, result.interval
    total = counts["training"] + counts["test"]
    subjects = f", over {len(set(result.groups))} subjects" if result.groups else ""
    facts = {
        "set": f"{total} volumes of {words(result.parameters['shape'])} in "
        f"{len(result.classes)} classes; {counts['training']} train and {counts['test']} test"
        + (f", in {counts['test sets']} sets" if "test sets" in counts else ""),
        **({"volumes": result.model.convention.words} if result.model else {}),
        "splits": result.protocol,
        "chosen": ", ".join(
            filter(None, [chosen.name, f"ranks {words(chosen.ranks)}", chosen.options])
        ),
        "accuracy": f"{result.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}{subjects})",
        "majority rate": f"{result.majority_rate:.1%}",
        "balanced accuracy": f"{result.balanced_accuracy:.1%} "
        f"(chance {1 / len(set(result.truth.tolist())):.1%})",
    }
    if result.auc is not None:
        facts["AUC"] = f"{result.auc:.3f}"
    notes = [*result.notes, *scores.against_majority(result.accuracy, low, result.majority_rate)]
    values: dict[str, Any] = counts | {"classifier": chosen.classifier, "method": chosen.method}
    values["ranks"] = list(chosen.ranks)
    rates = "accuracy", "majority_rate", "balanced_accuracy", "auc", "interval"
    values |= {name: getattr(result, name) for name in rates}
    answers = zip(result.query_names, result.query_predicted, strict=True)
    if predicted := {name: result.classes[code] for name, code in answers}:
        values["predicted"] = predicted
    details = first_few({f"class of {name}": answer for name, answer in predicted.items()})
    return Summary(facts, values, notes, title="Tensor recognition", details=details)


def draw(result: Recognition) -> list[Section]:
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
    many = len(classes) > confusion.MOST_NAMED
    on_test: list[Figure | Table] = [
        confusion.confusion(counts, classes, "The test volumes"),
        Table("classes", ["class", "tested", "right", "recall"], recalls, "Each class", many),
        Table("test", ["volume", "label", "answer"], answers, "Each test volume", folded=True),
    ]
    sections = [Section("Recognition rate against size", rates), Section("Test volumes", on_test)]
    if result.query_names:
        guesses = zip(result.query_names, result.query_predicted, strict=True)
        rows = [[name, classes[code]] for name, code in guesses]
        table = Table("queries", ["volume", "answer"], rows, "The class found for each query.")
        sections.insert(0, Section("Queries", [table]))
    return sections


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
