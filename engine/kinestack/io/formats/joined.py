"""One recording in several files, each of which holds some of its frames."""

import copy
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from kinestack.errors import InputError
from kinestack.io.formats.salvage import is_within
from kinestack.io.options import Options, as_slice
from kinestack.io.reader import Array, Reader


class _Joined(Reader):
    def __init__(self, parts: list[Reader], files: list[Path]) -> None:
        self.inherit(parts[0])
        self._parts, self.location, self.frame_numbers = parts, None, None
        self._starts = [0, *itertools.accumulate(part.shape[0] for part in parts)]
        self.shape = (self._starts[-1], *parts[0].shape[1:])
        self.files = [*files, *(file for part in parts for file in part.files)]
        self.reads_bands = all(part.reads_bands for part in parts)
        self.scaling = self.scaling if len({part.scaling for part in parts}) == 1 else None
        self.notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
        self.notes += (f"{len(files)} files were joined, {files[0].name} to {files[-1].name}.",)
        times = [np.asarray(part.stamps.seconds, float) for part in parts if part.stamps]
        is_timed = self.stamps and [len(each) for each in times] == [p.shape[0] for p in parts]
        self.stamps = (
            self.stamps._replace(seconds=_in_turn(times)) if self.stamps and is_timed else None
        )

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        for part, own, places in self._shares(frames):
            part.read(own, rows, columns, out[places])

    def colours(self, frames: slice, rows: slice, columns: slice) -> Array | None:
        found = [part.colours(own, rows, columns) for part, own, _ in self._shares(frames)]
        kept = [colours for colours in found if colours is not None]
        return np.concatenate(kept, axis=1)[:, : len(range(frames.stop)[frames])] if kept else None

    def twin(self, colour: bool) -> Reader | None:
        other = copy.copy(self)
        other._parts = [twin for part in self._parts if (twin := part.twin(colour))]
        return other if len(other._parts) == len(self._parts) else None

    def close(self) -> None:
        for part in self._parts:
            part.close()

    def _shares(self, frames: slice) -> Iterator[tuple[Reader, slice, slice]]:
        """Yield each part that holds some of `frames`, their place in it, and among `frames`."""
        wanted = range(frames.stop)[frames]
        for part, (start, stop) in zip(self._parts, itertools.pairwise(self._starts), strict=True):
            places = slice(*(len(range(wanted.start, end, wanted.step)) for end in (start, stop)))
            if own := wanted[places]:
                yield part, as_slice(range(own.start - start, own.stop - start, own.step)), places


def join(
    files: list[Path], open_part: Callable[[Path, Options], Reader], options: Options
) -> Reader:
    """Open `files` as one recording, in this order."""
    parts: dict[Path, Reader] = {}
    covered: set[Path | str] = set()
    count, frames = 0, options.frames
    with ExitStack() as opened:
        for file in files:
            # A file that an earlier one's header points to has been read with it.
            if file in covered:
                continue
            try:
                part = open_part(file, replace(options, frames=None))
            except InputError as error:
                # A recording that crashed ends in a cut file, of which whole frames can be had.
                if frames is None or not is_within(frames, sys.maxsize):
                    before = f"; {count} frames of other files come before its own, and count too"
                    raise InputError(
                        f"{error}{before * ('frames=' in str(error) and count > 0)}"
                    ) from error
                if frames.stop <= count:
                    break
                part = open_part(file, replace(options, frames=slice(0, frames.stop - count)))
            opened.callback(part.close)
            parts[file], count = part, count + part.shape[0]
            covered.update(part.files)
            _require_alike(part, file, parts[files[0]], files[0])
        opened.pop_all()
    return _Joined(list(parts.values()), list(parts)) if len(parts) > 1 else parts[files[0]]


def _require_alike(part: Reader, file: Path, first: Reader, model: Path) -> None:
    def described(reader: Reader) -> str:
        black = f" with black at {reader.black_level:g}" if reader.black_level else ""
        return f"{reader.shape[1]}×{reader.shape[2]} {reader.dtype}{black}"

    own, usual = described(part), described(first)
    rates = [rate.fps for each in (part, first) if (rate := each.capture_rate or each.rate)]
    if len(rates) == 2 and not math.isclose(*rates, rel_tol=0.01):
        own, usual = f"{own} at {rates[0]:g} fps", f"{usual} at {rates[1]:g} fps"
    if own != usual:
        raise InputError(
            f"{file} is {own}, but {model.name} is {usual}; give only the files of one recording"
        )


def _in_turn(times: list[Array]) -> Array:
    """Join the parts' stamps. One whose clock starts anew follows a period after the one before."""
    steps = sum(len(each) - 1 for each in times)
    period = sum(np.ptp(each) for each in times) / max(1, steps)
    for index, own in enumerate(times[1:], 1):
        if own[0] <= (last := times[index - 1][-1]):
            times[index] = own - own[0] + last + period
    return np.concatenate(times)
