"""The mean motion of a stack, gathered while its fields pass on to a file."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import Context
from kinestack.flow import fitting, table
from kinestack.flow.blocks import BlockGrid, Blocks, block_size
from kinestack.flow.cells import Cells
from kinestack.flow.estimation import invariants
from kinestack.flow.methods import Method
from kinestack.flow.pairs import Pairs
from kinestack.flow.planes import Planes
from kinestack.flow.pooling import SPACING, Features, finish
from kinestack.flow.products import CellMotion, Sums, Vectors
from kinestack.flow.statistics import Pool
from kinestack.flow.streaming import Product, stream
from kinestack.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class Motion(Result, kind="flow.motion"):
    """The mean motion of a recording, which ``kinestack flow`` saves as its result.

    Means leave out the vectors that are lost or masked, and are NaN where no vector is left.

    Attributes
    ----------
    flow : array, shape (H, W, 2)
        The mean of the fields, to the right and down, in pixels per frame.
    speed : array, shape (H, W)
        The mean length of each pixel's vectors, in pixels per frame.
    divergence, curl : array, shape (H, W)
        The signed means of these derivatives, per frame.
    speeds : array, shape (fields,)
        Each field's mean speed, in pixels per frame.
    features : Features
        The features of the same fields.
    valid : array, shape (fields,)
        The share of each field's unmasked vectors that are not lost.
    """

    flow: NDArray[np.float32]
    speed: NDArray[np.float32]
    divergence: NDArray[np.float32]
    curl: NDArray[np.float32]
    speeds: NDArray[np.float32]
    features: Features
    valid: NDArray[np.float32] | None = None


class _Mean:
    """The mean over fields of the values that are not NaN."""

    def __init__(self, context: Context) -> None:
        self.xp = context.xp
        self.total: Array = np.float64(0)
        self.count: Array = np.float32(0)

    def add(self, values: Array) -> None:
        total, count = values.sum(axis=0), np.float32(len(values))
        if self.xp.isnan(total).any():
            known = ~self.xp.isnan(values)
            total = self.xp.where(known, values, np.float32(0)).sum(axis=0)
            count = known.sum(axis=0, dtype=np.float32)
        self.total = self.total + total
        self.count = self.count + count

    def mean(self) -> Array:
        count = self.xp.asarray(self.count)
        return (self.total / self.xp.where(count > 0, count, np.float32(np.nan))).astype(np.float32)

    def cell_motion(self) -> Array:
        """Return the mean of `CellMotion` as one field, with the smaller variance of a mean."""
        motion = self.mean()
        motion[1] /= self.xp.broadcast_to(self.xp.asarray(self.count), motion.shape)[1]
        return motion[None]


def survey(
    frames: Pairs,
    method: Method,
    confidence: str | None,
    blocks: Blocks,
    lattice: Cells | None,
    keep: Callable[[slice, NDArray[np.float32], NDArray[np.float32] | None], object],
) -> tuple[Motion, NDArray[np.float32] | None]:
    """Estimate a stack's flow, hand each run of fields to `keep`, and summarise them.

    A complete method takes a `lattice`. Then `keep` also gets the `table.nodes` of each field,
    and those of the mean are returned.
    """
    source, context, count = frames.source, frames.source.context, frames.count
    grid = BlockGrid.of(count, frames.size, blocks)
    sums = Sums(grid, SPACING, confidence, frames.rates, fitted=method.is_complete)
    products: list[Product] = [Vectors(frames.size), sums]
    products += [CellMotion(cells, frames.rates) for cells in (sums.cells, lattice) if cells]
    pool, speeds, valid = Pool(grid), np.empty(count, np.float32), 0
    flow, speed, fine, coarse = (_Mean(context) for _ in range(4))
    for fields, (vectors, pooled, *motions) in stream(frames, method, products):
        nodes = None
        if lattice is not None:
            fine.add(motions[0])
            coarse.add(motions[1])
            nodes = table.nodes(context, lattice, motions[1])
            valid += nodes[:, 3].sum(axis=0)
        keep(fields, backend.to_host(vectors), nodes)
        pool.add(backend.to_host(pooled))
        if frames.rates is not None:
            vectors = vectors * context.device.put(frames.rates[fields, None, None, None])
        lengths = context.xp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)
        flow.add(vectors)
        speed.add(lengths)
        each = _Mean(context)
        each.add(lengths.reshape(len(lengths), -1).T)
        speeds[fields] = backend.to_host(each.mean())

    mean, mean_speed = backend.all_to_host(flow.mean(), speed.mean())
    # Divergence and curl are linear in the flow, so their means are those of the mean flow.
    if lattice is None or sums.cells is None:
        maps, nodes = invariants(mean, device=context.device.name), None
        divergence, curl = maps.divergence, maps.curl
    else:
        planes = Planes.of(context, frames.size)
        slopes = fitting.jacobian(planes, sums.cells, fine.cell_motion())
        slopes = planes.interpolate(slopes, planes.new("maps", 1, 4, frames.size))
        both = backend.all_to_host(*fitting.invariants_of(slopes))
        divergence, curl = (np.where(np.isnan(mean_speed), mean_speed, one[0]) for one in both)
        nodes = table.nodes(context, lattice, coarse.cell_motion())
        nodes[0, 3] = valid / count
    parameters = {**method.parameters, "confidence": confidence, "blocks": block_size(blocks)}
    features = finish(source, pool, frames, **parameters, spacing=SPACING)
    recorded = source.provenance(**parameters, **frames.parameters)
    arrays = mean, mean_speed, divergence, curl, speeds
    return Motion(*arrays, features, frames.valid, **recorded), nodes
