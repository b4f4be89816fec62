"""The one way from a verb's inputs to its output: stage, run, record, save and report."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from kinestack.app import registry, verbs
from kinestack.errors import InputError, noting_findings
from kinestack.execution import Progress
from kinestack.files import expanded
from kinestack.job import Job
from kinestack.manifest import REPORT, RESULT
from kinestack.output import Output
from kinestack.report import Page, arrays
from kinestack.report.page import encoding_early
from kinestack.report.style import TIFF_SUFFIX, Style
from kinestack.results import Result, load
from kinestack.results.file import is_of_run
from kinestack.verbs import Summary, Verb, shared
from kinestack.verbs.values import Span


def run(
    verb: Verb,
    inputs: Mapping[str, Any],
    settings: Mapping[str, Any],
    progress: Progress = None,
    *,
    output: Output | None = None,
    watch: Callable[[list[Path]], object] | None = None,
    read: Callable[[Result], object] = lambda result: None,
) -> Summary:
    """Run a verb on its `inputs`, with the checked `settings` of `Verb.settings`.

    A batch gives its own `output`, `watch` is told of each file before that is read, and `read`
    is given the result.
    """
    job = Job(settings, progress, watch)
    if not verb.pages:
        summary: Summary = _called(verb, job, inputs)
        return summary

    require_known_maps(verb, settings)
    job.output = output = output or Output(settings["out"], _replaces(verb, settings))
    with output.staged(RESULT, REPORT):
        for given in (*inputs.values(), *_files(settings).values()):
            job.reads(*(given if isinstance(given, list) else [given]))
        result = computed(verb, job, inputs)
        summary = written(verb, result, job)
        read(_of_file(result, output.staging / RESULT))
    return replace(summary, notes=[*summary.notes, *output.notes])


def computed(verb: Verb, job: Job, inputs: Mapping[str, Any]) -> Result:
    """Return the result of a verb that has pages, on the host and as it is saved."""
    result: Result = _called(verb, job, inputs)
    result = result.recording(**{name: str(path) for name, path in _files(job.settings).items()})
    result = _scaled(result.to_host(), job.settings["pixel_size"])
    # A result that has notes of its own has chosen among those of its recording.
    own_notes = getattr(result, "notes", None)
    notes = (job.reading_notes if own_notes is None else []) + job.notes
    if notes := [note for note in dict.fromkeys(notes) if note not in (own_notes or ())]:
        result = result.exhibiting(notes=tuple(notes))
    return result


def written(verb: Verb, result: Result, job: Job) -> Summary:
    """Put a result and its report into the job's output, which is being staged."""
    output, settings = job.output, job.settings
    result.save(output.staging / RESULT)
    result = _of_file(result, output.staging / RESULT).exhibiting(**job.unsaved)
    pages = import_module(verb.pages[result.kind])
    return _shown(result, pages, settings, output if settings["report"] else None)


def _called(verb: Verb, job: Job, inputs: Mapping[str, Any]) -> Any:
    own = {option.name: job.settings[option.name] for option in verb.options}
    with noting_findings(job.notes.extend), job.cleanup:
        return pkgutil.resolve_name(verb.run)(job, **inputs, **own)


def _files(settings: Mapping[str, Any]) -> dict[str, Path]:
    """Return the options that name files to read."""
    return {name: v for name, v in settings.items() if isinstance(v, Path) and name != "out"}


def report(result: Result, verb: Verb | None = None, **options: Any) -> Summary:
    """Write the report of any result. The options are those of the verb ``report``."""
    settings = verbs.REPORT.settings(options)
    output, saved = Output(settings["out"], settings["overwrite"]), settings["out"] / RESULT
    result = result.to_host()
    if saved.is_file() and not is_of_run(saved, result):
        raise InputError(
            f"{settings['out']} holds the result of another run; give this report its own folder"
        )
    result = _scaled(result, settings["pixel_size"])
    verb = verb or _verb_of(result)
    require_known_maps(verb, settings)
    with output.staged(REPORT):
        summary = _shown(result, pages_of(result, verb), settings, output)
    return replace(summary, notes=[*summary.notes, *output.notes])


