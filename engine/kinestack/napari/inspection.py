"""One recording that is analysed again and again, as its classes and regions are changed."""

from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import io
from kinestack.app import registry, runner
from kinestack.errors import InputError
from kinestack.execution import Progress
from kinestack.job import Job
from kinestack.manifest import REPORT, RESULT
from kinestack.napari import options
from kinestack.napari.layers import Shown
from kinestack.napari.tasks import Report
from kinestack.output import Output
from kinestack.speckle.activity.verbs import ACTIVITY, NAMES
from kinestack.speckle.classes.verbs import SPECKLE
from kinestack.speckle.descriptors.meanings import MEANINGS
from kinestack.verbs import Summary, Verb, shared


class Inspection:
    """Runs a verb as its command does, but keeps the recording open and writes nothing.

    Parameters
    ----------
    recording
        A path, a list of paths, or the array of a layer.
    texts
        The options, as `options.settings` takes them.
    """

    def __init__(self, verb: Verb, recording: Any, texts: Mapping[str, Any]) -> None:
        options.settings(verb, texts)  # A wrong option is refused before the work is queued.
        self.verb, self.recording, self.texts = verb, recording, dict(texts)
        self.stack: io.Stack | None = None
        self.opened = ExitStack()

    def run(self, progress: Progress = None) -> Any:
        """Return the verb's result."""
        return self._computed(self.verb, {}, progress)

    def reclassified(self, result: Any, limits: tuple[int, int], progress: Progress = None) -> Any:
        """Return a speckle analysis with other class limits, from the PCA that it has."""
        return self._computed(self.verb, {"classes": limits}, progress, pca=result.pca)

    def curves(
        self,
        result: Any,
        regions: Mapping[str, NDArray[np.bool_]],
        descriptor: str = "",
        progress: Progress = None,
    ) -> Any:
        """Return a result with the curves of regions, which are images of the whole frame.

        For a speckle analysis it is that of the verb ``activity``, with `descriptor`.
        """
        verb = self.verb
        changes: dict[str, Any] = {"labels": dict(regions)}
        if verb is SPECKLE:
            names = dict.fromkeys([NAMES.default[0], descriptor or NAMES.default[1]])
            verb = ACTIVITY
            changes |= {"descriptors": ",".join(names), "maps": False}
        found = self._computed(verb, changes, progress)
        frames = [each.exhibits.get("frame") for each in (result, found)]
        if all(frame is not None for frame in frames) and not _are_alike(*frames):
            raise InputError(
                f"the maps are of another recording, {result.source}; open and choose that one"
            )
        return found

    def close(self) -> None:
        """Release the recording. A later run opens it again."""
        self.stack = None
        self.opened.close()

    def _computed(
        self, verb: Verb, changes: Mapping[str, Any], progress: Progress, **inputs: Any
    ) -> Any:
        job = _Job(options.settings(verb, self.texts | dict(changes)), progress, self)
        return runner.computed(verb, job, {"recording": self.recording, **inputs})


class _Job(Job):
    """Opens the recording only once, since that decodes a video and measures the camera's shake."""

    def __init__(self, settings: Mapping[str, Any], progress: Progress, held: Inspection) -> None:
        super().__init__(settings, progress)
        self._held = held

    def open(self, path: Any, **how: bool) -> io.Stack:
        if self._held.stack is None:
            opener = Job(self.settings, self.running["progress"])
            with opener.cleanup:
                self._held.stack = opener.open(path, **how)
                self._held.opened = opener.cleanup.pop_all()
        return self._held.stack


def _are_alike(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Return whether two frames are one, whichever few bad pixels each analysis has repaired."""
    if first.shape != second.shape:
        return False
    return bool(np.isclose(first, second, rtol=1e-3, equal_nan=True).mean() > 0.9)


def _maker(result: Any) -> Verb | None:
    return next((verb for verb in registry.VERBS if result.kind in verb.pages), None)


def findings(shown: Shown) -> str:
    """Return what the mapped descriptor means, and what the command says of the result."""
    result = shown.result
    paragraphs = [f"{shown.chosen}: {MEANINGS[shown.chosen]}"] if shown.chosen else []
    if (verb := _maker(result)) is not None:
        summary: Summary = import_module(verb.pages[result.kind]).measure(result)
        notes = dict.fromkeys([*summary.notes, *result.exhibits.get("notes", ())])
        paragraphs += [summary.finding, *(f"Note: {note}" for note in notes)]
        paragraphs.append("\n".join(f"{name}: {fact}" for name, fact in summary.facts.items()))
    return "\n\n".join(filter(None, paragraphs))


def save(result: Any, folder: Path, texts: Mapping[str, Any], report: Report) -> str:
    """Write a result and its report as the command does, and return what to tell the user.

    Of the `texts`, only those on the figures and on replacing files count.
    """
    verb = _maker(result)
    assert verb is not None
    names = [option.name for option in (*shared.STYLE, shared.OVERWRITE, shared.REPORT)]
    job = Job(options.settings(verb, {name: texts[name] for name in names if name in texts}))
    runner.require_known_maps(verb, job.settings)
    job.output = Output(folder, job.settings["overwrite"])
    with job.output.staged(RESULT, REPORT):
        job.output.protect([Path(result.source)])
        runner.written(verb, result, job)
        report("saving", 1, 1)  # This is the last chance to cancel.
    return " ".join([f"Saved in {folder}.", *job.output.notes])
