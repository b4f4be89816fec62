"""Flow as colour, on the wheel of the Middlebury benchmark (Baker et al., 2011)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.errors import InputError
from kinestack.flow.flo import UNKNOWN

_TURNS = np.array([0, 15, 21, 25, 36, 49, 55]) / 55
"""Where red, yellow, green, cyan, blue, magenta and red lie, clockwise from the right."""
_HUES = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 0, 0]])
_STEPS = 1024


def full_speed(flow: NDArray[Any]) -> float:
    """The speed that one vector in a hundred exceeds; 1 if nothing moves."""
    vectors = flow.reshape(-1, 2)
    speeds = np.hypot(*vectors[:: len(vectors) // 2**18 | 1].T)
    speeds = speeds[speeds <= UNKNOWN]
    return float(np.percentile(speeds, 99) or speeds.max() or 1) if speeds.size else 1.0


def to_colours(flow: Any, limit: float | None = None) -> NDArray[np.uint8]:
    """Draw a flow as a picture, in which hue is direction and saturation is speed.

    Parameters
    ----------
    flow : array-like, shape (..., 2)
        Vectors to the right and down, in pixels per frame.
    limit : float, optional
        The speed that gets full colour. By default it is the 99th percentile of the speeds.

    Returns
    -------
    ndarray of uint8, shape (..., 3)
        Red, green and blue. Rest is white, and unknown vectors (NaN or above 1e9) are black.

    Examples
    --------
    >>> to_colours([[2, 0], [1, 0], [0, 0]], limit=2).tolist()
    [[255, 0, 0], [255, 128, 128], [255, 255, 255]]

    References
    ----------
    - S. Baker, D. Scharstein, J. P. Lewis, S. Roth, M. J. Black and R. Szeliski, A database and
      evaluation methodology for optical flow, International Journal of Computer Vision, 2011.
    """
    flow = np.asarray(backend.to_host(flow), np.float32)
    if flow.shape[-1:] != (2,):
        raise InputError(f"the flow has shape {flow.shape}; give vectors along a last axis of 2")
    limit = full_speed(flow) if limit is None else limit
    if not limit > 0:
        raise InputError(f"limit is {limit!r}; give a speed above zero")
    known = np.maximum(abs(flow[..., 0]), abs(flow[..., 1])) <= UNKNOWN
    u, v = (np.where(known, flow[..., k], np.float32(0)) for k in range(2))
    turns = np.arange(_STEPS) / _STEPS
    inks = np.stack([np.interp(turns, _TURNS, 255 - 255 * part) for part in _HUES.T], axis=-1)
    steps = np.rint(np.arctan2(v, u) * np.float32(_STEPS / 2 / np.pi)).astype(np.intp) % _STEPS
    strength = np.minimum(np.hypot(u, v) / np.float32(limit), 1)
    colours = 255.5 - strength[..., None] * inks.astype(np.float32).take(steps, axis=0)
    return np.asarray(colours.astype(np.uint8) * known[..., None])