def pages_of(result: Result, verb: Verb | None = None) -> ModuleType:
    """Return the module that measures and draws a result."""
    verb = verb or _verb_of(result)
    return import_module(verb.pages[result.kind]) if verb.pages else arrays


def _verb_of(result: Result) -> Verb:
    return next((verb for verb in registry.VERBS if result.kind in verb.pages), verbs.REPORT)


def report_saved(path: Path, **options: Any) -> Summary:
    """Write the report of the result in a file."""
    return report(_of_file(load(path), path), **options)


def report_file(job: Job, result: str, out: Path | None) -> Summary:
    """The verb ``report``."""
    path = expanded(result) / RESULT if expanded(result).is_dir() else expanded(result)
    settings = {**job.settings, "out": out or path.parent}
    summary = report_saved(path, **settings)
    page = {"report": str(settings["out"] / REPORT)}
    return replace(summary, details=summary.details | page, values=summary.values | page)


def require_known_maps(verb: Verb, settings: Mapping[str, Any]) -> None:
    """Refuse colour limits for a map that the verb does not draw, before its work begins."""
    if names := (settings["colour_limits"] or {}).keys() - {"shared"}:
        known = [
            m for page in verb.pages.values() for m in getattr(import_module(page), "MAPS", ())
        ]
        if unknown := names - set(known):
            plain = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in known))
            parts = ". or ".join(dict.fromkeys(n.partition(".")[0] for n in known if "." in n))
            remedy = f"use {plain}" + f", alone or after {parts}." * bool(parts)
            raise InputError(
                f"there is no map {min(unknown)!r} to set colour limits for; "
                + (remedy if known else "leave them out")
            )


def style_of(settings: Mapping[str, Any], pixel_size: Any) -> Style:
    """Return the style that the settings ask for, of maps whose pixels have this size in µm."""
    limits, colours, vector, tiff = (settings[option.name] for option in shared.STYLE)
    limits = dict(limits or {})
    is_shared = limits.pop("shared", True) is None
    return Style(pixel_size and tuple(pixel_size), is_shared, limits, vector, tiff, colours)


def _replaces(verb: Verb, settings: Mapping[str, Any]) -> bool:
    """Return whether the run may take an earlier one's place, as one that resumes it does."""
    if not (verb.checkpoint and (settings["out"] / verb.checkpoint).exists()):
        return bool(settings["overwrite"])
    if not (settings["overwrite"] or settings["resume"]):
        raise InputError(
            f"{settings['out']} holds an earlier {verb.name}; go on from it with --resume, start "
            "anew with --overwrite, or choose another folder (-o)"
        )
    return True


def _scaled(result: Result, pixel_size: float | None) -> Result:
    """Record the size of a pixel of the maps, which a step in the roi makes larger."""
    if pixel_size is None:
        return result
    spans = map(Span().parse, result.parameters.get("roi", (":", ":")))
    return result.recording(pixel_size_um=[pixel_size * (span.step or 1) for span in spans])


def _of_file(result: Result, path: Path) -> Result:
    """Tell the report the one fact that a file cannot hold, which is its own size."""
    return result.exhibiting(file_bytes=path.stat().st_size)


def _shown(
    result: Result, pages: ModuleType, settings: Mapping[str, Any], output: Output | None
) -> Summary:
    """Measure a result and, if there is an `output`, draw its report."""
    style = style_of(settings, result.parameters.get("pixel_size_um"))
    with style.applied():
        summary: Summary = pages.measure(result)
        notes = [*summary.notes, *result.exhibits.get("notes", ())]
        notes = list(dict.fromkeys(notes))
        if output is not None:
            with encoding_early():
                sections = pages.draw(result)
                page = Page(summary.title, result, summary.facts, sections, notes, summary.finding)
                output.show(page)
            if style.tiff and not any(output.staging.glob(f"*{TIFF_SUFFIX}")):
                output.notes.append("No figure of this report has maps to save as float TIFF.")
    origin = {"source": result.source, "device": result.device}
    return replace(summary, values=origin | summary.values, notes=notes)
