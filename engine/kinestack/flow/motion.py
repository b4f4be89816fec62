"""The mean motion of a stack, gathered while its fields pass on to a file."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.execution import Source
from kinestack.flow.blocks import BlockGrid, Blocks, block_size
from kinestack.flow.estimation import invariants
from kinestack.flow.methods import Method
from kinestack.flow.pooling import SPACING, Features, finish
from kinestack.flow.products import Sums, Vectors
from kinestack.flow.statistics import Pool
from kinestack.flow.streaming import stream
from kinestack.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class Motion(Result, kind="flow.motion"):
    """What ``kinestack flow`` keeps besides the fields. Lengths are pixels, and times frames.

    Attributes
    ----------
    flow
        (H, W, 2): the mean of the fields.
    speed
        (H, W): the mean of their lengths.
    divergence, curl
        (H, W): their means, with sign.
    speeds
        (T − 1,): each field's mean length.
    features
        Of the same fields.
    """

    flow: NDArray[np.float32]
    speed: NDArray[np.float32]
    divergence: NDArray[np.float32]
    curl: NDArray[np.float32]
    speeds: NDArray[np.float32]
    features: Features


def survey(
    source: Source,
    method: Method,
    confidence: str | None,
    blocks: Blocks,
    keep: Callable[[slice, NDArray[np.float32]], object],
) -> Motion:
    """Estimate a stack's flow, hand each run of fields to `keep`, and summarise them."""
    xp, count, size = source.context.xp, source.frame_count - 1, source.shape[1:]
    sums = Sums(BlockGrid.of(count, size, blocks), SPACING, confidence, source.time_axis)
    pool, speeds = Pool(sums.grid), xp.empty(count, np.float32)
    total, speed = xp.zeros((*size, 2)), xp.zeros(size)
    for fields, (vectors, pooled) in stream(source, method, [Vectors(size), sums]):
        keep(fields, backend.to_host(vectors))
        pool.add(backend.to_host(pooled))
        if sums.rates is not None:
            vectors = vectors * source.context.device.put(sums.rates[fields, None, None, None])
        lengths = xp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)
        total += vectors.sum(axis=0)
        speed += lengths.sum(axis=0)
        speeds[fields] = lengths.mean(axis=(1, 2))

    mean, speed = (backend.to_host((part / count).astype(np.float32)) for part in (total, speed))
    # Both are linear in the flow, so their means are those of the mean flow.
    maps = invariants(mean, device=source.context.device.name)
    parameters = {**method.parameters, "confidence": confidence, "blocks": block_size(blocks)}
    features = finish(source, pool, **parameters, spacing=SPACING)
    arrays = mean, speed, maps.divergence, maps.curl, backend.to_host(speeds)
    return Motion(*arrays, features, **source.provenance(**parameters))
