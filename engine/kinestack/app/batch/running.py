"""A batch from its inputs to its index, for Python and for the shell alike."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinestack.app import registry, runner
from kinestack.app.batch import common, index
from kinestack.app.batch.dispatch import Workers
from kinestack.app.batch.ledger import STATE, Ledger, Recipe
from kinestack.app.batch.task import Entry, Task
from kinestack.app.batch.verbs import WORKERS
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import Client, Memory, Progress, cluster
from kinestack.execution.context import parse_bytes
from kinestack.execution.progress import reporting
from kinestack.files import refuse_existing
from kinestack.io import finding
from kinestack.job import Job
from kinestack.manifest import holds_only_outputs
from kinestack.output import Output
from kinestack.verbs import Summary, Verb
from kinestack.verbs.values import absolute

INDEX, SUMMARY = "index.html", "summary.csv"


@dataclass(frozen=True)
class Batch:
    """What became of each recording, in the order of the inputs.

    Attributes
    ----------
    entries : tuple of Entry
        One for each recording.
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
    device: DeviceName = "auto",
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

    Returns
    -------
    Batch
        An entry for each recording, and the paths of ``index.html`` and ``summary.csv``.

    Examples
    --------
    A batch needs the extra ``dask``, and takes a few seconds to start its workers.

    >>> import kinestack as ks
    >>> done = ks.batch("speckle", "runs/", "out/", classes=(30, 68))  # doctest: +SKIP
    >>> [entry.input.name for entry in done.failed]  # doctest: +SKIP
    []

    References
    ----------
    - Rocklin, "Dask: Parallel Computation with Blocked algorithms and Task Scheduling",
      Proceedings of the 14th Python in Science Conference, 2015.
    """
    verbs = {each.batch: each for each in registry.VERBS if each.batch}
    if verb not in verbs:
        raise InputError(f"a batch cannot run {verb!r}; use {', '.join(verbs)}")
    given = options | {"out": out, "overwrite": overwrite, "device": device}
    run = Run(verbs[verb], given, memory, workers, client)
    paths = finding.recordings([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    # A shell's * takes in the output folder of an earlier run.
    places = run.places([path for path in paths if not holds_only_outputs(path)] or paths)
    with run.working(progress):
        # A window that is a share of its own recording would make the sums in it differ.
        run.agree(places, {"window"}.intersection(run.task.verb.study or ()))
        run.analyse(run.task)
    return run.indexed()


class Run:
    """A batch at work: its checked options, its workers, and how far each recording has come."""

    def __init__(
        self,
        verb: Verb,
        given: Mapping[str, Any],
        memory: Memory,
        workers: int | None,
        client: Client,
    ) -> None:
        settings = {name: absolute(value) for name, value in verb.settings(given).items()}
        settings["memory"] = None if memory is None else parse_bytes(memory)
        runner.require_known_maps(verb, settings)
        cluster.require_dask()
        if WORKERS.checked(workers) and client is not None:
            raise InputError(f"workers is {workers!r}; give that only for a local cluster")
        self.task = Task(verb, settings, Recipe.of(verb, settings))
        self.root: Path = settings["out"].resolve()
        self.entries: dict[Ledger, Entry] = {}
        self.agreement = common.Agreement([], {}, {}, [])
        self._workers = Workers(client, workers)
        self._report: Callable[[str, int, int], object] = lambda stage, done, total: None
        self._has_begun = False

    def places(self, paths: list[Path], *files: str) -> list[Ledger]:
        """Check that the folder can take the index and further `files`, and give out its places."""
        if not paths:
            raise InputError("the batch has no inputs; give files, or folders that hold them")
        root = self.root
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file; give a folder to write into (-o)")
        if root in paths:
            raise InputError(f"{root} is an input too; choose another folder to write into (-o)")
        for name in (INDEX, SUMMARY, *files):
            refuse_existing(root / name, self.task.settings["overwrite"] or (root / STATE).is_dir())
        return Ledger.all_of(paths, root, self.task.recipe.verb)

    @contextmanager
    def working(self, progress: Progress) -> Iterator[None]:
        """Keep the workers for a block. If that is broken off, the index says how far it came."""
        try:
            with reporting(progress) as self._report, closing(self._workers):
                yield
        except BaseException:
            if self._has_begun:
                with suppress(OSError):
                    self.indexed()
            raise

    def agree(self, places: list[Ledger], names: Collection[str]) -> None:
        """Take these recordings on, with one value for each of the options in `names`."""
        self.agreement = common.agree(self.task, places, names, self._dispatch)
        for place in self.agreement.places:
            error = self.agreement.refused.get(place)
            self.entries[place] = Entry(place.path, "failed" if error else "not run", error=error)

    def analyse(self, task: Task, stage: str = "recordings") -> None:
        """Do what is left of a task, for each recording that has not failed."""
        places = [place for place, entry in self.entries.items() if entry.status != "failed"]
        finished = {place: entry for place in places if (entry := task.finished(place))}
        self.entries |= finished
        left = [place for place in places if place not in finished]
        results = self._dispatch(task, left, stage, len(finished))
        self._has_begun |= bool(left)
        with closing(results):
            for place, entry in results:
                self.entries[place] = entry

    def indexed(self) -> Batch:
        """Remove what killed workers left, and write the index."""
        for place, entry in self.entries.items():
            if entry.folder is None and place.folder.exists():
                # A worker that is still at a recording keeps its files.
                with suppress(OSError), place.held(wait=False):
                    pass
        entries, recipe = tuple(self.entries.values()), self.task.recipe
        recipe = recipe._replace(options=recipe.options | self.agreement.chosen)
        page, output = index.page(recipe, entries), Output(self.root, overwrite=True)
        with output.staged(INDEX, SUMMARY):
            output.show(page, INDEX)
        notes = (*page.notes, *index.counted_notes(entries), *output.notes)
        return Batch(entries, self.root / INDEX, self.root / SUMMARY, notes)

    def _dispatch(
        self, task: Task, places: list[Ledger], stage: str, before: int = 0
    ) -> Generator[tuple[Ledger, Entry]]:
        """Start the workers if they are needed, and return the recordings as they finish."""
        total = before + len(places)
        if total:
            self._report(stage, before, total)
        results = self._workers.results(task, places) if places else None

        def counted() -> Generator[tuple[Ledger, Entry]]:
            if results is None:
                return
            with closing(results):
                for done, result in enumerate(results, before + 1):
                    yield result
                    self._report(stage, done, total)

        return counted()


def command(job: Job, verb: str, inputs: list[str]) -> Summary:
    """The verbs ``batch VERB``."""
    return summary_of(batch(verb, inputs, **keywords(job)))


def keywords(job: Job) -> dict[str, Any]:
    """Return a command's options as `batch` takes them."""
    options = {k: v for k, v in job.settings.items() if k not in ("verb", "json", "scheduler")}
    return options | {"client": job.client, "progress": job.running["progress"]}


def summary_of(found: Batch) -> Summary:
    """Return what a command tells of a batch."""
    files = {"summary": str(found.summary), "index": str(found.index)}
    entries = [
        {name: value for name, value in vars(entry).items() if name != "readings"}
        | {"input": str(entry.input), "folder": entry.folder and str(entry.folder)}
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
