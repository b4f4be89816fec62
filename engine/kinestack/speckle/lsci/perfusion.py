"""Laser speckle contrast imaging: motion blurs speckle, so low contrast shows flow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import DeviceName, Edges, FieldModel
from kinestack.errors import InputError
from kinestack.execution import (
    Memory,
    Progress,
    Source,
    StackLike,
    running,
)
from kinestack.pca.pixels import Mask, mask_name
from kinestack.quality.checks import Checks
from kinestack.quality.inspection import grain_width, inspect
from kinestack.quality.screening import SPATIAL_SPECKLE, SPECKLE, screened, within_sound_frames
from kinestack.results import Result
from kinestack.speckle.descriptors.windows import Windows
from kinestack.speckle.lsci.contrast import Setting, batches
from kinestack.speckle.lsci.correlation_time import check_model, flow_index, inverted
from kinestack.speckle.lsci.moving_light import Separation
from kinestack.speckle.lsci.still_light import MovingLight, Optics
from kinestack.speckle.lsci.verbs import BETA, DEPTH, EDGES, EXPOSURE, WINDOW
from kinestack.speckle.noise import Noise
from kinestack.speckle.options import GAIN, MODEL
from kinestack.speckle.regions import Regions, RegionsLike
from kinestack.verbs import checking

_BRIM = 0.05
"""The share of pixels without a correlation time that is worth a note."""
_SHORTEST_IF_SLOW = 0.5
"""The least correlation time, in exposures, of speckle that lasts from frame to frame."""
_SLOW = (
    "The speckle takes several frames to change, so it hardly blurs in one exposure, and its "
    "contrast says little about flow. Its decorrelation (kinestack speckle) and its "
    "autocorrelation time (kinestack history) measure such a sample."
)


@dataclass(frozen=True, eq=False, repr=False)
class Perfusion(Result, kind="speckle.Perfusion"):
    """Speckle contrast and the flow that it shows. Every average is one of K².

    Attributes
    ----------
    maps : dict of (H, W)
        Over the whole recording: the ``contrast`` K as it was measured, the ``flow`` index, with
        an exposure the ``correlation_time`` in seconds, and from two frames on the
        ``still_share`` of the light. Flow is 1/K² of the moving light alone, without noise. Where
        no motion is resolved, it is 1/K² of all light, and the correlation time is NaN.
    curves : dict of (windows, regions) float64
        The same for each window of time, over each region's finite, unsaturated pixels.
    levels : dict of (regions,) float64
        The same for each region over the whole recording, and its ``corrected_k2``: K² without
        noise, and with what a small window loses put back. For a still sample it is β.
    grain : float or None
        The width of a grain in pixels, by which that was done; None if it was not measured.
    times : (windows,) float64
        The middle of each window, in seconds from the first frame; without a rate, in frames.
    starts : (windows,) int64
        The first frame of each.
    regions : Regions
        The regions, in the order of the curves' columns.
    mask : (H, W) bool or None
        The pixels used; None if that is all of them.
    saturated : (H, W) bool or None
        The pixels with a quarter of the samples saturated in their window; None if there is none.
    fps : float or None
        The frames per second, if they are known.
    notes : tuple of str
        What a reader should know about the recording and the result.
    checks : Checks or None
        The quality of the recording, if it was asked for.
    noise : Noise or None
        The camera's noise. It was taken off K² unless it is only a bound.
    beta : float or None
        The β that was used.
    is_calibrated : bool
        Whether β and the black level were given or measured. If not, times are lower bounds.
    is_slow : bool
        Whether the speckle lasts for several frames, so that its contrast does not show its pace.
    """

    maps: dict[str, NDArray[Any]]
    curves: dict[str, NDArray[Any]]
    levels: dict[str, NDArray[Any]]
    grain: float | None
    times: NDArray[Any]
    starts: NDArray[Any]
    regions: Regions
    mask: NDArray[Any] | None
    saturated: NDArray[Any] | None
    fps: float | None
    notes: tuple[str, ...]
    checks: Checks | None = None
    noise: Noise | None = None
    beta: float | None = None
    is_calibrated: bool = True
    is_slow: bool = False

    def __repr__(self) -> str:
        side, depth = self.parameters["window"], self.parameters["depth"]
        return (
            f"Perfusion({len(self.times)} windows of {side}×{side}×{depth}; "
            f"{', '.join(self.maps)}; regions: {', '.join(self.regions.names)})"
        )


@checking(EXPOSURE, BETA, GAIN)
def perfusion(
    stack: StackLike,
    window: int = WINDOW.default,
    depth: int = DEPTH.default,
    *,
    step: int | None = None,
    exposure: float | None = None,
    beta: float | None = BETA.default,
    gain: float | None = GAIN.default,
    model: FieldModel = MODEL.default,
    regions: RegionsLike = None,
    fps: float | None = None,
    saturation_level: float | None = None,
    checks: bool = False,
    edges: Edges = EDGES.default,
    mask: Mask = None,
    out: Any = None,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Perfusion:
    """Map the flow in a recording from its speckle contrast, and follow the flow in regions.

    The camera's noise and the light of still scatterers are taken off first. The contrast of each
    window is not kept, unless `out` is given.

    Parameters
    ----------
    stack, window, depth, edges, mask
        As in `contrast`.
    step : int, optional
        The frames from one window to the next. By default it is `depth`.
    exposure : float, optional
        The camera's exposure in seconds. Without it, there is no map of correlation times.
    beta : float, optional
        β, the corrected K² of a still sample. By default it is that of a still part of the frame,
        if there is one with clearly less contrast than 1, and otherwise 1.
    gain : float, optional
        The camera's electrons per grey level, which refines the estimate of its noise.
    model : "exponential" or "gaussian"
        The correlation of the light's field: exp(−t/τ), as for diffusion or multiple scattering, or
        exp(−t²/τ²), as for ordered flow.
    regions : optional
        The parts of the frame to measure in: rectangles such as ``np.s_[10:60, 20:90]``, in a list
        or by name; boolean images by name; an (H, W) image of whole labels, where 0 is no region;
        the result of `segment`; or the path of a label picture or of Fiji's selections.
    fps : float, optional
        The camera's frames per second, whichever frames are selected. By default it is the file's.
    saturation_level : float, optional
        The raw value at which the sensor clips. By default it is found from the data.
    checks : bool
        As in `over_time`. Flicker and shake matter only if `depth` is above 1.
    out : array-like, optional
        Floats to fill with K for each window, as `contrast` gives it. If bad frames are left out,
        the last windows are NaN.
    screen : bool
        Whether to leave out or repair bad pixels and bad frames.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Perfusion
        Its ``maps`` are (H, W), its ``curves`` (windows, regions) and its ``levels`` (regions,).

    Examples
    --------
    >>> import kinestack as ks
    >>> film = ks.simulate.dynamic_speckle((8, 64, 64), 1e-3, exposure=5e-3, fps=50)
    >>> found = ks.speckle.perfusion(film.stack, exposure=5e-3)
    >>> round(1000 * found.levels["correlation_time"].item(), 1)
    1.0

    References
    ----------
    - J. D. Briers and S. Webster, "Laser speckle contrast analysis (LASCA): a nonscanning,
      full-field technique for monitoring capillary blood flow", Journal of Biomedical Optics 1,
      174–179 (1996).
    - R. Bandyopadhyay and others, "Speckle-visibility spectroscopy: a tool to study time-varying
      dynamics", Review of Scientific Instruments 76, 093110 (2005).
    - P. Zakharov and others, "Dynamic laser speckle imaging of cerebral blood flow", Optics Express
      17, 13904–13917 (2009).
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, fps=fps, picture=True, laser=True)
        step = depth if step is None else step
        if out is not None:
            source.check_output(
                Windows.checked(source.frame_count, "depth", depth, step, 1).number, out
            )
        source = screened(source, SPATIAL_SPECKLE if depth == 1 else SPECKLE, screen, mask)
        depth, rate = within_sound_frames(depth, source), source.time_axis.fps
        gaussian = check_model(model)
        if exposure is not None and exposure * (rate or 0) > 1.001:
            raise InputError(
                f"the exposure of {exposure:g} s is longer than a frame at {rate:g} a second; "
                "give seconds, such as 0.005, or check the frame rate (--fps)"
            )
        setting = Setting.checked(source, window, depth, step, edges, mask)
        pixels, windows = setting.pixels, setting.windows
        parts = Regions.checked(regions, pixels)
        saturated, left, clipping, quality, grain = inspect(
            source, pixels, saturation_level, rate, checks, setting.side, windows.length > 1
        )
        parts, setting = parts.without(saturated), setting._replace(pixels=left)

        xp = context.xp
        total = xp.zeros((2, *pixels.shape))
        sums = parts.no_sums(xp, windows.number)
        for place, (images, squares, by_cell) in batches(source, setting, None, parts):
            total += squares
            sums[place] = by_cell
            if out is not None:
                backend.assign(out, place, images)
        for unused in range(windows.number, 0 if out is None else out.shape[0]):
            backend.assign(out, slice(unused, unused + 1), np.full((1, *pixels.shape), np.nan))
        whole_sums = context.later(sums)

        def derived(square: Array, light: MovingLight) -> dict[str, Array]:
            blur = xp.sqrt(light.square)
            found = {"contrast": xp.sqrt(square), "flow": flow_index(blur)}
            if exposure is not None:
                blur = xp.where(light.is_moving, blur, np.nan)
                times = inverted(context, blur, exposure, optics.beta, gaussian)
                # Speckle that outlasts a frame has lost its contrast to β, and not to blur.
                shortest = _SHORTEST_IF_SLOW * exposure * separation.is_slow
                found["correlation_time"] = xp.where(times < shortest, np.nan, times)
            return found | ({"still_share": light.still_share} if source.frame_count > 1 else {})

        grain = grain or grain_width(source, pixels)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            overall = (total[0] / total[1]).astype(setting.dtype)
            separation = Separation(source, setting, parts, grain, gaussian, beta, gain)
            optics, deliver = separation.optics, context.deliver
            maps = derived(overall, separation.mapped(overall))
            if exposure is not None:
                lit = overall > 0
                untimed = context.later((lit & xp.isnan(maps["correlation_time"])).sum(), lit.sum())

            # The whole recording comes as one more window.
            (sums,) = whole_sums()
            means = parts.means(np.concatenate([sums, sums.sum(axis=0)[None]]))
            light, corrected = separation.in_regions(means)
            means, *sent = context.device.put_all([means, *light])
            series = derived(means, MovingLight(*sent))
        times, starts, mask_used, saturated, corrected, *moved = context.deliver_all(
            [
                windows.times(source.time_axis),
                source.frame_numbers[windows.starts],
                pixels.mask,
                saturated,
                corrected[-1],
                *series.values(),
            ]
        )
        series = dict(zip(series, moved, strict=True))

        recorded: dict[str, Any] = {
            "window": setting.side,
            "depth": int(depth),
            "step": windows.step,
            "gain": gain,
        }
        notes = (*source.notes, *pixels.notes, *clipping, *parts.notes, *_assumed(optics, beta))
        notes += (_SLOW,) * separation.is_slow
        assumed = _uncalibrated(optics, beta, getattr(source.data, "black_level", 0))
        if exposure is not None:
            recorded |= {"exposure": exposure, "beta": optics.beta, "model": model}
            notes += () if separation.is_slow else assumed + _untimed(untimed(), optics.beta)
        return Perfusion(
            maps={name: deliver(values) for name, values in maps.items()},
            curves={name: values[:-1] for name, values in series.items()},
            levels={name: values[-1] for name, values in series.items()}
            | {"corrected_k2": corrected},
            grain=grain,
            times=times,
            starts=starts,
            regions=parts,
            mask=mask_used,
            saturated=saturated,
            fps=rate,
            notes=notes,
            checks=quality,
            noise=optics.noise,
            beta=optics.beta,
            is_calibrated=not assumed,
            is_slow=separation.is_slow,
            exhibits=source.exhibits(),
            **source.provenance(
                **recorded, edges=edges, fps=source.time_axis.capture_fps, mask=mask_name(mask)
            ),
        )


