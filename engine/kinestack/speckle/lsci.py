"""Laser speckle contrast imaging: motion blurs speckle, so low contrast shows flow."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kinestack import backend, io
from kinestack.backend import Array, host
from kinestack.errors import InputError, positive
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
from kinestack.pca.model import mask_name
from kinestack.pca.pixels import Mask, Pixels, given, select
from kinestack.results import Result
from kinestack.speckle import regions as averaging
from kinestack.speckle.boxes import Box, check_box
from kinestack.speckle.clipped import saturation
from kinestack.speckle.decay import (
    check_model,
    corrected_square,
    correlation_time,
    flow_index,
    shared_part,
)
from kinestack.speckle.grain import Pairs
from kinestack.speckle.regions import Regions, RegionsLike
from kinestack.speckle.scales import frame_rate
from kinestack.speckle.sliding import InWindows, Measures, Windows
from kinestack_kernels import contrast as kernels

_LEAST_BATCH_BYTES = 2**24
_BRIM = 0.05
"""The share of pixels without a correlation time that is worth a note."""


@dataclass(frozen=True, eq=False, repr=False)
class Perfusion(Result, kind="speckle.Perfusion"):
    """Speckle contrast and the flow that it shows. Every average is one of K².

    Attributes
    ----------
    maps : dict of (H, W)
        Over the whole recording: the ``contrast`` K, the ``flow`` index 1/K² and, with an
        exposure, the ``correlation_time`` in seconds.
    curves : dict of (windows, regions) float64
        The same for each window of time, over each region's finite, unsaturated pixels.
    levels : dict of (regions,) float64
        The same for each region over the whole recording, and its ``corrected_k2``: K² with what
        a small window loses put back. The correlation time is made from that, and for a still
        sample it is β.
    grain : float or None
        The width of a grain in pixels, by which that was done; None if it was not measured.
    times : (windows,) float64
        The middle of each window, in seconds from the first frame; without a rate, in frames.
    starts : (windows,) int64
        The first frame of each.
    regions : Regions
    mask : (H, W) bool or None
        The pixels used; None if that is all of them.
    saturated : (H, W) bool or None
        The pixels with a quarter of the samples saturated in their window; None if there is none.
    fps : float or None
    notes : tuple of str
    """

    maps: dict[str, Array]
    curves: dict[str, Array]
    levels: dict[str, Array]
    grain: float | None
    times: Array
    starts: Array
    regions: Regions
    mask: Array | None
    saturated: Array | None
    fps: float | None
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        side, depth = self.parameters["window"], self.parameters["depth"]
        return (
            f"Perfusion({len(self.times)} windows of {side}×{side}×{depth}; "
            f"{', '.join(self.maps)}; regions: {', '.join(self.regions.names)})"
        )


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
        setting = _Setting.checked(source, window, depth, step, edges, mask)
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


def perfusion(
    stack: StackLike,
    window: int = 7,
    depth: int = 1,
    *,
    step: int | None = None,
    exposure: float | None = None,
    beta: float = 1.0,
    model: str = "exponential",
    regions: RegionsLike = None,
    fps: float | None = None,
    saturation_level: float | None = None,
    edges: str = "shrink",
    mask: Mask = None,
    out: Any = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Perfusion:
    """Map the flow in a recording, and follow it in regions, without holding each frame's K.

    Parameters
    ----------
    stack, window, depth, edges, mask
        As in `contrast`.
    step
        The frames from one window to the next; `depth` by default.
    exposure, beta, model
        As in `correlation_time`, with the exposure in seconds. Without one there is no such map.
    regions, fps, saturation_level
        As in `over_time`.
    out : array-like, optional
        Floats to fill with K for each window, as `contrast` gives it.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Examples
    --------
    >>> import kinestack as ks
    >>> film = ks.simulate.dynamic_speckle((8, 64, 64), 1e-3, exposure=5e-3, fps=50)
    >>> found = ks.speckle.perfusion(film.stack, exposure=5e-3)
    >>> round(1000 * found.levels["correlation_time"].item(), 1)
    1.0
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack[None] if getattr(stack, "ndim", 3) == 2 else stack)
        rate, beta = frame_rate(source, fps)[0], positive("beta", beta)
        check_model(model)
        if exposure is not None and positive("exposure", exposure) * (rate or 0) > 1.001:
            raise InputError(
                f"the exposure of {exposure:g} s is longer than a frame at {rate:g} a second; "
                "give seconds, such as 0.005, or check the frame rate (--fps)"
            )
        step = depth if step is None else step
        setting = _Setting.checked(source, window, depth, step, edges, mask)
        pixels, windows = setting.pixels, setting.windows
        parts = Regions.checked(regions, pixels)
        if out is not None:
            source.check_output(windows.number, out)
        saturated, clipping = saturation(source, pixels, saturation_level, setting.side)
        parts = parts.without(saturated)

        xp = context.xp
        total = xp.zeros((2, *pixels.shape))
        sums = parts.no_sums(xp, windows.number)
        for place, (images, squares, by_cell) in _batches(source, setting, None, parts):
            total += squares
            sums[place] = by_cell
            if out is not None:
                backend.assign(out, place, images)
        with np.errstate(invalid="ignore"):
            overall = (total[0] / total[1]).astype(setting.dtype)

        grain = _grain(source, pixels) if setting.side > 1 else None
        shared = shared_part(setting.side, windows.length, grain)

        def derived(square: Array) -> dict[str, Array]:
            found = {"contrast": xp.sqrt(square), "flow": flow_index(xp.sqrt(square))}
            if exposure is not None:
                blur = xp.sqrt(corrected_square(square, shared))
                found["correlation_time"] = correlation_time(blur, exposure, beta=beta, model=model)
            return {name: context.deliver(values) for name, values in found.items()}

        recorded: dict[str, Any] = {
            "window": setting.side,
            "depth": int(depth),
            "step": windows.step,
        }
        notes = (*source.notes, *pixels.notes, *clipping, *parts.notes)
        if exposure is not None:
            recorded |= {"exposure": float(exposure), "beta": beta, "model": model}
            notes += _too_sharp(corrected_square(overall, shared), beta)
        level = context.device.put(parts.means(sums.sum(axis=0)[None])[0])
        return Perfusion(
            maps=derived(overall),
            curves=derived(context.device.put(parts.means(sums))),
            levels=derived(level)
            | {"corrected_k2": context.deliver(corrected_square(level, shared))},
            grain=grain,
            times=context.deliver(windows.times(rate)),
            starts=context.deliver(windows.starts),
            regions=parts,
            mask=None if pixels.mask is None else context.deliver(pixels.mask),
            saturated=None if saturated is None else context.deliver(saturated),
            fps=rate,
            notes=notes,
            **source.provenance(**recorded, edges=edges, fps=rate, mask=mask_name(mask)),
        )


