"""The time scale of each component, and the lengths and speeds that follow from the optics."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context
from kinestack.io.time_axis import TimeAxis
from kinestack.pca import PrincipalComponents
from kinestack.pca.model import resolved_rank
from kinestack.results import Record
from kinestack.speckle.options import OPTICS
from kinestack.verbs import checking

_FEWEST_FITTED = 5


@dataclass(frozen=True, eq=False, repr=False)
class TimeScales(Record, kind="speckle.TimeScales"):
    """How fast each component changes.

    Units are Hz and seconds; without a frame rate, cycles per frame and frames.

    Attributes
    ----------
    fps, fps_source
        The frame rate and where it came from, or None.
    frequencies : (N,)
        The nominal frequency of each component: r·fps/(2N) for PCr.
    peaks : (K,)
        The frequency at which the spectrum of each eigenvector that the model holds is highest.
    spectrum_frequencies : (F,)
        The frequencies of the spectra.
    spectra : (K, F) float32
        The power of each eigenvector at `spectrum_frequencies`; each row sums to one.
    alpha, amplitude : float or None
        The fit PSD = amplitude/f^alpha over P1 without PC1, where PSD = 2λ/fps is in squared grey
        levels per unit of frequency. None unless five components remain.
    grain_size : float or None
        The size of a speckle grain on the sample in µm, if the optics were given.
    speed_limit : float or None
        The grain size over the period of P1's last component, in µm per second (or per frame).
    """

    fps: float | None
    fps_source: str | None
    frequencies: NDArray[Any]
    peaks: NDArray[Any]
    spectrum_frequencies: NDArray[Any]
    spectra: NDArray[Any]
    alpha: float | None
    amplitude: float | None
    grain_size: float | None
    speed_limit: float | None

    @property
    def periods(self) -> Array:
        """The nominal period of each component."""
        return 1 / self.frequencies

    @property
    def frequency_unit(self) -> str:
        """``"Hz"``, or ``"cycles/frame"`` if there is no frame rate."""
        return "cycles/frame" if self.fps is None else "Hz"

    @property
    def time_unit(self) -> str:
        """``"s"``, or ``"frames"`` if there is no frame rate."""
        return "frames" if self.fps is None else "s"


def rank_frequency(rank: Any, frames: int, fps: float | None = None) -> Any:
    """Return the nominal frequency of a principal component: rank·fps/(2·frames).

    Parameters
    ----------
    rank : int or array of int
        The component's number, counted from 1 as in PC1.
    frames : int
        The number of frames in the recording.
    fps : float, optional
        The frames per second.

    Returns
    -------
    float, or an array like `rank`
        In Hz, or in cycles per frame if there is no rate.

    Examples
    --------
    >>> import kinestack as ks
    >>> ks.speckle.rank_frequency(36, frames=500, fps=1.25)
    0.045

    References
    ----------
    - J. M. López-Alonso, E. Grumel, N. L. Cap, M. Trivi, H. Rabal and J. Alda, "Characterization of
      spatial–temporal patterns in dynamic speckle sequences using principal component analysis",
      Optical Engineering 55, 121705 (2016). doi:10.1117/1.OE.55.12.121705
    """
    return rank * (fps or 1) / (2 * frames)


@checking(*OPTICS)
def grain_size(wavelength_nm: float, f_number: float, magnification: float) -> float:
    """Return the size of a speckle grain on the sample: 1.2·λ·F#·(1 + 1/magnification).

    Parameters
    ----------
    wavelength_nm : float
        The laser's wavelength λ in nanometres.
    f_number : float
        The lens's f-number F#.
    magnification : float
        The size of the image on the sensor over that of the sample.

    Returns
    -------
    float
        The grain's size in µm.

    Examples
    --------
    >>> import kinestack as ks
    >>> round(ks.speckle.grain_size(632.8, f_number=8, magnification=0.5), 2)
    18.22

    References
    ----------
    - J. W. Goodman, "Speckle Phenomena in Optics", Roberts & Company (2007).
    - J. M. López-Alonso, E. Grumel, N. L. Cap, M. Trivi, H. Rabal and J. Alda, "Characterization of
      spatial–temporal patterns in dynamic speckle sequences using principal component analysis",
      Optical Engineering 55, 121705 (2016). doi:10.1117/1.OE.55.12.121705
    """
    return 1.2 * wavelength_nm / 1000 * f_number * (1 + 1 / magnification)


def optional_grain_size(*optics: float | None) -> float | None:
    given = [value for value in optics if value is not None]
    if given and len(given) < len(optics):
        raise InputError("the grain size needs all of wavelength_nm, f_number and magnification")
    return grain_size(*given) if given else None


def time_scales(
    context: Context,
    model: PrincipalComponents,
    slow: range,
    axis: TimeAxis,
    grain: float | None,
    delivered: bool = True,
) -> TimeScales:
    """The time scales of a model from `decompose`, whose class P1 is `slow`.

    Unless they are to be `delivered`, the arrays stay wherever they were made.
    """
    xp, frames, fps = context.xp, model.frame_count, axis.fps or 1.0
    # PCr has r half cycles in the record, however many frames that has lost.
    mean_rate = fps / axis.pace
    frequencies = rank_frequency(np.arange(1, frames + 1), frames, mean_rate)

    # Padding to 2N or more gives the spectra at least the resolution of the ranks.
    length = 1 << (2 * min(axis.span, 4 * frames) - 1).bit_length()
    courses = context.device.put(model.eigenvectors).T.astype(np.float32, "C")
    is_long = model.component_count < frames
    if is_long and not axis.is_even:
        courses = _on_grid(context, courses, axis, length)
    if is_long or axis.is_even:
        spectra = xp.abs(xp.fft.rfft(courses, length, axis=1)) ** 2
    else:
        angles = 2 * np.pi * np.outer(axis.positions, np.fft.rfftfreq(length))
        waves = (context.device.put(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin))
        spectra = sum((courses @ wave) ** 2 for wave in waves)
    spectra /= spectra.sum(axis=1, keepdims=True)
    peaks = spectra.argmax(axis=1) * (fps / length)

    alpha = amplitude = None
    fitted = slice(1, min(slow.stop, resolved_rank(model.eigenvalues)))
    if len(frequencies[fitted]) >= _FEWEST_FITTED:
        density = 2 * model.eigenvalues[fitted] / mean_rate
        x, y = np.log(frequencies[fitted]).tolist(), np.log(density).tolist()
        slope, intercept = statistics.linear_regression(x, y)
        alpha, amplitude = -slope, float(np.exp(intercept))
    speed = grain * float(frequencies[fitted.stop - 1]) if grain is not None and slow else None
    arrays = (frequencies, peaks, np.fft.rfftfreq(length, 1 / fps), spectra)
    nominal, measured, bins, power = context.deliver_all(arrays) if delivered else arrays
    rate = axis.fps, axis.source
    return TimeScales(*rate, nominal, measured, bins, power, alpha, amplitude, grain, speed)


def _on_grid(context: Context, courses: Array, axis: TimeAxis, length: int) -> Array:
    """Return the courses at the nearest of `length` even steps, which is exact for lost frames.

    A sum over the true times would grow with the square of a long record's length.
    """
    slots = np.rint(axis.positions).astype(np.intp) % length
    rows = [np.bincount(slots, course).astype(np.float32) for course in backend.to_host(courses)]
    return context.device.put(np.stack(rows))
