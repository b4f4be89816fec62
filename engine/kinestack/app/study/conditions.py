"""Changes in how the recordings of a series were made, which can pass for an effect."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kinestack.app.batch.task import Entry
from kinestack.app.study.table import Row
from kinestack.io.reader import listing
from kinestack.report import cell
from kinestack.verbs import units

_RATE, _FRAMES, _LIGHT = 1.02, 1.1, 1.3
"""Recordings differ if their greatest value is so many times their least."""


class Change(NamedTuple):
    subject: str
    """What changes, such as "frame rate"; empty if the finding need not name it."""
    note: str


def changes(recordings: Sequence[tuple[Row, Entry]], has_equal_frames: bool) -> list[Change]:
    """Return what differs between the recordings, besides their samples."""

    def span(value: Callable[[Row, Entry], float | None], ratio: float, unit: str = "") -> str:
        known = [(v, row.short_name) for row, entry in recordings if (v := value(row, entry))]
        if not known or min(known)[0] <= 0 or max(known)[0] < ratio * min(known)[0]:
            return ""
        ends = min(known), max(known)
        return "from " + " to ".join(f"{cell(v)}{unit} in {name}" for v, name in ends)

    found = []
    unknown = [row.short_name for row, entry in recordings if not entry.values.get("fps")]
    if rates := span(lambda row, entry: entry.values.get("fps"), _RATE, " fps"):
        note = f"The frame rate changes, {rates}. Whatever is measured per frame changes with it."
        found.append(Change("frame rate", note))
    elif 0 < len(unknown) < len(recordings):
        note = (
            f"The frame rate of {listing(unknown, 3)} is not known, and may differ from the "
            "others'. Give it in a column fps."
        )
        found.append(Change("", note))

    exposures = {_seconds(row.exposure): row.exposure for row, _ in recordings if row.exposure}
    if len(exposures) > 1:
        note = (
            f"The exposure changes: the table has {listing(list(exposures.values()))}. A longer "
            "one is brighter and blurs motion more, which moves contrast and activity alike."
        )
        found.append(Change("exposure", note))
    elif levels := span(lambda row, entry: entry.readings.level, _LIGHT):
        note = (
            f"The mean grey level changes, {levels}, as when the exposure, the gain or the light "
            "is changed. Measures in grey levels change with it."
        )
        found.append(Change("exposure or light", note))

    if has_equal_frames and (used := span(lambda row, entry: entry.readings.frames, _FRAMES)):
        note = (
            f"The screening left different numbers of frames, {used}. Sums such as gd are scaled "
            "to the whole length, but the class limits stand for somewhat different frequencies."
        )
        found.append(Change("", note))
    return found


def _seconds(exposure: str) -> float | str:
    try:
        return units.convert(exposure, "s")
    except ValueError:
        return exposure
