"""The linear system of a variational flow, and one step towards its solution.

At each pixel (A + S)·w = A·w₀ − b + Σ s·w′. A and b come from the data terms, linearised at w₀;
the sum is over the four neighbours w′, with the links s, whose sum is S.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, helper, kernel, lane, lanes
from kinestack_kernels.flow.planes import MARGIN, height, locate, width
from kinestack_kernels.flow.warping import IT, IX, IY
from kinestack_kernels.scalars import greater

EAST, SOUTH, UU, UV, VV, U, V = range(7)
"""The planes of a system: two links, (A + S)⁻¹, and the flow if all neighbours stood still."""
SMOOTHNESS, GRADIENT, FLOOR, DATA_KNEE, FLOW_KNEE, EDGE = range(6)
"""The places of an energy's constants."""

_WEAKEST_LINK = 0.05


@helper
def _link(
    images: Array,
    flow: Array,
    t: Scalar,
    y: Scalar,
    x: Scalar,
    j: Scalar,
    i: Scalar,
    edge: Scalar,
    knee: Scalar,
) -> Scalar:
    """The link of (y, x) to (j, i), which is weak across a jump of the flow or of the image."""
    du, dv = flow[t, 0, j, i] - flow[t, 0, y, x], flow[t, 1, j, i] - flow[t, 1, y, x]
    step = edge * (images[t, 0, j, i] - images[t, 0, y, x])
    jump = np.sqrt(du * du + dv * dv + knee * knee)
    one = np.float32(1)
    return (one + np.float32(_WEAKEST_LINK) * step * step) / ((one + step * step) * jump)


@kernel
def link(
    group: int, images: Array, flow: Array, gain: Array, energy: Array, out: Array, robust: Static
) -> None:
    """Write each pixel's links to the east and the south. None leads out of the frame."""
    t, y = locate(group, out)
    smoothness, edge, knee = energy[SMOOTHNESS], gain[t] * energy[EDGE], energy[FLOW_KNEE]
    downwards = smoothness if y < MARGIN + height(out) - 1 else np.float32(0)
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        east = smoothness if np.int32(x) < width(out) - 1 else np.float32(0)
        south = downwards
        if robust:
            east *= _link(images, flow, t, y, p, y, p + 1, edge, knee)
            south *= _link(images, flow, t, y, p, y + 1, p, edge, knee)
        out[t, EAST, y, p] = east
        out[t, SOUTH, y, p] = south
    if y == MARGIN:
        for x in range(lane.x, width(out), lanes.x):
            out[t, SOUTH, y - 1, x + MARGIN] = np.float32(0)
    if lane.x == 0:
        out[t, EAST, y, MARGIN - 1] = np.float32(0)


@helper
def _across(slopes: Array, t: Scalar, c: Scalar, y: Scalar, x: Scalar) -> Scalar:
    return np.float32(0.5) * (slopes[t, c, y, x + 1] - slopes[t, c, y, x - 1])


@helper
def _down(slopes: Array, t: Scalar, c: Scalar, y: Scalar, x: Scalar) -> Scalar:
    return np.float32(0.5) * (slopes[t, c, y + 1, x] - slopes[t, c, y - 1, x])


@helper
def _pull(system: Array, flow: Array, t: Scalar, c: Scalar, y: Scalar, x: Scalar) -> Scalar:
    """Σ s·w′ for one component."""
    pull = system[t, EAST, y, x] * flow[t, c, y, x + 1]
    pull += system[t, EAST, y, x - 1] * flow[t, c, y, x - 1]
    pull += system[t, SOUTH, y, x] * flow[t, c, y + 1, x]
    return pull + system[t, SOUTH, y - 1, x] * flow[t, c, y - 1, x]


