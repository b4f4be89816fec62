"""What a careful user would write with SciPy or its CuPy port, in float32 and on all cores."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import ndimage as host_ndimage

from kinestack.backend import host


def on_all_cores(function, stack, axis, piece):
    """`function` of pieces along an axis that it does not mix, which are small enough to cache."""
    first = function(stack.take(range(1), axis))
    out = np.empty((*first.shape[:axis], stack.shape[axis], *first.shape[axis + 1 :]), first.dtype)

    def fill(start):
        part = (slice(None),) * axis + (slice(start, start + piece),)
        out[part] = function(stack[part])

    with ThreadPoolExecutor(host.cores()) as pool:
        list(pool.map(fill, range(0, stack.shape[axis], piece)))
    return out


def by_rows(function, stack, *arguments):
    """The call of a function of pixels' histories."""
    rows = max(1, 2**17 // stack[:, 0].size)
    return lambda: on_all_cores(lambda part: function(part, *arguments), stack, 1, rows)


def spatial_contrast(stack, side):
    piece = max(1, 2**17 // stack[0].size)
    return on_all_cores(lambda part: contrast(part, (1, side, side)), stack, 0, piece)


def contrast(stack, size, xp=np, ndimage=host_ndimage):
    x = stack.astype(np.float32)
    mean = ndimage.uniform_filter(x, size)
    variance = ndimage.uniform_filter(x * x, size) - mean * mean
    with np.errstate(divide="ignore", invalid="ignore"):
        found = xp.sqrt(xp.maximum(variance, 0)) / mean
    return found[size[0] // 2 : len(found) - (size[0] - 1) // 2]


def sliding_avd(stack, window, step, xp=np):
    """By a running total, which is exact for bytes."""
    step_type, total_type = (np.int16, np.int32) if stack.itemsize == 1 else (np.float32,) * 2
    change = xp.abs(xp.diff(stack.astype(step_type), axis=0, prepend=stack[:1].astype(step_type)))
    total = xp.cumsum(change, axis=0, dtype=total_type)
    sums = total[window - 1 :: step] - total[: len(stack) - window + 1 : step]
    return sums.astype(np.float32) / np.float32(window - 1)


def extra_maps(stack, xp=np):
    x = stack.astype(np.float32)
    d, away = xp.diff(x, axis=0), x - x.mean(axis=0)
    size, square, k = xp.abs(d), away * away, xp.arange(1, len(x), dtype=np.float32)
    variance = square.mean(axis=0)
    maps = (d * d).mean(axis=0), (x[-1] - x[0]) / len(d), (size * d * d).mean(axis=0)
    history = 255 * xp.tensordot(k / k.sum(), (size > 5).astype(np.float32), 1)
    shape = (square * away).mean(axis=0) / variance**1.5, (square**2).mean(axis=0) / variance**2
    return xp.stack([*maps, history, *shape])


def structure_function(stack, lags, xp=np):
    x = stack.astype(np.float32)
    return xp.stack([((x[lag:] - x[:-lag]) ** 2).mean(axis=0) for lag in lags])


def autocorrelation_lag(stack, xp=np, fft=None):
    """The first lag at which the autocorrelation is below 1/e."""
    from scipy import fft as host_fft

    x, size, fft = (
        stack.astype(np.float32),
        host_fft.next_fast_len(2 * len(stack), True),
        fft or host_fft,
    )
    spectra = fft.rfft(x - x.mean(axis=0), size, axis=0)
    curves = fft.irfft(spectra.real**2 + spectra.imag**2, size, axis=0)[: len(x) // 4]
    return (curves < curves[0] / np.float32(np.e)).argmax(axis=0)[None]


def band_power(stack, bands):
    from scipy import signal

    from kinestack.speckle.history.filter_bands import butterworth

    x = np.ascontiguousarray(np.moveaxis(stack, 0, -1), np.float32)
    x -= x.mean(axis=-1, keepdims=True)
    filters = (butterworth(k / 2 / bands, (k + 1) / 2 / bands) for k in range(bands))
    return np.stack([(signal.sosfilt(f.astype(np.float32), x) ** 2).mean(axis=-1) for f in filters])