def _assumed(optics: Optics, beta: float | None) -> Iterator[str]:
    """Yield the notes on what could not be measured, and on what a still part has given."""
    if optics.noise.is_bound:
        yield (
            "The grains are too fine and too fast to be told from noise, so that is not taken off "
            "K². In dim light, flow then comes out too low; give the camera's gain (--gain)."
        )
    if optics.black:
        yield (
            f"A part of the frame is still, and shows a black level or stray light of "
            f"{optics.black:.3g} grey levels. That was taken off for all but the contrast. Give it "
            "(--black-level) for recordings that have no still part."
        )
    if beta is None and optics.beta != 1:
        yield f"A part of the frame is still, and its K² of {optics.beta:.3g} was taken for β."


def _uncalibrated(optics: Optics, beta: float | None, black: float) -> tuple[str, ...]:
    """Return a note if τ rests on a `beta` or a `black` level that nothing has given."""
    unknown = {"β (--beta)": beta is None, "the camera's black level (--black-level)": not black}
    names = " or ".join(name for name, is_unknown in unknown.items() if is_unknown)
    note = (
        f"No still part of the frame gives {names}. Correlation times are those of an ideal "
        "camera, and so are lower bounds; their ratios at equal brightness hold."
    )
    return (note,) if names and not optics.has_standard else ()


def _untimed(counts: list[NDArray[Any]], beta: float) -> tuple[str, ...]:
    """`counts` are those of the pixels without a time, and of those with any contrast."""
    share = counts[0] / max(1, counts[1])
    note = (
        f"{share:.0%} of the pixels have no correlation time. They are still, or change no more "
        f"than the noise does, or their K² is above β = {beta:.3g}."
    )
    return (note,) if share > _BRIM else ()
