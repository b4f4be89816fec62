"""The report of a search among volumes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.execution import Context
from kinestack.report import Figure, Panel, Section, Table
from kinestack.report.panels import robust_limits, strip
from kinestack.tensor import modes
from kinestack.tensor.energy_figure import energy
from kinestack.tensor.finding import VolumeSet
from kinestack.tensor.modes import words
from kinestack.tensor.search.retrieval import Index, Neighbours
from kinestack.verbs.verb import Summary, first_few

_SHOWN_QUERIES = 6
_SHOWN_NEIGHBOURS = 5


def exhibits(context: Context, index: Index, found: Neighbours, asked: VolumeSet) -> dict[str, Any]:
    """Return what the report shows of the index and of the first queries."""
    basis, cuts = index.basis, []
    for number, places in enumerate(found.indices[:_SHOWN_QUERIES, :_SHOWN_NEIGHBOURS]):
        volume = np.asarray(index.convention.applied(context, asked.take([number])).items[0])
        query = volume[len(volume) // 2]
        cuts.append(np.array([query, *(_middle(index, place) for place in places)], np.float32))
    size = f"{len(index.names)} volumes of {words(basis.shape)}, at ranks {words(basis.ranks)}"
    labels = None if index.labels is None else tuple(np.array(index.labels)[found.indices].tolist())
    shown = {"size": size, "cuts": cuts, "labels": labels, "ranks": basis.ranks}
    shown["convention"] = index.convention.words
    return shown | {"energy": basis.cumulative_energy}


def measure(found: Neighbours) -> Summary:
    shown = found.exhibits
    facts = {"index": f"{shown['size']}, in {shown['index']}"} if "index" in shown else {}
    facts |= {"volumes": shown["convention"]} if "convention" in shown else {}
    facts["queries"] = str(len(found.queries))
    nearest = {
        name: [{"name": other, "distance": float(d)} for other, d in zip(row, far, strict=True)]
        for name, row, far in zip(found.queries, found.names, found.distances, strict=True)
    }
    lines = {
        f"nearest to {name}": ", ".join(
            f"{each['name']} ({each['distance']:.4g})" for each in row[:_SHOWN_NEIGHBOURS]
        )
        for name, row in nearest.items()
    }
    values = {"neighbours": nearest, "index": shown.get("index")}
    return Summary(facts, values, title="Tensor search", details=first_few(lines))


def draw(found: Neighbours) -> list[Section]:
    shown, labels = found.exhibits, found.exhibits.get("labels")
    rows = [
        [query, rank + 1, name, float(found.distances[number, rank])]
        + ([labels[number][rank]] if labels else [])
        for number, query in enumerate(found.queries)
        for rank, name in enumerate(found.names[number])
    ]
    columns = ["query", "rank", "volume", "distance", *["label"] * bool(labels)]
    caption = "The nearest volumes, by the distance between cores"
    items: list[Figure | Table] = [Table("neighbours", columns, rows, caption, len(rows) > 60)]
    for number, (query, *cuts) in enumerate(shown.get("cuts", ())):
        panels = [Panel("query", query, robust_limits(query))]
        panels += [Panel(f"rank {n}", cut, panels[0].limits) for n, cut in enumerate(cuts, 1)]
        caption = (
            f"The middle slice of {found.queries[number]}, and of its neighbours as the index "
            f"holds them: {', '.join(found.names[number][: len(cuts)])}."
        )
        image = strip(panels, "gray", side=320, step=None)
        items.append(Figure(f"query_{number + 1}", image, caption))
    sections = [Section("Neighbours", items)]
    if "energy" in shown:
        caption = "The share of the variance along each axis's first vectors. Rings mark the ranks."
        sections.append(Section("Index", energy(shown["energy"], caption, shown["ranks"])))
    return sections


def _middle(index: Index, place: int) -> NDArray[Any]:
    (first, *others), at = index.basis.factors, index.basis.shape[0] // 2
    cut = modes.products(np, index.cores[place], [first[at : at + 1], *others])[0]
    return np.asarray(cut if index.basis.mean is None else cut + index.basis.mean[at])
