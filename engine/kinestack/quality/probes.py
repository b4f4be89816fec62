"""A few short runs of pixels through all frames, by which the frames are judged.

They are about 2,000 pixels, however large the frame, so that screening makes no pass of its own.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, Device
from kinestack.execution import Source
from kinestack.execution.histories import histories
from kinestack_kernels import screening as kernels

Box: TypeAlias = tuple[range, range]

LENGTH = 16
ACROSS = 4
"""The runs in each of the probed rows, if the frame is wide enough."""
_WHOLE_PIXELS = 2**18
_RUNS_PER_THREAD = 2**14
_MOMENT_BYTES = 32
_MOST_ROWS = 32
_FEWEST_ROWS = 4
_MOST_RUNS = 2**20
"""In all frames together, so that a long recording takes fewer rows."""


class Runs(NamedTuple):
    """The moments of each run, as (frames, rows, across). The first frame's steps are zero."""

    means: NDArray[Any]
    variances: NDArray[Any]
    step_means: NDArray[Any]
    step_variances: NDArray[Any]


def can_be_probed(source: Source, channels: int = 1) -> bool:
    """Return whether the frames are pictures, and not a few signals side by side."""
    height, width = source.shape[1], source.shape[2] // channels
    return height >= _FEWEST_ROWS and width >= LENGTH and height * width >= 16 * LENGTH


