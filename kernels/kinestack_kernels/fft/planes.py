"""Transforms of batches of planes: down the columns in blocks of eight, and then along the rows.

Where a side is no multiple of eight, its last block overlaps the one before.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kinestack_kernels.compiler import Array, caching
from kinestack_kernels.fft import instructions as do
from kinestack_kernels.fft import lines
from kinestack_kernels.fft.instructions import ELEMENT, WIDTH
from kinestack_kernels.fft.lines import Plan, along

_PADDING = 9
"""Elements between blocks of columns, so that a power of two does not put all in one cache set."""
_PLAIN, _OF_REAL, _FILTERED, _TO_REAL = range(4)
_local = threading.local()
_known: dict[tuple[int, object], Any] = {}


class _Columns(NamedTuple):
    """Which columns of a plane are read, for each mask."""

    counts: Array
    starts: Array
    """The first column of each block, of which a mask has its count."""
    skipped: Array
    """True for the columns that are in no block, and so are zero."""


def suits(height: int, width: int) -> bool:
    """Whether a plane holds a block of rows, and a block of columns in each half."""
    return height >= WIDTH and width >= 2 * WIDTH


def inverse(spectra: Array) -> None:
    """Replace complex64 planes by their inverse transforms, not scaled."""
    _run(_PLAIN, spectra, spectra, _all_columns(spectra.shape[2]))


def forward(images: Array, out: Array) -> None:
    """Write the whole spectra of float32 planes."""
    _run(_OF_REAL, images, out, _all_columns(images.shape[2]))


def bands(spectra: Array, masks: Array, turn: complex, out: Array) -> None:
    """Write out[frame, k], the inverse of turn·masks[k]·spectra[frame], not scaled.

    Smaller masks take the spectra's corners.
    """
    _run(_FILTERED, spectra, out, _derived(masks, _used_columns), masks, turn)


def filtered(spectra: Array, mask: Array, out: Array) -> None:
    """Write the real images of spectra times a mask on their left half, scaled."""
    height, width = out.shape[1:]
    masks, columns = _derived(mask, _left_half, width)
    _run(_TO_REAL, spectra, out, columns, masks, 1 / (height * width))


def _run(
    kind: int, source: Array, out: Array, columns: _Columns, masks: Array = None, turn: complex = 1
) -> None:
    assert source.flags.c_contiguous and out.flags.c_contiguous
    height, width = out.shape[-2:]
    down, across = lines.plan(height), lines.plan(width)
    size = ELEMENT * ((height + _PADDING) * (width // WIDTH + 2) + width + 1)
    if len(getattr(_local, "memory", ())) < (size := size + max(down.room, across.room)):
        _local.memory = np.empty(size, np.uint8)
    room = -(-_local.memory.ctypes.data // ELEMENT) * ELEMENT
    factor = np.full(WIDTH, turn, np.complex64)
    mask = (0, 0) if masks is None else (masks.ctypes.data, 4 * masks.shape[2])
    addresses = source.ctypes.data, *mask, factor.ctypes.data, out.ctypes.data, room
    shape = *source.shape, source.itemsize
    _transform(kind, addresses, shape, columns, down, across, np.empty(WIDTH, np.int64))


def _planes(
    kind: int,
    addresses: Any,
    shape: Any,
    columns: _Columns,
    down: Plan,
    across: Plan,
    targets: Array,
) -> None:
    source, masks, mask_row, turn, out, blocks = addresses
    frames, source_height, source_width, size = shape
    height, width = len(down.order), len(across.order)
    pitch = ELEMENT * (height + _PADDING)
    line = blocks + pitch * (width // WIDTH + 2)
    room, value = line + ELEMENT * width, 4 if kind == _TO_REAL else 8
    # What lies between the corners that a level keeps.
    rows_between = source_height - height if kind == _FILTERED else 0
    columns_between = source_width - width if kind == _FILTERED else 0

    for plane in range(frames * len(columns.counts)):
        frame, k = divmod(plane, len(columns.counts))
        count, mask = columns.counts[k], masks + k * height * mask_row
        for top in range(0, height, WIDTH):
            for block in range(count):
                x = columns.starts[k, block]
                left = x if 2 * x < width else x + columns_between
                for y in range(top, min(top + WIDTH, height)):
                    row = frame * source_height + (y if 2 * y < height else y + rows_between)
                    origin = source + size * (row * source_width + left)
                    target = blocks + pitch * block + ELEMENT * y
                    if kind == _PLAIN:
                        do.take((origin, target))
                    elif kind == _OF_REAL:
                        do.take_real((origin, target))
                    else:
                        do.take_filtered((origin, mask + mask_row * y + 4 * x, turn, target))
        for block in range(count):
            along(blocks + pitch * block, down, room)

        for first in range(0, height, WIDTH):
            top = min(first, height - WIDTH)
            for x in range(width):
                if columns.skipped[k, x]:
                    do.clear((line + ELEMENT * x,))
            for block in range(count):
                target = line + ELEMENT * columns.starts[k, block]
                do.transpose((blocks + pitch * block + ELEMENT * top, target))
            along(line, across, room)
            for y in range(WIDTH):
                targets[y] = out + value * width * (plane * height + down.order[top + y])
            for start in range(0, width, WIDTH):
                x = min(start, width - WIDTH)
                places = np.int64(across.offsets.ctypes.data) + 8 * x
                tables = line, places, np.int64(targets.ctypes.data), value * x
                if kind == _TO_REAL:
                    do.give_real(tables)
                elif kind == _OF_REAL:
                    do.give_conjugate(tables)
                else:
                    do.give(tables)


_transform = caching.jit(_planes, (do, lines), **lines.OPTIONS)


def _covering(used: Array, ends: tuple[int, ...]) -> _Columns:
    """The fewest blocks that hold each mask's `used` columns, and cross none of `ends`."""
    masks, width = used.shape
    counts, starts = np.zeros(masks, np.int64), np.zeros((masks, width // WIDTH + 2), np.int64)
    skipped = np.ones(used.shape, bool)
    for k, x in np.argwhere(used).tolist():
        if skipped[k, x]:
            start = starts[k, counts[k]] = min(x, min(end for end in ends if end > x) - WIDTH)
            skipped[k, start : start + WIDTH] = False
            counts[k] += 1
    return _Columns(counts, starts, skipped)


@functools.lru_cache(maxsize=64)
def _all_columns(width: int) -> _Columns:
    return _covering(np.ones((1, width), bool), (width,))


def _used_columns(masks: Array) -> _Columns:
    width = masks.shape[2]
    return _covering(masks.any(axis=1), ((width + 1) // 2, width))


def _left_half(mask: Array, width: int) -> tuple[Array, _Columns]:
    """A mask whose inner columns stand for their mirror images too."""
    doubled = mask.astype(np.float32, "C")
    doubled[:, 1 : (width + 1) // 2] *= 2
    used = np.pad(mask.any(axis=0), (0, width - mask.shape[1]))
    return doubled[None], _covering(used[None], (mask.shape[1],))


def _derived(table: Array, derive: Callable[..., Any], *arguments: int) -> Any:
    """What follows from a table that never changes, kept for as long as it lives."""
    key = id(table), (derive, arguments)
    if key not in _known:
        _known[key] = derive(table, *arguments)
        weakref.finalize(table, _known.pop, key, None)
    return _known[key]
