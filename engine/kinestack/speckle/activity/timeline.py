"""Activity over time: descriptors in sliding windows, as maps and as a curve for each region."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.choices import Descriptors, DeviceName
from kinestack.errors import InputError
from kinestack.execution import (
    Memory,
    Progress,
    ReduceStep,
    Source,
    StackLike,
    Tile,
    Workspace,
    map_tiles,
    reduce_tiles,
    running,
)
from kinestack.execution.threads import in_order
from kinestack.pca.pixels import Mask, ValidPixels, mask_name, select
from kinestack.quality.checks import Checks
from kinestack.quality.inspection import inspect
from kinestack.quality.screening import SPECKLE, screened, within_sound_frames
from kinestack.results import Result
from kinestack.speckle import regions as averaging
from kinestack.speckle.activity.noise_shares import NoiseShares
from kinestack.speckle.activity.verbs import MAPS, NAMES, default_window
from kinestack.speckle.descriptors.decorrelation import (
    Camera,
    Lags,
    decorrelation_maps,
    fewest_resolved,
)
from kinestack.speckle.descriptors.meanings import VARIANCE_OF
from kinestack.speckle.descriptors.request import Request
from kinestack.speckle.descriptors.windows import InWindows, Measures, Windows
from kinestack.speckle.lsci.spatial import Box
from kinestack.speckle.noise import Noise
from kinestack.speckle.options import (
    DECORRELATION,
    LASCA_WINDOW,
    MHI_THRESHOLD,
    PTD_POWER,
    WGD_WEIGHTS,
)
from kinestack.speckle.regions import Regions, RegionsLike


@dataclass(frozen=True, eq=False, repr=False)
class Timeline(Result, kind="speckle.Timeline"):
    """Activity in windows that slide along a recording.

    Attributes
    ----------
    times : (windows,) float64
        The middle of each window, in seconds from the first frame; without a rate, in frames.
    starts : (windows,) int64
        The first frame of each.
    curves : dict of (windows, regions) float64
        For each descriptor, the mean of its map over each region's finite, unsaturated pixels.
    maps : dict of (windows, H, W)
        For each descriptor, a movie of its maps; empty if they were not kept.
    regions : Regions
        The regions, in the order of the curves' columns.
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
    noise : Noise or None
        The camera's noise. None in a file that was saved without it.
    noise_shares : dict of (windows, regions) float64
        How much of the variance that each classic descriptor measures is noise, from a sample of
        the pixels and windows. If ``noise.is_bound``, these are upper bounds.
    """

    times: NDArray[Any]
    starts: NDArray[Any]
    curves: dict[str, NDArray[Any]]
    maps: dict[str, NDArray[Any]]
    regions: Regions
    mask: NDArray[Any] | None
    saturated: NDArray[Any] | None
    fps: float | None
    notes: tuple[str, ...]
    checks: Checks | None = None
    noise: Noise | None = None
    noise_shares: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return (
            f"Timeline({len(self.times)} windows of {self.parameters['window']} frames; "
            f"{', '.join(self.curves)}; regions: {', '.join(self.regions.names)})"
        )


def over_time(
    stack: StackLike,
    names: Descriptors = NAMES.default,
    *,
    window: int | None = None,
    step: int | None = None,
    regions: RegionsLike = None,
    maps: bool = MAPS.default,
    fps: float | None = None,
    mask: Mask = None,
    wgd_weights: Sequence[float] = WGD_WEIGHTS.default,
    lasca_window: int = LASCA_WINDOW.default,
    ptd_power: float = PTD_POWER.default,
    mhi_threshold: float = MHI_THRESHOLD.default,
    gain: float | None = None,
    saturation_level: float | None = None,
    checks: bool = False,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Timeline:
    """Follow descriptors through a recording, as for drying or germination.

    A window slides along the recording, and its map is what `describe` gives for its frames. Except
    for ``gd`` and ``decorrelation``, a long window costs no more than a short one. A sample that is
    not finite spoils only the windows that hold it.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    names : str or sequence of str
        The descriptors, as `describe` defines them.
    window : int, optional
        The frames in a window. By default it is a tenth of the stack.
    step : int, optional
        The frames from one window to the next. By default it is half a window.
    regions : optional
        The parts of the frame to measure in: rectangles such as ``np.s_[10:60, 20:90]``, in a list
        or by name; boolean images by name; an (H, W) image of whole labels, where 0 is no region;
        the result of `segment`; or the path of a label picture or of Fiji's selections.
    maps : bool
        Whether to keep each window's maps. The curves of most descriptors need no memory for them.
    fps : float, optional
        The camera's frames per second, whichever frames are selected. By default it is the file's.
    mask, wgd_weights, lasca_window, ptd_power, mhi_threshold, gain
        As in `describe`.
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
    Timeline
        Its ``curves[name]`` are (windows, regions), and its ``maps[name]`` are (windows, H, W).
        Without `regions`, the whole frame is one region.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> stack = np.uint8([0, 8, 0, 4, 2, 2, 2]).reshape(7, 1, 1)
    >>> ks.speckle.over_time(stack, "avd", window=3, step=2).curves["avd"].ravel()
    array([8., 3., 0.])

    References
    ----------
    - R. A. Braga and others, "Evaluation of activity through dynamic laser speckle using the
      absolute value of the differences", Optics Communications 284, 646–650 (2011).
    - R. Arizaga, M. Trivi and H. Rabal, "Speckle time evolution characterization by the
      co-occurrence matrix analysis", Optics and Laser Technology 31, 163–169 (1999).
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=2, fps=fps, laser=True)
        request = Request.checked(source, names, locals())
        source = screened(source, SPECKLE, screen, mask)
        frames = source.frame_count
        if not (wanted := request.descriptors):
            raise InputError("no descriptor is named; give one, such as avd")
        window = default_window(frames) if window is None else window
        window = within_sound_frames(window, source)
        length = Windows.checked(frames, "window", window, 1, 2).length
        windows = Windows.checked(
            frames, "window", length, length // 2 if step is None else step, 2
        )
        rate = source.time_axis.fps
        pixels = select(mask, source, gaps=True)
        request.check_values(pixels)
        parts = Regions.checked(regions, pixels)
        camera = Camera(source, pixels, request.gain)
        shares = NoiseShares(source, pixels, parts, windows)
        saturated, left, clipping, quality, _ = inspect(
            source, pixels, saturation_level, rate, checks
        )

        real = source.real_for_maps(pixels.real)
        lags = Lags(source.time_axis, windows, real) if DECORRELATION in wanted else None
        each = _InWindows(source, Measures(source, request.classic, windows, real, request), lags)
        movies = {}
        is_mapped = maps or lags is not None or "lasca" in wanted
        images = map_tiles(source, each, left.places) if is_mapped else None
        parts = parts.without(saturated)  # A GPU is at work on the maps meanwhile.
        if images is not None:
            classic = images[: each.classic_outputs].reshape(-1, windows.number, *pixels.shape)
            movies = dict(zip(request.classic, classic, strict=True))
            if lags is not None:
                moments = images[each.classic_outputs :]
                movies[DECORRELATION] = decorrelation_maps(context, moments, lags, camera)
            movies = {name: movies[name] for name in wanted}
            sums = _finish(source, movies, pixels, parts, request.lasca_window)
        else:
            inside = np.flatnonzero(parts.cells >= 0).astype(np.int32)
            places = None if len(inside) == parts.cells.size else inside
            sums = reduce_tiles(source, _Curves(each, parts), places)
        shares.start()
        sums = context.later(sums)()[0]
        by_variance = shares.of(camera.noise)
        noisy = {name: by_variance[VARIANCE_OF[name]] for name in wanted if name in VARIANCE_OF}
        of_noise = camera.noise.notes(float(np.nan_to_num(by_variance["step"]).mean()))
        means = parts.means(sums).reshape(len(wanted), windows.number, -1)
        if lags is not None:
            row = wanted.index(DECORRELATION)
            counts = parts.counts(sums).reshape(means.shape)[row]
            means[row, counts < fewest_resolved(parts.pixels, windows.length, camera)] = np.nan
        starts = source.frame_numbers[windows.starts]
        arrays = windows.times(source.time_axis), starts, means, pixels.mask, saturated
        times, starts, curves, mask_used, saturated, *delivered = context.deliver_all(
            [*arrays, *noisy.values()]
        )

        recorded = {"window": windows.length, "step": windows.step, **request.recorded}
        del recorded["lasca_frame"]
        return Timeline(
            times=times,
            starts=starts,
            curves=dict(zip(wanted, curves, strict=True)),
            maps={name: context.deliver(movie) for name, movie in movies.items() if maps},
            regions=parts,
            mask=mask_used,
            saturated=saturated,
            fps=rate,
            notes=(*source.notes, *pixels.notes, *clipping, *parts.notes, *of_noise),
            checks=quality,
            noise=camera.noise,
            noise_shares=dict(zip(noisy, delivered, strict=True)),
            exhibits=source.exhibits(),
            **source.provenance(**recorded, fps=source.time_axis.capture_fps, mask=mask_name(mask)),
        )