def _grain(source: Source, pixels: Pixels) -> float | None:
    pairs = Pairs(source, pixels, source.frame_count // 2)
    return pairs.grain_width(backend.to_host(pairs.values))


def _too_sharp(square: Array, beta: float) -> tuple[str, ...]:
    share = float((square >= beta).sum() / (square > 0).sum().clip(1, None))
    note = (
        f"{share:.0%} of the pixels have K² ≥ β = {beta:g}, and so no correlation time. They are "
        "still, or β is too low, or the window spans an edge in the scene."
    )
    return (note,) if share > _BRIM else ()


class _Setting(NamedTuple):
    side: int
    edges: str
    windows: Windows
    pixels: Pixels
    dtype: np.dtype[Any]

    @classmethod
    def checked(
        cls, source: Source, window: int, depth: int, step: int, edges: str, mask: Mask
    ) -> "_Setting":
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
        setting: _Setting,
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


def _batches(
    source: Source, setting: _Setting, target: Array, regions: Regions | None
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


def _fill(source: Source, setting: _Setting, out: Any) -> Array:
    """All of K, in `out` or else where the input lives."""
    context, places = source.context, setting.pixels.places
    if setting.side == 1:
        images = map_tiles(source, setting.in_time(source, "lit contrast"), places, out)
        return context.deliver(images) if out is None else out
    direct = out is None and context.is_at_home
    if out is None:
        out = context.result_at_home((setting.windows.number, *source.shape[1:]), setting.dtype)
    for place, (images,) in _batches(source, setting, out if direct else None, None):
        if not direct:
            backend.assign(out, place, images)
        host.release(out)
    return out
