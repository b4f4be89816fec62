"""Descriptors of each pixel in windows of time."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError, whole
from kinestack.execution import MapStep, Source, Tile
from kinestack.io.time_axis import TimeAxis
from kinestack.pca.projection import Real
from kinestack.speckle.descriptors.request import Request
from kinestack_kernels import sorting
from kinestack_kernels import windows as kernels
from kinestack_kernels.descriptors import mhi_scale

_FLOAT32_FRAMES = 1024
"""Longer windows are summed in float64."""
_ORDERS = {"mean": 1, "skewness": 3, "kurtosis": 4}
_OF_CHANGES = frozenset({"avd", "inertia", "ptd", "fujii", "wgd", "mhi"})
"""These read the values in any type, and so need no copy of them in floats."""
_POWERS = {1.0: kernels.ABSOLUTE, 2.0: kernels.SQUARE, 3.0: kernels.CUBE}


class Windows(NamedTuple):
    """`number` windows of `length` frames, each `step` after the one before."""

    number: int
    length: int
    step: int

    @classmethod
    def checked(cls, frames: int, name: str, length: Any, step: Any, least: int) -> Self:
        """All that fit into `frames`. `name` is what the caller calls their length."""
        if (length := whole(name, length, least)) > frames:
            raise InputError(f"{name} is {length} frames, but the stack has only {frames}")
        step = min(whole("step", step, 1), frames)
        return cls((frames - length) // step + 1, length, step)

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.arange(self.number) * self.step

    def timed(self, axis: TimeAxis) -> TimeAxis:
        """Return the axis of their middles, from that of the frames."""
        return axis.windows(self.length, self.step)

    def times(self, axis: TimeAxis) -> NDArray[np.float64]:
        """Their middles, in seconds from the first frame, or else in frames."""
        periods = self.timed(axis).ticks - axis.ticks[0]
        return np.asarray(periods / (axis.capture_fps or axis.step))

    def at(self, offset: int) -> slice:
        """The frame `offset` of each."""
        return slice(offset, offset + (self.number - 1) * self.step + 1, self.step)


class Measures:
    """Computes descriptors of a tile in each window. For ``lasca`` it gives the middle frame.

    The maps come name by name. Moments can be `interleaved`, to come window by window.
    """

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        windows: Windows,
        real: Real,
        request: Request | None = None,
        interleaved: bool = False,
    ) -> None:
        number, length, step = self.windows = windows
        frames, self.names, self.request = source.frame_count, tuple(names), request
        self.may_have_gaps, self.interleaved = source.dtype.kind == "f", interleaved
        # High powers overflow float32 or cancel in it, and frame numbers must add up exactly.
        wide = length > _FLOAT32_FRAMES or bool({"skewness", "kurtosis"} & set(names))
        wide |= "mhi" in names and frames * length > 2**24
        if request is not None and "ptd" in names:
            wide |= self.may_have_gaps or request.ptd_power > 4
        self.real: Real = np.float64 if wide else real
        self.order = max((_ORDERS.get(n, 2) for n in names if n in kernels.MOMENTS), default=0)
        self.weights = request.wgd_weights[: length - 1] if request and "wgd" in names else ()
        self.anchors = kernels.anchors(number, length, step)
        self.starts = windows.starts.astype(self.real)[:, None, None]
        self.plans: dict[int, NDArray[np.int32]] = {}
        rows = 2 * frames + number * (len(names) + self.order + 2) + 1
        if "gd" in names:
            self.network = sorting.network(length)
            self.sorted_at_once = min(number, frames // length)
            offsets = np.arange(length + 1).clip(max=length - 1)[:, None]
            self.members = [
                offsets + windows.starts[first : first + self.sorted_at_once]
                for first in range(0, number, self.sorted_at_once)
            ]
            rows += (length + 1) * self.sorted_at_once
        self.pixel_bytes = rows * np.dtype(self.real).itemsize

    def __call__(self, tile: Tile, values: Array) -> Array:
        """(names × windows, groups, lanes), from the `values` of a sequence in this tile."""
        (number, length, _), real, rows = self.windows, self.real, values
        if values.dtype != real and not _OF_CHANGES.issuperset(self.names):
            rows = tile.rows("window values", len(values), real)
            rows[...] = values
        maps = tile.rows("window maps", len(self.names) * number, real)
        if self.order:
            sums = tile.scratch("window moments", (self.order, number, *rows.shape[1:]), real)
        for order in range(self.order):
            self._slide(tile, rows, 0, order + 1, sums[order])
        for index, name in enumerate(self.names):
            if name in kernels.MOMENTS:
                anchors, kind = tile.constant(self.anchors), kernels.MOMENTS.index(name)
                place = (index, len(self.names)) if self.interleaved else (index * number, 1)
                arguments = sums, rows, anchors, length, kind, *place, maps, real
                tile.launch(kernels.from_moments, *arguments)
            else:
                self._measure(tile, name, rows, maps[index * number : (index + 1) * number])
        if self.may_have_gaps and not set(self.names) <= set(kernels.MOMENTS):
            # Comparisons and sorting pass over a NaN, and an infinity can come out finite.
            flaws = tile.rows("window spare", number, real)
            self._changes(tile, rows, kernels.FLAW, flaws, lag=0)
            by_name = maps.reshape(len(self.names), *flaws.shape)
            by_name += flaws
        return maps

    def _measure(self, tile: Tile, name: str, rows: Array, out: Array) -> None:
        windows, request, steps = self.windows, self.request, self.windows.length - 1
        assert request is not None
        spare = tile.rows("window spare", len(out), self.real)
        if name in ("avd", "inertia", "ptd"):
            power = {"avd": 1.0, "inertia": 2.0}.get(name, request.ptd_power)
            self._changes(tile, rows, _POWERS.get(power, kernels.POWER), out, power, 1 / steps)
        elif name == "fujii":
            self._changes(tile, rows, kernels.RELATIVE, out)
        elif name == "wgd":
            for lag, weight in enumerate(self.weights, 1):
                self._changes(tile, rows, kernels.ABSOLUTE, out, 0, weight, lag, adds=lag > 1)
        elif name == "mhi":
            self._changes(tile, rows, kernels.MOVED_WHEN, out, request.mhi_threshold)
            if windows.number > 1:
                self._changes(tile, rows, kernels.MOVED, spare, request.mhi_threshold)
                spare *= tile.constant(self.starts)
                out -= spare
            out *= self.real(mhi_scale(steps))
        elif name == "range":
            self._slide(tile, rows, 0, kernels.HIGH, out)
            self._slide(tile, rows, 0, kernels.LOW, spare)
            with np.errstate(invalid="ignore"):
                out -= spare
        elif name == "rvd":
            with np.errstate(invalid="ignore"):
                tile.xp.subtract(rows[windows.at(steps)], rows[windows.at(0)], out=out)
            out /= self.real(steps)
        elif name == "lasca":
            out[...] = rows[windows.at(windows.length // 2)]
        else:
            self._pair_differences(tile, rows, out)

    def _changes(
        self,
        tile: Tile,
        rows: Array,
        kind: int,
        out: Array,
        setting: float = 0,
        scale: float = 1,
        lag: int = 1,
        adds: bool = False,
    ) -> None:
        real = self.real
        terms = tile.rows("window terms", len(rows), real)
        tile.launch(kernels.changes, rows, lag, kind, real(setting), real(scale), terms, real)
        self._slide(tile, terms, lag, kernels.SUM, out, adds)

    def _slide(
        self, tile: Tile, rows: Array, lag: int, kind: int, out: Array, adds: bool = False
    ) -> None:
        if lag not in self.plans:
            number, length, step = self.windows
            self.plans[lag] = kernels.segments(number, length - lag, step)
        carry, plan = tile.rows("window carry", 1, self.real)[0], tile.constant(self.plans[lag])
        tile.launch(kernels.slide, rows, plan, kind, adds, carry, out, self.real)

    def _pair_differences(self, tile: Tile, rows: Array, out: Array) -> None:
        """Each window is sorted for itself, several side by side as further groups."""
        real, network = self.real, tile.constant(self.network)
        for turn, members in enumerate(self.members):
            keys = tile.scratch("window keys", (*members.shape, *rows.shape[1:]), real)
            tile.xp.take(rows, tile.constant(members), axis=0, out=keys)
            keys = keys.reshape(len(keys), -1, tile.lanes)
            total = out[turn * self.sorted_at_once :][: members.shape[1]].reshape(keys.shape[1:])
            arguments = keys, network, real(np.inf), total, real
            tile.device.launch(sorting.pair_differences, *total.shape, *arguments)


class InWindows(MapStep):
    """The maps of `Measures`."""

    stage = "sliding windows"

    def __init__(self, source: Source, measures: Measures) -> None:
        self.measures, self.pixel_bytes = measures, measures.pixel_bytes
        self.outputs = len(measures.names) * measures.windows.number
        self.dtype = np.promote_types(source.dtype, np.float32)

    def __call__(self, tile: Tile) -> Array:
        return self.measures(tile, tile.values)
