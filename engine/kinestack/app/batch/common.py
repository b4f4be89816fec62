"""The settings that all recordings of a series get, so that their results compare.

An option that the user gave is left alone. What an earlier run chose is kept while it suits every
recording, so that a series can grow without being analysed again.
"""

import json
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kinestack.app import runner
from kinestack.app.batch.ledger import STATE, Ledger, Stamp, canonical
from kinestack.app.batch.task import Entry, Task
from kinestack.errors import InputError
from kinestack.files import atomic, claimed
from kinestack.io import finding
from kinestack.io.laser import open_in_laser_colour
from kinestack.io.reader import listing
from kinestack.io.wrapping import open_pictures
from kinestack.job import reading
from kinestack.output import Output
from kinestack.speckle.activity.verbs import default_window

Dispatch = Callable[[Task, list[Ledger], str], Iterable[tuple[Ledger, Entry]]]
"""Runs a task on some recordings, as a named stage."""

_SHORTEST_SHARE = 0.25
"""A recording with less of the usual length does not cut the others down to its own."""
_MOST_TRIALS = 7
_FOUND_AS = {"classes": "limits", "count": "count"}
"""The options that a trial finds, and their names among its values."""
_UNSET = None, "auto"


class Header(NamedTuple):
    """What is known of a recording before it is analysed."""

    frames: int
    start: int
    """The first selected frame's place in the file."""
    step: int
    channel: str | None
    """That which it would be read in by itself; None if it is grey."""


class Agreement(NamedTuple):
    """The recordings with their settings, those that cannot take part, and what was chosen."""

    places: list[Ledger]
    refused: dict[Ledger, str]
    chosen: dict[str, Any]
    notes: list[str]


@dataclass(frozen=True)
class Inspection(Task):
    """Opens a recording. A worker does that, since a damaged file can crash a decoder."""

    def work(self, place: Ledger) -> Entry:
        options = reading(self.settings)
        with open_in_laser_colour(open_pictures, str(place.path), options) as stack:
            frames = stack.recipe()[1].frames or slice(0, None, 1)
            channel = stack.selection.get("channel", "luma" if stack.has_colour else None)
            header = Header(len(stack), frames.start, frames.step, channel)
        return Entry(place.path, "done", values=header._asdict())


@dataclass(frozen=True)
class Trial(Task):
    """Analyses a recording for what it would choose by itself, and keeps none of the output."""

    def work(self, place: Ledger) -> Entry:
        settings = self.settings | {"report": False, "descriptors": (), "paper": False}
        with place.held(), claimed(place.state) as scratch:
            output = Output(scratch)
            summary = runner.run(self.verb, self.inputs(place), settings, output=output)
        found = {name: summary.values.get(key) for name, key in _FOUND_AS.items()}
        return Entry(place.path, "done", values=found)


class Memo:
    """What a series' runs have chosen, which holds for as long as the options are the same."""

    def __init__(self, root: Path, task: Task, subject: str) -> None:
        self._file = root / STATE / f"{task.recipe.verb}.{subject}.json"
        recipe = [task.recipe.version, task.recipe.options]
        self.known: dict[str, Any] = {"recipe": recipe}
        with suppress(OSError, ValueError, KeyError, TypeError):
            earlier = json.loads(self._file.read_text("utf-8"))
            if earlier["recipe"] == recipe and not task.settings["overwrite"]:
                self.known = earlier

    def keep(self, **known: Any) -> None:
        if self.known | canonical(known) == self.known:
            return
        self.known |= canonical(known)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with atomic(self._file, overwrite=True) as temporary:
            temporary.write_text(json.dumps(self.known), "utf-8")


def agree(
    task: Task, places: Sequence[Ledger], names: Collection[str], dispatch: Dispatch
) -> Agreement:
    """Choose one value for each of the options in `names` that the user has left open."""
    names = [name for name in names if name == "frames" or task.settings[name] in _UNSET]
    if not names:
        return Agreement(list(places), {}, {}, [])
    memo = Memo(places[0].root, task, "settings")
    choice = _Choice(places, *_headers(task, places, memo, dispatch))
    if choice.headers:
        steps = {"channel": choice.channel, "frames": choice.frames, "window": choice.window}
        for name in filter(names.__contains__, steps):
            steps[name]()
        choice.by_trial([name for name in _FOUND_AS if name in names], task, dispatch)
    memo.keep(chosen=choice.chosen)
    return Agreement(choice.places, choice.refused, choice.chosen, choice.notes)


