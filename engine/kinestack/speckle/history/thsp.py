"""Time histories of the speckle pattern (THSP), and how alike its frames stay over time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import Correlation, DeviceName
from kinestack.errors import InputError, whole
from kinestack.execution import (
    FrameStep,
    Memory,
    Progress,
    Source,
    StackLike,
    Workspace,
    map_frames,
    running,
)
from kinestack.pca.moments import check_size, moments
from kinestack.pca.pixels import Mask, ValidPixels, given, select
from kinestack.speckle.history.cooccurrence import checked_history

KINDS = ("pearson", "cosine")
DEFAULT_POINTS = 1000


def time_history(
    stack: StackLike,
    *,
    row: int | None = None,
    column: int | None = None,
    points: int | Array | None = None,
    seed: int = 0,
    mask: Mask = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Return the time history of the speckle pattern (THSP): some pixels' values through time.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    row, column : int, optional
        A row or a column of the frame, counted from 0. Give only one of `row`, `column` and
        `points`.
    points : int or (points, 2) int, optional
        How many different pixels to draw at random, or their (row, column) pairs. By default 1,000
        are drawn, or all if there are fewer.
    seed : int
        The same seed draws the same pixels.
    mask : (H, W) bool, "auto" or None
        The pixels to use. The others are dropped from a row or a column, and are never drawn.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    (points, N) array
        The grey levels, in the stack's type.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.speckle.time_history(np.arange(12, dtype=np.uint8).reshape(3, 2, 2), row=1)
    array([[ 2,  6, 10],
           [ 3,  7, 11]], dtype=uint8)

    References
    ----------
    - Z. Xu, C. Joenathan and B. M. Khorana, "Temporal and spatial properties of the time-varying
      speckles of botanical specimens", Optical Engineering 34 (1995).
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, laser=True)
        chosen = choose_points(given(mask, source), row, column, points, seed)
        return context.deliver(gather(source, chosen))


def correlation_curve(
    data: StackLike,
    kind: Correlation = "pearson",
    *,
    reference: int | None = None,
    mask: Mask = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Return the correlation, across the pixels, between frames that lie ever further apart.

    Parameters
    ----------
    data : (N, H, W) or (points, N)
        A recording, or a history from `time_history`.
    kind : "pearson" or "cosine"
        Pearson's correlation takes each frame's mean off, and the cosine does not.
    reference : int, optional
        A frame to correlate each of the N frames with. By default the curve is for the lags 0 to
        N//2, each averaged over the first N//2 frames.
    mask : (H, W) bool, "auto" or None
        The pixels of a recording to use. One that is not finite in some frame is left out.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    (N//2 + 1,) float64, or (N,) with a reference
        From −1 to 1. Pairs with a frame that is uniform, or for ``"cosine"`` black, are left out,
        and a value with no pair left is NaN.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.speckle.correlation_curve(np.uint8([[1, 2, 1, 2], [2, 1, 2, 1]])).round(6)
    array([ 1., -1.,  1.])

    References
    ----------
    - Z. Xu, C. Joenathan and B. M. Khorana, "Temporal and spatial properties of the time-varying
      speckles of botanical specimens", Optical Engineering 34 (1995).
    """
    if kind not in KINDS:
        raise InputError(f"kind is {kind!r}; give {' or '.join(KINDS)}")
    with running(device, memory, progress, data) as context:
        if getattr(data, "ndim", 3) == 2:
            data = checked_history(data).T[:, None]
        source = Source(context, data, least_frames=2, laser=True)
        if reference is not None:
            reference = whole("reference", reference, 0, source.frame_count - 1)
        check_size(source)
        return context.deliver(correlations(source, select(mask, source), reference)[kind])


def correlations(source: Source, pixels: ValidPixels, reference: int | None) -> dict[str, Array]:
    """Both kinds of curve, on the host."""
    means, covariance = (backend.to_host(array) for array in moments(source, pixels))
    half, curves = source.frame_count // 2, {}
    first = np.arange(half)[None] if reference is None else np.array([[reference]])
    second = np.arange(half + 1)[:, None] + first
    second = second if reference is None else np.arange(len(means))[:, None]
    missing = np.zeros(second.shape, bool)
    if reference is None and not source.time_axis.is_even:
        second[...] = -1
        for lag, row in enumerate(second):
            earlier, later = source.time_axis.pairs(lag)
            row[earlier[earlier < half]] = later[earlier < half]
        missing = second < 0
    scale = (pixels.count - 1) / pixels.count
    for kind, level in zip(KINDS, (0 * means, means), strict=True):
        power = covariance.diagonal() * scale + level**2
        size = np.sqrt(np.where(power > (1e-12 * means) ** 2, power, np.nan))
        pairs = covariance[first, second] * scale + level[first] * level[second]
        pairs[missing] = np.nan
        pairs = (pairs / size[first] / size[second]).clip(-1, 1)
        known = np.isfinite(pairs).sum(axis=1)
        curves[kind] = np.nansum(pairs, axis=1) / np.where(known, known, np.nan)
    return curves


def choose_points(
    pixels: ValidPixels, row: int | None, column: int | None, points: Any, seed: int
) -> NDArray[np.int64]:
    """(points, 2) rows and columns."""
    (height, width), keep = pixels.shape, pixels.mask
    if sum(choice is not None for choice in (row, column, points)) > 1:
        raise InputError("give only one of row, column and points")
    places: NDArray[Any]
    if row is not None:
        places = whole("row", row, 0, height - 1) * width + np.arange(width)
    elif column is not None:
        places = whole("column", column, 0, width - 1) + width * np.arange(height)
    elif points is None or np.isscalar(points):
        count = min(DEFAULT_POINTS, pixels.count) if points is None else points
        rng = np.random.default_rng(whole("seed", seed, 0))
        places = np.sort(rng.choice(pixels.count, whole("points", count, 1, pixels.count), False))
        places = places if pixels.places is None else pixels.places[places]
    else:
        pairs = np.asarray(backend.to_host(points))
        listed = pairs.ndim == 2 and pairs.shape[1] == 2 and pairs.dtype.kind in "ui"
        if not listed or not ((pairs >= 0) & (pairs < pixels.shape)).all():
            raise InputError(
                f"the points are not whole (row, column) pairs within {height}×{width} pixels; "
                "give such pairs, or how many to draw"
            )
        places = pairs.astype(np.int64) @ (width, 1)
    places = places if keep is None else places[keep.ravel()[places]]
    if not len(places):
        raise InputError("all of the chosen pixels are masked; choose others, or use no mask")
    return np.column_stack(np.divmod(places, width)).astype(np.int64)


def gather(source: Source, points: NDArray[np.int64]) -> Array:
    """The history of `points`, on the device."""
    context, shape = source.context, (len(points), source.frame_count)
    context.require(2 * len(points) * source.history_bytes, "the history", "take fewer points")
    history = context.device.empty(shape, source.given_type)
    for span, values in map_frames(source, _Pick(source, points)):
        history[:, span.start : span.stop] = values.T
    return history


class _Pick(FrameStep):
    stage, frame_bytes, least_batch, thread_samples = "time history", 0, 64, 2**24

    def __init__(self, source: Source, points: NDArray[np.int64]) -> None:
        self.places = points @ (source.shape[2], 1)
        self.result_bytes = len(points) * source.dtype.itemsize

    def __call__(self, frames: Array, work: Workspace) -> Array:
        return frames.reshape(len(frames), -1).take(work.constant(self.places), axis=1)
