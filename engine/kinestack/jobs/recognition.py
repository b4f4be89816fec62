"""Classifying a set of volumes, and searching one, from files to a report."""

from pathlib import Path
from typing import Any

from kinestack.errors import InputError
from kinestack.io.opening import format_name, locate
from kinestack.io.volumes.sets import VolumeSet, open_set
from kinestack.jobs.folder import RESULT, Output
from kinestack.jobs.setting import Running, Summary, origin
from kinestack.report import recognition as pages
from kinestack.results import load
from kinestack.tensor import Index, build_index, checks, recognize, sets
from kinestack.tensor.modes import words

INDEX = "index.h5"
CLASSIFY_FILES = (
    "rates.png",
    "rates.csv",
    "confusion.png",
    "classes.csv",
    "test.csv",
    "queries.csv",
)
SEARCH_FILES = (
    *("neighbours.csv", "energy.png", "energy.csv"),
    *(f"query_{number}.png" for number in range(1, pages.SHOWN_QUERIES + 1)),
)
_PRINTED = 10


def classify(
    path: str,
    predict: str | None,
    output: Output,
    running: Running,
    *,
    dataset: str | None = None,
    labels: str | None = None,
    **options: Any,
) -> Summary:
    """Run `kinestack.tensor.recognize` on the set at `path`."""
    with output.staged(CLASSIFY_FILES, [path, *filter(None, [predict])]) as folder:
        data = open_set(path, dataset=dataset, labels=labels, skipped=output.folder)
        queries = None if predict is None else open_set(predict, skipped=output.folder)
        result = recognize(data, queries=queries, **options, **running.keywords)
        result.save(folder / RESULT)

        chosen, counts, (low, high) = result.chosen, result.counts, result.interval
        answers = [result.classes[code] for code in result.query_predicted]
        facts = {
            "set": f"{len(data)} volumes of {words(result.parameters['shape'])} in "
            f"{len(result.classes)} classes; {counts['training']} train and {counts['test']} test"
            + (f", in {counts['test sets']} sets" if "test sets" in counts else ""),
            "splits": result.protocol,
            "chosen": ", ".join(
                filter(None, [chosen.name, f"ranks {words(chosen.ranks)}", chosen.options])
            ),
            "accuracy": f"{result.accuracy:.1%} (95% interval {low:.1%} to {high:.1%})",
            "majority rate": f"{result.majority_rate:.1%}",
            "balanced accuracy": f"{result.balanced_accuracy:.1%} "
            f"(chance {1 / len(set(result.truth.tolist())):.1%})",
        }
        if result.auc is not None:
            facts["AUC"] = f"{result.auc:.3f}"
        notes = []
        if low <= result.majority_rate:
            verdict = (
                "no better" if result.accuracy <= result.majority_rate else "not clearly better"
            )
            notes.append(f"The accuracy is {verdict} than always answering the largest class.")
        pages.classification(result, facts, notes).write(folder)

    values: dict[str, Any] = origin(result) | counts
    values |= {
        "classifier": chosen.classifier,
        "method": chosen.method,
        "ranks": list(chosen.ranks),
    }
    values |= {
        name: getattr(result, name)
        for name in ("accuracy", "majority_rate", "balanced_accuracy", "auc")
    }
    if queries is not None:
        values["predicted"] = dict(zip(result.query_names, answers, strict=True))
        facts = facts | _some({f"class of {name}": a for name, a in values["predicted"].items()})
    return Summary(facts, values, tuple(notes))


def search(
    query: str,
    within: str,
    output: Output,
    running: Running,
    k: int = 5,
    *,
    dataset: str | None = None,
    labels: str | None = None,
    **options: Any,
) -> Summary:
    """Search a saved index, or index the set `within` first and save that too."""
    checks.count("k", k)
    given = {name: value for name, value in options.items() if value is not None}
    saved = _index_at(within)
    if saved is not None and (given or dataset or labels):
        name = next(iter(given), "dataset" if dataset else "labels")
        raise InputError(f"--{name} is for making an index, but {within} is one; leave it out")
    names = SEARCH_FILES if saved else (*SEARCH_FILES, INDEX)
    with output.staged(names, [query, saved or within]) as folder:
        asked = open_set(query, skipped=output.folder)
        sets.describe(asked)
        data: VolumeSet | None = None
        if saved is None:
            data = open_set(within, dataset=dataset, labels=labels, skipped=output.folder)
            index = build_index(data, **given, **running.keywords)
            index.save(folder / INDEX)
        elif not isinstance(index := load(saved), Index):
            raise InputError(f"{saved} is not an index; give the {INDEX} that a search wrote")
        found = index.search(asked, k, **running.keywords)
        found.save(folder / RESULT)

        facts = {
            "index": f"{len(index.names)} volumes of {words(index.basis.shape)}, at ranks "
            f"{words(index.basis.ranks)}, in {saved or output.folder / INDEX}",
            "queries": f"{len(asked)}",
        }
        shown = range(min(len(asked), pages.SHOWN_QUERIES))
        volumes = [sets.read_one(asked.items[n], asked.names[n]) for n in shown]
        pages.search(index, found, [_middle(volume) for volume in volumes], facts).write(folder)

    nearest = {
        name: [{"name": other, "distance": float(d)} for other, d in zip(row, far, strict=True)]
        for name, row, far in zip(found.queries, found.names, found.distances, strict=True)
    }
    lines = {
        f"nearest to {name}": ", ".join(
            f"{each['name']} ({each['distance']:.4g})" for each in row[:5]
        )
        for name, row in nearest.items()
    }
    values = origin(found) | {"neighbours": nearest}
    return Summary(facts | _some(lines), values | {"index": str(saved or output.folder / INDEX)})


def _middle(volume: Any) -> Any:
    return volume[len(volume) // 2].astype(float)


def _some(lines: dict[str, str]) -> dict[str, str]:
    rest = {"and": f"{len(lines) - _PRINTED} more, in the report"} if len(lines) > _PRINTED else {}
    return dict(list(lines.items())[:_PRINTED]) | rest


def _index_at(path: str) -> Path | None:
    """The result file that `path` names, itself or as its folder."""
    import h5py

    file = locate(path) / INDEX if locate(path).is_dir() else locate(path)
    if format_name(file) != "hdf5" or not h5py.is_hdf5(file):
        return None
    with h5py.File(file, "r") as opened:
        return file if "kinestack_format" in opened.attrs else None
