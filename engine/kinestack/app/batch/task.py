"""One recording of a batch, as a worker does it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from kinestack import manifest
from kinestack.app import runner
from kinestack.app.batch import ledger
from kinestack.app.batch.ledger import Ledger, Recipe, Record, Stamp
from kinestack.app.batch.readings import Readings
from kinestack.errors import DeviceError, InputError
from kinestack.execution import cluster
from kinestack.manifest import RESULT
from kinestack.output import Output
from kinestack.results import Result, load
from kinestack.verbs import Verb, shared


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
    readings : Readings
        Its ``measurements`` are those that a study compares.
    """

    input: Path
    status: Literal["done", "skipped", "failed", "not run"]
    folder: Path | None = None
    values: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    error: str | None = None
    readings: Readings = field(default_factory=Readings)

    @classmethod
    def of(cls, place: Ledger, record: Record) -> "Entry":
        found, is_new = record.summary, record.run == place.run
        return cls(
            place.path,
            "done" if is_new else "skipped",
            place.folder,
            found.values,
            tuple(found.notes),
            readings=record.readings,
        )

    @classmethod
    def failure(cls, place: Ledger, error: BaseException) -> "Entry":
        cause = " ".join(str(error).split())
        if isinstance(error, MemoryError):
            cause = "out of memory; give a smaller memory= (--memory), or fewer workers"
        elif isinstance(error, OSError) and error.strerror and error.filename == place.name:
            cause = error.strerror
        elif not isinstance(error, InputError | DeviceError | OSError):
            cause = f"{type(error).__name__}: {cause}"
        return cls(place.path, "failed", error=cause)


@dataclass(frozen=True)
class Task:
    """What is the same for all recordings."""

    verb: Verb
    settings: dict[str, Any]
    recipe: Recipe
    with_ranges: bool = False
    """Whether the colour limits of each result's maps are wanted."""
    machines: dict[str, int] = field(default_factory=dict)
    gpus: dict[str, int] = field(default_factory=dict)

    def at(self, place: Ledger) -> "Task":
        """Return the task with the settings of one recording."""
        if not place.own:
            return self
        settings = {**self.settings, **place.own}
        return replace(self, settings=settings, recipe=Recipe.of(self.verb, settings))

    def inputs(self, place: Ledger) -> dict[str, Any]:
        """Return a recording as the verb's argument."""
        (argument,) = self.verb.inputs
        return {argument.name: [str(place.path)] if argument.many else str(place.path)}

    def finished(self, place: Ledger) -> Entry | None:
        """Return the entry of a recording for which, at a glance, nothing is left to do."""
        recipe = self.at(place).recipe
        record = None if self.settings["overwrite"] else place.finished(recipe, thorough=False)
        if record is None or self._lacks_ranges(record) or not place.is_drawn(recipe, record):
            return None
        return Entry.of(place, record)

    def among(self, client: Any, workers: dict[str, int]) -> "Task":
        """Return the task with its share of these workers' machines and GPUs."""
        gpus = cluster.per_gpu(client, self.settings["device"], workers)
        return replace(self, machines=cluster.per_machine(workers), gpus=gpus)

    def alone(self) -> "Task":
        """Return the task with a whole machine and a whole GPU."""
        return replace(
            self, machines=dict.fromkeys(self.machines, 1), gpus=dict.fromkeys(self.gpus, 1)
        )

    def may_fit_alone(self, entry: Entry) -> bool:
        """Return whether a recording lacked memory while it had only a share of that."""
        is_shared = max([*self.machines.values(), *self.gpus.values()]) > 1
        has_share = is_shared and self.settings["memory"] is None
        # Every message about a lack of memory names this option as a remedy.
        return has_share and "(--memory)" in (entry.error or "")

    def analyse(self, place: Ledger) -> Entry:
        """Do one recording within the worker's share. It may be asked for twice at once."""
        try:
            share = cluster.on_worker(
                self.machines, self.recipe.version, alone=False, gpus=self.gpus
            )
            with share:
                return self.at(place).work(place)
        except Exception as error:  # Whatever is wrong with one file, the others go on.
            return Entry.failure(place, error)

    def work(self, place: Ledger) -> Entry:
        """Analyse a recording and draw its report, as far as that is not done already."""
        with place.held():
            record = place.finished(self.recipe, thorough=True)
            # A worker can die after its work, and before its answer.
            if record is None or (self.settings["overwrite"] and record.run != place.run):
                place.keep(record := self._run(place))
            elif not place.is_drawn(self.recipe, record):
                place.keep(record := self._redraw(place, record))
            if self._lacks_ranges(record):
                readings = Readings.of(self.verb, load(place.folder / RESULT), with_ranges=True)
                place.keep(record := record._replace(readings=readings))
            return Entry.of(place, record)

    def _lacks_ranges(self, record: Record) -> bool:
        return self.with_ranges and record.readings.ranges is None

    def _run(self, place: Ledger) -> Record:
        inputs: list[Path] = []
        files: dict[Path, Stamp] = {}
        readings: list[Readings] = []

        def watch(paths: list[Path]) -> None:
            further = [path for path in paths if path not in inputs]
            inputs.extend(further)
            files.update(ledger.stamps(further))

        def read(result: Result) -> None:
            readings.append(Readings.of(self.verb, result, with_ranges=self.with_ranges))

        given, output = self.inputs(place), Output(place.folder, True, keeps_data=False)
        summary = runner.run(self.verb, given, self.settings, output=output, watch=watch, read=read)
        files = {file: stamp.digested(file) for file, stamp in files.items()}
        return Record(self.recipe, inputs, files | _outputs(place), summary, place.run, *readings)

    def _redraw(self, place: Ledger, record: Record) -> Record:
        style = {each.name: self.settings[each.name] for each in shared.STYLE}
        runner.report_saved(
            place.folder / RESULT, verb=self.verb, out=place.folder, overwrite=True, **style
        )
        read = {file: stamp for file, stamp in record.files.items() if file.parent != place.folder}
        return record._replace(recipe=self.recipe, files=read | _outputs(place), run=place.run)


def _outputs(place: Ledger) -> dict[Path, Stamp]:
    files = {
        place.folder / name: each.digest
        for name, each in manifest.read(place.folder).items()
        if each.role != "report"
    }
    stamps = {file: Stamp.of(file)._replace(digest=digest) for file, digest in files.items()}
    return {file: stamp if stamp.digest else stamp.digested(file) for file, stamp in stamps.items()}
