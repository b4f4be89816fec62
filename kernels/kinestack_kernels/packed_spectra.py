"""OpenCV's packed spectra of real images, whose transforms take half the time of full ones.

In that layout, columns 2k − 1 and 2k are the real and imaginary parts of the spectrum's column k.
The first column, and the last of an even width, are packed in the same way from top to bottom.
This runs only on the CPU. Full spectra are passed as floats of twice the width.
"""

import numpy as np

from kinestack_kernels.compiler import Array, caching


@caching.jit
def unpack(packed: Array, full: Array) -> None:
    height, width = packed.shape
    inner = (width - 1) // 2
    for row in range(height):
        source, own, mirror = packed[row, 1:], full[row, 2:], full[-row, 2 * (width - inner) :]
        for x in range(2 * inner):
            own[np.uintp(x)] = source[np.uintp(x)]
        for x in range(inner):
            mirror[np.uintp(2 * x)] = source[np.uintp(2 * (inner - x) - 2)]
            mirror[np.uintp(2 * x + 1)] = -source[np.uintp(2 * (inner - x) - 1)]
    for edge in range(2 - width % 2):
        column, place = packed[:, edge * (width - 1)], edge * width
        for row in range(height // 2 + 1):
            re = column[max(0, 2 * row - 1)]
            im = column[2 * row] if 0 < 2 * row < height else 0
            full[-row, place], full[-row, place + 1] = re, -im
            full[row, place], full[row, place + 1] = re, im


@caching.jit
def pack(full: Array, mask: Array, packed: Array) -> None:
    """Pack the product with `mask`, which is given on the left half of the spectrum."""
    height, width = packed.shape
    for row in range(height):
        source, gains, target = full[row, 2:], mask[row, 1:], packed[row, 1:]
        for x in range((width - 1) // 2):
            target[np.uintp(2 * x)] = gains[np.uintp(x)] * source[np.uintp(2 * x)]
            target[np.uintp(2 * x + 1)] = gains[np.uintp(x)] * source[np.uintp(2 * x + 1)]
    for edge in range(2 - width % 2):
        for place in range(height):
            row, k = (place + 1) // 2, edge * (width // 2)
            is_imaginary = place > 0 and place % 2 == 0
            packed[place, edge * (width - 1)] = mask[row, k] * full[row, 2 * k + is_imaginary]
