"""The recording without its flaws, computed as it is read."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution.derived import Derived, Transform
from kinestack.execution.source import Source
from kinestack.execution.tile import Workspace
from kinestack.io.time_axis import TimeAxis
from kinestack.results.flaws import Flaws
from kinestack_kernels import screening as kernels


@dataclass(frozen=True, eq=False)
class _Repair(Transform):
    raw_type: np.dtype[Any]
    dtype: np.dtype[Any]
    shown: NDArray[np.intp]
    bad: NDArray[np.uint8] | None
    """Where pixels are filled in from those around them; None if no sample is."""
    has_lost: bool
    gains: NDArray[np.float64] | None
    is_mosaic: bool
    halo: int
    pixel_bytes: int = 32

    @property
    def made_type(self) -> np.dtype[Any]:
        return self.dtype

    def length(self, raw_length: int) -> int:
        return len(self.shown)

    def needed(self, frames: range) -> range:
        last = len(self.shown) - 1
        ends = max(0, frames.start - self.has_lost), min(last, frames[-1] + self.has_lost)
        return range(self.shown[ends[0]], self.shown[ends[1]] + 1)

    def cropped(self, rows: slice, columns: slice) -> Self:
        bad = None if self.bad is None else np.ascontiguousarray(self.bad[rows, columns])
        return replace(self, bad=bad)

    def __call__(
        self, raw: Array, frames: range, held: range, rows: range, out: Array, work: Workspace
    ) -> None:
        put, wanted = work.device.put, np.arange(frames.start, frames.stop)
        beside = wanted[:, None] + np.array([0, -1, 1]) * self.has_lost
        shown = self.shown[beside.clip(0, len(self.shown) - 1)] - self.needed(frames).start
        shape = len(frames), *raw.shape[1:]
        whole = out if out.shape == shape else work.scratch("repaired", shape, self.dtype)
        for start, stop in _unbroken(shown[:, 0]):
            whole[start:stop] = raw[shown[start, 0] : shown[start, 0] + stop - start]

        if self.bad is not None:
            bad = self.bad[held.start : held.stop]
            filled = np.flatnonzero(bad.any(axis=1) | self.has_lost).astype(np.int32)
            if len(filled):
                real = np.promote_types(self.dtype, np.float32).type
                work.device.launch(
                    kernels.fill_samples,
                    len(frames) * len(filled),
                    raw.shape[2],
                    raw,
                    put(shown.astype(np.int32)),
                    put(filled),
                    work.constant(self.bad)[held.start : held.stop],
                    self.halo - self.is_mosaic,
                    whole,
                    real,
                    self.dtype.type,
                    self.dtype.kind == "u",
                )
        if self.gains is not None:
            whole /= put(self.gains[wanted, None, None].astype(self.dtype))
        if self.is_mosaic:
            _smooth(whole)
            _smooth(whole.transpose(0, 2, 1))
        if whole is not out:
            out[...] = whole[:, rows.start - held.start : rows.stop - held.start]


def _unbroken(frames: NDArray[np.intp]) -> list[tuple[int, int]]:
    """Return the start and the stop of each stretch of consecutive frames."""
    edges = [0, *(1 + np.flatnonzero(np.diff(frames) != 1)).tolist(), len(frames)]
    return list(itertools.pairwise(edges))


def _depth(bad: NDArray[np.bool_]) -> int:
    """Return how far a bad pixel lies from a sound one at most, in its row or its column."""
    depth = 1
    while depth < max(bad.shape):
        around = np.pad(bad, 1, "edge")
        bad = bad & around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
        if not bad.any():
            break
        depth += 1
    return depth


def _smooth(images: Array) -> None:
    """Filter the columns by (1, 2, 1)/4, mirrored, which removes a period of two pixels exactly."""
    pairs = images[:, 1:] + images[:, :-1]
    images[:, 1:-1] = (pairs[:, 1:] + pairs[:, :-1]) / 4
    images[:, 0], images[:, -1] = pairs[:, 0] / 2, pairs[:, -1] / 2


def repaired(
    source: Source,
    shown: NDArray[np.intp],
    axis: TimeAxis,
    *,
    bad: NDArray[np.bool_] | None = None,
    has_lost: bool = False,
    gains: NDArray[np.float64] | None = None,
    is_mosaic: bool = False,
) -> Source:
    """Return a source of the frames `shown`, at the times `axis`.

    The `bad` pixels and the lost samples are filled in, the frames are divided by their `gains`,
    and a mosaic is smoothed away.
    """
    is_filled = has_lost or bad is not None
    is_float = gains is not None or is_mosaic
    marks = np.zeros(source.shape[1:], bool) if bad is None else bad
    repair = _Repair(
        raw_type=source.dtype,
        dtype=np.promote_types(source.dtype, np.float32) if is_float else source.dtype,
        shown=shown,
        bad=marks.view(np.uint8) if is_filled else None,
        has_lost=has_lost,
        gains=gains,
        is_mosaic=is_mosaic,
        halo=(_depth(marks) if is_filled else 0) + is_mosaic,
    )
    return _applied(repair, source, axis)


def with_sound_frames(source: Source, flaws: Flaws | None) -> Source:
    """Return the frames that an analysis used, if `source` is as long as the one that it got."""
    if flaws is None or source.frame_count != flaws.given:
        return source
    if len(flaws.frames) == flaws.given and not flaws.lost:
        return source
    axis = replace(source.time_axis, ticks=source.time_axis.ticks[flaws.frames])
    return repaired(source, flaws.frames, axis, has_lost=bool(flaws.lost))


def repaired_alike(source: Source, mended: Source) -> Source:
    """Return another reading of the frames that `mended` was made of, with the same repairs."""
    repair = getattr(mended.data, "transform", None)
    return _applied(repair, source, mended.time_axis) if isinstance(repair, _Repair) else source


def _applied(repair: _Repair, source: Source, axis: TimeAxis) -> Source:
    stack = Derived(source.nearest_copy, repair)
    stack.time_axis = axis
    stack.lossy_coding = None if source.stack is None else source.stack.lossy_coding
    mended = Source(source.context, stack, raw=True)
    mended.stand_in_for(source, axis)
    return mended
