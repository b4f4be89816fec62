"""Red, green and blue from the planes of a video frame, on the CPU, where video is decoded."""

import functools
from typing import Any

import numpy as np

from kinestack_kernels.compiler import Array, caching


def _convert(
    luma: Array, blue: Array, red: Array, matrix: Array, top: float, shifts: Any, out: Array
) -> None:
    height, width = out.shape[0], out.shape[1] // 3
    down, across = shifts
    cb, cr = np.empty(width, np.float32), np.empty(width, np.float32)
    low, high, half = np.float32(0), np.float32(top), np.float32(0.5)
    (ry, _, rv, r0), (gy, gu, gv, g0), (by, bu, _, b0) = matrix
    for y in range(height):
        if y % (1 << down) == 0:
            blues, reds = blue[y >> down], red[y >> down]
            for x in range(width):
                cb[x], cr[x] = blues[np.uint64(x >> across)], reds[np.uint64(x >> across)]
        lumas, row = luma[y], out[y]
        for x in range(width):
            light = np.float32(lumas[x])
            r = ry * light + rv * cr[x] + r0
            g = gy * light + gu * cb[x] + gv * cr[x] + g0
            b = by * light + bu * cb[x] + b0
            row[3 * x] = np.int32(min(max(r, low), high) + half)
            row[3 * x + 1] = np.int32(min(max(g, low), high) + half)
            row[3 * x + 2] = np.int32(min(max(b, low), high) + half)


@functools.cache
def _compiled() -> Any:
    return caching.jit(_convert, nogil=True, fastmath={"contract", "nnan", "nsz"})


def yuv_to_rgb(planes: list[Array], matrix: Array, top: int, shifts: tuple[int, int]) -> Array:
    """Return `matrix` · (Y, Cb, Cr, 1) as (H, W, 3), rounded to whole levels from 0 to `top`.

    A sample of chroma covers 2 ** `shifts` rows and columns.
    """
    height, width = planes[0].shape
    out = np.empty((height, width, 3), planes[0].dtype)
    rows = tuple(map(tuple, matrix.astype(np.float32)))
    packed = map(np.ascontiguousarray, planes)
    _compiled()(*packed, rows, top, shifts, out.reshape(height, -1))
    return out