class _InWindows(InWindows):
    """The classic descriptors' maps, and after them the moments that decorrelation needs."""

    def __init__(self, source: Source, measures: Measures, lags: Lags | None) -> None:
        super().__init__(source, measures)
        self.lags, self.classic_outputs = lags, self.outputs
        if lags is not None:
            self.outputs += lags.outputs
            self.pixel_bytes += lags.pixel_bytes + self.classic_outputs * self.dtype.itemsize

    def __call__(self, tile: Tile) -> Array:
        if self.lags is None:
            return super().__call__(tile)
        out = tile.rows("all maps", self.outputs, self.dtype)
        if self.classic_outputs:
            out[: self.classic_outputs] = super().__call__(tile)
        self.lags(tile, out, self.classic_outputs)
        return out


class _Curves(ReduceStep):
    """Sums each tile's maps by cell while they are in the cache."""

    def __init__(self, each: InWindows, regions: Regions) -> None:
        self.each, self.regions, self.stage = each, regions, each.stage
        self.cells = regions.cells.ravel()
        self.pixel_bytes = each.pixel_bytes + 12
        self.fixed_bytes = 48 * each.outputs * regions.members.shape[1] + self.cells.nbytes

    def start(self, xp: Any) -> Array:
        return self.regions.no_sums(xp, self.each.outputs)

    def add(self, tile: Tile, total: Array) -> None:
        cells = tile.constant(self.cells)[tile.places]
        cells.reshape(-1)[tile.count :] = -1
        averaging.add(tile.device, self.each(tile), cells, total)


