"""How far images have moved against a reference, from the peak of their cross-correlation."""

import numpy as np

from kinestack.backend import Array, Device

SMALLEST_SIDE = 16
PIXEL_BYTES = 64
"""Working memory for each pixel of the images."""

_ROUNDS = 2
_NEWTON_STEPS = 2
_LONGEST_STEP = 0.5


def shifts_between(device: Device, references: Array, images: Array) -> Array:
    """For each of the float32 `images`: down and right in pixels, and the correlation there.

    There is one of the `references` for all images, or one for each. Shifts are found up to about
    a third of the side. Nothing here waits for the device.
    """
    xp, fft, (count, height, width) = device.xp, device.fft, images.shape
    shifts = xp.zeros((count, 2), np.float32)
    fixed = _spectra(device, references, shifts[:1]).conj()
    for turn in range(_ROUNDS):
        # A taper that stayed in place would pull the peak towards zero, so it follows the image.
        cross = _spectra(device, images, shifts) * fixed
        if turn == 0:
            peaks = fft.irfft2(cross, (height, width)).reshape(count, -1).argmax(axis=1)
            down, right = (peaks // width + height // 2) % height, (peaks + width // 2) % width
            shifts = xp.stack([down - height // 2, right - width // 2], axis=1).astype(np.float32)
        shifts, value = _climb(device, cross, width, shifts)
    return xp.concatenate([shifts, value[:, None] / (height * width)], axis=1)


def correlations(device: Device, references: Array, images: Array) -> Array:
    """For each of the float32 `images`, the correlation of `shifts_between` without any shift."""
    still = device.xp.zeros((len(images), 2), np.float32)
    first, second = (_spectra(device, each, still) for each in (references, images))
    return device.fft.irfft2(first.conj() * second, images.shape[1:])[:, 0, 0]


def _spectra(device: Device, images: Array, shifts: Array) -> Array:
    """The spectra of the images' detail, of energy one, under a Hann taper moved by `shifts`."""
    xp = device.xp
    tapers = []
    for axis, size in enumerate(images.shape[1:]):
        place = (xp.arange(size, dtype=np.float32) + 0.5 - shifts[:, axis : axis + 1]) / size
        tapers.append(xp.sin(np.float32(np.pi) * place.clip(0, 1)) ** 2)
    taper = tapers[0][:, :, None] * tapers[1][:, None, :]
    known = xp.isfinite(images)
    taper, images = taper * known, xp.where(known, images, np.float32(0))
    weight = xp.maximum(taper.sum(axis=(1, 2), keepdims=True), 1e-6)
    detail = (images - (images * taper).sum(axis=(1, 2), keepdims=True) / weight) * taper
    detail /= xp.maximum(xp.abs(detail).max(axis=(1, 2), keepdims=True), 1e-30)
    detail /= xp.sqrt(xp.maximum((detail * detail).sum(axis=(1, 2), keepdims=True), 1))
    return device.fft.rfft2(detail)


def _climb(device: Device, cross: Array, width: int, shifts: Array) -> tuple[Array, Array]:
    """Newton's steps up the correlation, which its spectrum `cross` gives between pixels too."""
    xp = device.xp
    down, right = 2 * np.pi * np.fft.fftfreq(cross.shape[1]), 2 * np.pi * np.fft.rfftfreq(width)
    # Half of the spectrum stands for the whole, and the highest frequency has no direction.
    weights = (np.abs(down) < np.pi) * 1.0, np.where(right > 0, 2.0, 1.0) * (right < np.pi)
    rates, orders = [], []
    for omega, weight in zip((down, right), weights, strict=True):
        rates.append(device.put((1j * omega).astype(np.complex64)))
        orders.append(device.put((np.vander(1j * omega, 3, True).T * weight).astype(np.complex64)))
    for _ in range(_NEWTON_STEPS):
        rows, columns = (
            xp.exp(shifts[:, axis, None, None] * rates[axis]) * orders[axis] for axis in (0, 1)
        )
        # slopes[:, i, j] is the correlation, derived i times downwards and j times to the right.
        slopes = xp.matmul(xp.matmul(rows, cross), columns.transpose(0, 2, 1)).real
        value = slopes[:, 0, 0]
        y, x, yy, xy, xx = (slopes[:, i, j] for i, j in ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2)))
        step = xp.stack([xy * x - xx * y, xy * y - yy * x], axis=1)
        step /= xp.maximum(yy * xx - xy * xy, 1e-6)[:, None]
        shifts = shifts + step.clip(-_LONGEST_STEP, _LONGEST_STEP)
    return shifts, value
