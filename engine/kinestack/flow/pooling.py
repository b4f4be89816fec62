"""Features of a flow, pooled over blocks of space and time as the fields stream by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import ConfidenceMeasure, DeviceName, FlowMethod
from kinestack.errors import warn_of_recording
from kinestack.execution import Memory, Progress, Source, StackLike, running
from kinestack.flow import methods
from kinestack.flow.blocks import BlockGrid, Blocks, block_size
from kinestack.flow.pairs import Pairs, screened_pairs
from kinestack.flow.products import Sums
from kinestack.flow.statistics import FEATURES, Pool
from kinestack.flow.streaming import Fields, open_frames, stream, stream_fields, stream_raw
from kinestack.flow.verbs import METHOD, PAIRS, SMOOTHNESS
from kinestack.results import Result

SPACING = 6


@dataclass(frozen=True, eq=False, repr=False)
class Features(Result, kind="flow.features"):
    """Features of motion, none of which changes when the frames are turned.

    ``features["curl"]`` is one column of `values`. Lengths are in pixels, and times in frames.

    Attributes
    ----------
    names : tuple of str
        The names of the columns. The manual's page on optical flow defines them.
    values : array, shape (blocks, features)
        The blocks run through columns first, then rows, then time.
    direction : array, shape (blocks,)
        Each block's mean direction in degrees, from the right (0) towards down (90). It is NaN
        where nothing moves, and means little where the coherence is low.
    grid : (int, int, int)
        The number of blocks along time, rows and columns.
    bounds : array, shape (blocks, 3, 2)
        The start and stop of each block's fields, rows and columns.
    valid : array, shape (blocks,)
        The share of each block's unmasked vectors that are not lost. The features are of those
        vectors alone, and are NaN if there are none.
    notes : tuple of str
        What a reader should know about the recording.
    """

    names: tuple[str, ...]
    values: NDArray[Any]
    direction: NDArray[Any]
    grid: tuple[int, int, int]
    bounds: NDArray[Any]
    valid: NDArray[Any] | None = None
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Array:
        if name not in self.names:
            raise KeyError(f"no feature is called {name!r}; use {', '.join(self.names)}")
        return self.values[:, self.names.index(name)]


def features(
    stack: StackLike,
    method: FlowMethod = METHOD.default,
    *,
    pairs: bool = PAIRS.default,
    mask: Any = None,
    blocks: Blocks = None,
    confidence: ConfidenceMeasure | None = None,
    smoothness: float = SMOOTHNESS.default,
    spacing: int = SPACING,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Features:
    """Describe the motion in a stack by a few numbers for each block, without holding its flow.

    Parameters
    ----------
    stack : array-like or path, shape (T, H, W)
        The frames.
    method, pairs, mask, smoothness
        As in `estimate`.
    blocks : (frames, rows, columns) or int, optional
        The size of a block, with None for a whole axis, or the side of squares that last the whole
        clip. Each axis gets the nearest whole number of equal blocks. By default the clip is one
        block.
    confidence : {None, "eigenvalue", "residual"}
        The measure of `Confidence` by which pixels are weighted.
    spacing : int
        Derivatives of the flow reach at least this many pixels to each side, from 1 to 8.
    screen : bool
        Whether to repair bad pixels and leave out bad frames. The result's ``flaws`` lists them.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Features
        A row of the eleven `FEATURES` for each block, in pixels and frames.

    Examples
    --------
    >>> scene = np.random.default_rng(0).random((48, 52), np.float32)
    >>> drifting = np.stack([scene[:, t : t + 48] for t in range(4)])
    >>> round(float(features(drifting)["magnitude"][0]), 1)
    1.0

    References
    ----------
    - S. Fazekas and D. Chetverikov, Analysis and performance evaluation of optical flow features
      for dynamic texture recognition, Signal Processing: Image Communication, 2007.
      doi:10.1016/j.image.2007.05.013
    """
    chosen = methods.choose(method, smoothness)
    with running(device, memory, progress, stack) as context:

        def pool_of(frames: Pairs) -> tuple[Sums, Pool]:
            grid = BlockGrid.of(frames.count, frames.size, blocks)
            sums = Sums(grid, spacing, confidence, frames.rates, fitted=chosen.is_complete)
            return sums, _pools([sums], stream(frames, chosen, [sums]))[0]

        frames, (sums, pool) = screened_pairs(
            open_frames(context, stack), pairs, mask, screen, pool_of
        )
        warn_of_recording(frames.notes)
        recorded = {"spacing": sums.spacing, "confidence": confidence, "blocks": block_size(blocks)}
        return finish(frames.source, pool, frames, **chosen.parameters, **recorded)


def features_from_flow(
    flow: Any,
    *,
    blocks: Blocks = None,
    spacing: int = SPACING,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Features:
    """Compute the `features` of a flow that is already known.

    Derivatives are plain differences, and unknown vectors are left out.

    Parameters
    ----------
    flow : array-like, shape (fields, H, W, 2) or (H, W, 2)
        Vectors to the right and down, in pixels per frame.
    blocks : (frames, rows, columns) or int, optional
        As in `features`.
    spacing : int
        The differences reach this many pixels to each side, from 1 to 8.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Features
        A row of the eleven `FEATURES` for each block, in pixels and frames.

    Examples
    --------
    >>> import numpy as np
    >>> y, x = np.mgrid[-20:21, -20:21]
    >>> turning = 0.05 * np.stack([-y, x], axis=-1)
    >>> features_from_flow(turning)["curl"].round(4)
    array([0.1])

    References
    ----------
    - S. Fazekas and D. Chetverikov, Analysis and performance evaluation of optical flow features
      for dynamic texture recognition, Signal Processing: Image Communication, 2007.
      doi:10.1016/j.image.2007.05.013
    """
    with running(device, memory, progress, flow) as context:
        given = Fields(context, flow)
        sums = Sums(BlockGrid.of(given.source.frame_count, given.size, blocks), spacing)
        pool = _pools([sums], stream_fields(given, [sums]))[0]
        return finish(given.source, pool, blocks=block_size(blocks), spacing=sums.spacing)


def pooled(
    source: Source,
    method: methods.Method,
    variants: Sequence[tuple[str | None, Blocks]],
    spacing: int = SPACING,
    skip: int = 0,
) -> list[Features]:
    """The features for each pair of confidence and blocks, all from the fields after `skip`.

    They describe apparent motion, as of fire: every vector counts, with plain differences.
    """
    frames, method = Pairs(source), replace(method, interrogates=False)
    products = [
        Sums(BlockGrid.of(frames.count, frames.size, b, skip), spacing, name, frames.rates)
        for name, b in variants
    ]
    pools = _pools(products, stream_raw(frames, method, products))
    shared = {**method.parameters, "spacing": int(spacing)}
    return [
        finish(source, pool, **shared, confidence=name, blocks=block_size(blocks))
        for pool, (name, blocks) in zip(pools, variants, strict=True)
    ]


def _pools(products: Sequence[Sums], runs: Iterator[tuple[slice, list[Array]]]) -> list[Pool]:
    pools = [Pool(product.grid) for product in products]
    for _, results in runs:
        for pool, sums in zip(pools, results, strict=True):
            pool.add(backend.to_host(sums))
    return pools


def finish(source: Source, pool: Pool, frames: Pairs | None = None, **parameters: Any) -> Features:
    """The result of a pool that has had all fields, of these `frames` if they were checked."""
    grid = pool.grid
    areas = np.outer(np.diff(grid.rows), np.diff(grid.columns))
    if frames is not None:
        areas, parameters = frames.areas(grid.rows, grid.columns), frames.parameters | parameters
    shares = (pool.known / np.maximum(areas, 1)).clip(max=1).ravel()
    arrays = pool.values.reshape(-1, len(FEATURES)), pool.direction.ravel(), grid.bounds(), shares
    values, direction, bounds, valid = map(source.context.deliver, arrays)
    notes, recorded = () if frames is None else frames.all_notes, source.provenance(**parameters)
    return Features(FEATURES, values, direction, grid.shape, bounds, valid, notes, **recorded)
