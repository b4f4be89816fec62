"""The parts of a result's report, in the forms that a notebook takes."""

import io
from importlib import import_module, resources
from types import ModuleType
from typing import Any, TypeVar

import jinja2
from PIL import Image

from kinestack.app import runner
from kinestack.errors import InputError
from kinestack.report.page import DPI, Embedded, Figure, Link, Table
from kinestack.report.style import Style
from kinestack.results import Result

_Item = TypeVar("_Item", Figure, Table)
_PREVIEW = 1600, 840
"""The most pixels of the picture that a notebook's file has to hold."""


def html(result: Result) -> str:
    """Return the finding, the main figure, the notes and the facts."""
    result = result.to_host()
    with _style(result).applied():
        summary = runner.pages_of(result).measure(result)
    items = _items(result)
    figures, tables = _of_type(items, Figure), _of_type(items, Table)
    names = {".plot(name)": ", ".join(figures), ".to_pandas(name)": ", ".join(tables)}
    figure = next(iter(figures.values()), None)
    template = resources.files(__package__).joinpath("view.html").read_text("utf-8")
    view: jinja2.Template = jinja2.Template(template, autoescape=True, trim_blocks=True)
    return view.render(
        summary=summary,
        source=result.source,
        notes=dict.fromkeys([*summary.notes, *result.exhibits.get("notes", ())]),
        facts=summary.facts | {call: listed for call, listed in names.items() if listed},
        figure=figure,
        picture=figure and _preview(figure.image).url,
    )


def plot(result: Result, name: str | None, ax: Any) -> Any:
    """Show a figure of the report on Matplotlib axes, and return those."""
    image = _chosen(result, Figure, name).image
    if ax is None:
        from matplotlib import pyplot

        # At half of the dots, it is as large as in the report.
        inches = [2 * side / DPI for side in image.size]
        ax = pyplot.figure(figsize=inches, dpi=DPI // 2).add_axes((0, 0, 1, 1))
    ax.imshow(image.convert("RGB"))
    ax.set_axis_off()
    return ax


def data_frame(result: Result, name: str | None) -> Any:
    """Return a table of the report as a pandas DataFrame."""
    table = _chosen(result, Table, name)
    rows = [[each.text if isinstance(each, Link) else each for each in row] for row in table.rows]
    return required("pandas").DataFrame(rows, columns=list(table.columns))


def required(name: str) -> ModuleType:
    """Import a library of the extra ``notebook``."""
    try:
        return import_module(name)
    except ImportError as error:
        remedy = 'install it, or the extra: pip install ".[notebook]"'
        raise ImportError(f"this needs {name}; {remedy}") from error


def _style(result: Result) -> Style:
    size = result.parameters.get("pixel_size_um")
    return Style(size and tuple(size))


def _items(result: Result) -> list[Any]:
    with _style(result).applied():
        sections = runner.pages_of(result).draw(result)
    return [item for section in sections for item in section.items]


def _of_type(items: list[Any], kind: type[_Item]) -> dict[str, _Item]:
    return {item.name: item for item in items if isinstance(item, kind)}


def _chosen(result: Result, kind: type[_Item], name: str | None) -> _Item:
    found, word = _of_type(_items(result.to_host()), kind), kind.__name__.lower()
    if not found:
        raise InputError(f"this result's report has no {word}; use its arrays, or to_xarray()")
    if name is not None and name not in found:
        raise InputError(f"there is no {word} {name!r}; use {', '.join(found)}")
    return found[name or next(iter(found))]


def _preview(image: Image.Image) -> Embedded:
    image = image.convert("RGB")
    image.thumbnail(_PREVIEW)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return Embedded("image/jpeg", jpeg.getvalue())
