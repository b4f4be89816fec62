"""What a batch remembers of each recording, so that a rerun does only what is left or changed."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from kinestack import manifest
from kinestack._version import __version__
from kinestack.app.batch.readings import Readings
from kinestack.errors import InputError
from kinestack.files import atomic, change_time, locked, sweep
from kinestack.io import finding
from kinestack.job import reading
from kinestack.manifest import REPORT
from kinestack.verbs import Summary, Verb, shared

STATE = ".batch"

_HALF_NAME = 28
"""Twice this many characters, of four bytes each, fit into the name of a folder."""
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
        return cls(status.st_size, status.st_mtime_ns, change_time(path, status))

    def digested(self, path: Path) -> Self:
        """With the digest of the file, unless that has changed since it was stamped."""
        if not 0 <= self.size <= _LARGEST_DIGESTED:
            return self
        digest = manifest.digest(path)
        return self._replace(digest=digest) if Stamp.of(path)[:3] == self[:3] else self


class Recipe(NamedTuple):
    """All that decides a recording's output besides its files, as JSON."""

    verb: str
    version: str
    options: dict[str, Any]
    style: dict[str, Any] | None
    """How the report is drawn; None if it is not."""

    @classmethod
    def of(cls, verb: Verb, settings: Mapping[str, Any]) -> Self:
        taken = (*verb.options, *verb.takes, shared.PIXEL_SIZE)
        options = {each.name: settings[each.name] for each in taken if each not in shared.READING}
        options = reading(settings).as_json() | options
        if settings["fps"] == "file":
            options["fps"] = "file"
        style = {each.name: settings[each.name] for each in shared.STYLE}
        given = {name: value for name, value in options.items() if value is not None}
        return cls(
            verb.batch,
            __version__,
            canonical(given),
            canonical(style) if settings["report"] else None,
        )


class Record(NamedTuple):
    """What an output was made from, and the state of the files that were read and written."""

    recipe: Recipe
    inputs: list[Path]
    files: dict[Path, Stamp]
    summary: Summary
    run: str
    readings: Readings


def stamps(inputs: Iterable[Path]) -> dict[Path, Stamp]:
    """The present state of each file of these inputs, without digests."""
    return {file: Stamp.of(file) for path in inputs for file in finding.all_files(path)}


def canonical(value: Any) -> Any:
    """An option as JSON, in a form that is equal exactly when the options are."""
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
    own: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The settings in which this recording departs from the batch's."""

    @classmethod
    def all_of(cls, paths: Sequence[Path], root: Path, verb: str) -> list[Self]:
        """Name each folder by the part of its input's path that tells it from the others.

        A recording keeps the folder that it has, however the batch has grown or is spelt.
        """
        home = Path(os.path.commonpath([path.parent.parent for path in paths]))
        earlier = {
            folder.name.rpartition("-")[2]: folder.name for folder in root.glob(f"{STATE}/*")
        }
        run, places = uuid.uuid4().hex, []
        for path in paths:
            parts = path.relative_to(home).parent.parts
            parts += () if re.search(r"[*?]", path.name) else (path.stem,)
            name = re.sub(r"[^\w.-]+", "_", "_".join(parts)).strip("._-") or "recording"
            name = (
                name if len(name) <= 2 * _HALF_NAME else f"{name[:_HALF_NAME]}~{name[-_HALF_NAME:]}"
            )
            digest = hashlib.sha256(verb.encode() + os.fsencode(path)).hexdigest()[:10]
            places.append(cls(path, root, earlier.get(digest, f"{name}-{digest}"), run))
        return places

    @property
    def folder(self) -> Path:
        return self.root / self.name

    @property
    def state(self) -> Path:
        """The hidden folder of the record, which `held` makes and keeps tidy."""
        return self.root / STATE / self.name

    @property
    def _file(self) -> Path:
        return self.state / "record.json"

    @contextmanager
    def held(self, *, wait: bool = True) -> Iterator[None]:
        """Keep other processes away, and clear up after any that was killed here."""
        self.state.mkdir(parents=True, exist_ok=True)
        with locked(self._file.with_name("lock"), wait=wait) as is_free:
            if is_free:
                sweep(self.folder)
                sweep(self.state)
                with suppress(OSError):
                    self.folder.rmdir()
            yield

    def finished(self, recipe: Recipe, *, thorough: bool) -> Record | None:
        """The record of a finished run, if its options, inputs and outputs all stand unchanged.

        Only the `thorough` check, for which the ledger must be held, opens any recording.
        """
        try:
            record = json.loads(self._file.read_text("utf-8"))
            known = {self.folder / file: Stamp(*stamp) for file, stamp in record["files"].items()}
            inputs = [Path(path) for path in record["inputs"]]
            summary = Summary({}, record["values"], tuple(record["notes"]))
            made, readings = Recipe(*record["recipe"]), Readings.of_json(*record["readings"])
            found = Record(made, inputs, known, summary, record["run"], readings)
            needed = stamps(inputs) if thorough else finding.listed_files(self.path)
            if found.recipe._replace(style=recipe.style) != recipe or not set(needed) <= set(known):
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

    def is_drawn(self, recipe: Recipe, record: Record) -> bool:
        """Return whether a finished run has the whole report that `recipe` asks for, if any."""
        if recipe.style is None:
            return True
        names = {REPORT, *manifest.read(self.folder)}
        return recipe.style == record.recipe.style and all(
            (self.folder / n).exists() for n in names
        )

    def keep(self, finished: Record) -> None:
        """Note a finished run."""
        recipe, inputs, files, found, run, readings = finished
        # Outputs are named from the folder, so that the batch can be moved.
        names = (f.relative_to(self.folder) if f.is_relative_to(self.folder) else f for f in files)
        record = {
            "run": run,
            "recipe": recipe,
            "inputs": [str(path) for path in inputs],
            "files": dict(zip(map(str, names), files.values(), strict=True)),
            "values": found.values,
            "notes": found.notes,
            "readings": readings,
        }
        with atomic(self._file, overwrite=True) as temporary:
            temporary.write_text(json.dumps(record, indent=1), "utf-8")
