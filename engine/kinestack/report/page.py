"""A report as data, and the files that it is written to."""

import base64
import csv
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from kinestack.backend import host
from kinestack.results import Result

DPI = 300


@dataclass(frozen=True, eq=False)
class Figure:
    """A picture that is shown in the page and saved as ``name.png``."""

    name: str
    image: Image.Image
    caption: str

    def png(self) -> bytes:
        encoded = io.BytesIO()
        # Speckle hardly compresses, so a higher level would only take longer.
        self.image.save(encoded, "PNG", compress_level=1, dpi=(DPI, DPI))
        return encoded.getvalue()


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of numbers and words, saved as ``name.csv``. None is an empty cell."""

    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    folded: bool = False
    """Whether the page shows it only on request."""


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[str | Figure | Table]
    """Paragraphs, figures and tables, in order."""


@dataclass(frozen=True)
class Page:
    title: str
    result: Result
    facts: dict[str, str]
    sections: Sequence[Section]
    notes: Sequence[str] = ()

    def write(self, folder: Path) -> None:
        """Write ``report.html``, and each figure and table as a file of its own."""
        items = [item for section in self.sections for item in section.items]
        figures = [item for item in items if isinstance(item, Figure)]
        with ThreadPoolExecutor(host.cores()) as pool:
            encoded = dict(zip(figures, pool.map(Figure.png, figures), strict=True))
        for figure, png in encoded.items():
            (folder / f"{figure.name}.png").write_bytes(png)
        for table in (item for item in items if isinstance(item, Table)):
            path = folder / f"{table.name}.csv"
            with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                csv.writer(file).writerows(map(_inert, row) for row in (table.columns, *table.rows))

        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["cell"] = cell
        environment.filters["embedded"] = lambda figure: base64.b64encode(encoded[figure]).decode()
        template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        html = environment.from_string(template).render(page=self)
        (folder / "report.html").write_text(html, "utf-8", errors="backslashreplace")


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def cell(value: Any) -> str:
    """A value as tables and captions print it."""
    if value is None or value != value:
        return "–"
    if not isinstance(value, float):
        return str(value)
    return (f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}").replace("-", "−")
