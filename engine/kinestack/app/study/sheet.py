"""The leading map of each recording, side by side on one colour scale."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.app.batch.readings import panels
from kinestack.app.batch.task import Entry
from kinestack.app.study.finding import number
from kinestack.app.study.table import Design, Row
from kinestack.manifest import RESULT
from kinestack.report import Figure, Panel, style
from kinestack.report.panel import MISSING
from kinestack.report.panels import grid
from kinestack.results import load
from kinestack.verbs import Verb

_MOST_MAPS = 48
_MOST_ACROSS = 6
_WIDTH = 2100
_WIDEST = 512
_MOST_PIXELS = 512


def sheet(verb: Verb, recordings: Sequence[tuple[Row, Entry]], design: Design) -> list[Figure]:
    """Return the figure, if the verb has maps. The current style gives the colour limits."""
    if not (recordings and _panels(verb, recordings[0][1])):
        return []
    lines = _lines(recordings, design)
    loaded = [[(row, *_map(verb, entry)) for row, entry in line] for line in lines]
    first = loaded[0][0][1]
    # All maps are thinned out alike, so that they keep one scale bar.
    step = max(own for line in loaded for *_, own in line)
    shown = [
        [
            _thinned(replace(panel, title=_title(row, design), bar=False), step // own)
            for row, panel, own in line
        ]
        for line in loaded
    ]
    shape = np.max([panel.image.shape for line in shown for panel in line], axis=0)
    shown = [[_padded(panel, shape) for panel in line] for line in shown]
    shown = [[replace(panel, unit="") for panel in line] for line in shown]
    shown[-1] = [replace(panel, bar=first.bar, unit=first.unit) for panel in shown[-1]]
    side = min(_WIDEST, _WIDTH // max(map(len, shown)))
    count = sum(map(len, shown))
    caption = (
        f"The map “{first.title}” of "
        + (
            "each recording"
            if count == len(recordings)
            else f"{count} of {len(recordings)} recordings"
        )
        + ", on one colour scale. Light grey pixels have no value, and magenta ones are saturated."
    )
    # Each recording's own folder has its maps as TIFF, with all of their pixels.
    with replace(style.current(), tiff=False).applied():
        return [Figure("sheet", grid(shown, side=side, step=step), caption)]


def _lines(
    recordings: Sequence[tuple[Row, Entry]], design: Design
) -> list[list[tuple[Row, Entry]]]:
    """Return the recordings of each line: a sample through time, or else a group."""
    groups, samples = design.groups, list(dict.fromkeys(row.sample for row in design.rows))
    is_followed = len({(row.group, row.sample, row.time) for row in design.rows}) > len(
        {(row.group, row.sample) for row in design.rows}
    )
    places = {sample: place * is_followed for place, sample in enumerate(samples)}

    def line_of(recording: tuple[Row, Entry]) -> tuple[int, int]:
        return groups.index(recording[0].group), places[recording[0].sample]

    ordered = sorted(recordings, key=lambda each: (line_of(each), each[0].time or 0))
    series = [list(line) for _, line in itertools.groupby(ordered, line_of)]
    if len(recordings) > _MOST_MAPS:
        series = _spread(series, _MOST_MAPS // _MOST_ACROSS)
        lines_each = _MOST_MAPS // _MOST_ACROSS // len(series)
        series = [_spread(line, lines_each * _MOST_ACROSS) for line in series]
    return [
        line[k : k + _MOST_ACROSS] for line in series for k in range(0, len(line), _MOST_ACROSS)
    ]


def _spread(items: list[Any], most: int) -> list[Any]:
    return [items[k] for k in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _panels(verb: Verb, entry: Entry) -> list[Panel]:
    assert entry.folder is not None
    return panels(verb, load(entry.folder / RESULT))


def _map(verb: Verb, entry: Entry) -> tuple[Panel, int]:
    """Return a recording's leading map at a size that is cheap to keep, and the step it took."""
    panel = _panels(verb, entry)[0]
    step = 1 << ((max(panel.image.shape) - 1) // _MOST_PIXELS).bit_length()
    return _thinned(panel, step), step


def _thinned(panel: Panel, step: int) -> Panel:
    marked = None if panel.marked is None else panel.marked[::step, ::step].copy()
    return replace(panel, image=panel.image[::step, ::step].copy(), marked=marked, values=None)


def _padded(panel: Panel, shape: NDArray[Any]) -> Panel:
    missing = [(0, int(each)) for each in shape - panel.image.shape]
    marked = None if panel.marked is None else np.pad(panel.marked, missing)
    blank = np.nan if panel.image.ndim == 2 else MISSING[0]
    return replace(panel, image=np.pad(panel.image, missing, constant_values=blank), marked=marked)


def _title(row: Row, design: Design) -> str:
    parts = [row.group, row.sample * design.names_samples]
    if design.has_times and row.time is not None:
        parts.append(
            f"{number(row.time)} {design.time_unit}"
            if design.time_unit
            else f"t = {number(row.time)}"
        )
    elif not design.names_samples:
        parts.append(row.path.stem)
    return ", ".join(filter(None, parts))
