"""Motion that is too large for a phase. Cells that leave the reference are tracked against it."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import warn_of_recording
from kinestack.execution import Source
from kinestack.io.reader import listing
from kinestack.quality import tracking
from kinestack.vibration.cells import CELL, CellGrid, pooled
from kinestack.vibration.phases import Phases, Survey

_MOST_BOXES = 1500
_BOX_BYTES = 64
"""For each box in each frame, while the tracks are mended."""
_FAINT = 0.01
"""A cell with less than this share of a typical cell's texture is not worth tracking."""
_LEAST_FOUND = 0.3
"""With a smaller share of its texture found in a frame, the object is lost there."""
_MOST_GAPS = 0.2
_NOTABLE = 0.03
_FEWEST_BOXES = 8
"""Even a small object lies in so many boxes, since they overlap."""
_RANK, _ROUNDS = 5, 3


def tracked(
    source: Source, phases: Phases, survey: Survey
) -> tuple[Phases, NDArray[np.bool_], tuple[str, ...]] | None:
    """Return the phases with those of stale cells replaced, the frames that are lost, and notes.

    There is no result if no cell is stale, or if nothing else is left and none can be followed.
    """
    if not survey.stale.any():
        return None
    grid = phases.grid
    information = (survey.texture * (phases.gradients**2).sum(axis=0)).sum(axis=0)
    stale, texture = _stale_cells(grid, survey.stale, information)
    if not stale.any():
        return None
    affordable = source.context.host_room // (4 * _BOX_BYTES * source.frame_count)
    most = np.clip(affordable, 64, _MOST_BOXES)
    factor = 1
    while np.count_nonzero(chosen := pooled(stale & (texture > 0), factor)) > most:
        factor *= 2
    reference = backend.to_host(source.read(0, 1))[0].copy()
    boxes = _boxes(grid, chosen > 0, factor * CELL)
    templates = tracking.Templates(reference, boxes, tracking.grey_limits(phases.first_frame))
    (tracks,) = tracking.track(source, reference, [templates])

    shares = pooled(texture * stale, factor)[chosen > 0] / texture.sum()
    _drop_strays(tracks, chosen > 0)
    lost = _lost_frames(tracks, shares)
    paths, trust = _mended(tracks, lost)
    owners = _owners(grid, chosen > 0, factor)
    is_stale = grid.covering(stale)
    cells = np.flatnonzero(is_stale & (owners >= 0))
    owners = owners[cells]
    weights = np.where(is_stale, 0, phases.weights)
    weights[:, cells] = survey.texture[:, cells] * trust[owners]
    if not weights.any() or not (survey.is_coherent or trust.any()):
        return None
    gradients = phases.gradients.copy()
    gradients[..., cells] = np.einsum("cij,jkc->ikc", templates.seen[owners], gradients[..., cells])

    put = source.context.device.put
    places, sources, factors = put(cells), put(owners), put(gradients[..., cells])

    def write(values: Array, frames: slice) -> None:
        right, down = put(np.moveaxis(paths[frames], 2, 0))[:, :, None, sources]
        bands = values.reshape(len(values), *weights.shape)
        bands[:, :, places] = right * factors[0] + down * factors[1]

    notes: tuple[str, ...] = ()
    reaches = np.linalg.norm(paths, axis=2).max(axis=0)
    if (
        trust.any()
        and (reach := np.quantile(reaches, 0.98, weights=shares * trust, method="inverted_cdf")) > 1
    ):
        notes += (f"Motion of up to {reach:.3g} px was tracked against the first frame.",)
    if (dropped := shares[trust == 0].sum()) > _NOTABLE or dropped > 0.5 * shares.sum():
        notes += (
            f"{max(dropped, 0.01):.0%} of the texture is left out, as it could not be followed: it "
            "is covered, blurred or lit differently, or leaves the picture.",
        )
    return replace(phases, gradients=gradients).weighted(weights).edited(write), lost, notes


