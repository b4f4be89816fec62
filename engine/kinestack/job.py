"""What a verb's function works with: the shared options, its inputs and its output folder."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from kinestack import execution, io
from kinestack.execution import Context, Progress
from kinestack.io.laser import open_in_laser_colour
from kinestack.io.opening import locate, open_with
from kinestack.io.options import Options
from kinestack.io.wrapping import is_path, open_pictures, wrap_with
from kinestack.output import Output
from kinestack.verbs import shared

T = TypeVar("T")


class Job:
    """One run of a verb.

    Attributes
    ----------
    settings : dict
        Every option's checked value.
    reading : kinestack.io.options.Options
        Those that say how to open a recording.
    running : dict
        `device`, `memory` and `progress`, as keywords for a method.
    client : str or None
        The address of a scheduler.
    output : Output
        For a verb with pages.
    notes : list of str
        What a reader should know beyond the result's own notes. They are saved with it.
    unsaved : dict
        Exhibits for this run's report that the result's file has no room for.
    """

    output: Output

    def __init__(
        self,
        settings: Mapping[str, Any],
        progress: Progress = None,
        watch: Callable[[list[Path]], object] | None = None,
    ) -> None:
        self.settings, self.reading, self._watch = settings, reading(settings), watch
        self.running: dict[str, Any] = {
            "device": settings.get("device", "cpu"),
            "memory": settings.get("memory"),
            "progress": progress,
        }
        self.client = settings.get("scheduler")
        self.notes: list[str] = []
        self.unsaved: dict[str, Any] = {}
        self.reading_notes: list[str] = []
        self.cleanup = ExitStack()

    @property
    def fps(self) -> Any:
        """``"file"`` if the user has accepted a video's stored rate as that of its capture."""
        return "file" if self.settings.get("fps") == "file" else None

    @property
    def roi(self) -> tuple[slice, slice]:
        """The part of the whole frame that is used."""
        return self.reading.roi or (slice(None), slice(None))

    def reads(self, *paths: str | os.PathLike[str]) -> None:
        """Name further inputs. The verb's arguments and options that are files count already."""
        located = list(map(locate, paths))
        if self._watch is not None:
            self._watch(located)
        if hasattr(self, "output"):
            self.output.protect(located)

    def enter(self, manager: AbstractContextManager[T]) -> T:
        """Enter a block that lasts until the verb's function returns."""
        return self.cleanup.enter_context(manager)

    def context(self) -> Context:
        """Return the context for a verb that calls the steps of a method itself."""
        return self.enter(execution.running(**self.running, client=self.client))

    def open(
        self, path: Any, *, single: bool = False, steady: bool = True, laser: bool = False
    ) -> io.Stack:
        """Open the recording with its corrections. With `single`, one picture will do.

        With `laser`, colour is read in the laser's channel. A method that does without `steady`
        frames measures a static region itself. If there is one, it gets the whole frames, and
        applies the roi too. A viewer may give an array for `path`.
        """
        given: dict[str, Any] = {
            name: self.settings.get(name) for name in ("dark", "flat", "static")
        }
        given["dark"] = self.settings.get("black_level") if given["dark"] is None else given["dark"]
        # The static region may lie outside the roi, and the shake brings in pixels from there.
        roi = None if given["static"] is None else self.reading.roi
        options = self.reading if roi is None else replace(self.reading, roi=None)
        given["static"] = given["static"] if steady else None
        opener: Callable[[Any, Options], io.Stack] = open_with if is_path(path) else wrap_with
        opener = open_pictures if single and isinstance(path, str | os.PathLike) else opener
        stack = open_in_laser_colour(opener, path, options) if laser else opener(path, options)
        self.enter(stack)
        if any(value is not None for value in given.values()):
            from kinestack.quality.corrections import correct

            stack = self.enter(correct(stack, roi=roi, **given, **self.running))
        self.reading_notes += stack.notes
        return stack


def reading(settings: Mapping[str, Any]) -> Options:
    """Return the options of `kinestack.open` among a verb's settings, checked."""
    names = (shared.OF_OPEN.get(field.name, field.name) for field in fields(Options))
    fps, *others = map(settings.get, names)
    return Options.checked(None if fps == "file" else fps, *others)
