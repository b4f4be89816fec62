"""A report as data, and the files that it is written to."""

import base64
import csv
import io
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from kinestack import style
from kinestack.backend import host
from kinestack.io import write_maps
from kinestack.results import Result

DPI = 300
VECTOR, MAPS = "kinestack vector", "kinestack maps"
"""Keys of an image's ``info``, under which drawing leaves what the style asks for besides it."""

# A spreadsheet that splits at semicolons starts a cell after each of them too.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@])')


class Link(NamedTuple):
    """A cell that leads to another page, by a relative URL. The CSV has only its text."""

    text: str
    href: str


@dataclass(frozen=True, eq=False)
class Figure:
    """A picture that is shown in the page and saved as ``name.png``."""

    name: str
    image: Image.Image
    caption: str
    later: Sequence[Image.Image] = ()
    """The other frames of an animation, which lasts `seconds` and repeats."""
    seconds: float = 1

    @property
    def files(self) -> list[str]:
        """The names of its files."""
        wanted = style.current().files_beside(self.name)
        held = (n for n in wanted if (MAPS if n.endswith(".tif") else VECTOR) in self.image.info)
        return [f"{self.name}.png", *held]

    def save_others(self, folder: Path) -> None:
        """Write those of its files that follow the PNG."""
        for name in self.files[1:]:
            if name.endswith(".tif"):
                size = style.current().pixel_size
                write_maps(
                    folder / name, self.image.info[MAPS](), pixel_size_um=size, overwrite=True
                )
            else:
                (folder / name).write_bytes(self.image.info[VECTOR])

    def png(self) -> bytes:
        encoded = io.BytesIO()
        # Speckle hardly compresses, so a higher level would only take longer.
        options: dict[str, Any] = {"compress_level": 1, "dpi": (DPI, DPI)}
        if self.later:
            options |= {"save_all": True, "append_images": self.later, "loop": 0}
            options["duration"] = 1000 * self.seconds / (1 + len(self.later))
        self.image.save(encoded, "PNG", **options)
        return encoded.getvalue()


@dataclass(frozen=True, eq=False)
class Player:
    """The WAV file ``name.wav``, which the job has written, for the page to play."""

    name: str
    caption: str
    is_sound = True


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of numbers and words, saved as ``name.csv``. None is an empty cell."""

    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    folded: bool = False
    """Whether the page shows it only on request."""
    shown: int | None = None
    """How many of the columns the page shows; all by default."""

    def save(self, folder: Path) -> None:
        """Write the CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
        rows = ([_inert(value) for value in row] for row in (self.columns, *self.rows))
        path = folder / f"{self.name}.csv"
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            csv.writer(file).writerows(rows)


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[str | Figure | Player | Table]
    """Paragraphs, figures and tables, in order."""


@dataclass(frozen=True)
class Page:
    title: str
    result: Result
    facts: dict[str, str]
    sections: Sequence[Section]
    notes: Sequence[str] = ()

    def write(self, folder: Path, name: str = "report.html") -> None:
        """Write the page, and each figure and table as a file of its own."""
        items = [item for section in self.sections for item in section.items]
        figures = [item for item in items if isinstance(item, Figure)]
        with ThreadPoolExecutor(host.cores()) as pool:
            encoded: dict[Any, bytes] = dict(
                zip(figures, pool.map(Figure.png, figures), strict=True)
            )
        for figure, png in encoded.items():
            (folder / f"{figure.name}.png").write_bytes(png)
            figure.save_others(folder)
        for player in (item for item in items if isinstance(item, Player)):
            encoded[player] = (folder / f"{player.name}.wav").read_bytes()
        for table in (item for item in items if isinstance(item, Table)):
            table.save(folder)

        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["cell"] = cell
        environment.filters["embedded"] = lambda figure: base64.b64encode(encoded[figure]).decode()
        template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        html = environment.from_string(template).render(page=self)
        (folder / name).write_text(html, "utf-8", errors="backslashreplace")


def _inert(value: Any) -> Any:
    value = value.text if isinstance(value, Link) else value
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def cell(value: Any) -> str:
    """A value as tables and captions print it."""
    if value is None or value != value:
        return "–"
    if not isinstance(value, float):
        return str(value)
    return (
        f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.{4 + (abs(value) >= 100)}g}"
    ).replace("-", "−")
