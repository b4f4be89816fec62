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
    """Analyses a recording for its class limits alone, and keeps none of the output."""

    def work(self, place: Ledger) -> Entry:
        settings = self.settings | {"report": False, "descriptors": (), "paper": False}
        with place.held(), claimed(place.state) as scratch:
            output = Output(scratch)
            summary = runner.run(self.verb, self.inputs(place), settings, output=output)
        return Entry(place.path, "done", values={"limits": summary.values.get("limits")})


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
    headers, earlier = _headers(task, places, memo, dispatch)
    own: dict[Ledger, dict[str, Any]] = {place: dict(place.own) for place in places}
    chosen: dict[str, Any] = {}
    refused: dict[Ledger, str] = {}
    notes: list[str] = []

    if "channel" in names and (channel := _channel(headers.values(), earlier.get("channel"))):
        chosen["channel"] = channel
        others = [place for place, each in headers.items() if each.channel not in (None, channel)]
        for place in others:
            own[place]["channel"] = channel
        if others:
            notes.append(
                f"All recordings are read in the {channel} channel, although that is not clearly "
                f"the brightest in {_names(others)}."
            )
    if "frames" in names and headers:
        usual = statistics.median_high(each.frames for each in headers.values())
        fit = {p: each for p, each in headers.items() if each.frames >= _SHORTEST_SHARE * usual}
        for place in headers.keys() - fit.keys():
            refused[place] = (
                f"it has {headers[place].frames} frames, which do not compare with the usual "
                f"{usual}; drop its row, or select fewer frames of all (--frames)"
            )
        shortest = min(fit, key=lambda place: fit[place].frames)
        chosen["frames"] = count = fit[shortest].frames
        longer = {place: each for place, each in fit.items() if each.frames > count}
        for place, (_, start, step, _) in longer.items():
            own[place]["frames"] = slice(start, start + count * step, step)
        if longer:
            notes.append(
                f"Only the first {count} frames of each recording are used, since "
                f"{shortest.path.name} has no more, and the measures depend on the length."
            )
    if "window" in names and headers:
        lengths = [each.frames for each in headers.values()]
        window = default_window(statistics.median_low(lengths))
        if "window" in earlier and earlier["window"] <= max(window, min(lengths)):
            window = earlier["window"]
        chosen["window"] = window
        for settings in own.values():
            settings["window"] = window

    def settled() -> list[Ledger]:
        return [replace(place, own=own[place]) for place in places]

    if "classes" in names:
        if "classes" in earlier and all(earlier.get(name) == chosen[name] for name in chosen):
            chosen["classes"] = earlier["classes"]
        elif sound := [p for p in settled() if p in headers and p not in refused]:
            chosen["classes"] = _class_limits(task, sound, dispatch)
        for settings in own.values() if chosen.get("classes") else ():
            settings["classes"] = tuple(chosen["classes"])
    memo.keep(chosen=chosen)
    return Agreement(settled(), refused, chosen, notes)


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


def _channel(headers: Iterable[Header], earlier: str | None) -> str | None:
    """Return the colour that holds the laser's light in most recordings, if one does in any."""
    counts = Counter(each.channel for each in headers if each.channel not in (None, "luma"))
    if not counts:
        return None
    return earlier if counts[earlier] == max(counts.values()) else counts.most_common(1)[0][0]


def _class_limits(task: Task, places: list[Ledger], dispatch: Dispatch) -> list[int] | None:
    """Return the medians of the limits that some recordings, spread over the series, would get."""
    spread = np.unique(np.linspace(0, len(places) - 1, _MOST_TRIALS).round().astype(int))
    trial = Trial(task.verb, task.settings, task.recipe)
    entries = dispatch(trial, [places[k] for k in spread], "class limits")
    found = [entry.values["limits"] for _, entry in entries if entry.values.get("limits")]
    return [statistics.median_low(each) for each in zip(*found, strict=True)] or None


def _names(places: Iterable[Ledger]) -> str:
    return listing([place.path.name for place in places], 3)
