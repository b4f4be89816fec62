"""The speckle contrast of a stack, in windows of space and time."""

import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kinestack import backend, io
from kinestack.backend import Array, host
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
from kinestack.pca.pixels import Mask, Pixels, given, select
from kinestack.speckle import regions as averaging
from kinestack.speckle.boxes import Box, check_box
from kinestack.speckle.regions import Regions
from kinestack.speckle.scales import frame_rate
from kinestack.speckle.sliding import InWindows, Measures, Windows
from kinestack_kernels import contrast as kernels

_LEAST_BATCH_BYTES = 2**24


def contrast(
    stack: StackLike,
    window: int = 7,
    depth: int = 1,
    *,
    step: int = 1,
    edges: str = "shrink",
    mask: Mask = None,
    out: Any = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Array:
    """The speckle contrast K = std/mean (ddof 0) around each pixel, all through a stack.

    Parameters
    ----------
    stack : (N, H, W), or an array of one frame (H, W)
        A `Stack`, a path, or a NumPy, CuPy, DLPack, h5py or Zarr array.
    window, depth
        The odd side of the window in pixels, and its length in frames. (7, 1) is spatial contrast,
        (1, 25) temporal, and (3, 9) spatio-temporal.
    step
        The frames from one window to the next.
    edges : "shrink", "reflect" or "nan"
        Past the frame's edge, a window holds nothing, holds the mirrored frame (c b a | a b c),
        or makes K NaN. In time, only whole windows are taken.
    mask : (H, W) bool, "auto" or None
        The pixels to use; ``"auto"`` leaves out unlit areas.
    out : path or array-like, optional
        A file to write, or floats of the result's shape to fill.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    ((N − depth)//step + 1, H, W) float32, or float64 for float64 data
        NaN where the mean is not positive, and at a pixel that is masked, or not finite in one of
        the window's frames. Its neighbours' windows leave such a pixel out.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.speckle.contrast(np.uint8([[[1, 3, 3, 3]]]), window=3).round(3)
    array([[[0.5  , 0.404, 0.   , 0.   ]]], dtype=float32)
    """
    single = getattr(stack, "ndim", 3) == 2 and out is None
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack[None] if single else stack)
        setting = Setting.checked(source, window, depth, step, edges, mask)
        shape, dtype = (setting.windows.number, *source.shape[1:]), setting.dtype
        if isinstance(out, str | os.PathLike):
            rate = frame_rate(source, None)[0]
            with io.write_stack(out, shape, dtype, fps=rate and rate / step) as file:
                _fill(source, setting, file)
            return io.open(out, axes="THW")
        if out is not None:
            source.check_output(shape[0], out)
        images = _fill(source, setting, out)
        return images[0] if single else images


class Setting(NamedTuple):
    side: int
    edges: str
    windows: Windows
    pixels: Pixels
    dtype: np.dtype[Any]

    @classmethod
    def checked(
        cls, source: Source, window: int, depth: int, step: int, edges: str, mask: Mask
    ) -> "Setting":
        side = check_box(window, edges)
        windows = Windows.checked(source.frame_count, "depth", depth, step, 1)
        if side == windows.length == 1:
            raise InputError("one pixel of one frame has no contrast; raise window or depth")
        pixels = given(mask, source) if depth == 1 else select(mask, source, gaps=True)
        return cls(side, edges, windows, pixels, np.promote_types(source.dtype, np.float32))

    def in_time(self, source: Source, *names: str) -> InWindows:
        measures = Measures(source, names, self.windows, self.pixels.real)
        return InWindows(source, measures, interleaved=len(names) > 1)


class _Contrast(FrameStep):
    """K of every `stride`th frame of a batch; with `regions`, also its sums by pixel and cell."""

    stage, thread_samples = "contrast", 2**18

    def __init__(
        self,
        setting: Setting,
        box: Box | None,
        stride: int,
        target: Array,
        regions: Regions | None,
    ) -> None:
        self.setting, self.box, self.stride = setting, box, stride
        self.target, self.regions = target, regions
        image = math.prod(setting.pixels.shape) * setting.dtype.itemsize
        self.frame_bytes, self.result_bytes = image * (stride > 1), image * (target is None)
        self.fixed_bytes = (box.fixed_bytes if box else 0) + (8 * image if regions else 0)
        self.least_batch = max(4, _LEAST_BATCH_BYTES // image)

    def place(self, span: range) -> slice:
        """The windows that start in a span of frames."""
        return slice(-(-span.start // self.stride), -(-span.stop // self.stride))

    def __call__(self, frames: Array, work: Workspace) -> list[Array]:
        (height, width), dtype, xp = self.setting.pixels.shape, self.setting.dtype, work.xp
        images = frames = xp.ascontiguousarray(
            frames[-work.span.start % self.stride :: self.stride]
        )
        if not len(frames):
            return []
        if self.box is not None:
            if self.target is None:
                images = work.device.empty((len(frames), height, width), dtype)
            else:
                images = self.target[self.place(work.span)]
            self.box(work, frames, images)
        if self.regions is None:
            return [images]
        squares = work.device.empty((2, height, width), dtype)
        work.device.launch(kernels.sum_squares, height, width, images, squares, dtype.type)
        sums = self.regions.no_sums(xp, len(images))
        averaging.add(work.device, images, work.constant(self.regions.cells), sums, squared=True)
        return [images, squares, sums]


def batches(
    source: Source, setting: Setting, target: Array, regions: Regions | None
) -> Iterator[tuple[slice, list[Array]]]:
    """Yield runs of windows with what `_Contrast` makes of them."""
    context, pixels, stride = source.context, setting.pixels, setting.windows.step
    pooled, staged = setting.windows.length > 1, None
    if pooled:
        # Time is summed first, pixel by pixel, at a cost that does not grow with the depth.
        names = ("mean", "std") if setting.side > 1 else ("lit contrast",)
        staged = map_tiles(source, setting.in_time(source, *names), pixels.places)
        source = Source(context, staged.reshape(setting.windows.number, -1, pixels.shape[1]))
        context.budget -= 0 if backend.home_of(staged).shares_host_memory else staged.nbytes
        stride = 1
    box = None
    if setting.side > 1:
        box = Box(context, pixels, source.dtype, setting.side, setting.edges, pooled)
    step = _Contrast(setting, box, stride, target, regions)
    for span, results in map_frames(source, step):
        if results:
            yield step.place(span), results
        host.release(staged)


def _fill(source: Source, setting: Setting, out: Any) -> Array:
    """All of K, in `out` or else where the input lives."""
    context, places = source.context, setting.pixels.places
    if setting.side == 1:
        images = map_tiles(source, setting.in_time(source, "lit contrast"), places, out)
        return context.deliver(images) if out is None else out
    direct = out is None and context.is_at_home
    if out is None:
        out = context.result_at_home((setting.windows.number, *source.shape[1:]), setting.dtype)
    for place, (images,) in batches(source, setting, out if direct else None, None):
        if not direct:
            backend.assign(out, place, images)
        host.release(out)
    return out
