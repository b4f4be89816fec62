"""Activity maps of the latest frames of a camera."""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import Descriptors, DeviceName
from kinestack.errors import InputError, whole
from kinestack.execution import Context, Memory, Source, StackLike, running
from kinestack.results import Maps
from kinestack.speckle import options
from kinestack.speckle.descriptors.describe import describe
from kinestack.speckle.descriptors.request import checked_names
from kinestack.verbs import chosen
from kinestack_kernels import rolling, windows

_MOMENTS = "mean", "std", "snr", "contrast"
_POWERS = {1.0: rolling.ABSOLUTE, 2.0: rolling.SQUARE, 3.0: rolling.CUBE}


class _Changes(NamedTuple):
    """A descriptor that sums a term over pairs of frames, with a weight for each lag from 1."""

    term: int
    weights: tuple[float, ...] = (1.0,)
    is_mean: bool = False


class Live:
    """Running activity maps of the last `window` frames that were pushed.

    `maps` equals `describe` of those frames. For 8-bit and 16-bit frames, ``mean``, ``std``,
    ``snr``, ``contrast``, ``avd``, ``fujii``, ``wgd``, ``inertia`` and ``ptd`` of the powers 1 to 3
    are updated in a time that does not depend on the window. All else is computed from the
    window's frames when `maps` is read. One thread may push while another reads.

    Parameters
    ----------
    descriptors : str or sequence of str
        The names of the maps, as in `describe`.
    window : int
        The number of frames that are kept and mapped, at least 2.
    wgd_weights, lasca_window, ptd_power, mhi_threshold, gain
        As in `describe`.
    device, memory
        As in `kinestack.pca.fit`. The first frames decide what ``"auto"`` means.

    Attributes
    ----------
    count : int
        How many frames have been pushed.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> live = ks.speckle.Live(["avd"], window=3)
    >>> live.push(np.array([90, 1, 3, 2], np.uint8).reshape(4, 1, 1))
    >>> live.maps["avd"].item()
    1.5
    """

    def __init__(
        self,
        descriptors: Descriptors,
        window: int,
        *,
        wgd_weights: Sequence[float] = options.WGD_WEIGHTS.default,
        lasca_window: int = options.LASCA_WINDOW.default,
        ptd_power: float = options.PTD_POWER.default,
        mhi_threshold: float = options.MHI_THRESHOLD.default,
        gain: float | None = None,
        device: DeviceName = "auto",
        memory: Memory = None,
    ) -> None:
        self._options = chosen(options.OF_DESCRIPTORS, locals() | {"lasca_frame": None})
        self.descriptors = checked_names(descriptors)
        self.window = whole("window", window, 2)
        self.count = 0
        self._device, self._memory = device, memory
        self._lock = threading.Lock()
        self._ring: Array = None
        self._changes: dict[str, _Changes] = {}
        self._sums: dict[str, Array] = {}

    def __repr__(self) -> str:
        return f"Live({list(self.descriptors)}, window={self.window}; {self.count} frames pushed)"

    def push(self, frames: StackLike) -> None:
        """Take in one frame, (H, W), or several, (n, H, W), of the same size and type as before.

        They are copied, so the camera may fill its buffer again at once.
        """
        with self._lock, running(self._device, self._memory, None, frames) as context:
            source = Source(context, frames, picture=True)
            if source.excluded is not None and source.excluded.any():
                raise InputError(
                    "the frames have masked values; push plain ones, and mask the maps"
                )
            if self._ring is None:
                self._prepare(source)
            if (source.shape[1:], source.dtype) != (self._ring.shape[1:], self._ring.dtype):
                raise InputError(
                    f"these frames are {source.shape[1:]} of {source.dtype}, but the earlier ones "
                    f"were {self._ring.shape[1:]} of {self._ring.dtype}; start a new Live"
                )
            for index in range(source.frame_count):
                self._frame(self.count)[...] = source.read(index, index + 1)[0]
                self._roll(context)
                self.count += 1
            self._home = context.home
            if not backend.home_of(frames).shares_host_memory:
                context.device.synchronize()

    @property
    def maps(self) -> dict[str, Array]:
        """A new (H, W) map of each descriptor, where the last frames lived.

        Until the window is full, they are those of the frames so far, which must be two or more.
        """
        with self._lock:
            if self.count < 2:
                raise InputError(f"maps need two frames, and there are {self.count}; push more")
            held, size = range(max(0, self.count - self.window), self.count), self.window + 1
            with running(self._device, self._memory, None, self._ring) as context:
                found = {name: self._running_map(context, name, held) for name in self._running}
                if others := [name for name in self.descriptors if name not in found]:
                    order = (self._slots[: len(held)] + held.start % size) % size
                    frames = self._ring.take(order, axis=0)
            home = self._home
        if others:
            found |= describe(
                frames,
                cast(Descriptors, others),
                **self._options,
                device=self._device,
                memory=self._memory,
            )
        return Maps({name: home.put(found[name]) for name in self.descriptors})

    def _prepare(self, source: Source) -> None:
        """Make room for the window's frames and one more, and for the running sums."""
        context, (_, height, width) = source.context, source.shape
        known = self._of_changes()
        rolled = self.descriptors if source.dtype.kind == "u" else ()
        self._changes = {name: known[name] for name in rolled if name in known}
        self._running = [name for name in rolled if name in known or name in _MOMENTS]
        shapes: dict[str, Any] = dict.fromkeys(self._changes, (height, width))
        if len(self._running) > len(self._changes):
            shapes["moments"] = 2, height, width

        ring = self.window + 1, height, width
        copies = 1 + (len(self._running) < len(self.descriptors))
        size = copies * math.prod(ring) * source.dtype.itemsize
        size += 8 * sum(map(math.prod, shapes.values()))
        context.require(size, f"a window of {self.window} frames", "shorten it, or crop the frames")
        self._sums = {name: context.xp.zeros(shape) for name, shape in shapes.items()}
        self._slots = context.xp.arange(self.window + 1, dtype=np.int32)
        self._ring = context.xp.zeros(ring, source.dtype)
        # Asking the system for its free memory would take as long as an update.
        self._device, self._memory = context.device.name, context.budget

    def _of_changes(self) -> dict[str, _Changes]:
        known = {
            "avd": _Changes(rolling.ABSOLUTE, is_mean=True),
            "inertia": _Changes(rolling.SQUARE, is_mean=True),
            "fujii": _Changes(rolling.RELATIVE),
            "wgd": _Changes(rolling.ABSOLUTE, self._options["wgd_weights"][: self.window - 1]),
        }
        if self._options["ptd_power"] in _POWERS:
            known["ptd"] = _Changes(_POWERS[self._options["ptd_power"]], is_mean=True)
        return known

    def _frame(self, number: int) -> Array:
        return self._ring[number % len(self._ring)]

    def _roll(self, context: Context) -> None:
        """Bring the sums up to the frame `count`, which lies in the ring already."""
        launch, size = context.device.launch, self._ring.shape[1:]
        new, old = self.count, self.count - self.window
        newest, oldest = self._frame(new), self._frame(old)
        for name, changes in self._changes.items():
            for lag, weight in enumerate(changes.weights[:new], 1):
                pairs = oldest, self._frame(old + lag), self._frame(new - lag), newest
                weights = np.float64(weight * (old >= 0)), np.float64(weight)
                launch(
                    rolling.roll_changes, *size, *pairs, changes.term, *weights, self._sums[name]
                )
        if "moments" in self._sums:
            frames = oldest, self._frame(new - 1), newest
            counts = np.float64(min(new, self.window)), np.float64(old >= 0)
            launch(rolling.roll_moments, *size, *frames, *counts, self._sums["moments"])

    def _running_map(self, context: Context, name: str, held: range) -> Array:
        size = self._ring.shape[1:]
        out = context.device.empty((1, *size), np.float32)
        if name in self._changes:
            out[0] = self._sums[name]
            if self._changes[name].is_mean:
                out /= np.float32(len(held) - 1)
            return out[0]
        sums, slot = self._sums["moments"][:, None], held[-1] % len(self._ring)
        anchor, kind = self._slots[slot : slot + 1], windows.MOMENTS.index(name)
        arguments = sums, self._ring, anchor, len(held), kind, 0, 1, out, np.float64
        context.device.launch(windows.from_moments, *size, *arguments)
        return out[0]
