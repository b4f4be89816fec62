"""Laser speckle contrast imaging: motion blurs speckle, so low contrast shows flow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import (
    Memory,
    Progress,
    Source,
    StackLike,
    running,
)
from kinestack.pca.model import mask_name
from kinestack.pca.pixels import Mask
from kinestack.quality.checks import Checks
from kinestack.quality.inspection import screen
from kinestack.results import Result
from kinestack.speckle.lsci.contrast import Setting, batches
from kinestack.speckle.lsci.correlation_time import (
    check_model,
    corrected_square,
    flow_index,
    inverted,
    shared_part,
)
from kinestack.speckle.lsci.verbs import BETA, DEPTH, EDGES, EXPOSURE, WINDOW
from kinestack.speckle.options import MODEL
from kinestack.speckle.regions import Regions, RegionsLike
from kinestack.verbs import checking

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
    checks : Checks or None
        The quality of the recording, if it was asked for.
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
    checks: Checks | None = None

    def __repr__(self) -> str:
        side, depth = self.parameters["window"], self.parameters["depth"]
        return (
            f"Perfusion({len(self.times)} windows of {side}×{side}×{depth}; "
            f"{', '.join(self.maps)}; regions: {', '.join(self.regions.names)})"
        )


@checking(EXPOSURE, BETA)
def perfusion(
    stack: StackLike,
    window: int = WINDOW.default,
    depth: int = DEPTH.default,
    *,
    step: int | None = None,
    exposure: float | None = None,
    beta: float = BETA.default,
    model: str = MODEL.default,
    regions: RegionsLike = None,
    fps: float | None = None,
    saturation_level: float | None = None,
    checks: bool = False,
    edges: str = EDGES.default,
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
    regions, fps, saturation_level, checks
        As in `over_time`. Duplicates, flicker and shake are checked only if `depth` is above 1.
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
        source = Source(context, stack, fps=fps, picture=True)
        rate = source.time_axis.fps
        gaussian = check_model(model)
        if exposure is not None and exposure * (rate or 0) > 1.001:
            raise InputError(
                f"the exposure of {exposure:g} s is longer than a frame at {rate:g} a second; "
                "give seconds, such as 0.005, or check the frame rate (--fps)"
            )
        step = depth if step is None else step
        setting = Setting.checked(source, window, depth, step, edges, mask)
        pixels, windows = setting.pixels, setting.windows
        parts = Regions.checked(regions, pixels)
        if out is not None:
            source.check_output(windows.number, out)
        saturated, clipping, quality, grain = screen(
            source, pixels, saturation_level, rate, checks, setting.side, windows.length > 1
        )
        parts = parts.without(saturated)

        xp = context.xp
        total = xp.zeros((2, *pixels.shape))
        sums = parts.no_sums(xp, windows.number)
        for place, (images, squares, by_cell) in batches(source, setting, None, parts):
            total += squares
            sums[place] = by_cell
            if out is not None:
                backend.assign(out, place, images)
        with np.errstate(invalid="ignore"):
            overall = (total[0] / total[1]).astype(setting.dtype)

        grain = grain if setting.side > 1 else None
        shared = shared_part(setting.side, windows.length, grain)

        def derived(square: Array, corrected: Array | None) -> dict[str, Array]:
            found = {"contrast": (contrast := xp.sqrt(square)), "flow": flow_index(contrast)}
            if exposure is not None:
                blur = xp.sqrt(corrected)
                found["correlation_time"] = inverted(context, blur, exposure, beta, gaussian)
            return found

        # All that does not need the regions' sums is queued before a GPU is waited for.
        corrected = None if exposure is None else corrected_square(overall, shared)
        maps, deliver = derived(overall, corrected), context.deliver
        if corrected is not None:
            sharp = context.later((corrected >= beta).sum(), (corrected > 0).sum())

        # The whole recording comes as one more window.
        (sums,) = context.later(sums)()
        means = parts.means(np.concatenate([sums, sums.sum(axis=0)[None]]))
        squares, corrected = context.device.put(np.stack([means, corrected_square(means, shared)]))
        series = derived(squares, corrected)
        times, starts, mask_used, saturated, corrected, *moved = context.deliver_all(
            [
                windows.times(source.time_axis),
                windows.starts,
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
        }
        notes = (*source.notes, *pixels.notes, *clipping, *parts.notes)
        if exposure is not None:
            recorded |= {"exposure": exposure, "beta": beta, "model": model}
            notes += _too_sharp(sharp(), beta)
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
            exhibits=source.exhibits(),
            **source.provenance(
                **recorded, edges=edges, fps=source.time_axis.capture_fps, mask=mask_name(mask)
            ),
        )


def _too_sharp(counts: list[NDArray[Any]], beta: float) -> tuple[str, ...]:
    """`counts` are those of the pixels with K² ≥ β, and with any contrast."""
    share = counts[0] / max(1, counts[1])
    note = (
        f"{share:.0%} of the pixels have K² ≥ β = {beta:g}, and so no correlation time. They are "
        "still, or β is too low, or the window spans an edge in the scene."
    )
    return (note,) if share > _BRIM else ()
