"""The record of what kinestack wrote into a folder, which tells its files from the user's."""

import functools
import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeAlias

from kinestack.files import PARTIAL, atomic

RESULT, REPORT, MANIFEST = "result.h5", "report.html", ".kinestack.json"

Role: TypeAlias = Literal["result", "report", "index", "data"]

_LARGEST_DIGESTED = 2**26
_SAME_RUN_SECONDS = 600
"""Data that is this much newer than its report was saved later, not just closed or copied later."""
_PAGES: dict[str, Role] = {REPORT: "report", "index.html": "index"}
_SHOWN = re.compile(r'base64,([^"]+)">|data-sha256="(\w+)">|<span class="file">([\w.-]+)</span>')
_DATA = {
    "PCA filtering": r"filtered\.\w+",
    "Laser speckle contrast": r"contrast\.tif",
    "Motion magnification": r"magnified\.\w+",
    "Optical flow": r"flow(_\d{5,})?\.(h5|flo|png)",
    "Tensor search": r"index\.h5",
    "adar ": r"(labels|cartoon|ratio|texture|coloured)\.tif|regions\.(csv|geojson)",
}
"""The files that go with a report without being shown in it, by a part of its title."""


class Written(NamedTuple):
    """One file as it was written. It is known by its digest or, if it is large, by its date.

    With neither, a run wrote a file of this name, but nothing says whether it has been edited.
    """

    role: Role
    size: int
    digest: str | None
    modified: int | None

    @classmethod
    def of(cls, path: Path, role: Role) -> Self:
        status = path.stat()
        if status.st_size > _LARGEST_DIGESTED:
            return cls(role, status.st_size, None, status.st_mtime_ns)
        return cls(role, status.st_size, digest(path), None)

    @property
    def is_verifiable(self) -> bool:
        return self.digest is not None or self.modified is not None

    def is_unchanged(self, path: Path) -> bool:
        with suppress(OSError):
            status = path.lstat()
            if status.st_size == self.size:
                is_dated = status.st_mtime_ns == self.modified
                return is_dated if self.digest is None else digest(path) == self.digest
        return False


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read(folder: Path) -> dict[str, Written]:
    """Return the files that runs have written into `folder`, by name."""
    try:
        listed = json.loads((folder / MANIFEST).read_bytes())
        # A name that leads out of the folder would let a record remove any file.
        return {name: Written(*row) for name, row in listed.items() if Path(name).name == name}
    except (OSError, ValueError, TypeError, AttributeError):
        return {name: file for page in _PAGES for name, file in _from_page(folder / page).items()}


def write(folder: Path, files: Mapping[str, Written]) -> None:
    with atomic(folder / MANIFEST, overwrite=True) as temporary:
        temporary.write_text(json.dumps(dict(sorted(files.items()))), "utf-8")


def without_outputs(paths: Iterable[Path], *, keep_data: bool = False) -> list[Path]:
    """Return `paths` less the files that runs wrote, and the folders that hold nothing else."""
    records = functools.cache(read)
    return [path for path in paths if not _is_output(path, records(path.parent), keep_data)]


def holds_only_outputs(folder: Path) -> bool:
    """Return whether runs wrote, or are writing, all that can be seen in `folder`."""
    with suppress(OSError):
        entries, records = list(folder.iterdir()), read(folder)
        visible = [path for path in entries if not path.name.startswith(".")]
        is_used = bool(visible) or any(path.name.startswith(PARTIAL) for path in entries)
        # A link may lead back here.
        return is_used and all(not p.is_symlink() and _is_output(p, records) for p in visible)
    return False


def _is_output(path: Path, records: Mapping[str, Written], keep_data: bool = False) -> bool:
    if (written := records.get(path.name)) is None:
        return not keep_data and path.is_dir() and holds_only_outputs(path)
    if written.role == "data" and keep_data:
        return False
    # A copy of a folder has new dates, and a result is no recording even if it was edited.
    with suppress(OSError):
        if written.role == "result" or (written.size, written.digest) == (
            path.stat().st_size,
            None,
        ):
            return True
    return written.is_unchanged(path)


def _from_page(page: Path) -> dict[str, Written]:
    """Return the files that a page names, for a folder that has no manifest.

    The page holds a copy or the digest of each figure, by which that is known to be unchanged.
    """
    files, role = {}, _PAGES[page.name]
    with suppress(OSError):
        text = page.read_text("utf-8", errors="replace")
        if "<dt>program</dt><dd>kinestack " not in text:
            return {}
        copies: dict[str, str | None] = {}
        copy = None
        for embedded, stated, name in _SHOWN.findall(text):
            copies[name] = copy
            copy = hashlib.sha256(b64decode(embedded)).hexdigest() if embedded else stated
        title = text.partition("<h1>")[2].partition("</h1>")[0] + " "
        unshown = "|".join(names for words, names in _DATA.items() if words in title)
        latest = page.stat().st_mtime + _SAME_RUN_SECONDS
        for path in page.parent.iterdir():
            if path == page or (path.name == RESULT and role == "report"):
                status = path.stat()
                own: Role = role if path == page else "result"
                files[path.name] = Written(own, status.st_size, None, status.st_mtime_ns)
            elif path.name in copies or (
                re.fullmatch(unshown, path.name) and path.stat().st_mtime < latest
            ):
                own = role if path.name in copies and path.suffix != ".wav" else "data"
                files[path.name] = Written(
                    own, path.stat().st_size, copies.get(path.name) or None, None
                )
    return files
