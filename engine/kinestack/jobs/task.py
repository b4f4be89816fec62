"""One recording of a batch, as a worker does it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from kinestack.errors import DeviceError, InputError
from kinestack.execution import cluster
from kinestack.io.opening import locate
from kinestack.jobs import ledger
from kinestack.jobs.folder import Output
from kinestack.jobs.ledger import Ledger, Record, Stamp
from kinestack.jobs.setting import Running, Summary

Job: TypeAlias = Callable[[str, Output, Running], Summary]
"""An analysis with all its options. It must survive pickling."""


@dataclass(frozen=True)
class Entry:
    """How one recording of a batch fared.

    Attributes
    ----------
    input : Path
    status : "done", "skipped", "failed" or "not run"
        Skipped means that an earlier run's output still holds.
    folder : Path or None
        Where its result and report are.
    values : dict
        What the verb's ``--json`` prints.
    notes : tuple of str
    error : str or None
        Why it failed.
    """

    input: Path
    status: Literal["done", "skipped", "failed", "not run"]
    folder: Path | None = None
    values: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    error: str | None = None

    @classmethod
    def of(cls, place: Ledger, record: Record) -> "Entry":
        found, is_new = record.summary, record.run == place.run
        return cls(
            place.path, "done" if is_new else "skipped", place.folder, found.values, found.notes
        )

    @classmethod
    def failure(cls, place: Ledger, error: BaseException) -> "Entry":
        cause = " ".join(str(error).split())
        if isinstance(error, MemoryError):
            cause = "out of memory; give a smaller memory= (--memory), or fewer workers"
        elif not isinstance(error, InputError | DeviceError | OSError):
            cause = f"{type(error).__name__}: {cause}"
        return cls(place.path, "failed", error=cause)


@dataclass(frozen=True)
class _Watched(Output):
    """Notes the state of all that a job is about to read, a mask too, and of what it wrote."""

    keeps_data = False
    inputs: list[Path] = field(default_factory=list)
    files: dict[Path, Stamp] = field(default_factory=dict)

    def watch(self, paths: Iterable[str | Path]) -> None:
        further = [path for path in map(locate, paths) if path not in self.inputs]
        self.inputs.extend(further)
        self.files.update(ledger.stamps(further))

    @contextmanager
    def staged(self, names: Iterable[str], inputs: Iterable[str | Path]) -> Iterator[Path]:
        self.watch(inputs := list(inputs))
        with super().staged(names, inputs) as folder:
            yield folder
            written = [
                self.folder / f.relative_to(folder) for f in folder.rglob("*") if f.is_file()
            ]
        self.files.update({file: Stamp.of(file) for file in written})


@dataclass(frozen=True)
class Task:
    """What is the same for all recordings."""

    job: Job
    settings: dict[str, Any]
    """The verb, its options and the version."""
    running: Running
    redo: bool
    machines: dict[str, int]

    def analyse(self, place: Ledger) -> Entry:
        """Do one recording, unless that is done already. It may be asked for twice at once."""
        try:
            with (
                cluster.on_worker(self.machines, self.settings["version"], alone=False),
                place.held(),
            ):
                earlier = place.finished(self.settings, thorough=True)
                # A worker can die after its work, and before its answer.
                if earlier and (earlier.run == place.run or not self.redo):
                    return Entry.of(place, earlier)
                output = _Watched(place.folder, overwrite=True)
                output.watch([place.path])
                found = self.job(str(place.path), output, self.running)
                files = {file: stamp.digested(file) for file, stamp in output.files.items()}
                place.discard_others(files)
                place.keep(record := Record(self.settings, output.inputs, files, found, place.run))
                return Entry.of(place, record)
        except Exception as error:  # Whatever is wrong with one file, the others go on.
            return Entry.failure(place, error)
