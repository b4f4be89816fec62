"""The checks of a recording, for analyses that have no PCA to take them from."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, Device
from kinestack.errors import warn_of_recording
from kinestack.execution import FrameStep, Source, Workspace, map_frames
from kinestack.pca.pixels import ValidPixels
from kinestack.quality import exposure, grain
from kinestack.quality.checks import SATURATED, Checks, as_mapped, check, sampled
from kinestack.quality.corrections import Corrected
from kinestack.verbs.shared import SATURATION_LEVEL
from kinestack_kernels import grain as kernels

_WORTH_A_NOTE = 0.01
_SAMPLES = 2048
FEWEST_FRAMES = 4
"""Fewer say nothing about flicker or stalls."""
_GRAIN_TRIES = 5


class Inspection(NamedTuple):
    saturated: NDArray[np.bool_] | None
    """The pixels at which a quarter of the samples in a window are saturated."""
    notes: tuple[str, ...]
    checks: Checks | None
    grain: float | None
    """As `grain_width` gives it; None unless the window has several pixels, or all is checked."""


def screen(
    source: Source,
    pixels: ValidPixels,
    level: float | None,
    fps: float | None,
    thorough: bool,
    window: int = 1,
    in_time: bool = True,
) -> Inspection:
    """Find the saturated pixels, and if `thorough` run all checks, which takes a pass.

    Unless frames are compared `in_time`, flicker and shake do no harm.
    """
    level = SATURATION_LEVEL.checked(level)
    if thorough:
        frames, count = _frame_statistics(source, pixels), source.frame_count
        samples = sampled(source, pixels, frames.frame_means, level)
        width = grain_width(source, pixels)
        area = max(1, grain.AREA * (width or 0) ** 2)
        in_time &= count >= FEWEST_FRAMES
        # Without a survey of the stack, its least value is not known.
        pixels = replace(pixels, lowest=min(pixels.lowest, float(frames.frame_means.min())))
        found = check(source, pixels, frames, area, fps, samples, in_time)
        marked = _marked(pixels, found.saturation, samples[0].worst, window)
        found = replace(found, **source.context.deliver_fields(found.contents())[0])
        return Inspection(marked, (), found, width)

    # The frames' brightness is not known, so they are sampled in a fixed, scattered order.
    order = np.random.default_rng(0).random(source.frame_count)
    counts = exposure.Counts(source, pixels, order, level)
    some = source.context.later(_some_pixels(source, pixels))
    stack, width = source.recorded.stack, grain_width(source, pixels) if window > 1 else None
    light = counts.exposure(*_light(*some()))
    coding = None if stack is None else stack.lossy_coding
    shifts = stack.shifts if isinstance(stack, Corrected) else None
    marked = _marked(
        pixels, as_mapped(light.saturation, coding, shifts, pixels), counts.worst, window
    )
    share = max(light.saturated.values())
    note = f"{share:.1%} of the samples are saturated"
    if marked is not None:
        note += f", and {np.count_nonzero(marked):,} pixels are marked as saturated"
    note += ". Clipping lowers both activity and contrast; shorten the exposure."
    notes = (note,) if share >= _WORTH_A_NOTE else ()
    warn_of_recording(notes)
    return Inspection(marked, notes, None, width)


def grain_width(source: Source, pixels: ValidPixels) -> float | None:
    """The width of a grain in the middle frame, or in another if that one is lost."""
    count = source.frame_count
    for frame in dict.fromkeys((count // 2 + k * 7) % count for k in range(_GRAIN_TRIES)):
        pairs = grain.Pairs(source, pixels, frame)
        if not pairs.is_lost:
            break
    return pairs.grain_width()


def _marked(
    pixels: ValidPixels, shares: Array | None, worst: float, window: int
) -> NDArray[np.bool_] | None:
    """Where the mean of `shares` in a window is high. None of them exceeds the `worst`."""
    if shares is None or worst < SATURATED:
        return None
    home = backend.home_of(shares)
    with home.active():
        if window > 1:
            shares = _box_means(home, _box_means(home, shares, window).T, window).T
        marked: NDArray[np.bool_] = np.ascontiguousarray(backend.to_host(shares >= SATURATED))
    if pixels.mask is not None:
        marked &= pixels.mask
    return marked if marked.any() else None


def _box_means(home: Device, image: Array, window: int) -> Array:
    """Along each row, which is mirrored at its ends."""
    columns = home.keep(_mirrored(image.shape[1], window // 2))
    sums = home.xp.cumsum(image.take(columns, axis=1), axis=1, dtype=np.float64)
    return (sums[:, window:] - sums[:, :-window]) / window


@functools.lru_cache(maxsize=4)
def _mirrored(size: int, half: int) -> NDArray[np.intp]:
    return np.pad(np.arange(size), (half + 1, half), "symmetric")


def _some_pixels(source: Source, pixels: ValidPixels) -> Array:
    """Of the middle frame, on the device."""
    middle, places = source.frame_count // 2, pixels.sample_on(source.context.device, _SAMPLES)
    frame = (source.frames([middle]) if source.whole is None else source.whole[middle]).ravel()
    return frame if places is None else frame.take(places)


def _light(some: NDArray[Any]) -> tuple[float, float]:
    """The mean and the sd of the finite values."""
    some = some[np.isfinite(some)].astype(float)
    return (float(some.mean()), float(some.std())) if some.size else (0.0, np.inf)


@dataclass(frozen=True, eq=False)
class _Frames:
    """`steps.Statistics` from sums over each frame. Their variances stand for the eigenvalues."""

    frame_means: NDArray[np.float64]
    eigenvalues: NDArray[np.float64]
    step_variances: NDArray[np.float64]
    pixel_count: int
    changing_variance: float


class _Sums(FrameStep):
    stage, least_batch, thread_samples = "recording checks", 16, 2**20

    def __init__(self, source: Source, pixels: ValidPixels) -> None:
        self.overlap, self.last = min(1, source.frame_count - 1), source.frame_count - 1
        self.keep = np.ones(pixels.shape, np.uint8) * (pixels.mask is None or pixels.mask)
        self.fixed_bytes, self.result_bytes = self.keep.nbytes, 48
        self.frame_bytes = 96 * pixels.shape[1]

    def __call__(self, frames: Array, work: Workspace) -> Array:
        # The overlap belongs to the next batch, if there is one.
        return self.of(frames, work)[: None if work.span.stop >= self.last else -1]

    def of(self, frames: Array, work: Workspace) -> Array:
        sums = work.xp.zeros((len(frames), 6, frames.shape[2]))
        arguments = frames, work.constant(self.keep), sums
        work.device.launch(kernels.frame_sums, len(frames), frames.shape[2], *arguments)
        return sums.sum(axis=2)


def _frame_statistics(source: Source, pixels: ValidPixels) -> _Frames:
    context, count, step = source.context, source.frame_count, _Sums(source, pixels)
    parts = [part for _, part in map_frames(source, step)]
    # Frames far apart differ by twice the variance that is not the scene's own pattern.
    distant = context.xp.ascontiguousarray(source.frames([0, count // 2, count - 1]))
    parts.append(step.of(distant, Workspace(context.device)))
    sums = backend.to_host(context.xp.concatenate(parts)).T
    means, variances = _moments(*sums[:3, :count])
    steps, far = (_moments(*sums[3:, part])[1] for part in (slice(count - 1), slice(count, -1)))
    changing = min(far.mean() / 2 or np.inf, variances.mean())
    return _Frames(means, np.sort(variances)[::-1], steps, pixels.count, float(changing))


def _moments(
    count: NDArray[np.float64], total: NDArray[np.float64], squares: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Means and variances. Those of a frame with no finite pixel come from its neighbours."""
    known, places = count > 0, np.arange(len(count))
    if not known.any():
        return 0 * count, 0 * count
    means = total[known] / count[known]
    variances = (squares[known] / count[known] - means**2).clip(min=0)
    return np.interp(places, places[known], means), np.interp(places, places[known], variances)
