"""What a batch remembers of each recording, so that a rerun does only what is left or changed."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from kinestack.errors import InputError
from kinestack.files import PARTIAL, atomic, remove
from kinestack.io import finding
from kinestack.jobs.setting import Summary

STATE = ".batch"

_LARGEST_DIGESTED = 2**33
"""A larger file counts as changed once it is touched, as reading it may outlast the analysis."""


class Stamp(NamedTuple):
    """A file's state. If the times are the same, so is the file; if not, the digest decides."""

    size: int
    modified: int
    changed: int
    """Unlike `modified`, this cannot be set back, as copying programs do."""
    digest: str | None = None

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            status = path.stat()
        except OSError:
            return cls(-1, 0, 0)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def digested(self, path: Path) -> Self:
        """With the digest of the file, unless that has changed since it was stamped."""
        if not 0 <= self.size <= _LARGEST_DIGESTED:
            return self
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return self._replace(digest=digest) if Stamp.of(path)[:3] == self[:3] else self


class Record(NamedTuple):
    """What an output was made from, and the state of the files that were read and written."""

    settings: dict[str, Any]
    inputs: list[Path]
    files: dict[Path, Stamp]
    summary: Summary
    run: str


def stamps(inputs: Iterable[Path]) -> dict[Path, Stamp]:
    """The present state of each file of these inputs, without digests."""
    return {file: Stamp.of(file) for path in inputs for file in finding.all_files(path)}


def canonical(value: Any) -> Any:
    """An option as JSON, in a form that is equal exactly when the options are."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {str(name): canonical(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else repr(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, Path | slice | range):
        return str(value)
    raise InputError(
        f"a batch cannot tell whether the option {value!r} has changed; "
        "give numbers, text, paths, slices or NumPy arrays"
    )


@dataclass(frozen=True)
class Ledger:
    """One recording's place in a batch's folder."""

    path: Path
    root: Path
    name: str
    run: str
    """Tells this run of the batch from earlier ones."""

    @classmethod
    def of(cls, path: Path, root: Path, verb: str, run: str) -> Self:
        """The name depends on no other input, so it stays the same as a batch grows."""
        stem = path.parent.name if re.search(r"[*?]", path.name) else path.stem
        readable = re.sub(r"[^\w.-]+", "_", stem).strip("._-")[:48] or "recording"
        digest = hashlib.sha256(verb.encode() + os.fsencode(path)).hexdigest()
        return cls(path, root, f"{readable}-{digest[:10]}", run)

    @property
    def folder(self) -> Path:
        return self.root / self.name

    @property
    def _file(self) -> Path:
        return self.root / STATE / self.name / "record.json"

    @contextmanager
    def held(self, timeout: float | None = None) -> Iterator[None]:
        """Keep other processes away, and clear up after any that was killed here."""
        with locked(self._file.parent, timeout):
            _sweep(self.folder)
            with suppress(OSError):
                self.folder.rmdir()
            yield

    def finished(self, settings: dict[str, Any], *, thorough: bool) -> Record | None:
        """The record of a finished run, if its settings, inputs and outputs all stand unchanged.

        Only the `thorough` check, for which the ledger must be held, opens any recording.
        """
        try:
            record = json.loads(self._file.read_text("utf-8"))
            known = {self.folder / file: Stamp(*stamp) for file, stamp in record["files"].items()}
            inputs = [Path(path) for path in record["inputs"]]
            facts, values, notes = record["summary"]
            found = Record(
                settings, inputs, known, Summary(facts, values, tuple(notes)), record["run"]
            )
            needed = stamps(inputs) if thorough else finding.listed_files(self.path)
            if record["settings"] != settings or not set(needed) <= set(known):
                return None
        except (OSError, ValueError, KeyError, TypeError):
            return None
        touched = {f: now for f, stamp in known.items() if (now := Stamp.of(f))[:3] != stamp[:3]}
        if touched and not thorough:
            return None
        for file, now in touched.items():
            before, known[file] = (
                known[file],
                now.digested(file) if now.size == known[file].size else now,
            )
            if before.digest is None or known[file].digest != before.digest:
                return None
        if touched:
            self.keep(found)
        return found

    def discard_others(self, current: Iterable[Path]) -> None:
        """Remove what the earlier run wrote besides `current`, unless it has been changed since.

        A stack in another format, say, would pass for the work of the present options.
        """
        try:
            record = json.loads(self._file.read_text("utf-8"))
            known = {self.folder / file: Stamp(*stamp) for file, stamp in record["files"].items()}
            needed = {*current, *map(Path, record["inputs"])}
        except (OSError, ValueError, KeyError, TypeError):
            return
        for file, stamp in known.items():
            if file.parent == self.folder and file not in needed:
                now = Stamp.of(file)
                if now[:2] == stamp[:2] or (stamp.digest and stamp.digest == now.digested(file)[3]):
                    file.unlink(missing_ok=True)

    def keep(self, finished: Record) -> None:
        """Note a finished run."""
        settings, inputs, files, found, run = finished
        # Outputs are named from the folder, so that the batch can be moved.
        names = (f.relative_to(self.folder) if f.is_relative_to(self.folder) else f for f in files)
        record = {
            "run": run,
            "settings": settings,
            "inputs": [str(path) for path in inputs],
            "files": dict(zip(map(str, names), files.values(), strict=True)),
            "summary": [found.facts, found.values, found.notes],
        }
        with atomic(self._file, overwrite=True) as temporary:
            temporary.write_text(json.dumps(record, indent=1), "utf-8")


@contextmanager
def locked(folder: Path, timeout: float | None = None) -> Iterator[None]:
    """Hold a folder of the batch's own. The system lets go of it however the process ends."""
    import locket

    folder.mkdir(parents=True, exist_ok=True)
    with locket.lock_file(folder / "lock", timeout=timeout):
        _sweep(folder)
        yield


def _sweep(folder: Path) -> None:
    for leftover in folder.glob(f"{PARTIAL}*"):
        remove(leftover)
