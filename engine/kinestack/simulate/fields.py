"""Fields of laser light behind a rough surface."""

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import Context
from kinestack_kernels import speckle_field


def pupil(height: int, width: int, grain: float) -> NDArray[np.float32]:
    """A round aperture for pairs of floats, through which unit noise has an intensity of one."""
    inside = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)) <= 0.5 / grain
    return np.repeat(np.asarray(inside / np.sqrt(2 * inside.sum()), np.float32), 2, axis=1)


def fields(context: Context, keys: Array, aperture: Array) -> Array:
    """An independent speckle field for each key, as pairs of floats."""
    spectra = context.device.empty((len(keys), *aperture.shape), np.float32)
    rows, width = len(keys) * aperture.shape[0], aperture.shape[1]
    context.launch(speckle_field.white_spectra, rows, width, keys, aperture, spectra)
    return context.device.inverse(spectra.view(np.complex64)).view(np.float32)
