"""Regions of like activity, found by combining the descriptors of all classes."""

import inspect
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import Context, Memory, Progress, StackLike, running
from kinestack.results import Result, load
from kinestack.results.file import result_file
from kinestack.speckle.bands import bands, thinned
from kinestack.speckle.classes.analysis import Analysis, analyze
from kinestack.speckle.lsci.perfusion import Perfusion
from kinestack.speckle.options import DECORRELATION
from kinestack.speckle.region_levels import Footprint, regional_levels
from kinestack.speckle.regions import Regions, RegionsLike
from kinestack.speckle.segmentation import clusters, potts, strokes
from kinestack.speckle.segmentation.cells import Cells
from kinestack.speckle.segmentation.features import LEAST_DIFFERENCE, Features, features_of
from kinestack.speckle.segmentation.islands import absorb_islands, least_island
from kinestack.speckle.segmentation.lighting import Evened, evened
from kinestack.speckle.segmentation.result import Segmentation
from kinestack.speckle.segmentation.verbs import COUNT, MOST_REGIONS
from kinestack.verbs import checking
from kinestack.verbs.shared import PIXEL_SIZE
from kinestack.verbs.values import Span

_NOT_DISTINCT = (
    f"Some of these regions are not shown to differ in activity by {LEAST_DIFFERENCE:.0%} or more. "
    "Their outlines may follow chance or the light, so their levels get no intervals."
)
_GRADUAL = (
    "Activity changes gradually between the regions. Their outline is a contour halfway between "
    "them, and no sharp edge."
)


@checking(COUNT)
def segment(
    stack_or_result: StackLike | Analysis | Perfusion,
    count: int | None = None,
    *,
    labels: RegionsLike = None,
    pixel_size: float | str | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    **options: Any,
) -> Segmentation:
    """Group the pixels of a speckle recording into regions of like activity.

    Parameters
    ----------
    stack_or_result : (N, H, W), Analysis or Perfusion
        A recording as `analyze` takes it, or the result of `analyze` or of `perfusion`.
    count : int, optional
        The number of regions, from 1 to 16. By default it is found, and is 1 for an even sample.
    labels : optional
        A few painted places of each region to learn from, in place of `count`: an (H, W) image of
        whole numbers that is 0 where nothing is painted, or rectangles or boolean images by name.
    pixel_size : str or float, optional
        A pixel's size on the sample, as ``"12.5um"`` or in µm, for areas in mm².
    device, memory, progress
        As in `kinestack.pca.fit`.
    **options
        Those of `analyze`, if a recording is given. Here ``mask`` is ``"auto"`` by default.

    Returns
    -------
    Segmentation
        Its ``labels`` are (H, W) int32. It also has each region's area and mean activity.

    Examples
    --------
    >>> import kinestack as ks
    >>> stack, relief = ks.simulate.drying_coin((200, 192, 192))
    >>> found = ks.speckle.segment(stack)
    >>> found.count, bool(((found.labels == 0) == relief).mean() > 0.9)
    (2, True)

    References
    ----------
    - P. Switzer and A. A. Green, "Min/max autocorrelation factors for multivariate spatial
      imagery", Technical Report 6, Department of Statistics, Stanford University (1984).
    """
    size = PIXEL_SIZE.read(pixel_size, "pixel_size")
    if count is not None and labels is not None:
        raise InputError("the painted labels set the number of regions; leave out count")
    result = analysed(stack_or_result, options, device=device, memory=memory, progress=progress)
    maps = result.maps if isinstance(result, Analysis) else {"original": result.maps}
    # An automatic mask keeps the glare around a bright sample, which would count in its area.
    features = features_of(result, labels is not None or result.parameters.get("mask") != "auto")
    footprint = Footprint.of(result)
    painted = None if labels is None else Regions.of_frame(labels, features.shape)
    if painted is not None:
        strokes.check_strokes(painted, MOST_REGIONS)

    with running(device, memory, progress, next(iter(maps["original"].values()))) as context:
        if painted is not None:
            context.hold(painted.cells)
        image = context.result(features.shape, np.int32)
        cells = Cells.of(context, features, image)
        found = _grouped(context, features, cells, image, count, painted)
        regions = Regions(found.names, found.pixels, image, np.eye(len(found.names), dtype=bool))
        levels = regional_levels(context, maps, regions, footprint, inner=len(found.names) > 1)
        if _NOT_DISTINCT in found.notes:
            for margins in (each for named in levels.margins.values() for each in named.values()):
                margins[:] = np.nan

        parameters = result.parameters.copy()
        parameters["count"] = "painted" if painted else count or "auto"
        if isinstance(result, Analysis):
            parameters["limits"] = [result.classes[name].stop for name in ("P1", "P2")]
        if size is not None:
            spans = map(Span().parse, parameters.get("roi", (":", ":")))
            parameters["pixel_size_um"] = [size * (span.step or 1) for span in spans]
        blank = _without_speckle(found.names, image, maps["original"])
        warnings = result.checks.warnings if result.checks else ()
        return Segmentation(
            labels=context.deliver(image),
            names=found.names,
            pixels=found.pixels,
            pixel_bounds=found.bounds,
            levels=levels,
            grain=footprint.grain,
            window=found.window,
            notes=(*found.notes, *blank, *warnings, *result.notes, *features.notes),
            parameters=parameters,
            source=result.source,
            device=context.device.name,
            exhibits=_exhibits(result, maps["original"]),
            flaws=result.flaws,
        )


