"""Pooling of maps over each pixel's neighbours, where one pixel's history says too little."""

from kinestack.backend import Array
from kinestack.execution import Context
from kinestack_kernels import box_sums as kernels


def box_sums(context: Context, images: Array, side: int) -> Array:
    """Return the sums of the finite values in a square of an odd `side` around each pixel.

    `images` are (maps, H, W) floats, on the host or the device. The sums are on the device.
    """
    images = context.xp.ascontiguousarray(context.device.put(images))
    count, height, width = images.shape
    real = images.dtype.type
    padded = context.xp.zeros((count, height, width + side - 1), real)
    sums = context.device.empty(images.shape, real)
    context.launch(kernels.sum_down, count * height, width, images, side // 2, padded, real)
    context.launch(kernels.sum_across, count * height, width, padded, side // 2, sums, real)
    return sums