def _finish(
    source: Source, movies: dict[str, Array], pixels: ValidPixels, regions: Regions, side: int
) -> Array:
    """Turn the frames of ``lasca`` into contrasts, and sum all maps by cell."""
    context, device, first = source.context, source.context.device, next(iter(movies.values()))
    box = Box(context, pixels, first.dtype, side) if "lasca" in movies else None
    room = min(8 * device.tile_bytes, context.budget // (4 * device.threads))
    batch = max(1, min(room // first[0].nbytes, -(-len(first) // device.threads)))
    sums = regions.no_sums(context.xp, len(movies) * len(first))
    by_name = dict(zip(movies, sums.reshape(len(movies), len(first), -1, 2), strict=True))
    cells = device.put(regions.cells)

    def finish(item: tuple[str, slice]) -> None:
        name, part = item
        images = device.put(movies[name][part])
        if box is not None and name == "lasca":
            frames, images = images, device.empty(images.shape, images.dtype)
            box(Workspace(device), frames, images)
            backend.assign(movies[name], part, images)
        averaging.add(device, images, cells, by_name[name][part])

    items = [(name, slice(k, k + batch)) for name in movies for k in range(0, len(first), batch)]
    threads = device.threads if first.nbytes > device.tile_bytes else 1
    for done, _ in enumerate(in_order(finish, items, threads), 1):
        host.release(first)
        context.report("curves", done, len(items))
    return sums