def analysed(given: Any, options: dict[str, Any], **running: Any) -> Analysis | Perfusion:
    """Return the result to find regions in, which is `given`, saved, or made of a recording."""
    if unknown := set(options) - set(inspect.signature(analyze).parameters) | set(options) & {
        "regions"
    }:
        raise TypeError(f"segment() got an unexpected keyword argument {min(unknown)!r}")
    if (saved := result_file(given)) is not None:
        given = load(saved)
    if not isinstance(given, Result):
        options = {"mask": "auto", **options}
        return analyze(given, **options, **running)
    if not isinstance(given, Analysis | Perfusion):
        raise InputError(
            f"regions cannot be found in a {type(given).__name__}; give a recording, or the result "
            "of analyze (kinestack speckle) or of perfusion (kinestack lsci)"
        )
    if options:
        raise InputError(f"{min(options)} applies to a recording, not to a result; leave it out")
    return given


def _exhibits(result: Result, maps: dict[str, Array]) -> dict[str, Any]:
    """Return the frame, and the map that the report draws the outlines on."""
    shown = next(name for name in (DECORRELATION, "flow", "avd") if name in maps)
    return {"frame": result.exhibits.get("frame"), "map": maps[shown]}


def _without_speckle(
    names: tuple[str, ...], labels: NDArray[np.int32], maps: dict[str, Array]
) -> tuple[str, ...]:
    """Return a note for each of several regions in which most pixels show no speckle."""
    if len(names) == 1 or DECORRELATION not in maps:
        return ()
    some, is_blank = thinned(labels), np.isnan(thinned(maps[DECORRELATION]))
    return tuple(
        f"The region {name} shows no speckle above the camera's noise, so its rank says nothing. "
        "It may be unlit, a reflection, or so fast that its speckle is blurred away."
        for label, name in enumerate(names)
        if 2 * np.count_nonzero(is_blank[some == label]) > np.count_nonzero(some == label)
    )


class _Found(NamedTuple):
    names: tuple[str, ...]
    pixels: NDArray[np.int64]
    bounds: NDArray[np.int64]
    window: int
    notes: tuple[str, ...]