@kernel
def assemble(
    group: int,
    slopes: Array,
    seen: Array,
    flow: Array,
    energy: Array,
    step: Scalar,
    out: Array,
    other: Array,
    robust: Static,
) -> None:
    """Complete the system whose links are in `out`, and take a first step from `flow` to `other`.

    Robust data terms are divided by their own gradients, so that each measures pixels, and are
    weighted by the derivative of √(r² + knee²).
    """
    t, y = locate(group, out)
    floor, knee = energy[FLOOR] * energy[FLOOR], energy[DATA_KNEE] * energy[DATA_KNEE]
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        ix, iy, it = slopes[t, IX, y, p], slopes[t, IY, y, p], slopes[t, IT, y, p]
        u, v = flow[t, 0, y, p], flow[t, 1, y, p]
        weight = seen[t, 0, y, p]
        if robust:
            norm = ix * ix + iy * iy + floor
            weight /= np.sqrt(norm * (it * it + knee * norm))
        uu, uv, vv = weight * ix * ix, weight * ix * iy, weight * iy * iy
        bu, bv = weight * ix * it, weight * iy * it
        if robust:
            ixx, iyy = _across(slopes, t, IX, y, p), _down(slopes, t, IY, y, p)
            ixy = np.float32(0.5) * (_down(slopes, t, IX, y, p) + _across(slopes, t, IY, y, p))
            ixt, iyt = _across(slopes, t, IT, y, p), _down(slopes, t, IT, y, p)
            norm = np.float32(0.5) * (ixx * ixx + iyy * iyy) + ixy * ixy + floor
            weight = seen[t, 0, y, p] * energy[GRADIENT]
            weight /= np.sqrt(norm * (ixt * ixt + iyt * iyt + knee * norm))
            uu += weight * (ixx * ixx + ixy * ixy)
            uv += weight * ixy * (ixx + iyy)
            vv += weight * (ixy * ixy + iyy * iyy)
            bu += weight * (ixx * ixt + ixy * iyt)
            bv += weight * (ixy * ixt + iyy * iyt)

        links = out[t, EAST, y, p] + out[t, EAST, y, p - 1]
        links += out[t, SOUTH, y, p] + out[t, SOUTH, y - 1, p]
        # Where the links are next to nothing, rounding would otherwise decide the step.
        diagonal = greater(links, np.float32(1e-4) * (uu + vv))
        inverse = np.float32(1) / ((uu + diagonal) * (vv + diagonal) - uv * uv)
        uu, uv, vv = inverse * (vv + diagonal), -inverse * uv, inverse * (uu + diagonal)
        bu += links * u
        bv += links * v
        pull_u, pull_v = _pull(out, flow, t, 0, y, p) - bu, _pull(out, flow, t, 1, y, p) - bv
        other[t, 0, y, p] = u + step * (uu * pull_u + uv * pull_v)
        other[t, 1, y, p] = v + step * (uv * pull_u + vv * pull_v)
        out[t, UU, y, p] = uu
        out[t, UV, y, p] = uv
        out[t, VV, y, p] = vv
        out[t, U, y, p] = u - uu * bu - uv * bv
        out[t, V, y, p] = v - uv * bu - vv * bv


@kernel
def relax(
    group: int, system: Array, flow: Array, step: Scalar, momentum: Scalar, other: Array
) -> None:
    """One Jacobi step with momentum. `other` holds the flow before `flow`, and gets the next."""
    t, y = locate(group, flow)
    for x in range(lane.x, width(flow), lanes.x):
        p = x + MARGIN
        pull_u, pull_v = _pull(system, flow, t, 0, y, p), _pull(system, flow, t, 1, y, p)
        u, v, uv = flow[t, 0, y, p], flow[t, 1, y, p], system[t, UV, y, p]
        aim_u = system[t, U, y, p] + system[t, UU, y, p] * pull_u + uv * pull_v
        aim_v = system[t, V, y, p] + system[t, VV, y, p] * pull_v + uv * pull_u
        old_u, old_v = other[t, 0, y, p], other[t, 1, y, p]
        other[t, 0, y, p] = u + step * (aim_u - u) + momentum * (u - old_u)
        other[t, 1, y, p] = v + step * (aim_v - v) + momentum * (v - old_v)