def warn_of_loss(lost: NDArray[np.bool_], what: str = "Tracking") -> tuple[str, ...]:
    """Warn of the frames that are `lost`, if there are any, and return the same as a note."""
    edges = np.flatnonzero(np.diff(lost, prepend=False, append=False)).reshape(-1, 2)
    runs = [f"{start}" + f" to {stop - 1}" * int(stop - start > 1) for start, stop in edges]
    if not runs:
        return ()
    note = f"{what} is lost in frames {listing(runs)}, so the displacement is NaN there."
    warn_of_recording([note])
    return (note,)


def bridged(series: NDArray[Any]) -> NDArray[Any]:
    """Return (T, …) series with straight lines in the place of NaN."""
    filled = series.reshape(len(series), -1).copy()
    known = ~np.isnan(filled)
    for column in np.flatnonzero(~known.all(axis=0)):
        times, gaps = np.flatnonzero(known[:, column]), np.flatnonzero(~known[:, column])
        filled[gaps, column] = np.interp(gaps, times, filled[times, column]) if len(times) else 0
    return filled.reshape(series.shape)


def _stale_cells(
    grid: CellGrid, stale: NDArray[np.bool_], information: NDArray[Any]
) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    """Return images of the finest cells: those to be tracked, and the texture worth tracking."""
    from scipy import ndimage

    texture = grid.on_finest(information, information)
    texture[texture <= _FAINT * (texture**2).sum() / texture.sum().clip(min=1e-30)] = 0
    marked = (grid.on_finest(information * stale, information) > 0.1 * texture) & (texture > 0)
    # A neighbour's filters reach into the cell that has moved.
    return ndimage.maximum_filter(marked, 3), texture