def _grouped(
    context: Context,
    features: Features,
    cells: Cells,
    image: NDArray[np.int32],
    count: int | None,
    painted: Regions | None,
) -> _Found:
    """Label the `image`, which comes with 0 for the pixels that are used and −1 for the others."""
    if count == 1:
        return _one_region(image, ())
    even = evened(cells, features, every_factor=painted is not None)
    if painted is None:
        groups = clusters.chosen(even.cells, even.factors, features, count)
        if groups is None:
            return _one_region(image, _fewer(1, count))
        factors = _factor_images(context, features, even)
        centres, owners = clusters.core_centres(groups), np.arange(len(groups.centres))
        blur = clusters.edge_width(groups, centres)
        # Moving both centres moves the outline that lies halfway between them.
        centres += (clusters.half_height(groups, centres, cells, features) - 0.5) * (
            centres[1] - centres[0]
        )
    else:
        factors = _factor_images(context, features, even)
        centres, owners = strokes.painted_centres(painted, factors, cells.side)
        groups = clusters.around(even.cells, even.factors, centres, owners)
        blur = 0

    activities = [features.activity(each) if each.size else 0 for each in groups.gauges(cells)]
    order = np.argsort(activities, kind="stable")
    noise, edge = cells.side * clusters.inner_scatter(groups), cells.side * blur
    model = potts.Model.of(centres, np.argsort(order)[owners], noise, edge, features.window)
    bounds = potts.labelled(context, factors, model, image)
    absorb_islands(context, image, len(order), least_island(features.grain, model.window))
    if painted is not None:
        for label, index in enumerate(order):
            image[painted.image(painted.names[index]) & (image >= 0)] = label

    pixels = _sizes(image, len(order))
    kept = np.flatnonzero(pixels)
    if len(kept) < len(order):
        numbers = np.append(np.cumsum(pixels > 0) - 1, -1).astype(np.int32)
        for rows in host.bands(image):
            image[rows] = numbers[image[rows]]
    if len(kept) == 1:
        return _one_region(image, _fewer(1, count))
    names = (
        [painted.names[i] for i in order[kept]] if painted else map(str, range(1, len(kept) + 1))
    )
    notes = _fewer(len(kept), count)
    if not (even.factors.is_patterned and clusters.are_distinct(groups, cells, features)):
        notes += (_NOT_DISTINCT,)
    elif painted is None and clusters.are_gradual(groups):
        notes += (_GRADUAL,)
    bounds = np.column_stack([np.minimum(bounds[:, 0], pixels), np.maximum(bounds[:, 1], pixels)])
    return _Found(tuple(names), pixels[kept], bounds[kept], model.window, notes)


def _sizes(image: NDArray[np.int32], count: int) -> NDArray[np.int64]:
    sizes = np.zeros(count, np.int64)
    for rows in host.bands(image):
        sizes += [np.count_nonzero(image[rows] == label) for label in range(count)]
    return sizes


def _one_region(image: NDArray[np.int32], notes: tuple[str, ...]) -> _Found:
    pixels = _sizes(image, 1)
    return _Found(("1",), pixels, np.column_stack([pixels, pixels]), 0, notes)


def _fewer(found: int, count: int | None) -> tuple[str, ...]:
    note = f"Of the {count} regions that were asked for, only {found} can be told from chance."
    return (note,) if found < (count or 0) else ()


def _factor_images(context: Context, features: Features, even: Evened) -> Array:
    """Return the (factors, H, W) of single pixels, with NaN for those that are left out."""
    xp, put, factors, side = context.xp, context.device.put, even.factors, even.cells.side
    count, width = len(features.names), features.shape[1]
    images = context.result_nearby((len(factors.weights), *features.shape), np.float32)
    weights = put(factors.weights.astype(np.float32))
    centre = put((factors.weights @ factors.centre).astype(np.float32)[:, None, None])
    for band in bands(context, features.shape, features.working_images, features.halo, side):
        values, used = features.of_band(context, band, gauges=False)
        part = (weights @ values.reshape(count, -1)).reshape(-1, *used.shape) - centre
        if even.of_light is not None:
            down = _between_cells(
                even.of_light, np.arange(band.rows.start, band.rows.stop), side, 1
            )
            part -= put(_between_cells(down, np.arange(width), side, 2))
        backend.assign(images, np.s_[:, band.rows], xp.where(used, part, np.float32(np.nan)))
        host.release(images)
    return images


def _between_cells(
    values: NDArray[Any], pixels: NDArray[Any], side: int, axis: int
) -> NDArray[Any]:
    """Interpolate (factors, h, w) along an axis, from the middles of cells to these `pixels`."""
    places = ((pixels + 0.5) / side - 0.5).clip(0, values.shape[axis] - 1)
    before, after = (values.take(to(places).astype(int), axis) for to in (np.floor, np.ceil))
    shares = (places % 1).astype(np.float32)
    return np.asarray(before + (after - before) * (shares if axis == 2 else shares[:, None]))
