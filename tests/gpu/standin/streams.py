"""The order of work on the stand-in's streams.

Arithmetic is done at once. What a card would guarantee is followed with vector clocks: a clock
holds, for each stream, the number of its operations that are sure to have finished. Two uses of
the same memory, of which one writes, must be ordered by a stream, an event or a wait of the host.
"""

import itertools
import threading
import weakref
from typing import NamedTuple

import numpy as np

POISON = 0xFF
"""Fills memory whose contents are undefined: NaN as a float, and −1 as an index."""
_LEGACY_POINTER = 1


class StreamError(AssertionError):
    """A wait is missing, so the result on a card would depend on its timing."""


class Clock(dict):
    def join(self, other):
        for stream, tick in other.items():
            self[stream] = max(tick, self.get(stream, 0))

    def covers(self, stream, tick):
        return tick <= self.get(stream, 0)


class Use(NamedTuple):
    name: str
    tick: int
    values: np.ndarray
    writes: bool


class History:
    """The uses of one block of memory, by stream."""

    def __init__(self, owner):
        self.owner, self.uses = owner, {}
        # A pool hands out what was freed on the same stream, without waiting for any other.
        while owner.freed:
            owner.last_uses_of_freed.join(owner.freed.pop())
        self.of_earlier_arrays = Clock(owner.last_uses_of_freed)
        self.latest = Clock()

    def release(self):
        self.owner.freed.append(self.latest)

    def check(self, stream, use):
        for other, tick in self.of_earlier_arrays.items():
            if use.writes and not stream.clock.covers(other, tick):
                raise StreamError(
                    f"{use.name} on {stream} writes a new array, whose memory may be that of a "
                    f"freed one that {other} is still using"
                )
        for other, uses in self.uses.items():
            if stream.clock.covers(other, self.latest[other]):
                continue
            for earlier in uses.values():
                unordered = not stream.clock.covers(other, earlier.tick)
                conflicts = unordered and (use.writes or earlier.writes)
                if conflicts and np.shares_memory(use.values, earlier.values):
                    raise StreamError(
                        f"{use.name} on {stream} is not ordered after {earlier.name} on {other}"
                    )

    def note(self, stream, use):
        values = use.values
        place = values.ctypes.data, values.shape, values.strides, use.writes
        self.uses.setdefault(stream, {})[place] = use
        self.latest[stream] = use.tick


class Transfer:
    """A copy to or from pinned memory, which the card may make at any time until it is awaited."""

    def __init__(self, stream, pinned, view, arriving=None):
        self.stream, self.tick = stream, stream.clock[stream]
        self._pinned, self._arriving = weakref.ref(pinned), arriving
        offset = view.ctypes.data - pinned.ctypes.data
        self._layout = view.shape, view.dtype, offset, view.strides
        if arriving is None:
            self._sent = view.tobytes()
        else:
            view.ravel("K").view(np.uint8).fill(POISON)

    def view(self):
        if (pinned := self._pinned()) is None:
            raise StreamError("a pinned buffer was freed before its transfer was awaited")
        shape, dtype, offset, strides = self._layout
        return np.ndarray(shape, dtype, pinned.ravel("K").view(np.uint8), offset, strides)

    def conflicts_with(self, view, writes):
        return (writes or self._arriving is not None) and np.shares_memory(view, self.view())

    def complete(self):
        if self._arriving is not None:
            self.view()[...] = self._arriving
        elif self.view().tobytes() != self._sent:
            raise StreamError("a pinned buffer was overwritten while it was on its way to the card")


