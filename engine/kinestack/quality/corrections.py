"""Dark frame, flat field and camera shake: a stack that is corrected as it is read."""

import math
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import (
    Context,
    FrameStep,
    Memory,
    Progress,
    Source,
    StackLike,
    Workspace,
    inputs,
    map_frames,
    running,
)
from kinestack.execution.derived import Derived, Transform
from kinestack.io.formats.images import is_picture
from kinestack.io.options import Options, as_slice, checked_region
from kinestack.io.reader import listing
from kinestack.io.wrapping import is_path
from kinestack.quality import registration
from kinestack_kernels import corrections
from kinestack_kernels.corrections import BEFORE, MARGIN, TAPS

_DEAD = 0.01
"""A pixel whose flat field is below this share of the mean has no gain that can be trusted."""
_LEAST_CORRELATION = 0.5
_MOST_LOST = 0.2
_LEAST_SHIFT = 1e-3
_REGISTERED_BYTES = 2**23


class Corrected(Derived):
    """A `Stack` of corrected float32 frames, made by `correct`.

    Attributes
    ----------
    shifts : (N, 2) float32 or None
        How far the scene in each frame lay below and right of the first frame's, in pixels.
    black_level : float
        The mean of what is subtracted.
    dark_variance : float or None
        The variance in time of the dark frames, if there are several.
    """

    shifts: NDArray[np.float32] | None
    black_level: float
    dark_variance: float | None
    _owned: ExitStack

    def close(self) -> None:
        """Close the file too, if `correct` was given its path."""
        super().close()
        self._owned.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_owned": ExitStack()}


