"""Finding where a flow has lost the motion."""

import numpy as np

from kinestack.backend import Array
from kinestack.flow.level import Level
from kinestack.flow.planes import gaussian, interior
from kinestack_kernels.flow import agreement

_LEAST_SCORE = -0.05
_CLEAR_SCORE = 0.5
"""If no cell of a pair reaches this, the least score rises by what the best one lacks."""


def discard_lost(level: Level, flow: Array) -> Array:
    """Make the flow NaN where the frames contradict it, and return those cells as ones.

    A blank area keeps the flow that was filled in, as long as that is smooth.
    """
    planes, cells, xp = level.planes, level.cells, level.planes.xp
    constant, reach = planes.work.constant, min(*cells.size, 6)
    score, near = (planes.new(name, len(level), 1, cells.size) for name in ("score", "light"))
    edges = constant(cells.rows), constant(cells.columns)
    planes.run(agreement.score, score, level.first_match, flow, *edges, score)
    scores = interior(planes.filter(score, gaussian(1.5, min(reach, 4)), score))[:, 0]
    least = xp.maximum(_CLEAR_SCORE - scores.max(axis=(1, 2), keepdims=True), _LEAST_SCORE)
    scores -= least
    # Amid lost cells, one that matches fairly well does so by chance.
    interior(near)[:, 0] = scores < 0
    near = interior(planes.filter(near, gaussian(2.5, reach), near))[:, 0]
    lost = ((scores < near) & (level.judging_gain[:, None, None] > 0)).astype(np.float32)
    planes.run(agreement.discard, flow, lost, lost.sum(axis=2), *map(constant, cells.owners), flow)
    return lost
