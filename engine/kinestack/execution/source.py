"""A user's stack, checked, and staged so that any pixel's history is quick to reach."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.backend.counts import Narrowing
from kinestack.errors import InputError
from kinestack.execution import inputs, outputs, staging
from kinestack.execution.context import Context, Workers
from kinestack.execution.derived import Derived, origin
from kinestack.execution.inputs import stored_type as stored_type
from kinestack.execution.sample import Sample
from kinestack.execution.scratch import ScratchStack
from kinestack.execution.threads import prefetched
from kinestack.execution.tile import Workspace
from kinestack.io.time_axis import Fps, TimeAxis
from kinestack.results.flaws import Flaws


class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


class _Exported(Protocol):
    def __dlpack_device__(self) -> Any: ...


StackLike: TypeAlias = str | os.PathLike[str] | _Shaped | _Exported | Iterable[Any]
"""A path, a NumPy, CuPy or DLPack array of shape (T, H, W), or whatever `io.wrap` takes."""


class Source:
    """A stack of frames. Nothing is read until pixels are asked for.

    A stack that fits in half of the budget is held whole on the device. A larger one is served in
    bands of rows: from the array or the file if that costs only a copy, and otherwise from a
    scratch copy, so that a file is decoded only once.

    `fps` is the capture rate that the user gave. A header's black level is taken off, unless the
    frames are wanted `raw`. With `picture`, one image is a stack too. With `laser`, a path to
    colour is read in the laser's channel.
    """

    def __init__(
        self,
        context: Context,
        data: Any,
        *,
        least_frames: int = 1,
        fps: Fps = None,
        raw: bool = False,
        picture: bool = False,
        laser: bool = False,
    ) -> None:
        self.context, self.given, self.least_frames = context, data, least_frames
        data = inputs.accepted(context, data, picture, laser)
        masked = np.ma.getmask(data) if isinstance(data, np.ma.MaskedArray) else np.ma.nomask
        inputs.check_shape(tuple(data.shape), least_frames)
        data = np.asarray(data) if isinstance(data, np.ndarray) else data
        data = data if raw else inputs.without_black_level(data)
        self._on_host = backend.home_of(data).shares_host_memory
        self.given_type = np.dtype(data.dtype).newbyteorder("=")
        self.dtype = stored_type(np.dtype(data.dtype))
        self._data = data
        self.shape: tuple[int, int, int] = data.shape
        self.excluded = np.asarray(masked.any(axis=0)) if masked.ndim else None
        """The pixels that a masked array masks in any frame."""
        self.stack = data if isinstance(data, io.Stack) else None
        if self.stack is not None:
            context.cleanup.enter_context(self.stack.watch.checking())
        recorded = TimeAxis.even(self.shape[0]) if self.stack is None else self.stack.time_axis
        self.time_axis = recorded.at_rate(fps)
        self._notes = () if self.stack is None else self.stack.reading_notes
        self._notes += self.time_axis.notes
        self._selection = {} if self.stack is None else self.stack.selection
        self.name = self.stack.source if self.stack is not None else "array"
        self._sequence: Any = None
        self._holds_counts = False
        """Whether the whole stack has gone up to a GPU as counts of at most 16 bits."""
        self._sample: Sample | None = None
        self.is_screened = False
        self.flaws: Flaws | None = None
        """What the screening has left out of these frames, or repaired in them."""
        self.watcher: Callable[[Array, int], object] | None = None
        """Is shown each run of frames that is `read`, with the first one's number."""
        self._recorded: Source | None = None
        if context.share_out is not None and self.stack is None:
            raise InputError(
                "workers open their input by its path, which an array does not have; save it, as "
                "with kinestack.io.write_stack, and give the path"
            )

    @property
    def frame_count(self) -> int:
        return self.shape[0]

    @property
    def notes(self) -> tuple[str, ...]:
        """What the file's reader and the screening have to say."""
        return self._notes if self.flaws is None else self._notes + self.flaws.notes

    @property
    def recorded(self) -> "Source":
        """The source of the frames as they were given, before any was repaired or resampled."""
        return self._recorded or self

    @property
    def frame_numbers(self) -> NDArray[np.intp]:
        """Which of the given frames each one is."""
        return np.arange(self.frame_count) if self.flaws is None else self.flaws.frames

    @property
    def is_at_hand(self) -> bool:
        """Whether any pixel can be had at no cost in reading."""
        return self._is_ready(self._data) or "_staged" in vars(self) or self.shares is not None

    @property
    def nearest_copy(self) -> Any:
        """The frames, from where they are cheapest to read again."""
        return self._staged[1] if "_staged" in vars(self) and self.shares is None else self._data

    @property
    def history_bytes(self) -> int:
        """The size of one pixel through all frames."""
        return self.shape[0] * self.dtype.itemsize

    @property
    def resident(self) -> bool:
        """Whether the whole stack is on the device. Asking stages it."""
        return self._staged[0]

    @property
    def data(self) -> Any:
        """The input as it was given: an array on any device, or something that slices like one."""
        return self._data

    @property
    def whole(self) -> Array | None:
        """The whole stack, if this process holds it on the device. Asking stages it."""
        return self._staged[1] if self.shares is None and self.resident else None

    def stand_in_for(self, other: "Source", time_axis: TimeAxis) -> None:
        """Report as `other` does, of which these frames were made, at the times `time_axis`."""
        self.name, self._notes, self._selection = other.name, other._notes, other._selection
        self.given, self.excluded, self.time_axis = other.given, other.excluded, time_axis
        self.flaws, self._recorded = other.flaws, other.recorded

    def provenance(self, **parameters: Any) -> dict[str, Any]:
        """The fields by which a result records how it was made."""
        rate = {"fps": self.time_axis.capture_fps} if self.time_axis.capture_fps else {}
        return {
            "parameters": {**self._selection, **rate, **parameters},
            "source": self.name,
            "device": self.shares.device_name if self.shares else self.context.device.name,
            "flaws": self.flaws,
        }

    def exhibits(self) -> dict[str, Any]:
        """What a report shows of the recording, which is most of all its first frame."""
        is_read = self.stack is not None and self.shares is None
        frame = (self._staged[1] if is_read else self._data)[0].copy()
        return {
            "frame": self.context.deliver(frame),
            "frames": self.frame_count,
            "fps_source": self.time_axis.source,
        }

    def check_output(self, images: int, out: Any) -> None:
        """Refuse an `out` that cannot take so many images, or, without one, a result too large."""
        shape = (images, *self.shape[1:])
        if out is not None:
            outputs.checked_out(out, shape, self.given, self.recorded.stack)
            return
        size = math.prod(shape) * max(4, self.dtype.itemsize)
        outputs.require_room(
            self.context.home, size, "pass a path, an HDF5 dataset or a Zarr array as out="
        )

    def bands(self, spans: Sequence[range]) -> Generator[tuple[Array, int]]:
        """For each span of rows, a (frames, pixels) matrix on the device and its first pixel.

        A matrix is valid only until the next is asked for.
        """
        (resident, store), (frames, _, width) = self._staged, self.shape
        if resident:
            yield from itertools.repeat((store.reshape(frames, -1), 0), len(spans))
            return
        device, size = self.context.device, frames * max(map(len, spans), default=0) * width
        buffers = [device.empty((size,), self.dtype) for _ in spans[: self.band_copies]]
        vacated = [device.checkpoint()] * len(buffers)

        def read(turn: int) -> tuple[Array, int]:
            rows = slice(spans[turn].start, spans[turn].stop)
            memory = buffers[turn % len(buffers)][: frames * len(spans[turn]) * width]
            with device.beside(vacated[turn % len(buffers)]):
                self._fill(memory.reshape(frames, -1, width), store, 0, rows)
            return memory.reshape(frames, -1), rows.start * width

        # The CPU reads ahead on a thread. A GPU's queue of work does that by itself.
        is_threaded = device.shares_host_memory and len(buffers) > 1
        turns = range(len(spans))
        with closing(prefetched(read, turns) if is_threaded else (read(k) for k in turns)) as bands:
            for turn, (matrix, first) in enumerate(bands):
                if self._sample is not None:
                    self._sample.collect(matrix, first)
                yield matrix, first
                vacated[turn % len(buffers)] = device.checkpoint()

    @property
    def band_copies(self) -> int:
        """How many bands are held at once: one is read during the work on another."""
        return 0 if self.resident else 2

    def retain(self, places: NDArray[np.int32] | None) -> None:
        """Keep these few pixels as a streamed stack next goes by; it spares their own pass."""
        if places is None or self.shares is not None or self.resident:
            return
        if len(places) * self.history_bytes <= self.context.budget // 4:
            self._sample = Sample(self.context, places, self.frame_count, self.dtype)

    def retained(self, places: NDArray[np.int32] | None) -> "Source | None":
        """A stack of one row, which is these pixels, if they have been retained."""
        if self._sample is None or not self._sample.holds(places):
            return None
        return Source(self.context, self._sample.values[:, None, :])

    def on_host(self) -> "Source":
        """The source for work so light that it is not worth streaming the stack to a GPU."""
        if self.shares is not None or self.context.device.shares_host_memory or self.resident:
            return self
        store = self._staged[1]
        is_resampled = isinstance(store, Derived) and store.transform.halo > 0
        if is_resampled or not backend.home_of(origin(store)).shares_host_memory:
            return self
        cpu = backend.choose("cpu")
        context = replace(self.context, device=cpu, budget=self.context.host_budget)
        source = Source(context, store, raw=True)
        source._staged = source._is_ready(store), store
        return source

    def read(self, start: int, stop: int) -> Array:
        """A run of frames on the device, contiguous and in the stored type."""
        frames = self._read(start, stop)
        if self.watcher is not None:
            self.watcher(frames, start)
        return frames

    def _read(self, start: int, stop: int) -> Array:
        if self._is_ready(self._data):
            return self._data[start:stop]
        if "_staged" in vars(self) and self.resident:
            return self._staged[1][start:stop]
        target = self.context.device.empty((stop - start, *self.shape[1:]), self.dtype)
        return self._fill(target, self.in_sequence(), start, slice(None))

    def in_sequence(self) -> Any:
        """Get ready for `read`, which takes some of the budget if chunks span several frames."""
        if self._sequence is None:
            context, stack = self.context, self.stack
            if stack is None or stack.batch_frames == 1:
                self._sequence = self._data
            elif staging.run_bytes(stack) <= context.host_room // 4:
                self._sequence = staging.ReadAhead(context, stack)
            else:
                self._sequence = staging.restage(context, stack, self.dtype, self._report)
        return self._sequence

    def frames(self, indices: Iterable[int], rows: slice = slice(None)) -> Array:
        """Some frames, on the device."""
        if self.shares is not None:
            return self.shares.frames([int(k) for k in indices], range(self.shape[1])[rows])
        (resident, store), put = self._staged, self.context.device.put
        if resident:
            return store[:, rows][put(np.fromiter(indices, np.int32))]
        return self.context.xp.stack([put(store[int(k), rows]) for k in indices])

    @functools.cached_property
    def shares(self) -> Workers | None:
        """The stack on the workers of the call's cluster, if it has one."""
        if self.context.share_out is None or self.stack is None:
            return None
        return self.context.share_out(self.stack)

    @property
    def multiplies_bytes(self) -> bool:
        """Whether the devices that go through the pixels would rather multiply words as bytes."""
        return (self.shares or self.context.device).multiplies_bytes

    def real_for_maps(self, real: type[np.floating[Any]]) -> type[np.floating[Any]]:
        """`real`, or float32 if that is much quicker and the values, once staged, are counts.

        Their maps are then as accurate as if the stack had been saved as integers.
        """
        return np.float32 if self._holds_counts and self.context.device.has_slow_float64 else real

    @functools.cached_property
    def _staged(self) -> tuple[bool, Any]:
        context, device, data = self.context, self.context.device, self._data
        if self._is_ready(data):
            return True, data
        size = self.history_bytes * self.shape[1] * self.shape[2]
        fits = size <= context.budget // 2
        stack = self.stack
        with device.marked("reading"):
            # A file is copied even if it could be mapped, since a map of a cut file is fatal.
            whole = context.try_empty(self.shape, self.dtype) if fits else None
            if whole is None:
                if stack is not None and not stack.reads_bands:
                    data = staging.restage(context, stack, self.dtype, self._report)
                elif stack is not None and device.shares_host_memory:
                    context.budget -= context.budget // 16  # The reader's own buffer.
                return False, data
            context.budget -= size
            if stack is not None and device.shares_host_memory:
                staging.copy_blocks(context, stack, whole, self._report)
                return True, whole
            if stack is not None and staging.run_bytes(stack) > context.host_room // 8:
                data = staging.restage(context, stack, self.dtype, self._report)
            return True, self._fill(whole, data, 0, slice(None), self._report)

    def _is_ready(self, data: Any) -> bool:
        """Whether kernels can read `data` where it is."""
        is_lazy = isinstance(data, io.Stack | ScratchStack)
        if is_lazy or not self.context.holds(data):
            return False
        aligned = not self._on_host or data.flags.aligned
        return bool(aligned and data.flags.c_contiguous and data.dtype == self.dtype)

    def _fill(
        self,
        target: Array,
        store: Any,
        first: int,
        rows: slice,
        report: Callable[[int], None] | None = None,
    ) -> Array:
        """Fill a device array with `rows` of the frames from `first` on."""
        device = self.context.device
        if isinstance(store, Derived) and not device.shares_host_memory:
            raw, work = self._underlying
            room = min(self.context.budget // 8, device.tile_bytes)
            store.fill(target, first, rows, lambda t, *at: raw._fill(t, raw._data, *at), work, room)
            return target
        if not self._on_host and not device.shares_host_memory:
            target[...] = device.put(store[first : first + len(target), rows])
            return target

        if type(store) is np.ndarray and device.fill_directly(
            target, store[first : first + len(target), rows]
        ):
            return target

        # Signed counts travel in their own type, which is narrower than the float that holds them.
        given = np.dtype(store.dtype).newbyteorder("=")
        dtype = given if given.itemsize < target.itemsize else target.dtype
        narrowing = Narrowing(dtype, is_wanted=not device.shares_host_memory)

        def read(start: int, stop: int, out: NDArray[Any]) -> NDArray[Any]:
            start, stop = first + start, first + stop
            if hasattr(store, "read") and (store.dtype == out.dtype or store is not self.stack):
                store.read(start, stop, out, rows)
                return narrowing.pack(out, out)
            return narrowing.pack(backend.to_host(store[start:stop, rows]), out)

        frame_bytes = target.nbytes // len(target)
        unit = store.batch_frames if isinstance(store, io.Stack) else 1
        unit = max(1, min(unit, self.context.host_room // 8 // frame_bytes))
        batch = unit * max(1, staging.batch_bytes(self.context) // (unit * frame_bytes))
        for done in device.fill(target, read, batch, dtype):
            if report is not None:
                report(done)
        self._holds_counts |= bool(narrowing.types) and target.shape == self.shape
        return target

    @functools.cached_property
    def _underlying(self) -> tuple["Source", Workspace]:
        """What a derived stack is computed from, and with."""
        return Source(self.context, self._data.raw, raw=True), Workspace(self.context.device)

    def _report(self, done: int) -> None:
        self.context.report("reading", done, self.frame_count)
