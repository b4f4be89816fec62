"""A study from its table to its report, for Python and for the shell alike."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from kinestack.app import registry, runner
from kinestack.app.batch import running as batches
from kinestack.app.batch.common import Memo
from kinestack.app.batch.ledger import Recipe
from kinestack.app.batch.running import Batch, Run
from kinestack.app.study import conditions, page, samples, scales
from kinestack.app.study.analysis import analyse
from kinestack.app.study.courses import Course
from kinestack.app.study.differences import Difference
from kinestack.app.study.finding import finding
from kinestack.app.study.sheet import sheet
from kinestack.app.study.table import Design, read_design
from kinestack.app.study.verbs import MEASURES
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import Client, Memory, Progress
from kinestack.io.reader import listing
from kinestack.job import Job
from kinestack.manifest import REPORT
from kinestack.output import Output
from kinestack.report import Page
from kinestack.results import Result
from kinestack.verbs import Summary

MEASUREMENTS = "measurements.csv"


@dataclass(frozen=True, repr=False)
class Study(Batch):
    """What a study found. It is also the `Batch` of its recordings, in the order of the table.

    Attributes
    ----------
    finding : str
        The result in words.
    measurements : tuple of dict
        The rows of ``measurements.csv``, which ``pandas.DataFrame`` takes as they are.
    differences : tuple of Difference
        Between the groups, for each measure and time.
    courses : tuple of Course
        Of each group over time, for each measure.
    common : dict
        The options that were chosen for all recordings, such as ``classes``.
    report : Path
    """

    finding: str
    measurements: tuple[dict[str, Any], ...]
    differences: tuple[Difference, ...]
    courses: tuple[Course, ...]
    common: dict[str, Any]
    report: Path

    def __repr__(self) -> str:
        return f"Study({self.tally}. {self.finding} See {self.report})"


def study(
    verb: str,
    table: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    measures: str | Sequence[str] | None = None,
    workers: int | None = None,
    client: Client = None,
    overwrite: bool = False,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    **options: Any,
) -> Study:
    """Analyse the recordings of a table alike, and compare them between groups and over time.

    All recordings get the same class limits, windows, channel and colour scales. The unit of every
    statistic is the sample. A rerun does only what is new or changed, as in `kinestack.batch`. A
    study needs the extra ``dask``.

    Parameters
    ----------
    verb : str
        A command that measures one recording, such as ``"speckle"`` or ``"lsci"``.
    table : path
        A CSV table with the column ``file``, whose paths count from the table's folder, and any of
        ``group``, ``time`` and ``sample``.
    out : path
        The folder to write the report, the figures and the tables into.
    measures : str or sequence of str, optional
        What to plot and test, the main one first, such as ``["decorrelation", "P3.gd"]``. By
        default it is all that the verb measures.
    workers, client, overwrite, device, memory, progress
        As in `kinestack.batch`.
    **options
        The options of the verb, which hold for every recording.

    Returns
    -------
    Study
        It has the ``finding`` in words, the rows of ``measurements``, the ``differences`` between
        groups, each group's ``courses`` over time, and the path of the ``report``.

    Examples
    --------
    >>> import kinestack as ks
    >>> found = ks.study("speckle", "drying.csv", "out/")  # doctest: +SKIP
    >>> print(found.finding, found.courses[0].time_constant)  # doctest: +SKIP

    References
    ----------
    - S. Holm, "A simple sequentially rejective multiple test procedure", Scandinavian Journal of
      Statistics 6, 65–70 (1979).
    """
    verbs = {each.batch: each for each in registry.VERBS if each.batch and each.study is not None}
    if verb not in verbs:
        raise InputError(
            f"a study needs a verb with measurements, not {verb!r}; use {', '.join(verbs)}"
        )
    given = options | {"out": out, "overwrite": overwrite, "device": device}
    run = Run(verbs[verb], given, memory, workers, client)
    chosen = MEASURES.read(measures, "measures")
    design = read_design(table, verbs[verb], run.task.settings)
    places = run.places([row.path for row in design.rows], REPORT, MEASUREMENTS)
    places = [replace(p, own=row.settings) for p, row in zip(places, design.rows, strict=True)]
    output = Output(run.root, overwrite=True)
    if design.file.resolve() in (run.root / name for name in (MEASUREMENTS, batches.SUMMARY)):
        raise InputError(f"the output would replace the table {table}; choose another folder (-o)")
    output.protect([design.file])

    with run.working(progress):
        run.agree(places, verbs[verb].study or ())
        settings = _analysed(run)
    return _reported(run, run.indexed(), design, settings, chosen, output)


def command(job: Job, verb: str, table: str) -> Summary:
    """The verbs ``study VERB``."""
    found = study(verb, table, **batches.keywords(job))
    summary = batches.summary_of(found)
    files = {"measurements": str(found.report.with_name(MEASUREMENTS)), "report": str(found.report)}
    facts = {"recordings": found.tally} | _common_facts(found.common) | files
    values = {
        "common": found.common,
        "differences": [_as_json(each, "difference") for each in found.differences],
        "courses": [_as_json(each, "time_constant") for each in found.courses],
    }
    return replace(
        summary, finding=found.finding, facts=facts, values=summary.values | values | files
    )


def _analysed(run: Run) -> dict[str, Any]:
    """Analyse the recordings and then draw them, and return the settings with the colour limits."""

    def stage(name: str, settings: dict[str, Any]) -> None:
        recipe = Recipe.of(run.task.verb, settings)
        run.analyse(replace(run.task, settings=settings, recipe=recipe, with_ranges=True), name)

    given = run.task.settings
    stage("recordings", given | {"report": False})
    analysed, memo = dict(run.entries), Memo(run.root, run.task, "colours")
    ranges = [entry.readings.ranges or {} for entry in analysed.values()]
    limits = scales.common_limits(ranges, memo.known.get("limits", {}), given["colour_limits"])
    memo.keep(limits=limits)
    settings = given | {"colour_limits": limits or None}
    if given["report"]:
        stage("reports", settings)
        # A recording whose report alone was drawn again is still one that was skipped.
        run.entries |= {place: e for place, e in analysed.items() if run.entries[place].folder}
    return settings


def _reported(
    run: Run,
    batch: Batch,
    design: Design,
    settings: dict[str, Any],
    measures: Sequence[str] | None,
    output: Output,
) -> Study:
    everything = list(zip(design.rows, batch.entries, strict=True))
    done = [(row, entry) for row, entry in everything if entry.folder]
    series = samples.gather([(row, e.readings.measurements) for row, e in done], design.groups)
    found = analyse(samples.selected(series, measures), design.names_samples)
    common = {name: value for name, value in run.agreement.chosen.items() if value is not None}
    changes = conditions.changes(done, "frames" in common)

    words = finding(found, design.time_unit)
    if subjects := [change.subject for change in changes if change.subject]:
        changed = " and in ".join(subjects)
        words += f" The recordings also differ in {changed}, which can pass for an effect."
    failures = [
        f"{row.name} is left out: {entry.error}" for row, entry in everything if entry.error
    ]
    if failures:
        left_out = [row.name for row, entry in everything if entry.error]
        words += f" {listing(left_out, 3)} could not be analysed."
    notes = [
        *(change.note for change in changes),
        *design.notes,
        *run.agreement.notes,
        *batch.notes,
    ]

    verb, devices = run.task.verb, sorted({entry.values["device"] for _, entry in done})
    about = Result(
        parameters=run.task.recipe.options | common,
        source=str(design.file),
        device=", ".join(devices) or "no device",
    )
    facts = {"recordings": f"{len(done)} of {len(everything)} analysed"} | _common_facts(common)
    size = settings["pixel_size"]
    steps = [span.step or 1 for span in settings.get("roi") or (slice(None),) * 2]
    style = runner.style_of(settings, size and [size * step for step in steps])
    with output.staged(REPORT, MEASUREMENTS), style.applied():
        sections = page.sections(design, batch.entries, found, sheet(verb, done, design))
        output.show(
            Page(f"Study of {verb.batch}", about, facts, sections, [*failures, *notes], words)
        )
    return Study(
        *(batch.entries, batch.index, batch.summary, (*notes, *output.notes)),
        finding=words,
        measurements=tuple(page.tidy(done)),
        differences=tuple(found.differences),
        courses=tuple(found.courses),
        common=common,
        report=run.root / REPORT,
    )


def _common_facts(common: dict[str, Any]) -> dict[str, str]:
    told = [
        f"{name} {','.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in common.items()
    ]
    return {"the same for all": "; ".join(told)} if told else {}


def _as_json(found: Difference | Course, derived: str) -> dict[str, Any]:
    fields = asdict(found)
    quantity: dict[str, Any] = fields.pop("quantity")._asdict()
    fields.pop("curve", None)
    del quantity["value"]
    return (
        quantity | fields | {derived: getattr(found, derived), "significant": found.is_significant}
    )
