"""Features of a flow, pooled over blocks of space and time as the fields stream by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import Memory, Progress, Source, StackLike, running
from kinestack.flow import methods
from kinestack.flow.blocks import BlockGrid, Blocks, block_size
from kinestack.flow.products import Sums
from kinestack.flow.statistics import FEATURES, Pool
from kinestack.flow.streaming import Fields, open_frames, stream, stream_fields
from kinestack.flow.verbs import METHOD, SMOOTHNESS
from kinestack.results import Result

SPACING = 6


@dataclass(frozen=True, eq=False, repr=False)
class Features(Result, kind="flow.features"):
    """Features of motion, none of which changes when the frames are turned.

    ``features["curl"]`` is one column of `values`.

    Attributes
    ----------
    names
        The columns; ``docs/flow.md`` defines them.
    values
        (blocks, features). Blocks run through columns, then rows, then time.
    direction
        Each block's mean direction in degrees, from the right (0) towards down (90). It is NaN
        where nothing moves, and means little where the coherence is low.
    grid
        The number of blocks along time, rows and columns.
    bounds
        (blocks, 3, 2): the start and stop of each block's fields, rows and columns.
    """

    names: tuple[str, ...]
    values: Array
    direction: Array
    grid: tuple[int, int, int]
    bounds: Array

    def __getitem__(self, name: str) -> Array:
        if name not in self.names:
            raise KeyError(f"no feature is called {name!r}; use {', '.join(self.names)}")
        return self.values[:, self.names.index(name)]


def features(
    stack: StackLike,
    method: str = METHOD.default,
    *,
    blocks: Blocks = None,
    confidence: str | None = None,
    smoothness: float = SMOOTHNESS.default,
    spacing: int = SPACING,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Features:
    """Describe the motion in a stack, without holding its flow.

    Parameters
    ----------
    stack : array-like or path, shape (T, H, W)
    method, smoothness
        As for `estimate`.
    blocks : (frames, rows, columns) or int, optional
        The size of a block, with None for a whole axis, or the side of squares that last the
        whole clip. Each axis gets the nearest whole number of equal blocks. One block by default.
    confidence : {None, "eigenvalue", "residual"}
        The measure by which pixels are weighted.
    spacing : int
        Derivatives of the flow are differences over this many pixels to each side, 1 to 8.

    Returns
    -------
    Features
    """
    chosen = methods.choose(method, smoothness)
    with running(device, memory, progress, stack) as context:
        source = open_frames(context, stack)
        return pooled(source, chosen, [(confidence, blocks)], spacing)[0]


def features_from_flow(
    flow: Any,
    *,
    blocks: Blocks = None,
    spacing: int = SPACING,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Features:
    """`features` of a flow that is known, of shape (T, H, W, 2) or (H, W, 2).

    Examples
    --------
    >>> import numpy as np
    >>> y, x = np.mgrid[-20:21, -20:21]
    >>> turning = 0.05 * np.stack([-y, x], axis=-1)
    >>> features_from_flow(turning)["curl"].round(4)
    array([0.1])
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
    """The features for each pair of confidence and blocks, all from the fields after `skip`."""
    fields, size = source.frame_count - 1, source.shape[1:]
    products = [
        Sums(BlockGrid.of(fields, size, b, skip), spacing, name, source.time_axis)
        for name, b in variants
    ]
    pools = _pools(products, stream(source, method, products))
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


def finish(source: Source, pool: Pool, **parameters: Any) -> Features:
    """The result of a pool that has had all fields."""
    arrays = pool.values.reshape(-1, len(FEATURES)), pool.direction.ravel(), pool.grid.bounds()
    values, direction, bounds = map(source.context.deliver, arrays)
    recorded = source.provenance(**parameters)
    return Features(FEATURES, values, direction, pool.grid.shape, bounds, **recorded)
