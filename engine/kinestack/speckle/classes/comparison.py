"""The change in activity between two recordings of one sample."""

import inspect
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.choices import Descriptors, DeviceName
from kinestack.errors import InputError
from kinestack.execution import Client, Context, Memory, Progress, Source, StackLike, running
from kinestack.pca.pixels import Mask, select
from kinestack.quality.screening import SPECKLE, screened_alike
from kinestack.results import Result
from kinestack.speckle.classes.analysis import (
    FEWEST_FRAMES,
    Analysis,
    Settings,
    analyze,
    fitted,
    in_regions,
    run,
)
from kinestack.speckle.classes.limits import Classes
from kinestack.speckle.options import NAMES
from kinestack.speckle.region_levels import Footprint, Levels, regional_levels
from kinestack.speckle.regions import Regions, RegionsLike


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result, kind="speckle.Comparison"):
    """Two analyses under one mask and one set of class limits, and their difference.

    Attributes
    ----------
    before, after : Analysis
        The analysis of each recording.
    maps : dict of dict of (H, W) arrays
        After − before, as ``maps[sequence][descriptor]``, in the units of `Analysis.maps`.
    levels : Levels or None
        The mean of each change in the regions that were given. Each side has its own levels too.
    """

    before: Analysis
    after: Analysis
    maps: dict[str, dict[str, NDArray[Any]]]
    levels: Levels | None = None

    def __repr__(self) -> str:
        return f"Comparison(before={self.before!r}, after={self.after!r})"

    @property
    def classes(self) -> dict[str, range]:
        """The ranks in each class, for both recordings."""
        return self.before.classes

    @property
    def mask(self) -> Array | None:
        """The pixels used in both; None if that is all of them."""
        return self.before.mask

    @property
    def regions(self) -> Regions | None:
        """The regions that were given, less the pixels that either recording leaves out."""
        return self.before.regions

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know about either recording."""
        notes = dict.fromkeys(self.before.notes + self.after.notes)
        before, after = (
            backend.to_host(side.pca.frame_means).mean() for side in (self.before, self.after)
        )
        if not math.isclose(before, after, rel_tol=0.25):
            notes[
                f"The mean level is {before:.4g} before and {after:.4g} after. That alone changes "
                "the classic descriptors, through their unit or their noise, but not decorrelation."
            ] = None
        return tuple(notes)


def compare(
    before: StackLike,
    after: StackLike,
    fps: float | None = None,
    classes: Classes = "auto",
    descriptors: Descriptors = NAMES.default,
    mask: Mask = None,
    *,
    regions: RegionsLike = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
    **options: Any,
) -> Comparison:
    """Map the change in activity between two recordings, for each class and descriptor.

    Each recording gets its own PCA. Both share one mask and one pair of class limits.

    Parameters
    ----------
    before, after : (N, H, W)
        Two recordings, as `analyze` takes them, of one shape and with frame rates within 1%.
    fps, classes, descriptors, mask, regions
        As in `analyze`. Automatic class limits are those of `before`.
    device, memory, progress, client
        As in `kinestack.pca.fit`.
    **options
        The other keywords of `analyze`.

    Returns
    -------
    Comparison
        Its ``maps[sequence][descriptor]`` are (H, W) arrays of after − before.

    Examples
    --------
    >>> import kinestack as ks
    >>> stack = ks.simulate.drying_coin((80, 48, 48)).stack
    >>> change = ks.speckle.compare(stack[:40], stack[40:], classes=(4, 12), descriptors="avd")
    >>> bool(change.maps["original"]["avd"].mean() < 0)
    True

    References
    ----------
    - J. M. López-Alonso, E. Grumel, N. L. Cap, M. Trivi, H. Rabal and J. Alda, "Characterization of
      spatial–temporal patterns in dynamic speckle sequences using principal component analysis",
      Optical Engineering 55, 121705 (2016). doi:10.1117/1.OE.55.12.121705
    """
    if unknown := set(options) - set(inspect.signature(analyze).parameters):
        raise TypeError(f"compare() got an unexpected keyword argument {min(unknown)!r}")
    with running(device, memory, progress, before, client) as context:
        stacks = before, after
        sources = [
            Source(context, stack, least_frames=FEWEST_FRAMES, laser=True) for stack in stacks
        ]
        if sources[0].shape != sources[1].shape:
            raise InputError(
                f"before has shape {sources[0].shape} and after {sources[1].shape}; maps compare "
                "only at equal shapes, so select the same frames and region (--frames, --roi)"
            )
        given = options | {"fps": fps, "classes": classes, "descriptors": descriptors, "mask": mask}
        Settings.checked(sources[0], given)  # A wrong option is refused before any pixel is read.
        parts = None if regions is None else Regions.of_frame(regions, sources[0].shape[1:])
        rates = [source.time_axis.at_rate(fps).fps for source in sources]
        sources = screened_alike(sources, SPECKLE, options.get("screen", True), mask)
        first = Settings.checked(sources[0], given)
        given |= {"classes": first.limits or "auto", "descriptors": first.request.descriptors}
        second = Settings.checked(sources[1], given)
        if rates[0] and rates[1] and not math.isclose(rates[0], rates[1], rel_tol=0.01):
            raise InputError(
                f"before has {rates[0]:g} frames a second and after {rates[1]:g}, so their classes "
                "would cover different time scales; if the files are wrong, give fps= (--fps)"
            )
        own, model = fitted(sources[0], select(mask, *sources), first)
        pixels, other = fitted(sources[1], own, second)
        if pixels is not own:  # A wild sample after takes its pixel from before too.
            model = first.decompose(sources[0], pixels)
        earlier = run(sources[0], pixels, model, first)
        limits = earlier.classes["P1"].stop, earlier.classes["P2"].stop
        second = replace(second, limits=limits, rule=earlier.rule or second.rule)
        later = run(sources[1], pixels, other, second)
        change = _differences(context, earlier, later)
        levels = None
        if parts is not None:
            earlier, later = in_regions(context, [earlier, later], parts, pixels)
            assert earlier.regions is not None
            wider = max(map(Footprint.of, (earlier, later)), key=lambda each: each.grain)
            levels = regional_levels(context, change, earlier.regions, wider)
        provenance = sources[0].provenance(**first.recorded)
        provenance["source"] = f"{sources[0].name} → {sources[1].name}"
        return Comparison(earlier, later, change, levels, **provenance)


def _differences(
    context: Context, before: Analysis, after: Analysis
) -> dict[str, dict[str, Array]]:
    change: dict[str, dict[str, Array]] = {sequence: {} for sequence in before.maps}
    keys = [(s, name) for s, maps in before.maps.items() for name in maps if name in after.maps[s]]
    if not keys:
        return change
    first, last = (side.maps["original"][keys[0][1]] for side in (before, after))
    dtype = np.promote_types(first.dtype, last.dtype)
    images = context.result_at_home((len(keys), *first.shape), dtype)
    with context.home.active():
        for (sequence, name), image in zip(keys, images, strict=True):
            earlier, later = before.maps[sequence][name], after.maps[sequence][name]
            change[sequence][name] = context.home.xp.subtract(later, earlier, out=image)
            for array in (earlier, later, image):
                host.release(array)
    return change
