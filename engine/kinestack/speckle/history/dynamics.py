"""A recording's time history and time scales, all from one reading of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.choices import DeviceName, FieldModel
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress, Source, StackLike, map_tiles, running
from kinestack.execution.resampling import UnevenError
from kinestack.pca.moments import check_size
from kinestack.pca.pixels import Mask, mask_name, select
from kinestack.quality.checks import Checks
from kinestack.quality.inspection import inspect
from kinestack.quality.screening import SPECKLE, screened
from kinestack.results import Result
from kinestack.speckle.history import thsp
from kinestack.speckle.history.cooccurrence import Cooccurrence, count_steps
from kinestack.speckle.history.filter_bands import checked_edges, powers
from kinestack.speckle.history.structure_function import (
    FEWEST_FRAMES,
    Structure,
    checked_lags,
    decay_times,
    ladder,
)
from kinestack.speckle.history.verbs import BANDS, BINS
from kinestack.speckle.lsci.correlation_time import check_model
from kinestack.speckle.options import MODEL
from kinestack.verbs.shared import SEED


@dataclass(frozen=True, eq=False, repr=False)
class Dynamics(Result, kind="speckle.Dynamics"):
    """What the histories of a recording's pixels say about its activity.

    Attributes
    ----------
    points : (points, 2) int64
        The rows and columns of the pixels in `history`.
    history : (points, N)
        Their grey levels through time.
    cooccurrence : Cooccurrence
        Of `history`.
    correlation : dict of (N//2 + 1,) float64
        The ``pearson`` and ``cosine`` curves of `history`, by lag; empty for a single point, or
        if the frames are too many for the budget.
    lags, structure : (lags,) int32 and (lags, H, W)
        The structure function, in squared grey levels.
    edges, bands : (bands + 1,) float64 and (bands, H, W)
        The power in each band, in squared grey levels. Edges are in Hz, or cycles per frame.
    correlation_time : (H, W) or None
        As `autocorrelation_time` gives it; None for fewer than 16 frames.
    mask : (H, W) bool or None
        The pixels used; None if that is all of them.
    saturated : (H, W) bool or None
        The pixels with a quarter of the samples saturated; None if there is none.
    fps : float or None
        The frames per second, if they are known.
    notes : tuple of str
        What a reader should know about the recording and the result.
    checks : Checks or None
        The quality of the recording, if it was asked for.
    lower_bound : (H, W) or None
        Where the record is too short for a correlation time, a time that it exceeds; else NaN.
    """

    points: NDArray[Any]
    history: NDArray[Any]
    cooccurrence: Cooccurrence
    correlation: dict[str, NDArray[Any]]
    lags: NDArray[Any]
    structure: NDArray[Any]
    edges: NDArray[Any]
    bands: NDArray[Any]
    correlation_time: NDArray[Any] | None
    mask: NDArray[Any] | None
    saturated: NDArray[Any] | None
    fps: float | None
    notes: tuple[str, ...]
    checks: Checks | None = None
    lower_bound: NDArray[Any] | None = None

    def __repr__(self) -> str:
        points, frames = self.history.shape
        return (
            f"Dynamics({points} points of {frames} frames; {len(self.lags)} lags, "
            f"{len(self.bands)} bands)"
        )


def dynamics(
    stack: StackLike,
    fps: float | None = None,
    *,
    row: int | None = None,
    column: int | None = None,
    points: int | Array | None = None,
    seed: int = SEED.default,
    bins: int | None = None,
    lags: Iterable[int] | None = None,
    bands: int | Iterable[float] = BANDS.default,
    model: FieldModel = MODEL.default,
    mask: Mask = None,
    saturation_level: float | None = None,
    checks: bool = False,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Dynamics:
    """Measure a recording's time history, and map its time scales.

    This runs `time_history`, `cooccurrence`, `correlation_curve`, `structure_function`,
    `band_power` and `autocorrelation_time`, as the command ``kinestack history`` does.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    fps : float, optional
        The camera's frames per second, whichever frames are selected. By default it is the file's.
    row, column, points, seed, mask
        As in `time_history`, except that saturated pixels are not drawn.
    bins : int, optional
        As in `cooccurrence`.
    lags : sequence of int, optional
        The lags of the structure function in frames. By default they grow by √2 up to half the
        recording.
    bands : int or sequence of float
        As in `band_power`.
    model : "exponential" or "gaussian"
        The correlation of the light's field: exp(−t/τ), as for diffusion or multiple scattering, or
        exp(−t²/τ²), as for ordered flow.
    saturation_level : float, optional
        The raw value at which the sensor clips. By default it is found from the data.
    checks : bool
        Whether to run all checks of the recording, which takes one more pass over it. Otherwise
        only saturation is checked.
    screen : bool
        Whether to leave out or repair bad pixels and bad frames.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Dynamics
        The results of all six functions.

    Examples
    --------
    >>> import kinestack as ks
    >>> found = ks.speckle.dynamics(ks.simulate.drying_coin((32, 32, 40)).stack, row=16, bands=4)
    >>> found.history.shape, found.bands.shape
    ((40, 32), (4, 32, 40))

    References
    ----------
    - R. Arizaga, M. Trivi and H. Rabal, "Speckle time evolution characterization by the
      co-occurrence matrix analysis", Optics and Laser Technology 31, 163–169 (1999).
    - Z. Xu, C. Joenathan and B. M. Khorana, "Temporal and spatial properties of the time-varying
      speckles of botanical specimens", Optical Engineering 34 (1995).
    - G. H. Sendra, R. Arizaga, H. Rabal and M. Trivi, "Decomposition of biospeckle images in
      temporary spectral bands", Optics Letters 30, 1641–1643 (2005).
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=2, fps=fps, laser=True)
        source = screened(source, SPECKLE, screen, mask)
        frames, rate, deliver = source.frame_count, source.time_axis.fps, context.deliver
        steps = ladder(frames // 2) if lags is None else checked_lags(lags, source)
        edges, gaussian = checked_edges(bands, rate), check_model(model)
        bins = BINS.checked(bins)
        pixels = select(mask, source)
        saturated, left, clipping, quality, _ = inspect(
            source, pixels, saturation_level, rate, checks
        )
        drawn, among = row is None and column is None and not np.iterable(points), pixels
        if drawn and saturated is not None and np.count_nonzero(saturated) < pixels.count:
            among = replace(
                pixels, mask=~saturated & (True if pixels.mask is None else pixels.mask)
            )
        chosen = thsp.choose_points(among, row, column, points, seed)

        history, curves = thsp.gather(source, chosen), {}
        notes = (*source.notes, *pixels.notes, *clipping)
        try:
            check_size(source)
        except InputError as error:
            notes += (f"There are no correlation curves: {error}.",)
        else:
            if len(chosen) > 1:
                few = Source(context, history.T[:, None])
                few.time_axis = source.time_axis
                curves = thsp.correlations(few, select(None, few), None)
        counted = count_steps(context, history, bins)
        structure = deliver(map_tiles(source, Structure(source, left, steps), left.places))
        try:
            power = powers(source, left, edges)
        except UnevenError as error:
            notes += (f"There is no power in bands: {error}.",)
            power = np.full((len(edges) - 1, *pixels.shape), np.nan, np.float32)
        times = bound = None
        if frames >= FEWEST_FRAMES:
            times, bound = map(deliver, decay_times(source, left, gaussian, rate))

        line = {"row": row, "column": column}
        recorded = {name: int(index) for name, index in line.items() if index is not None}
        if drawn:
            recorded = {"points": len(chosen), "seed": int(seed)}
        made = source.provenance(
            **recorded,
            bins=bins,
            model=model,
            fps=source.time_axis.capture_fps,
            mask=mask_name(mask),
        )
        made["exhibits"] = source.exhibits()
        return Dynamics(
            points=deliver(chosen),
            history=deliver(history),
            cooccurrence=Cooccurrence(**counted, **made),
            correlation={kind: deliver(curve) for kind, curve in curves.items()},
            lags=deliver(steps),
            structure=structure,
            edges=deliver(edges),
            bands=deliver(power),
            correlation_time=times,
            mask=None if pixels.mask is None else deliver(pixels.mask),
            saturated=None if saturated is None else deliver(saturated),
            fps=rate,
            notes=notes,
            checks=quality,
            lower_bound=bound,
            **made,
        )
