"""The checks of a recording, for analyses that have no PCA to take them from."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError, warn_of_recording
from kinestack.execution import FrameStep, Source, Workspace, map_frames
from kinestack.pca.pixels import ValidPixels
from kinestack.quality import exposure, grain, saturation
from kinestack.quality.checks import Checks, check, sampled
from kinestack.quality.corrections import Corrected
from kinestack.results.flaws import UNSCREENED
from kinestack.verbs.shared import SATURATION_LEVEL
from kinestack_kernels import grain as kernels

_SAMPLES = 2048
FEWEST_FRAMES = 4
"""Fewer say nothing about flicker or stalls."""
_GRAIN_TRIES = 5


class Inspection(NamedTuple):
    saturated: NDArray[np.bool_] | None
    """The pixels at which a quarter of the samples in a window are saturated."""
    pixels: ValidPixels
    """Those that are left to map."""
    notes: tuple[str, ...]
    checks: Checks | None
    grain: float | None
    """As `grain_width` gives it; None unless the window has several pixels, or all is checked."""


def inspect(
    source: Source,
    pixels: ValidPixels,
    level: float | None,
    fps: float | None,
    thorough: bool,
    window: int | None = None,
    in_time: bool = True,
) -> Inspection:
    """Find the saturated pixels, and if `thorough` run all checks, which takes a pass.

    A `window` is that of a contrast. Unless frames are compared `in_time`, flicker and
    shake do no harm.
    """
    level = SATURATION_LEVEL.checked(level)

    def without(
        by_channel: dict[str, float], shares: Array | None, worst: float
    ) -> tuple[NDArray[np.bool_] | None, ValidPixels]:
        acts = saturation.is_acted_on(source, by_channel)
        marked = saturation.marked(pixels, shares, worst, window or 1, acts and window is not None)
        if marked is None or not acts:
            return marked, pixels
        left = ~marked if pixels.mask is None else pixels.mask & ~marked
        if not left.any():
            raise InputError(
                f"every pixel is saturated; shorten the exposure, or else {UNSCREENED}"
            )
        return marked, replace(pixels, mask=left)

    if thorough:
        frames, count = _frame_statistics(source, pixels), source.frame_count
        samples = sampled(source, pixels, frames.frame_means, level)
        width = grain_width(source, pixels)
        area = max(1, grain.AREA * (width or 0) ** 2)
        in_time &= count >= FEWEST_FRAMES
        # Without a survey of the stack, its least value is not known.
        surveyed = replace(pixels, lowest=min(pixels.lowest, float(frames.frame_means.min())))
        found = check(source, surveyed, frames, area, fps, samples, in_time)
        marked, left = without(found.saturated, found.saturation, samples[0].worst)
        found = replace(found, **source.context.deliver_fields(found.contents())[0])
        return Inspection(marked, left, (), found, width)

    # The frames' brightness is not known, so they are sampled in a fixed, scattered order.
    order = np.random.default_rng(0).random(source.frame_count)
    counts = exposure.Counts(source, pixels, order, level)
    some = source.context.later(_some_pixels(source, pixels))
    stack, width = (
        source.recorded.stack,
        grain_width(source, pixels) if window and window > 1 else None,
    )
    light = counts.exposure(*_light(*some()))
    coding = None if stack is None else stack.lossy_coding
    shifts = stack.shifts if isinstance(stack, Corrected) else None
    shares = saturation.as_mapped(light.saturation, coding, shifts, pixels)
    saturation.require_range(source, pixels, light.saturated, shares)
    marked, left = without(light.saturated, shares, counts.worst)
    share = max(light.saturated.values())
    note = f"{share:.1%} of the samples are saturated"
    if marked is not None:
        note += f", and {np.count_nonzero(marked):,} pixels are left out"
    note += ". Clipping lowers both activity and contrast; shorten the exposure."
    notes = (note,) if share >= saturation.WORTH_A_WORD else ()
    warn_of_recording(notes)
    return Inspection(marked, left, notes, None, width)


def grain_width(source: Source, pixels: ValidPixels) -> float | None:
    """The width of a grain in the middle frame, or in another if that one is lost."""
    count = source.frame_count
    for frame in dict.fromkeys((count // 2 + k * 7) % count for k in range(_GRAIN_TRIES)):
        pairs = grain.Pairs(source, pixels, frame)
        if not pairs.is_lost:
            break
    return pairs.grain_width()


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
    all_eigenvalues: NDArray[np.float64]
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
