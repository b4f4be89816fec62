"""Derivatives of the flow that are neither noise nor flattened by a method's smoothing.

Each small cell's motion is measured anew from its own pixels, with its variance. Planes are fitted
to the cells in ever smaller windows, and a window changes the slopes of the larger one only as far
as its evidence is significant. So even motion is read from the whole frame, and an eddy from its
own few cells.
"""

import numpy as np

from kinestack.backend import Array
from kinestack.flow.cells import Cells
from kinestack.flow.level import Level
from kinestack.flow.planes import Planes, interior, size_of
from kinestack_kernels.flow import fitting as kernels

SCRATCH_PLANES = 10
_FINEST, _COARSER = (0.35, 0.7, 1.35), (0.5, 1.0, 1.5)
"""The weight of a window's outer cells, the threshold of χ², and the gain on a significant change.

Noise alone gives a χ² of about 0.25. A window flattens about four times as much as the next
smaller one, so a change between two foretells a further one (Richardson's extrapolation).
"""


def measured(level: Level, flow: Array, cells: Cells) -> Array:
    """Return (T, 2, 2, rows, columns): each cell's u and v, and their variances.

    A cell that is masked or lost is NaN.
    """
    planes, found = level.planes, level.measurements
    if cells not in found:
        images = level.lit, level.finish(flow), level.seen, flow, level.gain
        sums = cells.sums(planes, kernels.sum_strips, kernels.SUMS, *images)
        shape = len(level), 2, 2, *cells.size
        found[cells] = planes.work.scratch(f"measured {len(found)}", shape, np.float32)
        planes.run(kernels.measure, sums, sums, found[cells])
    return found[cells]


def jacobian(planes: Planes, cells: Cells, motion: Array) -> Array:
    """Return planes of uₓ, u_y, vₓ and v_y at each cell, from the `motion` that was `measured`."""
    xp, count = planes.xp, 2 * len(motion)
    values, variances = (motion[:, k].reshape(count, *cells.size) for k in range(2))
    # A cell that stands out from its neighbours has as a rule matched the wrong things.
    own, usual = (planes.new(name, count, 1, cells.size) for name in ("own", "usual"))
    interior(own)[:, 0] = values
    excess = values - interior(planes.median(own, usual))[:, 0]
    variances = variances + xp.fmax(excess * excess, np.float32(0))
    samples = planes.new("samples 0", count, 4, cells.size)
    samples.fill(0)
    inner, known = interior(samples), xp.isfinite(values)
    weights = inner[:, kernels.WEIGHT] = xp.where(known, 1 / variances, np.float32(0))
    inner[:, kernels.X] = weights * planes.work.constant(cells.centres[1])
    inner[:, kernels.Y] = weights * planes.work.constant(cells.centres[0])[:, None]
    inner[:, kernels.VALUE] = xp.where(known, weights * values, np.float32(0))
    slopes = _slopes(planes, samples, 0, cells.size[0] * cells.size[1])
    return slopes.reshape(len(motion), 4, *slopes.shape[2:])


def _slopes(planes: Planes, samples: Array, depth: int, cell_count: int) -> Array:
    count, size = len(samples), size_of(samples)
    slopes = planes.new(f"fitted {depth}", count, 2, size)
    fits = planes.new(f"fits {depth}", count, 3, size)
    if max(size) > 3:
        rows, columns = (max(-(-side // 2), 3) for side in size)
        coarser = planes.new(f"samples {depth + 1}", count, 4, (rows, columns))
        coarser.fill(0)
        planes.shrink(*(each.reshape(-1, 1, *each.shape[2:]) for each in (samples, coarser)))
        planes.interpolate(_slopes(planes, coarser, depth + 1, cell_count), slopes)
    else:  # The largest window is the whole frame.
        slopes.fill(0)
        planes.run(kernels.fit_planes, fits, samples, slopes, 1.0, fits)
        interior(slopes)[...] = interior(fits)[:, :2, 1:2, 1:2]
    side, threshold, gain = _COARSER if depth else _FINEST
    threshold *= size[0] * size[1] / cell_count  # Shrinking averages weights that should add.
    planes.run(kernels.fit_planes, fits, samples, slopes, side, fits)
    return planes.run(kernels.refine, slopes, planes.extend(fits, 1), threshold, gain, slopes)


def invariants_of(slopes: Array) -> tuple[Array, Array]:
    """Return the divergence and the curl of a `jacobian`, without its margin."""
    inner = interior(slopes)
    return inner[:, 0] + inner[:, 3], inner[:, 2] - inner[:, 1]