class Probes:
    """The probes of a source, or of its `box`. Those outside `mask` count as dark and still.

    With `sums_frames`, whole frames of floats are summed as well, which shows even a single NaN.
    Where the `channels` of a pixel lie side by side, one of them is probed.
    """

    def __init__(
        self,
        source: Source,
        mask: NDArray[np.bool_] | None,
        box: Box | None = None,
        sums_frames: bool = False,
        channels: int = 1,
    ) -> None:
        self._source, self._device, self._mask = source, source.context.device, mask
        count, _, width = source.shape
        box = box or (range(source.shape[1]), range(width // channels))
        run_bytes = LENGTH * source.dtype.itemsize + _MOMENT_BYTES
        runs = min(_MOST_RUNS, source.context.budget // (4 * run_bytes))
        rows = max(_FEWEST_ROWS, min(runs // (count * ACROSS), _MOST_ROWS, len(box[0]) // 2))
        rows = min(rows, len(box[0]) - 2)
        self._starts, self._channels = _starts(*box, rows), channels
        self._layout = rows, self._starts.shape[1] // rows
        self.rows: NDArray[np.int32] = self._starts[0, :: self._layout[1]]
        columns = (self._starts[1] + np.arange(LENGTH)[:, None]) * channels + channels // 2
        self._places = self._starts[0] * width + columns
        self._used = None if mask is None else mask.ravel()[self._places].all(axis=0)
        self._real = np.float32 if source.dtype.kind == "u" else np.float64
        self._held = source.context.hold_on_device(
            self._device.empty((count, *self._places.shape), source.dtype)
        )
        self.seen = np.zeros(count, bool)
        is_summed = sums_frames and source.given_type.kind == "f"
        self._sums = source.context.xp.zeros(count, source.dtype) if is_summed else None

    def add(self, frames: Array, start: int) -> None:
        """Take the probes of some whole frames on the device, from the frame `start` on."""
        part = slice(start, start + len(frames))
        if not self.seen[part].all():
            starts, held = self._device.keep(self._starts), self._held[part]
            count, _, runs = held.shape
            # Each run is a miss of the cache, so threads pay sooner than for whole rows.
            threads = max(1, min(self._device.threads, count * runs // _RUNS_PER_THREAD))
            self._device.launch(
                kernels.copy_runs,
                count,
                runs,
                frames,
                starts,
                self._channels,
                held,
                threads=threads,
            )
            if self._sums is not None:
                with np.errstate(all="ignore"):
                    self._sums[part] = frames.sum(axis=(1, 2))
            self.seen[part] = True

    def gather(self) -> None:
        """Take the probes from a source that is staged for passes over its pixels."""
        if (whole := self._source.whole) is not None:
            self.add(whole, 0)
            return
        # Run by run, the places rise.
        places = self._places.T.ravel().astype(np.int32)
        values = histories(self._source, places).reshape(len(self.seen), -1, LENGTH)
        self._held[...] = self._device.put(values).transpose(0, 2, 1)
        self.seen[:] = True

    @property
    def runs(self) -> Runs:
        """The moments in all frames."""
        return self._fetched[0]

    @functools.cached_property
    def _fetched(self) -> tuple[Runs, NDArray[Any]]:
        moments = self._moments(self._device, self._held)
        # One wait brings both from a GPU.
        found, samples = backend.all_to_host(moments, self._held)
        return self._laid_out(found), samples

    def whole_steps(self, frames: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the mean square of the steps between these frames, over all their pixels.

        Probes can miss a small object or meet its edge, so a finding is held against this.
        """
        _, height, width = self._source.shape
        rows = slice(None, None, -(-height * width // _WHOLE_PIXELS))
        used = True if self._mask is None else self._mask[rows]
        store = self._source.nearest_copy
        images: Iterator[NDArray[Any]]
        images = (backend.to_host(store[int(k)])[rows].astype(self._real) for k in frames)
        squares = (np.square(later - earlier) for earlier, later in itertools.pairwise(images))
        return np.array([s.sum(where=used & np.isfinite(s), dtype=float) / s.size for s in squares])

    def share_not_finite(self, frames: NDArray[np.intp]) -> float:
        """Return about what share of all samples in these frames is NaN or infinite."""
        if self._sums is None:
            return 0.0
        spoiled = frames[~np.isfinite(backend.to_host(self._sums))[frames]]
        if not len(spoiled):
            return 0.0
        store = self._source.nearest_copy
        some = (backend.to_host(store[int(k)]) for k in spoiled[:: len(spoiled) // 4 + 1])
        share = np.mean([1 - np.isfinite(frame).mean() for frame in some])
        return float(share * len(spoiled) / len(frames))

    def leave_out(self, pixels: NDArray[np.bool_]) -> bool:
        """Count these pixels as outside the mask, and return whether a probe is among them."""
        self._mask = ~pixels if self._mask is None else self._mask & ~pixels
        is_met = bool(pixels.ravel()[self._places].any())
        if is_met:
            self._used = self._mask.ravel()[self._places].all(axis=0)
            vars(self).pop("_fetched", None)
        return is_met

    def lit_box(self) -> Box | None:
        """Return the rows and the columns that hold the light, if most probes lie outside them."""
        contrast = self.runs.variances[:: len(self.seen) // 8 + 1].mean(axis=0).ravel()
        # The few highest may be hot pixels.
        lit = contrast > 0.02 * np.sort(contrast)[-1 - len(contrast) // 20]
        if not 0 < lit.mean() < 0.3:
            return None
        _, height, width = self._source.shape
        rows, columns = self._starts[:, lit].tolist()
        above, beside = height // len(self.rows) + 2, max(LENGTH, width // 16)
        return (
            range(max(0, min(rows) - above), min(height, max(rows) + above + 2)),
            range(max(0, min(columns) - beside), min(width, max(columns) + LENGTH + beside)),
        )

    def runs_of(self, frames: NDArray[np.intp]) -> Runs:
        """Return the moments in these frames, as if no others lay between them."""
        if len(frames) == len(self.seen):
            return self.runs
        return self._laid_out(self._moments(backend.choose("cpu"), self._fetched[1][frames]))

    def values(self, frames: Any) -> NDArray[Any]:
        """Return the samples of some frames, as (frames, length, rows, across) floats."""
        values = self._fetched[1][frames].astype(self._real)
        values[~np.isfinite(values)] = np.nan
        if self._used is not None:
            values[:, :, ~self._used] = 0
        return np.reshape(values, (-1, LENGTH, *self._layout))

    def _moments(self, device: Device, held: Array) -> Array:
        count, _, runs = held.shape
        moments = device.empty((4, count, runs), self._real)
        device.launch(kernels.run_moments, count, runs, held, moments, self._real)
        return moments

    def _laid_out(self, found: NDArray[Any]) -> Runs:
        if self._used is not None:
            found[:, :, ~self._used] = 0
        return Runs(*found.reshape(4, -1, *self._layout))


@functools.lru_cache(maxsize=8)
def _starts(down: range, right: range, count: int) -> NDArray[np.int32]:
    """Return the row and the column at which each run starts, row by row.

    The outer rows are left out, since cameras stamp them. Rows are odd and even in turn and columns
    are even, which shows a colour mosaic.
    """
    height, width = len(down), len(right)
    rows = down.start + 1 + (np.arange(count) + 0.5) * (height - 2) // count
    if height - 2 >= 3 * count:
        rows += (rows + np.arange(count)) % 2
    across = min(ACROSS, width // LENGTH)
    room = width // across
    # Each row takes another place in its part of the width, so that thin objects are met.
    offsets = np.arange(count) * (5**0.5 - 1) / 2 % 1 * (room // 2 * 2 - LENGTH + 1)
    columns = right.start // 2 * 2 + np.arange(across) * (room // 2 * 2) + offsets[:, None] // 2 * 2
    return np.array([np.repeat(rows, across), columns.ravel()], np.int32)
