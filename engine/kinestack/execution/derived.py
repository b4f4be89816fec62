"""A stack whose frames are computed from those of another as they are read, on any device."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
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

    @property
    def made_type(self) -> np.dtype[Any]:
        """The type in which it gives the frames."""
        return np.dtype(np.float32)

    def length(self, raw_length: int) -> int:
        """Return how many frames it makes of so many."""
        return raw_length

    def needed(self, frames: range) -> range:
        """Return the raw frames that these are made of."""
        return frames

    def batches(self, frames: range, size: int) -> Iterator[tuple[range, slice]]:
        """Cut `frames` into runs that need about `size` raw ones, each with its place in them."""
        done = 0
        while done < len(frames):
            some = frames[done : done + (size if frames.step == 1 or self.keeps_frames else 1)]
            while len(some) > 1 and len(self.needed(some)) > 2 * size:
                some = some[: len(some) // 2]
            yield some, slice(done, done + len(some))
            done += len(some)

    @property
    def keeps_frames(self) -> bool:
        """Whether each frame is made of the raw one of its number alone."""
        return type(self).needed is Transform.needed

    @abstractmethod
    def __call__(
        self, raw: Array, frames: range, held: range, rows: range, out: Array, work: Workspace
    ) -> None:
        """Write `rows` of `frames` to `out`, from the rows `held` of the `needed` ones in `raw`."""

    @abstractmethod
    def cropped(self, rows: slice, columns: slice) -> Self:
        """The transform of this part of the frames."""


class _HostReader(Reader):
    def __init__(self, raw: Any, transform: Transform) -> None:
        self._raw, self._transform = raw, transform
        self.shape = transform.length(raw.shape[0]), raw.shape[1], raw.shape[2]
        self.dtype = transform.made_type
        self.reads_bands, self.chunk_rows = True, 1
        if isinstance(raw, io.Stack):
            self.reads_bands, self.notes = raw.reads_bands, raw.reading_notes
            self.chunk_frames, self.chunk_rows = raw.batch_frames, raw.batch_rows

    def read(self, frames: slice, rows: slice, columns: slice, out: NDArray[Any]) -> None:
        cpu, transform = backend.choose("cpu"), self._transform
        wanted = range(rows.start, rows.stop)
        held = _widened(wanted, transform.halo, self.shape[1])

        def compute(job: tuple[NDArray[Any], range, range, NDArray[Any]]) -> None:
            raw, read, some, part = job
            work, size = Workspace(cpu), max(1, cpu.tile_bytes // 4 // raw[0].size)
            for few, place in transform.batches(some, size):
                needed = transform.needed(few)
                first = read.index(needed.start)
                inputs = raw[first : first + len(needed)]
                _write(
                    transform, inputs, few, held, range(rows.stop)[rows], columns, part[place], work
                )

        for span, block in batches(frames, out, self.chunk_frames):
            for some, place in transform.batches(range(span.stop)[span], len(block)):
                read, part = transform.needed(some), block[place]
                raw = backend.to_host(self._raw[as_slice(read), as_slice(held)])
                raw = np.ascontiguousarray(raw, transform.raw_type)
                threads = min(cpu.threads, len(some)) if raw.size >= _THREADED_SAMPLES else 1
                cuts = [
                    slice(len(some) * i // threads, len(some) * (i + 1) // threads)
                    for i in range(threads)
                ]
                list(
                    in_order(compute, [(raw, read, some[cut], part[cut]) for cut in cuts], threads)
                )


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
        is_whole = tuple(map(len, kept)) == tuple(raw.shape[1:])
        self.raw = raw if is_whole else cropped(raw, *map(as_slice, kept))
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
        for frames, place in transform.batches(
            range(first, first + len(target)), max(1, room // each)
        ):
            needed = transform.needed(frames)
            raw = work.scratch("raw", (len(needed), len(held), width), transform.raw_type)
            fetch(raw, needed.start, as_slice(held))
            _write(transform, raw, frames, held, wanted, self.window[1], target[place], work)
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
        beneath = self.raw.again(as_slice(held)) if isinstance(self.raw, Derived) else None
        return functools.partial(_derived, beneath, transform, (inside, self.window[1]))


def _derived(
    beneath: Callable[[io.Stack], io.Stack] | None,
    transform: Transform,
    roi: tuple[slice, slice],
    stack: io.Stack,
) -> Derived:
    return Derived(stack if beneath is None else beneath(stack), transform, roi)


def origin(data: Any) -> Any:
    """What decides where the results of `data` belong."""
    return origin(data.raw) if isinstance(data, Derived) else data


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
    shape = len(frames), len(span), raw.shape[2]
    whole = out if out.shape == shape else work.scratch("uncropped", shape, out.dtype)
    transform(raw, frames, held, span, whole, work)
    if whole is not out:
        out[...] = whole[:, :: rows.step, columns]


def _widened(part: range, halo: int, size: int) -> range:
    return range(max(0, part.start - halo), min(size, part[-1] + 1 + halo))
