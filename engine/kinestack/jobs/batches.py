"""One analysis over many recordings, on Dask."""

import os
import pkgutil
import queue
import tempfile
import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, cast

from kinestack._version import __version__
from kinestack.errors import InputError
from kinestack.execution import Client, Memory, Progress, cluster
from kinestack.execution.context import parse_bytes, reporting
from kinestack.files import PARTIAL, expanded, flush, refuse_existing
from kinestack.io import finding
from kinestack.jobs import pool
from kinestack.jobs.folder import Output
from kinestack.jobs.ledger import STATE, Ledger, canonical, locked
from kinestack.jobs.setting import Reading, Running, Summary
from kinestack.jobs.table import JOBS, NEED_CAPTURE_RATE
from kinestack.jobs.task import Entry, Job, Task

INDEX, SUMMARY = "index.html", "summary.csv"

_TRIES_ALONE = 2
_FEWEST_PENDING = 64
_KILLED = (
    "its worker died each time that it was tried, as when the system runs out of memory or a "
    "damaged file crashes a decoder; run it by itself to see why"
)


@dataclass(frozen=True)
class Batch:
    """What became of each recording, in the order of the inputs.

    Attributes
    ----------
    entries : tuple of Entry
    index, summary : Path
        The page that links to every report, and its table as CSV.
    notes : tuple of str
        What holds for the batch as a whole, such as unequal class limits.
    """

    entries: tuple[Entry, ...]
    index: Path
    summary: Path
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Batch({self.tally}; see {self.index})"

    @property
    def failed(self) -> tuple[Entry, ...]:
        """The entries that have no result."""
        return tuple(entry for entry in self.entries if entry.folder is None)

    @property
    def tally(self) -> str:
        """How many recordings have each status."""
        counts = Counter(entry.status for entry in self.entries)
        return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))


@dataclass(frozen=True)
class _Bound:
    """A job of the table, with its options."""

    function: Callable[..., Summary]
    reading: Reading
    options: dict[str, Any]

    def __call__(self, path: str, output: Output, running: Running) -> Summary:
        return self.function(path, output, self.reading, running, **self.options)


class _Reached(BaseException):
    """A job has got as far as its recording, so it has accepted what it checks beforehand."""


class _NoRecording:
    """Stops a job when it first uses its path. A mistyped option then fails once, and at once."""

    def __fspath__(self) -> str:
        raise _Reached

    __str__ = __fspath__


def batch(
    verb: str,
    inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    client: Client = None,
    overwrite: bool = False,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
    **options: Any,
) -> Batch:
    """Run one analysis on many recordings, each into a folder of its own, and list them all.

    A recording that fails is listed and raises nothing. One whose input, options and version are
    as in an earlier run is skipped.

    Parameters
    ----------
    verb : str
        A command that takes one recording, such as ``"speckle"`` or ``"pca"``.
    inputs : path or sequence of paths
        Recordings, or folders and globs that hold them.
    out : path
        The folder to write into.
    workers : int, optional
        The size of the local cluster: by default one for each GPU, or else for each core.
    client : dask.distributed.Client or str, optional
        A cluster to use instead, whose workers see `inputs` and `out` at the same paths.
    overwrite : bool
        Analyse even the recordings that are up to date.
    device, memory, progress
        As in `kinestack.pca.fit`. The first two hold for each worker.
    **options
        Those of `kinestack.open` and of the analysis. A mask's file is given as a `Path`.
    """
    if verb not in JOBS:
        raise InputError(f"a batch cannot run {verb!r}; use {', '.join(JOBS)}")
    given = {
        name: expanded(v).absolute() if isinstance(v, Path) else v for name, v in options.items()
    }
    opening = {field.name: given.pop(field.name, None) for field in fields(Reading)}
    if isinstance(opening["fps"], str) and opening["fps"] == "file":
        opening["fps"] = None
        given |= {"fps": "file"} if verb in NEED_CAPTURE_RATE else {}
    reading = Reading.checked(*opening.values())
    job = _Bound(pkgutil.resolve_name(JOBS[verb]), reading, given)
    return run(
        verb,
        job,
        reading.as_json() | given,
        [inputs] if isinstance(inputs, str | os.PathLike) else inputs,
        Output(Path(out), overwrite),
        Running(device, memory, progress),
        workers,
        client,
    )


