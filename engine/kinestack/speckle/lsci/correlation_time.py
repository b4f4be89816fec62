"""From speckle contrast to flow: the flow index, and the correlation time of the light's field."""

import functools
import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context, running_beside
from kinestack.execution.arrays import as_array
from kinestack.speckle.lsci.verbs import BETA, EXPOSURE
from kinestack.speckle.options import MODEL
from kinestack_kernels import contrast as kernels
from kinestack_kernels.compiler import Kernel

_STEPS = 2048
_RUN = 1024


def check_model(model: Any) -> bool:
    """Whether the decay is Gaussian."""
    return bool(MODEL.checked(model) == "gaussian")


def flow_index(contrast: Array) -> NDArray[Any]:
    """Return the flow index 1/K², which is proportional to the flow if the exposure is long.

    Parameters
    ----------
    contrast : array of any shape
        The speckle contrast K. The work is done on the device that holds it.

    Returns
    -------
    float array of the same shape
        The index has no unit, and is NaN where K ≤ 0.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.speckle.flow_index(np.float32([0.5, 0.25, 0]))
    array([ 4., 16., nan], dtype=float32)

    References
    ----------
    - J. C. Ramirez-San-Juan and others, "Impact of velocity distribution assumption on simplified
      laser speckle imaging equation", Optics Express 16, 3197–3203 (2008). doi:10.1364/OE.16.003197
    """
    contrast = _floats(contrast)
    with running_beside(contrast) as context:
        return cast(NDArray[Any], _each(context, kernels.flow_index, contrast))


def correlation_time(
    contrast: Array, exposure: float, *, beta: float = 1.0, model: str = MODEL.default
) -> NDArray[Any]:
    """Return the correlation time τ of the light's field that blurs speckle to this contrast.

    With x = exposure/τ, a field correlation exp(−t/τ) gives K² = β·(e^(−2x) − 1 + 2x)/(2x²), and
    exp(−t²/τ²) gives K² = β·(e^(−2x²) − 1 + √(2π)·x·erf(√2·x))/(2x²).

    Parameters
    ----------
    contrast : array of any shape
        The speckle contrast K. The work is done on the device that holds it.
    exposure : float
        The camera's exposure time, in the unit that τ is to have.
    beta : float
        β, the K² of a still sample with the same optics and window. A small window lowers both.
    model : "exponential" or "gaussian"
        The correlation of the light's field: exp(−t/τ), as for diffusion or multiple scattering, or
        exp(−t²/τ²), as for ordered flow.

    Returns
    -------
    float array of the same shape
        τ in the unit of `exposure`. It is NaN where K is not between 0 and √β.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.speckle.correlation_time(np.float32([0.1, 0.5, 1]), exposure=5).round(3)
    array([0.05 , 1.464,   nan], dtype=float32)

    References
    ----------
    - R. Bandyopadhyay and others, "Speckle-visibility spectroscopy: a tool to study time-varying
      dynamics", Review of Scientific Instruments 76, 093110 (2005).
    """
    exposure, beta = EXPOSURE.checked(exposure or 0), BETA.checked(beta or 0)
    gaussian, contrast = check_model(model), _floats(contrast)
    with running_beside(contrast) as context:
        return cast(NDArray[Any], inverted(context, contrast, exposure, beta, gaussian))


def inverted(
    context: Context, contrast: Array, exposure: float, beta: float, gaussian: bool
) -> Array:
    """`correlation_time` of floats on the context's device."""
    real = contrast.dtype.type
    table = context.device.keep(_table(gaussian, real))
    return _each(context, kernels.invert, contrast, table, real(beta), real(exposure), gaussian)


def _each(context: Context, kernel: Kernel, contrast: Array, *settings: Any) -> Array:
    """What a kernel makes of each value."""
    real, values = contrast.dtype.type, context.xp.ascontiguousarray(contrast).reshape(-1)
    out = context.device.empty(values.shape, real)
    context.launch(kernel, -(-values.size // _RUN), _RUN, values, *settings, out, real)
    return out.reshape(contrast.shape)


def _floats(contrast: Array) -> Array:
    home = backend.home_of(contrast := as_array(contrast))
    if contrast.dtype.kind not in "buif":
        raise InputError(f"the contrast's type is {contrast.dtype}; give real numbers")
    with home.active():
        return contrast.astype(np.float32 if contrast.itemsize <= 4 else np.float64, copy=False)


def _blur(x: NDArray[np.float64], gaussian: bool) -> NDArray[np.float64]:
    """Return K²/β for exposures of `x` correlation times."""
    if not gaussian:
        return (np.expm1(-2 * x) + 2 * x) / (2 * x * x)
    erf = np.array([math.erf(value) for value in (2**0.5 * x).tolist()])
    return np.asarray((np.expm1(-2 * x * x) + (2 * np.pi) ** 0.5 * x * erf) / (2 * x * x))


def field_blur_ratio(share: Array, gaussian: bool) -> Array:
    """Return how much less blurred the field's correlation is than its square, to 1%.

    `share` is the K²/β that the square gives. Light that beats with still light has the former.
    """
    share = share.clip(0, 1)
    constant, linear, square, cube = _ratio_cubic(gaussian)
    return constant + share * (linear + share * (square + share * cube))


@functools.cache
def _ratio_cubic(gaussian: bool) -> list[float]:
    x = np.geomspace(0.03, 300, 64)
    share = _blur(x, gaussian)
    ratio = _blur(x / (2**0.5 if gaussian else 2), gaussian) / share
    return list(np.polynomial.polynomial.polyfit(share, ratio, 3).tolist())


@functools.cache
def _table(gaussian: bool, real: type[np.floating[Any]]) -> NDArray[Any]:
    """The smooth factor that `kernels.invert` interpolates, and one entry past its end."""
    x = np.geomspace(3e-3 if gaussian else 1e-4, 1e6, 2**14)[::-1]
    share = _blur(x, gaussian)
    smooth = (1 - share) ** (0.5 if gaussian else 1) / (x * share)
    return np.asarray(np.interp(np.arange(_STEPS + 2) / _STEPS, share, smooth), real)


def shared_part(side: int, depth: int, grain: float | None) -> float:
    """The mean correlation between two samples of a window, each with itself included.

    Grains are taken as Gaussian with this full width at half maximum, and frames as independent.
    """
    if grain is None or grain < 1.001:  # No grain is measured as narrower than a pixel.
        return 1 / (side**2 * depth)
    lags = np.arange(1 - side, side)
    along = ((side - np.abs(lags)) * 0.5 ** (2 * lags / grain) ** 2).sum() / side**2
    return float(along**2 / depth)


def corrected_square(square: Array, shared: float) -> Array:
    """K² of the speckle itself, from the mean of K² in windows that hold only a few grains.

    Those vary about their own mean. For n independent gamma-distributed samples, c = 1/n and the
    mean is exactly K²·(1 − c)/(1 + c·K²).
    """
    return square / (1 - shared - shared * square).clip(1e-6, None)