class Timeline:
    """All streams of a stand-in, and what the host knows to have finished on them."""

    def __init__(self):
        self.host, self.transfers = Clock(), []
        self.streams = {}
        self._pinned = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    def pin(self, array):
        self._pinned[id(array)] = array
        return array

    def pinned_around(self, view):
        """Return the pinned array that holds `view`, or None if `view` is pageable."""
        return next((a for a in list(self._pinned.values()) if np.may_share_memory(view, a)), None)

    def advance(self, stream):
        """Queue an operation, and return a copy of the clock at its end."""
        with self._lock:
            stream.clock.join(self.host)
            if not stream.is_non_blocking:
                # The legacy default stream and a device's blocking streams wait for each other.
                for other in self.streams.values():
                    meets = other.device_id == stream.device_id and not other.is_non_blocking
                    if meets and not (other.ptr and stream.ptr):
                        stream.clock.join(other.clock)
            stream.clock[stream] = stream.clock.get(stream, 0) + 1
            return Clock(stream.clock)

    def use(self, stream, name, reads, writes):
        """Queue an operation on the device arrays `reads` and `writes`."""
        with self._lock:
            tick = self.advance(stream)[stream]
            uses = [
                (array._block.history, Use(name, tick, array._values, written))
                for arrays, written in ((reads, False), (writes, True))
                for array in arrays
            ]
            for history, use in uses:
                history.check(stream, use)
            for history, use in uses:
                history.note(stream, use)

    def history(self, stream):
        with self._lock:
            return History(stream)

    def make_way(self, stream, view, writes):
        """Complete the transfers that the stream's latest operation on `view` must follow."""
        with self._lock:
            for earlier in [t for t in self.transfers if t.conflicts_with(view, writes)]:
                if not stream.clock.covers(earlier.stream, earlier.tick):
                    raise StreamError(f"{stream} and {earlier.stream} share a pinned buffer")
                self.transfers.remove(earlier)
                earlier.complete()

    def start(self, stream, view, arriving=None):
        """Start a transfer from `view`, or of `arriving` into it, and return it if it is pinned."""
        if (pinned := self.pinned_around(view)) is None:
            return None
        with self._lock:
            self.transfers.append(transfer := Transfer(stream, pinned, view, arriving))
        return transfer

    def wait_for(self, clock):
        with self._lock:
            self.host.join(clock)
            done = [t for t in self.transfers if self.host.covers(t.stream, t.tick)]
            self.transfers = [t for t in self.transfers if t not in done]
            for transfer in done:
                transfer.complete()

    def of_device(self, device=None):
        """Return the clock at the end of all work on one device, or on all."""
        clock = Clock()
        with self._lock:
            for stream in self.streams.values():
                if device in (None, stream.device_id):
                    clock.join(stream.clock)
        return clock

    def add(self, stream):
        with self._lock:
            return self.streams.setdefault((stream.device_id, stream.ptr), stream)

    def find(self, device, pointer):
        """Return the stream that DLPack or the CUDA array interface calls `pointer`."""
        if pointer in (None, _LEGACY_POINTER):
            return self.streams[device, 0]
        return next(stream for stream in self.streams.values() if stream.ptr == pointer)


class Stream:
    _pointers = itertools.count(0x100)

    def __init__(self, card, null=False, ptds=False, non_blocking=False, priority=None):
        assert not ptds, "the stand-in does not model the default stream of each thread"
        self._card, self.device_id = card, card.current.device
        self.ptr = 0 if null else next(self._pointers)
        self.is_non_blocking = non_blocking
        self.clock, self.freed, self.last_uses_of_freed = Clock(), [], Clock()
        card.timeline.add(self)

    def __repr__(self):
        return f"stream {self.ptr:#x} of device {self.device_id}"

    def use(self):
        if self.device_id != self._card.current.device:
            raise RuntimeError(f"{self} cannot be used on device {self._card.current.device}")
        self._card.current.streams[self.device_id] = self
        return self

    def __enter__(self):
        self._card.current.entered.setdefault(self.device_id, [None]).append(self.use())
        return self

    def __exit__(self, *error):
        """As in CuPy, go back to the enclosing block's stream, whichever `use` has chosen since."""
        entered = self._card.current.entered[self.device_id]
        entered.pop()
        self._card.current.streams[self.device_id] = entered[-1]

    @property
    def in_flight(self):
        return [transfer for transfer in self._card.timeline.transfers if transfer.stream is self]

    @property
    def done(self):
        """Work takes for ever unless it is awaited."""
        return self._card.timeline.host.covers(self, self.clock.get(self, 0))

    def record(self, event=None):
        event = event or Event(self._card)
        event.record(self)
        return event

    def wait_event(self, event):
        if not self.ptr and self is not self._card.default_stream():
            # Its pointer is null, which CUDA takes as the current device's default stream.
            self._card.default_stream().wait_event(event)
            return
        self._card.timeline.advance(self)
        self.clock.join(event._clock)

    def synchronize(self):
        self._card.wait(self._card.timeline.advance(self))


class Event:
    """An event that was never recorded counts as done, as in CUDA."""

    def __init__(self, card, block=False, disable_timing=False, interprocess=False):
        self._card, self._device, self._clock = card, card.current.device, Clock()

    @property
    def done(self):
        return all(self._card.timeline.host.covers(*item) for item in self._clock.items())

    def record(self, stream=None):
        stream = stream or self._card.stream()
        if stream.device_id != self._device:
            raise RuntimeError("cudaErrorInvalidResourceHandle: the event is another device's")
        self._clock = self._card.timeline.advance(stream)

    def synchronize(self):
        if self._clock:
            self._card.wait(self._clock)