def run(
    verb: str,
    job: Job,
    options: dict[str, Any],
    inputs: Iterable[str | os.PathLike[str]],
    output: Output,
    running: Running,
    workers: int | None,
    client: Client,
) -> Batch:
    """`batch` for a `job` that holds its `options` already."""
    cluster.require_dask()
    if workers is not None and (client is not None or not isinstance(workers, int) or workers < 1):
        raise InputError(f"workers is {workers!r}; give 1 or more, and only for a local cluster")
    limit = None if running.memory is None else parse_bytes(running.memory)
    settings = {"verb": verb, "options": canonical(options), "version": __version__}
    root = expanded(output.folder).resolve()
    with suppress(_Reached):
        job(cast(str, _NoRecording()), Output(root, overwrite=True), running)
    paths = finding.recordings(inputs, lambda folder: folder == root or finding.is_output(folder))
    # A shell's * takes in the output folder of an earlier run.
    paths = [path for path in paths if path != root or len(paths) == 1]
    this_run = uuid.uuid4().hex
    places = [Ledger.of(path, root, verb, this_run) for path in paths]
    _check_folder(root, places, output.overwrite)

    entries = {place: Entry(place.path, "not run") for place in places}
    for place in () if output.overwrite else places:
        if found := place.finished(settings, thorough=False):
            entries[place] = Entry.of(place, found)
    left = [place for place in places if entries[place].status == "not run"]
    begun = False
    try:
        with ExitStack() as cleanup:
            report = cleanup.enter_context(reporting(running.progress))
            report("recordings", len(places) - len(left), len(places))
            if left:
                client, device, check = _cluster(
                    cleanup, client, running.device, limit, workers, len(left)
                )
                machines = cluster.per_machine(cluster.workers(client))
                task = Task(job, settings, Running(device, limit), output.overwrite, machines)
                results = cleanup.enter_context(closing(_results(client, check, task, left)))
                begun = True
                for done, (place, entry) in enumerate(results, len(places) - len(left) + 1):
                    entries[place] = entry
                    report("recordings", done, len(places))
    except BaseException:
        if begun:
            _tidy(place for place in left if entries[place].folder is None)
            with suppress(OSError):
                _write_index(root, settings, tuple(entries.values()))
        raise
    _tidy(place for place in left if entries[place].folder is None)
    return _write_index(root, settings, tuple(entries.values()))


def _check_folder(root: Path, places: list[Ledger], overwrite: bool) -> None:
    if not places:
        raise InputError("the batch has no inputs; give files, or folders that hold them")
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file; give a folder to write into (-o)")
    if any(place.path == root for place in places):
        raise InputError(f"{root} is an input too; choose another folder to write into (-o)")
    for name in (INDEX, SUMMARY):
        refuse_existing(root / name, overwrite or (root / STATE).is_dir())


def _cluster(
    cleanup: ExitStack,
    client: Client,
    device: str,
    limit: int | None,
    workers: int | None,
    files: int,
) -> tuple[Any, str, Callable[[], None]]:
    """A client, the device for its jobs, and a check that it can still get workers."""
    if client is not None:
        return cleanup.enter_context(cluster.connected(client)), device, lambda: None
    device, environments = pool.layout(device, limit, workers, files)
    client, check = cleanup.enter_context(pool.started(environments))
    return client, device, check


def _results(
    client: Any, check: Callable[[], None], task: Task, places: list[Ledger]
) -> Generator[tuple[Ledger, Entry]]:
    """Yield the recordings as they finish.

    Dask blames a worker's death on all that it held, so those get further tries, each by itself.
    """
    from distributed import KilledWorker

    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pending: dict[Any, tuple[Ledger, int]] = {}
    waiting, suspects = deque(places), deque[tuple[Ledger, int]]()

    def start(place: Ledger, tries: int) -> None:
        future = cluster.submit(client, task.analyse, place)
        pending[future] = place, tries
        future.add_done_callback(finished.put)

    # Each task carries the options, a mask among them, so only enough are out to keep all busy.
    most = max(_FEWEST_PENDING, 4 * sum(task.machines.values()))
    try:
        while waiting or pending or suspects:
            while waiting and len(pending) < most:
                start(waiting.popleft(), 0)
            if not pending:
                start(*suspects.popleft())
            check()
            try:
                future = finished.get(timeout=0.2)
            except queue.Empty:
                continue
            place, tries = pending.pop(future)
            try:
                entry = future.result()
            except KilledWorker:
                if tries < _TRIES_ALONE:
                    suspects.append((place, tries + 1))
                    continue
                entry = Entry(place.path, "failed", error=_KILLED)
            except Exception as error:  # The cluster itself has failed.
                entry = Entry.failure(place, error)
            finally:
                future.release()  # Or Dask would run it again if its worker died.
            yield place, entry
    finally:
        for future in pending:
            future.release()


def _tidy(places: Iterable[Ledger]) -> None:
    """Remove what killed workers left. Any that still works on a recording keeps its files."""
    import locket

    for place in places:
        if place.folder.exists():
            with suppress(locket.LockError, OSError), place.held(timeout=0):
                pass


def _write_index(root: Path, settings: dict[str, Any], entries: tuple[Entry, ...]) -> Batch:
    from kinestack.report import batch as index

    page = index.page(
        settings, [index.Row(e.input, e.folder, e.values, e.notes, e.error) for e in entries]
    )
    own = root / STATE / "index"
    with locked(own), tempfile.TemporaryDirectory(prefix=PARTIAL, dir=own) as staging:
        page.write(Path(staging), INDEX)
        flush(Path(staging))
        for name in (SUMMARY, INDEX):
            Path(staging, name).replace(root / name)
    return Batch(entries, root / INDEX, root / SUMMARY, tuple(page.notes))
