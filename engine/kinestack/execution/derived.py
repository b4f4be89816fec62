"""A stack whose frames are computed from those of another as they are read, on any device."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution.threads import in_order
from kinestack.execution.tile import Workspace
from kinestack.io.options import EVERYTHING, Options, as_slice
from kinestack.io.reader import Reader, batches

_THREADED_SAMPLES = 2**20


class Transform(ABC):
    """Turns each frame into another of its size. It holds only host data, so it can be pickled."""

    raw_type: np.dtype[Any]
    """The type in which it takes the frames."""
    halo: int
    """How far from a pixel its inputs can lie."""
    pixel_bytes: int
    """Working memory for each pixel of a frame."""

    @abstractmethod
    def __call__(
        self, raw: Array, frames: range, held: range, rows: range, out: Array, work: Workspace
    ) -> None:
        """Write `rows` of `frames` to `out` as float32, from their rows `held` in `raw`."""

    @abstractmethod
    def cropped(self, rows: slice, columns: slice) -> Self:
        """The transform of this part of the frames."""


class _HostReader(Reader):
    def __init__(self, raw: Any, transform: Transform) -> None:
        self._raw, self._transform = raw, transform
        self.shape, self.dtype = raw.shape, np.dtype(np.float32)
        self.reads_bands, self.chunk_rows = True, 1
        if isinstance(raw, io.Stack):
            self.reads_bands, self.notes = raw.reads_bands, raw.reading_notes
            self.chunk_frames, self.chunk_rows = raw.batch_frames, raw.batch_rows

    def read(self, frames: slice, rows: slice, columns: slice, out: NDArray[Any]) -> None:
        cpu, transform = backend.choose("cpu"), self._transform
        wanted = range(rows.start, rows.stop)
        held = _widened(wanted, transform.halo, self.shape[1])

        def compute(job: tuple[Any, Any, Any]) -> None:
            work, step = Workspace(cpu), max(1, cpu.tile_bytes // 4 // job[0][0].size)
            for start in range(0, len(job[0]), step):
                raw, some, part = (item[start : start + step] for item in job)
                _write(transform, raw, some, held, range(rows.stop)[rows], columns, part, work)

        for some, part in batches(frames, out, self.chunk_frames):
            raw = backend.to_host(self._raw[some, as_slice(held)])
            raw = np.ascontiguousarray(raw, transform.raw_type)
            threads = min(cpu.threads, len(raw)) if raw.size >= _THREADED_SAMPLES else 1
            cuts = [
                slice(len(raw) * i // threads, len(raw) * (i + 1) // threads)
                for i in range(threads)
            ]
            jobs = [(raw[cut], range(some.stop)[some][cut], part[cut]) for cut in cuts]
            list(in_order(compute, jobs, threads))


class Derived(io.Stack):
    """The part `roi` of `transform` applied to `raw`, a `Stack` or an array on any device.

    Attributes
    ----------
    raw
        As much of the raw frames as is needed.
    window : (slice, slice)
        Where the stack's pixels lie in `raw`.
    """

    def __init__(
        self, raw: Any, transform: Transform, roi: tuple[slice, slice] | None = None
    ) -> None:
        whole = raw
        wanted = Options(roi=roi).window(*raw.shape[1:])
        kept = [_widened(w, transform.halo, n) for w, n in zip(wanted, raw.shape[1:], strict=True)]
        rows, columns = (
            slice(w.start - k.start, w[-1] + 1 - k.start, w.step)
            for w, k in zip(wanted, kept, strict=True)
        )
        self.raw = cropped(raw, *map(as_slice, kept))
        self.transform, self.window = transform.cropped(*map(as_slice, kept)), (rows, columns)
        super().__init__(_HostReader(self.raw, self.transform), "array", Options(roi=self.window))
        self.frame_shape, self.selection = whole.shape[1:], Options(roi=roi).as_json()
        if isinstance(whole, io.Stack):
            self.source, self._path, self.frame_shape = whole.source, whole.path, whole.frame_shape
            self.time_axis, self.watch = whole.time_axis, whole.watch
            self.selection, self.lossy_coding = whole.selection | self.selection, whole.lossy_coding

    @property
    def remaining_black_level(self) -> float:
        """None remains, since a transform takes it off or replaces it."""
        return 0.0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)  # Its reader holds only the raw stack and the transform.

    def fill(
        self,
        target: Array,
        first: int,
        rows: slice,
        fetch: Callable[[Array, int, slice], object],
        work: Workspace,
        room: int,
    ) -> None:
        """Compute `rows` of the frames from `first` on where `target` is, in `room` bytes.

        `fetch` does the same for the raw frames, which therefore travel in their narrow type.
        """
        self._open_reader()
        transform, (_, height, width) = self.transform, self.raw.shape
        wanted = self._ranges[1][rows]
        held = _widened(wanted, transform.halo, height)
        each = len(held) * width * (transform.pixel_bytes + transform.raw_type.itemsize + 4)
        batch = max(1, room // each)
        for start in range(0, len(target), batch):
            part = target[start : start + batch]
            raw = work.scratch("raw", (len(part), len(held), width), transform.raw_type)
            fetch(raw, first + start, as_slice(held))
            frames = range(first + start, first + start + len(part))
            _write(transform, raw, frames, held, wanted, self.window[1], part, work)
        work.release()

    def recipe(self, rows: slice = EVERYTHING) -> tuple[Path, Options]:
        """Return what opens the raw frames that `again` needs for these rows."""
        if not isinstance(self.raw, io.Stack):
            raise InputError("workers open their input by its path; correct a file, not an array")
        held = _widened(self._ranges[1][rows], self.transform.halo, self.raw.shape[1])
        return self.raw.recipe(as_slice(held))

    def again(self, rows: slice) -> Callable[[io.Stack], io.Stack]:
        """What makes these rows of what `recipe` opens, in another process."""
        wanted = self._ranges[1][rows]
        held = _widened(wanted, self.transform.halo, self.raw.shape[1])
        inside = slice(wanted.start - held.start, wanted[-1] + 1 - held.start, wanted.step)
        transform = self.transform.cropped(as_slice(held), EVERYTHING)
        return functools.partial(Derived, transform=transform, roi=(inside, self.window[1]))


def origin(data: Any) -> Any:
    """What decides where the results of `data` belong."""
    return data.raw if isinstance(data, Derived) else data


def cropped(data: Any, rows: slice, columns: slice) -> Any:
    """A part of the frames of a `Stack` or an array, which is not read or copied."""
    return data.cropped(rows, columns) if isinstance(data, io.Stack) else data[:, rows, columns]


def _write(
    transform: Transform,
    raw: Array,
    frames: range,
    held: range,
    rows: range,
    columns: slice,
    out: Array,
    work: Workspace,
) -> None:
    span = range(rows.start, rows[-1] + 1)
    shape = len(raw), len(span), raw.shape[2]
    whole = out if out.shape == shape else work.scratch("uncropped", shape, np.float32)
    transform(raw, frames, held, span, whole, work)
    if whole is not out:
        out[...] = whole[:, :: rows.step, columns]


def _widened(part: range, halo: int, size: int) -> range:
    return range(max(0, part.start - halo), min(size, part[-1] + 1 + halo))