class _Choice:
    """An agreement in the making. `earlier` is what an earlier run chose."""

    def __init__(
        self, places: Sequence[Ledger], headers: dict[Ledger, Header], earlier: dict[str, Any]
    ) -> None:
        self.headers, self._earlier = headers, earlier
        self._own = {place: dict(place.own) for place in places}
        self.chosen: dict[str, Any] = {}
        self.refused: dict[Ledger, str] = {}
        self.notes: list[str] = []

    @property
    def places(self) -> list[Ledger]:
        return [replace(place, own=own) for place, own in self._own.items()]

    def channel(self) -> None:
        """Take the colour that holds the laser's light in most recordings, if one does in any."""
        own = {place: each.channel for place, each in self.headers.items() if each.channel}
        if not (counts := Counter(channel for channel in own.values() if channel != "luma")):
            return
        earlier = self._earlier.get("channel")
        self.chosen["channel"] = channel = max(counts, key=lambda c: (counts[c], c == earlier))
        if others := [place for place in own if own[place] != channel]:
            self._set(others, "channel", channel)
            self.notes.append(
                f"All recordings are read in the {channel} channel, although that is not clearly "
                f"the brightest in {listing([place.path.name for place in others], 3)}."
            )

    def frames(self) -> None:
        """Cut all recordings to the shortest."""
        lengths = {place: each.frames for place, each in self.headers.items()}
        usual = statistics.median_high(lengths.values())
        for place in [p for p, length in lengths.items() if length < _SHORTEST_SHARE * usual]:
            self.refused[place] = (
                f"it has {lengths.pop(place)} frames, which do not compare with the usual {usual}; "
                "drop its row, or select fewer frames of all (--frames)"
            )
        shortest = min(lengths, key=lengths.__getitem__)
        self.chosen["frames"] = count = lengths[shortest]
        longer = [place for place, length in lengths.items() if length > count]
        for place in longer:
            _, start, step, _ = self.headers[place]
            self._set([place], "frames", slice(start, start + count * step, step))
        if longer:
            self.notes.append(
                f"Only the first {count} frames of each recording are used, since "
                f"{shortest.path.name} has no more, and the measures depend on the length."
            )

    def window(self) -> None:
        """Take the window that a recording of the median length would get."""
        lengths = [each.frames for each in self.headers.values()]
        window = default_window(statistics.median_low(lengths))
        earlier = self._earlier.get("window", window)
        self.chosen["window"] = earlier if earlier <= max(window, min(lengths)) else window
        self._set(self._own, "window", self.chosen["window"])

    def by_trial(self, names: list[str], task: Task, dispatch: Dispatch) -> None:
        """Take the medians of what some recordings, spread over the series, get by themselves."""
        given = task.settings, *self._own.values()
        if any(each.get(name) is not None for each in given for name in ("labels", "regions")):
            names = [name for name in names if name != "count"]  # Painted regions set their own.
        found = {name: self._earlier[name] for name in names if name in self._earlier}
        is_alike = all(self._earlier.get(name) == value for name, value in self.chosen.items())
        if names and not (is_alike and len(found) == len(names)):
            sound = [p for p in self.places if p in self.headers and p not in self.refused]
            spread = np.unique(np.linspace(0, len(sound) - 1, _MOST_TRIALS).round().astype(int))
            trial = Trial(task.verb, task.settings, task.recipe)
            tried = [e.values for _, e in dispatch(trial, [sound[k] for k in spread], "trials")]
            found = {}
            for name in names if any(tried) else ():
                values = [each[name] for each in tried if each.get(name)]
                found[name] = (
                    np.quantile(values, 0.5, 0, method="lower").tolist() if values else None
                )
        self.chosen |= found
        for name, value in found.items():
            if value is not None:
                self._set(self._own, name, tuple(value) if isinstance(value, list) else value)

    def _set(self, places: Iterable[Ledger], name: str, value: Any) -> None:
        for place in places:
            self._own[place][name] = value


def _headers(
    task: Task, places: Sequence[Ledger], memo: Memo, dispatch: Dispatch
) -> tuple[dict[Ledger, Header], dict[str, Any]]:
    """Return the header of each recording that opens, and what was chosen for any of them before.

    One that does not open fails in its analysis, which says why.
    """
    states = {place: _state(place) for place in places}
    before = memo.known.get("headers", {})
    headers = {
        place: Header(*before[place.name][1])
        for place in places
        if place.name in before and before[place.name][0] == states[place]
    }
    earlier = memo.known.get("chosen", {}) if headers else {}
    new = [place for place in places if place not in headers]
    for place, entry in dispatch(Inspection(task.verb, task.settings, task.recipe), new, "headers"):
        if entry.error is None:
            headers[place] = Header(**entry.values)
    headers = {place: headers[place] for place in places if place in headers}
    memo.keep(headers={place.name: [states[place], each] for place, each in headers.items()})
    return headers, earlier


def _state(place: Ledger) -> list[Any]:
    """Return what changes when a recording's header may have."""
    stamps = []
    with suppress(InputError):
        stamps = [Stamp.of(file) for file in finding.listed_files(place.path)]
    latest = max((stamp.changed for stamp in stamps), default=0)
    return [len(stamps), sum(stamp.size for stamp in stamps), latest]
