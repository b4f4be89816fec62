"""The record of what kinestack wrote into a folder, which tells its files from the user's."""

import functools
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeAlias

from kinestack.files import PARTIAL, atomic

RESULT, REPORT, MANIFEST = "result.h5", "report.html", ".kinestack.json"

Role: TypeAlias = Literal["result", "report", "index", "data"]

_LARGEST_DIGESTED = 2**26
_SHOWN_FILE = re.compile(rb'<span class="file">([\w-]+\.\w+)</span>')
_UNSHOWN_DATA = re.compile(
    r"(filtered|magnified|flow|flow_\d{5,})\.\w+|regions\.(csv|geojson)|index\.h5"
    r"|(labels|cartoon|ratio|texture|coloured|contrast)\.tif|weights\.safetensors"
)


class Written(NamedTuple):
    """One file as it was written. It is known by its digest or, if it is large, by its date."""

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
        return _from_report(folder)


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


def _from_report(folder: Path) -> dict[str, Written]:
    """Return the files of a folder that has no manifest, as far as its report vouches for them.

    A report names its figures and tables, and is written after all else.
    """
    files = {}
    with suppress(OSError):
        if not (folder / RESULT).is_file():
            return {}
        page, last = (folder / REPORT).read_bytes(), (folder / REPORT).stat().st_mtime_ns
        if b"<dt>program</dt><dd>kinestack " not in page:
            return {}
        roles: dict[str, Role] = {name.decode(): "report" for name in _SHOWN_FILE.findall(page)}
        roles |= {REPORT: "report", RESULT: "result"}
        for path in folder.iterdir():
            status = path.stat()
            role = roles.get(path.name, "data" if _UNSHOWN_DATA.fullmatch(path.name) else None)
            if role is not None and status.st_mtime_ns <= last:
                role = "data" if path.suffix == ".wav" else role
                files[path.name] = Written(role, status.st_size, None, status.st_mtime_ns)
    return files