def correct(
    stack: StackLike,
    *,
    dark: Any = None,
    flat: Any = None,
    static: tuple[slice, slice] | None = None,
    roi: tuple[slice, slice] | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Corrected:
    """Correct a recording for its sensor and for camera shake, for any function to take.

    Each frame becomes (frame − dark)·mean(flat − dark)/(flat − dark), and is then moved back to
    where the first one lay, with a Lanczos kernel. Only the shifts are found now. Frames are
    corrected as they are read, on the device of the function that reads them.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    dark : number, (H, W), (n, H, W) or path, optional
        The black level, or frames taken without light, which are averaged. Values below it become
        zero. By default it is the black level in the file's header, so 0 leaves that in.
    flat : (H, W), (n, H, W) or path, optional
        Frames of even light. Pixels that get under 1% of the mean become NaN.
    static : (slice, slice), optional
        The rows and columns of something that does not change, such as the sample's holder, in
        which to measure the shake. Pixels that a frame did not see are NaN in it.
    roi : (slice, slice), optional
        The rows and columns to keep. They are cut out last, so `static` may lie outside them.
    device, memory, progress
        As in `kinestack.pca.fit`, for averaging and for finding the shifts.

    Returns
    -------
    Corrected
        A `Stack` of float32 frames in grey levels, with the shape of `stack` or of `roi`.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.speckle.correct(np.uint8([[[30, 30]]]), dark=10, flat=np.uint8([[20, 40]]))[0].round(1)
    array([[40. , 13.3]], dtype=float32)

    References
    ----------
    - C. E. Duchon, "Lanczos filtering in one and two dimensions", Journal of Applied Meteorology
      18, 1016–1022 (1979).
    """
    if isinstance(stack, Derived):
        raise InputError("the stack is corrected already; give all corrections in one call")
    if getattr(dark, "shape", None) == ():
        dark = float(dark)  # Such as the mean of a CuPy array.
    roi, static = checked_region(roi, "roi"), checked_region(static, "static")
    with ExitStack() as owned, running(device, memory, progress, stack) as context:
        # The corrected stack outlives this call, and keeps the file open.
        stack = inputs.accepted(replace(context, cleanup=owned), stack)
        source = Source(context, stack, raw=True)
        if dark is None and source.stack is not None:
            dark = source.stack.remaining_black_level or None
        sensor, dark_variance, notes = _sensor(source, dark, flat)
        transform = _Correction(source.dtype, sensor, -math.inf if dark is None else 0.0)
        shifts = None
        if static is not None:
            shifts, found = _shake(
                context, Derived(source.data, transform, _region(source, static))
            )
            transform, notes = transform.steadied(shifts), [*notes, *found]
            if np.isnan(sensor).any():
                notes.append(
                    f"Resampling loses {TAPS}×{TAPS} pixels or more around each one left out."
                )
        corrected = Corrected(source.data, transform, roi)
        corrected.shifts, corrected._owned = shifts, owned.pop_all()
    corrected.dark_variance = dark_variance
    known = np.isfinite(sensor[0])
    corrected.black_level = float(sensor[0].sum(where=known, dtype=float) / max(1, known.sum()))
    corrected.reading_notes += tuple(notes)
    given = {"dark": dark, "flat": flat}
    corrected.selection |= {k: _recorded(v) for k, v in given.items() if v is not None}
    if static is not None:
        corrected.selection["static"] = Options(roi=static).as_json()["roi"]
    return corrected


@dataclass(frozen=True, eq=False)
class _Correction(Transform):
    raw_type: np.dtype[Any]
    sensor: NDArray[np.float32]
    """The dark frame and the gain."""
    floor: float
    offsets: NDArray[np.int32] | None = None
    weights: NDArray[np.float32] | None = None
    halo: int = 0
    pixel_bytes: int = 0

    def steadied(self, shifts: NDArray[np.float32]) -> Self:
        """The correction that also undoes `shifts`.

        It interpolates by Lanczos' kernel. A bilinear one would blur each frame by an amount that
        depends on its shift, and that would pass for activity.
        """
        offsets = np.floor(shifts).astype(np.int32)
        distance = np.arange(TAPS) - BEFORE - (shifts - offsets)[..., None].astype(float)
        weights = (np.sinc(distance) * np.sinc(distance / MARGIN)).round(12)
        weights = (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
        halo = int(np.abs(offsets).max()) + MARGIN
        return replace(self, offsets=offsets, weights=weights, halo=halo, pixel_bytes=9)

    def cropped(self, rows: slice, columns: slice) -> Self:
        return replace(self, sensor=np.ascontiguousarray(self.sensor[:, rows, columns]))

    def __call__(
        self, raw: Array, frames: range, held: range, rows: range, out: Array, work: Workspace
    ) -> None:
        launch, (count, height, width) = work.device.launch, out.shape
        light = out if self.offsets is None else work.scratch("light", raw.shape, np.float32)
        sensor = work.constant(self.sensor), held.start, self.floor
        launch(corrections.calibrate, count * len(held), width, raw, *sensor, light)
        if self.offsets is None or self.weights is None:
            return
        moves = [
            work.xp.ascontiguousarray(work.constant(table)[as_slice(frames)])
            for table in (self.offsets, self.weights)
        ]
        moved = work.scratch("moved", (count, height, width + 2 * MARGIN), np.float32)
        first = rows.start - held.start
        launch(corrections.shift_rows, count * height, width, light, *moves, first, moved)
        launch(corrections.shift_columns, count * height, width, moved, *moves, out)


def _sensor(
    source: Source, dark: Any, flat: Any
) -> tuple[NDArray[np.float32], float | None, list[str]]:
    """The dark frame and the gain, the dark frames' variance, and what to say about them."""
    variance = None
    sensor, notes = np.zeros((2, *source.shape[1:]), np.float32), []
    sensor[1] = 1
    if isinstance(dark, Real):
        if not math.isfinite(dark):
            raise InputError(f"dark is {dark}; give the black level in grey levels")
        sensor[0] = dark
    elif dark is not None:
        sensor[0], variance = _mean_frame(source, dark, "dark")
        if unknown := np.count_nonzero(~np.isfinite(sensor[0])):
            notes.append(
                f"The dark frame has no value at {unknown:,} of the pixels, which are left out."
            )
            sensor[0, np.isinf(sensor[0])] = np.nan
    if dark is not None:
        # A camera's first frame may be blank, so it is not judged alone.
        count = source.frame_count
        frames = (backend.to_host(source.data[k]) for k in (0, count // 2, count - 1))
        if all(not (f > sensor[0]).any() and (f < sensor[0]).any() for f in frames):
            raise InputError(
                "dark is brighter than all of the recording, so no light would be left; give "
                "frames taken without light, at the recording's exposure and bit depth"
            )
    if flat is not None:
        response = _mean_frame(source, flat, "flat")[0] - sensor[0]
        known = np.isfinite(response)
        mean = response.mean(where=known, dtype=float) if known.any() else 0
        if not mean > 0:
            raise InputError("flat is no brighter than dark; give frames of an evenly lit surface")
        alive = known & (response > _DEAD * mean)
        sensor[1] = mean / np.where(alive, response, np.nan)
        if not alive.all():
            notes.append(
                f"The flat field has no light at {np.count_nonzero(~alive):,} of the pixels, "
                "which are left out."
            )
    if source.excluded is not None:
        sensor[1, source.excluded] = np.nan
    return sensor, variance, notes


class _Sum(FrameStep):
    stage = "calibration frame"
    frame_bytes = 0

    def __init__(self, pixels: int) -> None:
        self.result_bytes = 8 * pixels

    def __call__(self, frames: Array, work: Workspace) -> Array:
        return frames.sum(axis=0, dtype=np.float64)


def _mean_frame(source: Source, given: Any, name: str) -> tuple[NDArray[Any], float | None]:
    """A picture or a recording's mean, cut to the pixels of `source`, and its variance in time."""
    stack = source.stack
    with ExitStack() as opened:
        if isinstance(given, str | os.PathLike):
            channel = None if stack is None else stack.selection.get("channel")
            if is_picture(given):
                given = io.read_image(given, channel=channel)
            else:
                given = opened.enter_context(io.open(given, channel=channel))
        if isinstance(given, list | tuple) and not is_path(given):
            given = np.asarray(given)
        if len(getattr(given, "shape", (0, 0))) not in (2, 3):
            raise InputError(f"{name} has the shape {given.shape}; give a frame or a stack")
        # The black level in these frames is part of what they measure.
        frames = Source(source.context, given, raw=True, picture=True)
        size = frames.shape[1:]
        if size not in (source.shape[1:], stack is not None and stack.frame_shape):
            raise InputError(
                f"{name} has frames of {size[0]}×{size[1]}, but the recording has "
                f"{source.shape[1]}×{source.shape[2]}; record both with the same camera settings"
            )
        total = sum(part for _, part in map_frames(frames, _Sum(math.prod(size))))
        count, variance = frames.frame_count, None
        mean: NDArray[Any] = backend.to_host(total) / count
        if count > 1:
            away = backend.to_host(frames.data[count // 2]) - mean
            variance = float(np.nan_to_num(away, posinf=0, neginf=0).var()) * count / (count - 1)
    return mean if stack is None or size == source.shape[1:] else mean[stack.roi], variance


def _region(source: Source, static: tuple[slice, slice]) -> tuple[slice, slice]:
    rows, columns = Options(roi=static).window(*source.shape[1:])
    if min(len(rows), len(columns)) < registration.SMALLEST_SIDE or rows.step * columns.step > 1:
        raise InputError(
            f"the static region has {len(rows)}×{len(columns)} pixels; give at least "
            f"{registration.SMALLEST_SIDE} adjacent rows and columns"
        )
    return static


class _Registration(FrameStep):
    stage = "camera shake"
    result_bytes = 12

    def __init__(self, reference: Array) -> None:
        self.reference = reference
        self.frame_bytes = registration.PIXEL_BYTES * reference.size
        # Each batch takes some two hundred array operations, whatever its size.
        self.least_batch = max(1, _REGISTERED_BYTES // self.frame_bytes)

    def __call__(self, frames: Array, work: Workspace) -> Array:
        return registration.shifts_between(work.device, self.reference, frames)


def _shake(context: Context, region: Derived) -> tuple[NDArray[np.float32], list[str]]:
    """The shift of each frame of a static region against the first."""
    source = Source(context, region)
    step = _Registration(source.read(0, 1))
    found = backend.to_host(context.xp.concatenate([part for _, part in map_frames(source, step)]))
    shifts, good = found[:, :2], found[:, 2] >= _LEAST_CORRELATION
    lost = np.flatnonzero(~good)
    if len(lost) > _MOST_LOST * len(good):
        raise InputError(
            f"the static region looks like its first frame in only {good.sum()} of {len(good)} "
            "frames; choose one with a fixed pattern, at least four times as wide as the shake, "
            "and start at a sharp frame"
        )
    for axis in shifts.T:
        axis[lost] = np.interp(lost, np.flatnonzero(good), axis[good])
    # Rounding must not turn a still frame into an interpolated one.
    shifts = np.where(np.abs(shifts) < _LEAST_SHIFT, np.float32(0), shifts)
    notes = [f"Camera shake of up to {np.hypot(*shifts.T).max():.2f} pixels was removed."]
    if len(lost):
        notes.append(
            f"The static region was not recognised in frames {listing([str(k) for k in lost])}; "
            "their shifts are interpolated."
        )
    return shifts, notes


def _recorded(value: Any) -> Any:
    """How a result records a dark frame or a flat field."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Real):
        return float(value)
    return value.source if isinstance(value, io.Stack) else "given"
