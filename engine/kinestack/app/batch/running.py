"""A batch from its inputs to its index, for Python and for the shell alike."""

import os
import queue
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kinestack import backend
from kinestack.app import registry, runner
from kinestack.app.batch import index, pool
from kinestack.app.batch.ledger import STATE, Ledger, Recipe
from kinestack.app.batch.task import Entry, Task
from kinestack.app.batch.verbs import WORKERS
from kinestack.errors import InputError
from kinestack.execution import Client, Memory, Progress, cluster
from kinestack.execution.context import parse_bytes, reporting
from kinestack.files import refuse_existing
from kinestack.io import finding
from kinestack.job import Job
from kinestack.manifest import holds_only_outputs
from kinestack.output import Output
from kinestack.verbs import Summary
from kinestack.verbs.values import absolute

INDEX, SUMMARY = "index.html", "summary.csv"

_TRIES_ALONE = 2
_PENDING_FOR_A_THREAD = 4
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
        What holds for the batch as a whole, such as unequal class limits, and the recordings' own
        notes, counted by kind.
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
        The size of the local cluster: by default one for each core. They share the GPUs.
    client : dask.distributed.Client or str, optional
        A cluster to use instead, whose workers see `inputs` and `out` at the same paths.
    overwrite : bool
        Analyse even the recordings that are up to date.
    device, memory, progress
        As in `kinestack.pca.fit`. The first two hold for each worker.
    **options
        Those of the verb's command, with ``_`` for ``-``, as text or as Python's values. The names
        that `kinestack.open` and the verb's function give them will do too.
    """
    verbs = {each.batch: each for each in registry.VERBS if each.batch}
    if verb not in verbs:
        raise InputError(f"a batch cannot run {verb!r}; use {', '.join(verbs)}")
    given = options | {"out": out, "overwrite": overwrite, "device": device}
    settings = {name: absolute(v) for name, v in verbs[verb].settings(given).items()}
    settings["memory"] = None if memory is None else parse_bytes(memory)
    runner.require_known_maps(verbs[verb], settings)
    cluster.require_dask()
    if WORKERS.checked(workers) and client is not None:
        raise InputError(f"workers is {workers!r}; give that only for a local cluster")
    recorded = Recipe.of(verbs[verb], settings)

    root = settings["out"].resolve()
    paths = finding.recordings([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    # A shell's * takes in the output folder of an earlier run.
    paths = [path for path in paths if not holds_only_outputs(path)] or paths
    _check_folder(root, paths, overwrite)
    places = Ledger.all_of(paths, root, verb)

    entries = {place: Entry(place.path, "not run") for place in places}
    for place in () if overwrite else places:
        found = place.finished(recorded, thorough=False)
        if found and place.is_drawn(recorded, found):
            entries[place] = Entry.of(place, found)
    left = [place for place in places if entries[place].status == "not run"]
    begun = False
    try:
        with ExitStack() as cleanup:
            report = cleanup.enter_context(reporting(progress))
            report("recordings", len(places) - len(left), len(places))
            if left:
                client, settings["device"], check = _cluster(
                    cleanup, client, settings, workers, len(left)
                )
                task = Task(verbs[verb], settings, recorded)
                results = cleanup.enter_context(closing(_results(client, check, task, left)))
                begun = True
                for done, (place, entry) in enumerate(results, len(places) - len(left) + 1):
                    entries[place] = entry
                    report("recordings", done, len(places))
    except BaseException:
        if begun:
            _tidy(place for place in left if entries[place].folder is None)
            with suppress(OSError):
                _write_index(root, recorded, tuple(entries.values()))
        raise
    _tidy(place for place in left if entries[place].folder is None)
    return _write_index(root, recorded, tuple(entries.values()))


def command(job: Job, verb: str, inputs: list[str]) -> Summary:
    """The verbs ``batch VERB``."""
    options = {k: v for k, v in job.settings.items() if k not in ("verb", "json", "scheduler")}
    found = batch(verb, inputs, client=job.client, progress=job.running["progress"], **options)
    files = {"summary": str(found.summary), "index": str(found.index)}
    entries = [
        asdict(entry) | {"input": str(entry.input), "folder": entry.folder and str(entry.folder)}
        for entry in found.entries
    ]
    failures = [
        str(entry.error)
        if str(entry.input) in str(entry.error)
        else f"{entry.input}: {entry.error}"
        for entry in found.failed
    ]
    facts, values = {"recordings": found.tally} | files, {"recordings": entries} | files
    return Summary(facts, values, found.notes, failures=failures)


def _check_folder(root: Path, paths: list[Path], overwrite: bool) -> None:
    if not paths:
        raise InputError("the batch has no inputs; give files, or folders that hold them")
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file; give a folder to write into (-o)")
    if root in paths:
        raise InputError(f"{root} is an input too; choose another folder to write into (-o)")
    for name in (INDEX, SUMMARY):
        refuse_existing(root / name, overwrite or (root / STATE).is_dir())


def _cluster(
    cleanup: ExitStack,
    client: Client,
    settings: dict[str, Any],
    workers: int | None,
    files: int,
) -> tuple[Any, str, Callable[[], None]]:
    """A client, the device for its jobs, and a check that it can still get workers."""
    if client is not None:
        return cleanup.enter_context(cluster.connected(client)), settings["device"], lambda: None
    device, environments = pool.layout(settings["device"], settings["memory"], workers, files)
    client, check = cleanup.enter_context(pool.started(environments))
    return client, device, check


def _results(
    client: Any, check: Callable[[], None], task: Task, places: list[Ledger]
) -> Generator[tuple[Ledger, Entry]]:
    """Yield the recordings as they finish.

    Dask blames a worker's death on all that it held, so those get further tries, each by itself.
    So does a recording that is too large for a worker's share of the memory.
    """
    from distributed import KilledWorker

    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pending: dict[Any, tuple[Ledger, int]] = {}
    waiting, suspects = deque(places), deque[tuple[Ledger, int, bool]]()

    def start(place: Ledger, tries: int = 0, is_large: bool = False) -> None:
        if is_large:
            client.run(backend.release_memory, on_error="ignore")
        future = cluster.submit(client, (task.alone() if is_large else task).analyse, place)
        pending[future] = place, tries
        future.add_done_callback(finished.put)

    workers = cluster.workers(client)
    task = task.among(client, workers)
    try:
        while waiting or pending or suspects:
            if (now := client.nthreads()) and now != workers:
                workers, task = now, task.among(client, now)
            # Few tasks are out at once, so that each knows how large the cluster has grown.
            most = _PENDING_FOR_A_THREAD * sum(workers.values())
            while waiting and len(pending) < most:
                start(waiting.popleft())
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
                    suspects.append((place, tries + 1, False))
                    continue
                entry = Entry(place.path, "failed", error=_KILLED)
            except Exception as error:  # The cluster itself has failed.
                entry = Entry.failure(place, error)
            finally:
                future.release()  # Or Dask would run it again if its worker died.
            if not tries and task.may_fit_alone(entry):
                suspects.append((place, 1, True))
            else:
                yield place, entry
    finally:
        for future in pending:
            future.release()


def _tidy(places: Iterable[Ledger]) -> None:
    """Remove what killed workers left. Any that still works on a recording keeps its files."""
    for place in places:
        if place.folder.exists():
            with suppress(OSError), place.held(wait=False):
                pass


def _write_index(root: Path, recipe: Recipe, entries: tuple[Entry, ...]) -> Batch:
    page, output = index.page(recipe, entries), Output(root, overwrite=True)
    with output.staged(INDEX, SUMMARY):
        output.show(page, INDEX)
    notes = (*page.notes, *index.counted_notes(entries), *output.notes)
    return Batch(entries, root / INDEX, root / SUMMARY, notes)
