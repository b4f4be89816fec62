"""The page of a result that no verb has one for: its numbers, and a look at its arrays."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.report.panel import Panel
from kinestack.report.panels import finite_values, strip
from kinestack.results import Record, Result
from kinestack.verbs import Summary

_MOST_FIGURES = 24
_LEAST_SIDE = 4


def measure(result: Result) -> Summary:
    values = {name: part for name, part in parts(result) if isinstance(part, int | float | str)}
    facts = {"kind": result.kind} | {name: cell(value) for name, value in values.items()}
    return Summary(facts, values, title=type(result).__name__)


def draw(result: Result) -> list[Section]:
    arrays = {name: part for name, part in parts(result) if getattr(part, "size", 0) > 1}
    rows = [
        (name, "×".join(map(str, a.shape)), str(a.dtype), *_range(a)) for name, a in arrays.items()
    ]
    table = Table("arrays", ("array", "shape", "type", "least", "greatest"), rows, "Each array.")
    figures = filter(None, (_figure(name, array) for name, array in arrays.items()))
    return [Section("Arrays", [table, *islice(figures, _MOST_FIGURES)])]


def parts(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the numbers, texts and arrays within a result, each with its place."""
    if isinstance(value, Record):
        common = Result.__dataclass_fields__
        value = {key: item for key, item in value.contents().items() if key not in common}
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from parts(item, f"{name}-{key}" if name else str(key))
    else:
        yield name, value


def _real(array: Any) -> Any:
    return np.abs(array) if array.dtype.kind == "c" else array


def _range(array: Any) -> tuple[float | None, float | None]:
    ends = [(part.min(), part.max()) for part in map(_real, finite_values(array))]
    return (float(np.min(ends)), float(np.max(ends))) if ends else (None, None)


def _figure(name: str, array: Any) -> Figure | None:
    """Draw a series as a curve, and a stack of images by its first."""
    caption = f"The magnitude of {name}" if array.dtype.kind == "c" else name
    if array.ndim == 1:
        with plots.plot(1, height=2) as drawn:
            drawn.axes[0].plot(_real(array), color=plots.BLUE)
            drawn.axes[0].set(xlabel="index", ylabel=name)
        return Figure(name, drawn.image, f"{caption}.")
    if min(array.shape[-2:]) < _LEAST_SIDE:
        return None
    image = strip([Panel(name, _real(array[(0,) * (array.ndim - 2)]))], step=None)
    return Figure(name, image, caption + ", its first image" * (array.ndim > 2) + ".")