def _boxes(grid: CellGrid, chosen: NDArray[np.bool_], stride: int) -> NDArray[np.intp]:
    """Return a box of twice the `stride` around each chosen square, inside the region."""
    size = np.minimum(2 * stride, grid.size)
    corners = (np.argwhere(chosen) * stride - stride // 2).clip(0, grid.size - size)
    corners += grid.rows.start, grid.columns.start
    return np.hstack([corners, np.broadcast_to(size, corners.shape)])


def _owners(grid: CellGrid, chosen: NDArray[np.bool_], factor: int) -> NDArray[np.intp]:
    """Return the number of each cell's box, or −1. A cell wider than the stride has none."""
    numbers = np.where(chosen, np.cumsum(chosen).reshape(chosen.shape) - 1, -1)
    owners = np.full(grid.length, -1)
    for level in grid.levels:
        if cells := factor * CELL // level.side:
            rows, columns = np.indices((level.rows, level.columns)) // cells
            level.image(owners)[...] = numbers[rows, columns]
    return owners


def _drop_strays(tracks: tracking.Tracks, chosen: NDArray[np.bool_]) -> None:
    """Make a box NaN where it goes much further than the boxes around it ever do."""
    distances = np.nan_to_num(np.linalg.norm(tracks.poses, axis=2))
    reaches = np.full(np.add(chosen.shape, 4), np.inf)
    reaches[2:-2, 2:-2][chosen] = distances.max(axis=0)
    windows = np.lib.stride_tricks.sliding_window_view(reaches, (5, 5))[chosen]
    ranked = np.sort(windows.reshape(len(windows), -1))
    ranks = 2 * np.isfinite(ranked).sum(axis=1, keepdims=True) // 3
    tracks.poses[distances > 2 * np.take_along_axis(ranked, ranks, 1)[:, 0] + 1] = np.nan


def _lost_frames(tracks: tracking.Tracks, shares: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the frames that show too little of all the texture, or of that which moves."""
    found = ~np.isnan(tracks.poses[..., 0])
    lost = ~found @ shares > 1 - _LEAST_FOUND
    has_moved = (np.hypot(*tracks.poses.T) > 0.7) & (tracks.likeness.T > 0.9)
    moving = shares * (has_moved.sum(axis=1) >= max(3, 0.03 * len(found)))
    if np.count_nonzero(moving) >= _FEWEST_BOXES:
        lost |= found @ moving < _LEAST_FOUND * moving.sum()
    return np.asarray(lost)


def _mended(tracks: tracking.Tracks, lost: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the (T, boxes, 2) paths without gaps, and how far each can be trusted, from 0 to 1.

    A structure moves in few shapes. So the other boxes tell where a lost one was, and which match
    was with a look-alike.
    """
    poses, mismatch = tracks.poses[~lost], 1.02 - tracks.likeness[~lost]
    found = ~np.isnan(poses[..., 0])
    whole = np.full(tracks.poses.shape, np.nan, np.float32)
    # A box that is lost whenever the motion is large has little to tell.
    swing = np.nansum(poses**2, axis=(1, 2)) / found.sum(axis=1).clip(min=1) + 1e-9
    importance = (swing / swing.sum() + 1 / max(len(swing), 1)) / 2
    if not (is_usable := importance @ found > 1 - _MOST_GAPS).any():
        return np.zeros_like(whole), is_usable * 1.0
    usual = np.quantile(mismatch, 0.25, axis=0)
    confidence = found * is_usable * (usual / mismatch).clip(max=1) ** 2
    is_sure = confidence > 0.2
    model = _low_rank(np.nan_to_num(poses), confidence)
    errors = np.linalg.norm(poses - model, axis=2)
    typical = np.median(np.nan_to_num(errors), axis=0)
    found &= errors < np.where(is_sure, 5, 1) + 10 * typical
    # A part that moves on its own is not in the model, but matches as well as ever.
    found |= confidence > 0.7
    whole[~lost] = np.where(found[..., None], poses, model)
    is_usable &= importance @ found > 1 - _MOST_GAPS
    mean = importance @ np.nan_to_num(mismatch, nan=1).clip(max=1)
    trust = (2 * np.median(mean) / mean).clip(max=1) ** 2
    return bridged(whole), is_usable * trust * (trust > 0.2)


def _low_rank(poses: NDArray[Any], confidence: NDArray[Any]) -> NDArray[Any]:
    """Fit a few shapes to (T, boxes, 2) poses, by reweighted alternating least squares.

    Shapes are added one by one, since a needless one would fill the gaps with anything.
    """
    values = poses.reshape(len(poses), -1)
    prior = weights = confidence.repeat(2, axis=1).astype(np.float32)
    model, courses = np.zeros_like(values), np.zeros((len(values), 0), np.float32)
    least = 0.03**2 * np.sum((prior * values) ** 2)
    for _ in range(min(_RANK, *values.shape)):
        rest = weights * (values - model)
        course = rest[:, (rest**2).sum(axis=0).argmax()]
        for _ in range(3):
            course = rest @ (course @ rest)
            course /= np.linalg.norm(course) or 1
        if np.sum((course @ rest) ** 2) <= least:
            break
        courses = np.column_stack([courses, course])
        for _ in range(_ROUNDS):
            shapes = _solved(np.linalg.qr(courses)[0], weights.T, values.T)
            shapes = np.linalg.qr(shapes)[0]
            courses = _solved(shapes, weights, values)
            model = courses @ shapes.T
            errors = (values - model) ** 2
            weights = prior / (1 + errors / (1 + 4 * errors.mean()))
    return np.asarray(model.reshape(poses.shape))


def _solved(basis: NDArray[Any], weights: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Return the weighted least squares of each row of `values` on the columns of `basis`."""
    rank = basis.shape[1]
    products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    normal = (weights @ products).reshape(-1, rank, rank)
    ridge = 1e-4 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-12
    sides = ((weights * values) @ basis)[..., None]
    return np.linalg.solve(normal + ridge * np.eye(rank), sides)[..., 0].astype(np.float32)
