"""The speckle contrast of a stack, in windows of space and time."""

import copy
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array, host
from kinestack.choices import DeviceName, Edges
from kinestack.errors import InputError
from kinestack.execution import (
    FrameStep,
    Memory,
    Progress,
    Source,
    StackLike,
    Workspace,
    map_frames,
    map_tiles,
    running,
)
from kinestack.execution.arrays import held
from kinestack.io.formats.images import is_picture
from kinestack.pca.pixels import Mask, ValidPixels, given, select
from kinestack.speckle import regions as averaging
from kinestack.speckle.descriptors.windows import InWindows, Measures, Windows
from kinestack.speckle.lsci.running_sums import RunningSums
from kinestack.speckle.lsci.spatial import Box
from kinestack.speckle.lsci.verbs import DEPTH, EDGES, WINDOW
from kinestack.speckle.regions import Regions
from kinestack_kernels import contrast as kernels

Batches: TypeAlias = Iterator[tuple[slice, list[Array]]]

_LEAST_BATCH_BYTES = 2**24
_FEWEST_WINDOWS = 4
_RUN_TILES = 64
"""Means and deviations in time are held for as many windows as fill so many tiles."""


def contrast(
    stack: StackLike,
    window: int = WINDOW.default,
    depth: int = DEPTH.default,
    *,
    step: int = 1,
    edges: Edges = EDGES.default,
    mask: Mask = None,
    out: Any = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Map the speckle contrast K = std/mean (ddof 0) around each pixel, all through a stack.

    Motion blurs speckle during the exposure, so K falls where there is flow.

    Parameters
    ----------
    stack : (N, H, W) or (H, W)
        A recording, as `kinestack.pca.fit` takes it, or a single picture.
    window, depth : int
        The odd side of the window in pixels, and its length in frames. (7, 1) is spatial contrast,
        (1, 25) is temporal, and (3, 9) is spatio-temporal.
    step : int
        The frames from one window to the next. In time, only whole windows are taken.
    edges : "shrink", "reflect" or "nan"
        Past the frame's edge, a window holds nothing, holds the mirrored frame (c b a | a b c), or
        makes K NaN.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    out : path or array-like, optional
        A file to write, which is returned as a `Stack`, or floats of the result's shape to fill.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    ((N − depth)//step + 1, H, W) float32, or float64 for float64 data
        K has no unit, and is (H, W) for a single picture. It is NaN where the mean is not positive,
        and at a pixel that is masked, or not finite in one of the window's frames. The neighbours'
        windows leave such a pixel out.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.speckle.contrast(np.uint8([[[1, 3, 3, 3]]]), window=3).round(3)
    array([[[0.5  , 0.404, 0.   , 0.   ]]], dtype=float32)

    References
    ----------
    - J. D. Briers and S. Webster, "Laser speckle contrast analysis (LASCA): a nonscanning,
      full-field technique for monitoring capillary blood flow", Journal of Biomedical Optics 1,
      174–179 (1996).
    - J. Qiu and others, "Spatiotemporal laser speckle contrast analysis for blood flow imaging with
      maximized speckle contrast", Journal of Biomedical Optics 15, 016003 (2010).
      doi:10.1117/1.3290804
    """
    single = out is None and (
        is_picture(stack)
        if isinstance(stack, str | os.PathLike)
        else getattr(stack, "ndim", 3) == 2
    )
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, picture=True, laser=True)
        setting = Setting.checked(source, window, depth, step, edges, mask)
        shape, dtype = (setting.windows.number, *source.shape[1:]), setting.dtype
        if isinstance(out, str | os.PathLike):
            axis = setting.windows.timed(source.time_axis)
            with io.write_stack(out, shape, dtype, fps=axis) as file:
                _fill(source, setting, file)
            return cast(NDArray[Any], io.open(out, axes="THW"))
        if out is not None:
            source.check_output(shape[0], out)
        images = _fill(source, setting, out)
        return cast(NDArray[Any], images[0] if single else images)


class Setting(NamedTuple):
    side: int
    edges: str
    windows: Windows
    pixels: ValidPixels
    dtype: np.dtype[Any]

    @classmethod
    def checked(
        cls, source: Source, window: int, depth: int, step: int, edges: str, mask: Mask
    ) -> "Setting":
        side, edges = WINDOW.checked(window), EDGES.checked(edges)
        windows = Windows.checked(source.frame_count, "depth", depth, step, 1)
        if side == windows.length == 1:
            raise InputError("one pixel of one frame has no contrast; raise window or depth")
        pixels = given(mask, source) if depth == 1 else select(mask, source, gaps=True)
        return cls(side, edges, windows, pixels, np.promote_types(source.dtype, np.float32))

    def in_time(self, source: Source, *names: str) -> InWindows:
        measures = Measures(source, names, self.windows, self.pixels.real, interleaved=True)
        return InWindows(source, measures)

    def running_sums(self, source: Source) -> RunningSums | None:
        return RunningSums.if_exact(source, self.pixels, self.windows, self.side)


class _Contrast(FrameStep):
    """K of each window that starts in a batch; with `regions`, also its sums by pixel and cell.

    A window starts at every `stride`th frame. That frame stands for all of it, unless `sums` makes
    the window's own.
    """

    stage, thread_samples = "contrast", 2**18

    def __init__(
        self,
        source: Source,
        setting: Setting,
        stride: int,
        target: Array,
        regions: Regions | None,
        sums: RunningSums | None = None,
    ) -> None:
        self.setting, self.stride, self.sums = setting, stride, sums
        self.target, self.regions, self.box = target, regions, None
        side, edges, (_, depth, _), pixels, dtype = setting
        if side > 1:
            pooled = sums.kind if sums else kernels.MOMENTS * (depth > 1)
            self.box = Box(source.context, pixels, source.dtype, side, edges, pooled, depth)
        image = math.prod(pixels.shape) * dtype.itemsize
        self.frame_bytes, self.result_bytes = image * (stride > 1), image * (target is None)
        self.fixed_bytes = (self.box.fixed_bytes if self.box else 0) + (8 * image if regions else 0)
        self.least_batch = max(4, _LEAST_BATCH_BYTES // image)
        if sums is not None:
            staged = 2 * image * (side > 1)
            self.fixed_bytes += sums.fixed_bytes + (staged + 2 * self.result_bytes) * (stride > 1)
            self.frame_bytes, self.result_bytes = staged // stride, self.result_bytes // stride
            # Each batch sums its first window afresh, which must not outweigh the others.
            windows = self.least_batch // 2 if side > 1 else self.least_batch
            self.least_batch = max(windows * stride, depth // 4 if side > 1 else 2 * depth)

    def place(self, span: range) -> slice:
        """The windows that start in a span of frames."""
        return slice(-(-span.start // self.stride), -(-span.stop // self.stride))

    def __call__(self, frames: Array, work: Workspace) -> list[Array]:
        (height, width), dtype, xp = self.setting.pixels.shape, self.setting.dtype, work.xp
        images = frames = frames[-work.span.start % self.stride :: self.stride]
        if not (count := len(frames)):
            return []
        place = self.place(work.span)
        if self.target is not None:
            images = self.target[place]
        elif self.box or self.sums:
            images = work.device.empty((count, height, width), dtype)
        if self.sums is not None:
            frames = (
                work.scratch("pooled", (count, 2 * height, width), dtype) if self.box else images
            )
            self.sums(work, place.start, frames)
        if self.box is not None:
            self.box(work, xp.ascontiguousarray(frames), images)
        if self.regions is None:
            return [images]
        squares = work.device.empty((2, height, width), dtype)
        work.device.launch(kernels.sum_squares, height, width, images, squares, dtype.type)
        sums = self.regions.no_sums(xp, len(images))
        averaging.add(work.device, images, work.constant(self.regions.cells), sums, squared=True)
        return [images, squares, sums]

    def over(self, source: Source, first: int = 0) -> Batches:
        """Go through frames that begin with the window `first`."""
        for span, results in map_frames(source, self):
            if results:
                place = self.place(span)
                yield slice(first + place.start, first + place.stop), results
            host.release(source.data)


def batches(source: Source, setting: Setting, target: Array, regions: Regions | None) -> Batches:
    """Yield runs of windows with what `_Contrast` makes of them."""
    context, (number, depth, step) = source.context, setting.windows
    if depth == 1:
        yield from _Contrast(source, setting, step, target, regions).over(source)
    elif sums := setting.running_sums(source):
        yield from _by_sums(source, setting, target, regions, sums)
    elif (size := _run_length(source, setting)) >= number:
        yield from _by_tiles(source, setting, target, regions, 0)
    else:
        assert source.whole is not None
        for first in range(0, number, size):
            windows = Windows(min(size, number - first), depth, step)
            frames = source.whole[first * step :][: (windows.number - 1) * step + depth]
            run = Source(copy.copy(context), frames)
            run.context.report = lambda stage, done, total: None
            yield from _by_tiles(run, setting._replace(windows=windows), target, regions, first)
            context.report(_Contrast.stage, first + windows.number, number)


def _by_sums(
    source: Source, setting: Setting, target: Array, regions: Regions | None, sums: RunningSums
) -> Batches:
    starts = Source(source.context, sums.frames[: setting.windows.at(0).stop])
    return _Contrast(source, setting, setting.windows.step, target, regions, sums).over(starts)


def _run_length(source: Source, setting: Setting) -> int:
    """How many windows to pool at a time."""
    context, (number, depth, step) = source.context, setting.windows
    each, room = 2 * math.prod(setting.pixels.shape) * setting.dtype.itemsize, context.budget // 4
    # So many windows share their sums, which a cut between them would have to repeat.
    unit = -(-depth // step)
    if source.whole is None or room < max(unit, _FEWEST_WINDOWS) * each:
        return number  # The stack is then read once, and what the budget lacks is paged.
    return unit * max(1, min(room, _RUN_TILES * context.device.tile_bytes) // (unit * each))


def _by_tiles(
    source: Source, setting: Setting, target: Array, regions: Regions | None, first: int
) -> Batches:
    """Time is summed first, pixel by pixel, at a cost that does not grow with the depth."""
    context, pixels = source.context, setting.pixels
    names = ("mean", "std") if setting.side > 1 else ("lit contrast",)
    staged = held(context, map_tiles(source, setting.in_time(source, *names), pixels.places))
    pooled = Source(context, staged.reshape(setting.windows.number, -1, pixels.shape[1]))
    target = None if target is None else target[first:]
    yield from _Contrast(pooled, setting, 1, target, regions).over(pooled, first)


def _fill(source: Source, setting: Setting, out: Any) -> Array:
    """All of K, in `out` or else where the input lives."""
    context, places = source.context, setting.pixels.places
    sums = setting.running_sums(source) if setting.side == 1 else None
    if setting.side == 1 and sums is None:
        images = map_tiles(source, setting.in_time(source, "lit contrast"), places, out)
        return context.deliver(images) if out is None else out
    direct = out is None and context.is_at_home
    if out is None:
        out = context.result_at_home((setting.windows.number, *source.shape[1:]), setting.dtype)
    job = source, setting, out if direct else None, None
    for place, (images,) in batches(*job) if sums is None else _by_sums(*job, sums):
        if not direct:
            backend.assign(out, place, images)
        host.release(out)
    return out
