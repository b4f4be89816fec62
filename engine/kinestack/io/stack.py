"""The lazy stack: a selection of a reader's frames that behaves like a read-only array."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from kinestack.errors import InputError
from kinestack.io import time_axis
from kinestack.io.arrays import ArrayReader
from kinestack.io.channels import LUMA_NOTE
from kinestack.io.options import EVERYTHING, Options, as_slice
from kinestack.io.reader import Array, Reader
from kinestack.io.rereading import Rereader
from kinestack.io.watching import Watch

_ITERATION_BYTES = 1 << 28
_FEW_FILES = 32


class Stack:
    """A sequence of frames that is read on demand. `ks.open` and `ks.io.wrap` make one.

    NumPy indexing, iteration and ``np.asarray`` give new NumPy arrays.

    Attributes
    ----------
    shape : tuple of int
        (T, H, W) of the selection.
    frame_shape : tuple of int
        (H, W) of the recording, before `roi`.
    dtype : numpy.dtype
        The stored type, in native byte order.
    fps : float or None
        Frames per second of the selection: the recording's rate over the step of `frames`.
    fps_source : str or None
        Where the rate came from, such as "given" or "Photron header". It starts with "video"
        exactly when a video file supplied it, and may then be a playback rate.
    times : (T,) float64 or None
        Each frame's time in seconds after the first selected one; None without a rate.
    time_axis : TimeAxis
        The spacing of the frames, with its gaps, even where the rate is unknown. Its `span` counts
        the frames together with the dropped ones.
    black_level : float
        The value that the header gives for no light. It is still in the frames; the speckle
        analyses and PCA subtract it.
    watch : Watch
        Its ``check()`` raises an `InputError` if a file has changed since it was opened.
    source : str
        The path, or a description of the wrapped array.
    path : Path or None
        The absolute path; None for a wrapped array.
    roi : (slice, slice)
        The rows and columns of the recording that are selected.
    size, nbytes : int
        The number of samples in the selection, and the bytes that they take once they are read.
    selection : dict
        The options that were given, in a form that `json` can write.
    notes : tuple of str
        What a user should know about how the source was read. `reading_notes` are those of them
        that do not follow from `time_axis`.
    batch_frames : int
        Reads are cheapest in multiples of this many frames, because of the file's chunks.
    reads_bands : bool
        Whether rows can be read through all frames without decoding or reading other rows.
    batch_rows : int or None
        The height of the file's chunks; None if that is all rows.
    lossy_coding : str or None
        The name of the file's codec, if it is a lossy one.
    location : str or None
        The same for all handles on one HDF5 dataset or Zarr array; None for other sources.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> stack = ks.io.wrap(np.zeros((10, 32, 48), np.uint8), fps=25)
    >>> len(stack), stack[2:5, :16].shape, stack.read(0, 4).shape
    (10, (3, 16, 48), (4, 32, 48))
    """

    ndim = 3
    travels_by_value = False
    """Whether a pickle holds the frames, because their source cannot be pickled."""
    wrapped: Array | None = None
    """The caller's array that it reads, if that is in memory or mapped."""

    def __init__(
        self,
        reader: Reader,
        source: str,
        options: Options,
        path: Path | None = None,
        reopen: "Callable[[Options], Stack] | None" = None,
    ) -> None:
        """`reopen` opens the same source with other options, and can be pickled."""
        if 0 in reader.shape:
            raise InputError(f"{source} has the empty shape {reader.shape}; give one with pixels")
        frames = options.frame_range(reader.shape[0])
        rows, columns = options.window(*reader.shape[1:])
        self._reader: Reader | None = reader
        self._ranges = (frames, rows, columns)
        self.shape = (len(frames), len(rows), len(columns))
        self.frame_shape = reader.shape[1:]
        self.dtype = reader.dtype
        self.source = source
        self.selection = options.as_json()
        self.reads_bands = reader.reads_bands
        self.batch_rows, self.lossy_coding = reader.chunk_rows, reader.lossy_coding
        self._path, self._options, self.location = path, options, reader.location

        self._reopen, self._is_pending, self._is_copy = reopen, False, False
        own = [path] if path is not None and path.is_file() else []
        self.watch = Watch(dict.fromkeys([*reader.files, *own]), reader.grows)

        self.black_level = reader.black_level
        self.scaling = reader.scaling
        recorded, notes = time_axis.fit(reader)
        recorded = recorded.evened() if options.times == "even" else recorded
        self.time_axis = recorded.at_rate(options.fps)[as_slice(frames)]
        self.reading_notes = (*reader.notes, *notes)

        chunk, step = reader.chunk_frames, frames.step
        self.batch_frames = 1 if step >= chunk else min(chunk // math.gcd(chunk, step), len(frames))

    @property
    def fps(self) -> float | None:
        """Frames per second of the selection: the capture rate over the step of `frames`."""
        return self.time_axis.fps

    @property
    def fps_source(self) -> str | None:
        """Where the rate came from."""
        return self.time_axis.source

    @property
    def times(self) -> Array | None:
        """Each frame's time in seconds after the first selected one; None without a rate."""
        return self.time_axis.times if self.fps else None

    @property
    def notes(self) -> tuple[str, ...]:
        """What a user should know about how the source was read."""
        return (*self.reading_notes, *self.time_axis.notes)

    @property
    def remaining_black_level(self) -> float:
        """The black level that is still in the frames."""
        return self.black_level

    @property
    def size(self) -> int:
        """The number of samples in the selection."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Bytes that the selection takes once it is read."""
        return self.size * self.dtype.itemsize

    @property
    def path(self) -> Path | None:
        """The absolute path; None for a wrapped array."""
        return self._path

    @property
    def roi(self) -> tuple[slice, slice]:
        """The rows and columns of the recording that are selected."""
        return as_slice(self._ranges[1]), as_slice(self._ranges[2])

    def read(
        self, start: int, stop: int, out: Array | None = None, rows: slice = EVERYTHING
    ) -> Array:
        """Read ``self[start:stop, rows]``. Safe from several threads and after a fork.

        Parameters
        ----------
        start, stop : int
            Frames of the selection, as in a slice.
        out : ndarray, optional
            A C-contiguous array of the result's shape and type, to be filled.
        rows : slice, optional
            Rows of the selection, ascending.

        Returns
        -------
        ndarray, shape (stop − start, H, W)
            C-contiguous; `out` if that was given.
        """
        frames, all_rows, columns = self._ranges
        return self._fetch(frames[start:stop], all_rows[rows], columns, out)

    def colours(self, count: int, rows: slice = EVERYTHING) -> Array | None:
        """Read up to `count` evenly spread frames as (3, n, H, W) red, green and blue.

        None unless the stack is the luma of a colour recording.
        """
        frames, all_rows, columns = self._ranges
        step = -(-len(frames) // count)
        parts = frames[(step - 1) // 2 :: step], all_rows[rows], columns
        with self.watch.checking():
            return self._open_reader().colours(*map(as_slice, parts))

    def cropped(self, rows: slice, columns: slice) -> Self:
        """Return a part of the frames, which shares this stack's file.

        Parameters
        ----------
        rows, columns : slice
            The part to keep, counted within this stack's own selection.
        """
        part = copy.copy(self)
        part._ranges = self._ranges[0], self._ranges[1][rows], self._ranges[2][columns]
        part.shape = (len(self), len(part._ranges[1]), len(part._ranges[2]))
        return part

    def blocks(self, size: int, most: int) -> Iterator[tuple[slice, slice]]:
        """Cut the selection into (frames, rows) along the file's chunks, so none is decoded twice.

        A block has about `size` bytes. A larger chunk is cut only if it exceeds `most` bytes.
        """
        reader, (frames, rows, columns) = self._open_reader(), self._ranges
        row_bytes = len(columns) * self.dtype.itemsize
        frame_bytes = len(rows) * row_bytes
        for some in _runs(frames, reader.chunk_frames, size // frame_bytes, most // row_bytes):
            run_bytes = (some.stop - some.start) * row_bytes
            unit = reader.chunk_rows or reader.shape[1]
            for band in _runs(rows, unit, size // run_bytes, most // run_bytes):
                yield some, band

    def recipe(self, rows: slice = EVERYTHING) -> tuple[Path, Options]:
        """Return the path and the options with which another process opens these rows."""
        if self._path is None:
            raise InputError(
                f"workers open their input by its path, which a {self.source} does not have; "
                "give the file's path"
            )
        frames, all_rows, columns = self._ranges
        window = as_slice(all_rows[rows]), as_slice(columns)
        return self._path, replace(self._options, frames=as_slice(frames), roi=window)

    @property
    def has_colour(self) -> bool:
        """Whether the values are the luma of colours, for want of a choice of channel."""
        is_luma = self._options.channel is None and LUMA_NOTE in self.notes
        return is_luma and self._reopen is not None

    def reread(self, colour: bool = False) -> "Stack":
        """Return the selection as a stack of its own, for a second pass that runs beside the first.

        With `colour`, which needs `has_colour`, its shape is (T, H, 3·W): red, green and blue lie
        side by side.
        """
        twin, channels = self._open_reader().twin(colour), []
        if colour and twin is None:
            assert self._reopen is not None
            frames, rows, columns = map(as_slice, self._ranges)
            options = replace(self._options, frames=frames, roi=(rows, columns))
            channels = [self._reopen(replace(options, channel=index)) for index in range(3)]
        again = Stack(Rereader(self, twin, channels, self._ranges, colour), self.source, Options())
        again.time_axis, again.watch = self.time_axis, self.watch
        return again

    def mapped(self) -> Array | None:
        """Return the selection as a read-only, C-contiguous memory map, or None.

        That needs an uncompressed file in native byte order, in which the selection is one
        unbroken run of bytes. The map stays valid after `close`. Unlike a read, it does not
        notice that the file has changed.
        """
        whole = self._open_reader().mapped()
        if whole is None:
            return None
        view = whole[tuple(as_slice(indices) for indices in self._ranges)]
        if not (view.flags.c_contiguous and view.flags.aligned and view.dtype.isnative):
            return None
        view.flags.writeable = False
        return view

    def close(self) -> None:
        """Release the file and any cached frames. A wrapped array is left open."""
        reader, self._reader, self._is_pending = self._reader, None, False
        if reader is not None and not self._is_copy:
            reader.close()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _reader=self._open_reader(), _is_copy=True)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """A file travels as its path, and what cannot be opened again travels as its frames."""
        state = vars(self) | {"wrapped": None}
        if self._reopen is not None and not self.travels_by_value:
            return state | {"_reader": None, "_is_pending": True, "_is_copy": False}
        reader = ArrayReader(np.asarray(self), "THW", None, self.source)
        ranges = tuple(map(range, self.shape))
        return state | {
            "_reader": reader,
            "_ranges": ranges,
            "_reopen": None,
            "watch": Watch(),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        batch = max(1, min(self.batch_frames, _ITERATION_BYTES * len(self) // self.nbytes))
        for start in range(0, len(self), batch):
            yield from self.read(start, start + batch)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Stack cannot become an array without being read; try mapped()")
        return np.asarray(self.read(0, len(self)), dtype)

    def __getitem__(self, key: Any) -> Any:
        # A stand-in without data raises NumPy's own errors for a bad key.
        np.broadcast_to(False, self.shape)[key]
        needed, rest = _split(key, self._ranges)
        frames, rows, columns = needed
        if isinstance(frames, range):
            return self._fetch(frames, rows, columns)[rest]
        block = np.empty((len(frames), len(rows), len(columns)), self.dtype)
        for position, frame in enumerate(frames):
            self._fetch(range(frame, frame + 1), rows, columns, block[position : position + 1])
        return block[rest]

    def __repr__(self) -> str:
        size = "×".join(map(str, self.shape))
        rate = "no frame rate" if self.fps is None else f"{self.fps:g} fps ({self.fps_source})"
        closed = ", closed" if self._reader is None and not self._is_pending else ""
        return f"<Stack {size} {self.dtype}, {rate}, from {self.source}{closed}>"

    def _open_reader(self) -> Reader:
        if self._is_pending and self._reopen is not None:
            # Until now an unpickled stack holds no file, so an error reaches the code that reads.
            with self.watch.checking():
                reader = self._reopen(self._options)._reader
            self._reader, self._is_pending = reader, False
        if self._reader is None:
            raise InputError(f"the stack from {self.source} is closed; open it again")
        return self._reader

    def _fetch(self, frames: range, rows: range, columns: range, out: Array | None = None) -> Array:
        reader = self._open_reader()
        shape = (len(frames), len(rows), len(columns))
        if out is None:
            out = np.empty(shape, self.dtype)
        elif out.shape != shape or out.dtype != self.dtype or not out.flags.carray:
            raise InputError(
                f"out ({out.dtype}, {out.shape}) does not fit; "
                f"give a writable, C-contiguous {self.dtype} array of shape {shape}"
            )
        if out.size:
            # Of many files, a read checks those of its frames, and an analysis all at its end.
            watched = EVERYTHING if len(self.watch) <= _FEW_FILES else as_slice(frames)
            with self.watch.checking(watched):
                reader.read(as_slice(frames), as_slice(rows), as_slice(columns), out)
        return out


def _runs(indices: range, unit: int, wanted: int, most: int) -> Iterator[slice]:
    """Cut `indices` into runs of about `wanted`, at multiples of `unit` where `most` allows."""
    span = unit * max(1, wanted * indices.step // unit)
    cuts = range(indices.start // unit * unit + span, indices[-1] + 1, span)
    edges = {0, len(indices), *(-((indices.start - cut) // indices.step) for cut in cuts)}
    for first, last in itertools.pairwise(sorted(edges)):
        for start in range(first, last, max(1, most)):
            yield slice(start, min(start + max(1, most), last))


def _split(key: Any, ranges: tuple[range, ...]) -> tuple[list[Any], tuple[Any, ...]]:
    """Split a valid NumPy key into what to read on each axis, and a key into what was read."""
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        if part is None or part is ... or isinstance(part, slice):
            parts.append(part)
        elif (array := np.asarray(part)).dtype != bool:
            parts.append(array.astype(np.intp) if array.ndim else int(array))
        else:
            parts.extend(array.nonzero() if array.ndim else [bool(array)])

    def takes_axis(part: Any) -> bool:
        return not (part is None or part is ... or isinstance(part, bool))

    needed: list[Any] = list(ranges)
    rest = []
    axis = 0
    for part in parts:
        if part is ...:
            axis += len(ranges) - sum(map(takes_axis, parts))
        elif takes_axis(part):
            stored = ranges[axis]
            if isinstance(part, slice):
                direction = -1 if stored[part].step < 0 else 1
                needed[axis], part = stored[part][::direction], slice(None, None, direction)
            elif isinstance(part, int):
                needed[axis], part = range(stored[part], stored[part] + 1), 0
            elif axis == 0:
                distinct, inverse = np.unique(part % len(stored), return_inverse=True)
                needed[0], part = [stored[k] for k in distinct], inverse.reshape(part.shape)
            axis += 1
        rest.append(part)
    return needed, tuple(rest)
