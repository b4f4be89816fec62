"""A report as data, and the files that it is written to."""

import base64
import csv
import functools
import hashlib
import io
import itertools
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from kinestack.backend import host
from kinestack.io import write_maps
from kinestack.manifest import REPORT
from kinestack.report import style
from kinestack.results import Result

DPI = 300
VECTOR, VALUES = "kinestack vector", "kinestack maps"
"""Keys of an image's ``info``, under which drawing leaves what the style asks for besides it."""
GRAINY = "kinestack grainy"
"""The key that says whether an image's maps have detail down to its single pixels."""

_PREVIEWED_BYTES = 200_000
"""The page shows a JPEG in place of a larger PNG. Plots of lines stay under this size."""
_PREVIEW_QUALITY = 50
"""Enough for a picture that is shown at half its size."""

_encoders: ContextVar[ThreadPoolExecutor | None] = ContextVar("encoders", default=None)
# A spreadsheet that splits at semicolons starts a cell after each of them too.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@])')


@contextmanager
def encoding_early() -> Iterator[None]:
    """Encode each figure on a spare core as soon as it is made, while the next is drawn."""
    with ThreadPoolExecutor(host.cores()) as pool:
        token = _encoders.set(pool)
        try:
            yield
        finally:
            _encoders.reset(token)


class Link(NamedTuple):
    """A cell that leads to another page, by a relative URL. The CSV has only its text."""

    text: str
    href: str


class Embedded(NamedTuple):
    """What the page holds of a figure or a sound."""

    kind: str
    data: bytes
    digest: str = ""
    """The SHA-256 of the file that `data` is a preview of."""

    @property
    def url(self) -> str:
        return f"data:{self.kind};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True, eq=False)
class Figure:
    """A picture that is shown in the page and saved as ``name.png``."""

    name: str
    image: Image.Image
    caption: str
    later: Sequence[Image.Image] = ()
    """The other frames of an animation, which lasts `seconds` and repeats."""
    seconds: float = 1
    _png: Callable[[], bytes] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        pool = _encoders.get()
        object.__setattr__(
            self, "_png", pool.submit(self._encoded).result if pool else self._encoded
        )

    @property
    def files(self) -> list[str]:
        """The names of its files."""
        wanted = style.current().files_beside(self.name)
        held = (n for n in wanted if (VALUES if n.endswith(".tif") else VECTOR) in self.image.info)
        return [f"{self.name}.png", *held]

    def save_others(self, folder: Path) -> None:
        """Write those of its files that follow the PNG."""
        for name in self.files[1:]:
            if name.endswith(".tif"):
                size = style.current().pixel_size
                write_maps(
                    folder / name, self.image.info[VALUES](), pixel_size_um=size, overwrite=True
                )
            else:
                (folder / name).write_bytes(self.image.info[VECTOR])

    def save(self, folder: Path) -> Embedded:
        """Write the PNG, and return it or a preview."""
        (folder / f"{self.name}.png").write_bytes(png := self._png())
        if len(png) > _PREVIEWED_BYTES and not self.later:
            self.image.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=_PREVIEW_QUALITY)
            if jpeg.tell() < len(png) // 2:
                return Embedded("image/jpeg", jpeg.getvalue(), hashlib.sha256(png).hexdigest())
        return Embedded("image/png", png)

    def _encoded(self) -> bytes:
        encoded = io.BytesIO()
        # Speckle hardly compresses, so a higher level would only take longer.
        options: dict[str, Any] = {"compress_level": 1, "dpi": (DPI, DPI)}
        if self.image.info.get(GRAINY):
            options["compress_type"] = zlib.Z_RLE  # Half the time, where no long match is found.
        if self.later:
            options |= {"save_all": True, "append_images": self.later, "loop": 0}
            options["duration"] = 1000 * self.seconds / (1 + len(self.later))
        self.image.save(encoded, "PNG", **options)
        return encoded.getvalue()


@dataclass(frozen=True, eq=False)
class Player:
    """A sound for the page to play. `write` saves it as a WAV file, given a path."""

    write: Callable[[Path], object]
    caption: str

    def save(self, folder: Path) -> Embedded:
        """Return the WAV file, which only the page keeps."""
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            self.write(path := Path(scratch, "sound.wav"))
            return Embedded("audio/wav", path.read_bytes())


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

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.csv"]

    def is_text(self, column: int) -> bool:
        """Whether a column begins with words, which the page then sets flush left."""
        cells = (self.rows[row][column] for row in range(min(len(self.rows), 50)))
        return any(isinstance(value, str | Link) for value in cells)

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
    finding: str = ""
    """If there is one, it and the first section come before the notes and the facts."""

    def avoiding(self, is_taken: Callable[[str], bool]) -> "Page":
        """Return the page with another name for each figure or table whose file name is taken."""
        notes = list(self.notes)

        def renamed(item: Any) -> Any:
            if isinstance(item, str | Player) or not (taken := list(filter(is_taken, item.files))):
                return item
            others = (replace(item, name=f"{item.name}.{n}") for n in itertools.count(2))
            other = next(other for other in others if not any(map(is_taken, other.files)))
            notes.append(f"{taken[0]} is your own, or was edited; the new one is {other.files[0]}.")
            return other

        sections = [Section(part.title, list(map(renamed, part.items))) for part in self.sections]
        return replace(self, sections=sections, notes=notes)

    def write(self, folder: Path, name: str = REPORT) -> None:
        """Write the page, and each figure and table as a file of its own."""
        items = [item for section in self.sections for item in section.items]
        encoded: dict[Figure | Player, Future[Embedded]] = {}
        with ThreadPoolExecutor(host.cores()) as pool:
            for item in items:
                if isinstance(item, Figure | Player):
                    encoded[item] = pool.submit(item.save, folder)
            for item in items:
                if isinstance(item, Figure):
                    item.save_others(folder)
                elif isinstance(item, Table):
                    item.save(folder)

            parts = _template().generate(page=self, embedded=lambda item: encoded[item].result())
            with (folder / name).open("w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(parts)


@functools.cache
def _template() -> Any:
    import jinja2

    jinja = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"cell": cell, "setting": _setting}
    return jinja.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))


def _setting(value: Any) -> str:
    """A parameter as the page lists it."""
    if isinstance(value, list | tuple):
        return ", ".join("all" if item is None else _setting(item) for item in value)
    return ("no", "yes")[value] if isinstance(value, bool) else cell(value)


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
