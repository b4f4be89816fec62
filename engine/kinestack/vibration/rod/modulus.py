"""Young's modulus of a rod that is clamped at one end, from the frequencies at which it rings."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress
from kinestack.io.time_axis import Fps
from kinestack.results import Result
from kinestack.verbs import checking
from kinestack.vibration import artefacts, peaks, recordings
from kinestack.vibration.cells import Region
from kinestack.vibration.peaks import Peak
from kinestack.vibration.rod.verbs import SIZES, checked_section
from kinestack.vibration.signal_files import Recording

RATIOS = (1, 6.267, 17.547, 34.386)
"""The frequencies of an Euler-Bernoulli cantilever's modes, over that of the first."""
_ROUND, _RECTANGULAR = 0.1399, 0.16154
_TOLERANCE = 0.03
_WIDEST_SPLIT = 0.08
_FAINTEST_TWIN = 0.03
"""A line with less than this share of its neighbour's power is no part of a split."""


@dataclass(frozen=True, eq=False, repr=False)
class Rod(Result, kind="vibration.Rod"):
    """The stiffness of a clamped rod.

    Attributes
    ----------
    modulus, modulus_error : float
        Young's modulus and its standard error, in Pa.
    frequency, frequency_error : float
        The first mode's, in Hz.
    matched : (4,) float64
        The frequency that was found for each mode, or NaN.
    frequencies, power, background, fps, fps_source
        The spectrum, as in `Vibration`.
    notes : tuple of str
    """

    modulus: float
    modulus_error: float
    frequency: float
    frequency_error: float
    matched: NDArray[np.float64]
    frequencies: NDArray[np.float64]
    power: NDArray[np.float64]
    background: NDArray[np.float64]
    fps: float
    fps_source: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        modulus = f"{self.modulus / 1e9:.4g} ± {self.modulus_error / 1e9:.2g} GPa"
        return f"Rod(E = {modulus}, f₁ = {self.frequency:.4g} Hz)"


@checking(*SIZES)
def rod_modulus(
    recording: Recording,
    fps: Fps = None,
    *,
    length: float,
    density: float,
    diameter: float | None = None,
    thickness: float | None = None,
    length_error: float = 0,
    density_error: float = 0,
    section_error: float = 0,
    near: float | None = None,
    region: Region = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Rod:
    """Find Young's modulus E of a rod that is clamped at one end, from its vibration.

    The first mode of a round rod has the frequency f₁ = 0.1399·(d/L²)·√(E/ρ). For a rectangular
    bar, 0.16154·h replaces 0.1399·d. f₁ is taken to be the frequency whose multiples
    1 : 6.267 : 17.547 : 34.386 meet the strongest peaks.

    Parameters
    ----------
    recording
        A (T, H, W) stack, a `Vibration`, or a motion signal of shape (T,) or (T, channels); or the
        file of a stack or a signal.
    fps : float or "file", optional
        The capture rate, as in `analyze`.
    length
        The free length L, in m.
    density
        The density ρ, in kg/m³.
    diameter, thickness
        Give one, in m: a round rod's d, or a rectangular bar's h in the direction of its motion.
    length_error, density_error, section_error
        The standard errors of the length, the density, and d or h, in the same units.
    near
        A guess at f₁ in Hz, to within 15%, for a record in which only one mode shows. Of a
        split line, it picks the nearer part in place of the stronger.
    region : (slice, slice), optional
        The rows and columns to analyse.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    rod : Rod
        The modulus in Pa and f₁ in Hz, each with its standard error.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> t = np.arange(5000) / 1000
    >>> signal = np.float32(np.sin(2 * np.pi * 7 * t) + 3 * np.sin(2 * np.pi * 7 * 6.267 * t))
    >>> rod = ks.vibration.rod_modulus(signal, 1000, length=0.5588, diameter=3.175e-3, density=2700)
    >>> round(rod.frequency, 2), round(rod.modulus / 1e9)
    (7.0, 65)

    References
    ----------
    - A. Davis, K. L. Bouman, J. G. Chen, M. Rubinstein, F. Durand and W. T. Freeman, "Visual
      vibrometry: estimating material properties from small motion in video", IEEE Conference on
      Computer Vision and Pattern Recognition, 2015.
    - R. D. Blevins, "Formulas for Natural Frequency and Mode Shape", Van Nostrand Reinhold, 1979.
    """
    section = checked_section(locals())
    shape, factor = ("thickness", _RECTANGULAR) if diameter is None else ("diameter", _ROUND)
    errors = {"length_error": length_error, "section_error": section_error}
    errors |= {"density_error": density_error}

    measured = recordings.measure(recording, fps, region, device, memory, progress)
    spectrum = measured.spectrum
    matched, notes = _match(measured, near)
    matched, gap, of_split = _split(measured, matched, near)
    notes += of_split
    estimates = (matched / RATIOS)[np.isfinite(matched)]
    frequency = float(estimates[0])
    # A clamp that gives, or air, moves the modes unequally, and that is what limits the result.
    scatter = float(np.std(estimates, ddof=1)) if len(estimates) > 1 else 0.0
    first = float(matched[np.isfinite(matched)][0])
    line = spectrum.power[
        np.abs(spectrum.frequencies / first - 1) <= _TOLERANCE + spectrum.resolution / first
    ]
    # Under random forcing, the highest point can lie anywhere within the line.
    width = max(0, line.sum() / line.max() * spectrum.frequencies[1] - 1.5 * spectrum.resolution)
    frequency_error = math.hypot(0.1 * spectrum.resolution, scatter, width * frequency / first)
    frequency_error = math.hypot(frequency_error, gap / math.sqrt(2))

    modulus = density * (frequency * length**2 / (factor * section)) ** 2
    shares = np.array([frequency_error, *errors.values()]) / (frequency, length, section, density)
    error = modulus * float(np.linalg.norm(shares * (2, 4, 2, 1)))
    if not any(errors.values()):
        notes += (
            "The error is the frequency's alone. Each 1% of length adds 4%, and of section 2%.",
        )
    provenance: dict[str, Any] = dict(measured.provenance)
    sizes = {"length": length, shape: section, "density": density, **errors, "near": near}
    provenance["parameters"] = provenance["parameters"] | sizes
    arrays = matched, spectrum.frequencies, spectrum.power, spectrum.background
    rate = measured.fps, measured.fps_source
    return Rod(modulus, error, frequency, frequency_error, *arrays, *rate, notes, **provenance)


def _possible(measured: recordings.Measured) -> list[Peak]:
    """Return the peaks that could be a rod's modes."""
    fps, resolution = measured.fps, measured.spectrum.resolution
    wanted = (peak for peak in measured.peaks if peak.wanted)
    return [peak for peak in wanted if not artefacts.mains(peak.frequency, fps, resolution)]


def _split(
    measured: recordings.Measured, matched: NDArray[np.float64], near: float | None
) -> tuple[NDArray[np.float64], float, tuple[str, ...]]:
    """Choose among the lines of the first mode, and return how far the others lie from it.

    A rod that is not quite round, or not alike in all directions, has two.
    """
    if np.isnan(first := matched[0]):
        return matched, 0.0, ()
    lines = [p for p in _possible(measured) if abs(p.frequency / first - 1) <= _WIDEST_SPLIT]
    strongest = max(lines, key=lambda peak: peak.power)
    lines = [
        p for p in lines if p.power >= _FAINTEST_TWIN * strongest.power or p.frequency == first
    ]
    if len(lines) == 1:
        return matched, 0.0, ()
    chosen, why = strongest, "stronger"
    if near is not None:
        chosen, why = min(lines, key=lambda peak: abs(peak.frequency - near)), "nearer"
    matched = matched.copy()
    matched[0] = chosen.frequency
    listed = " and ".join(f"{frequency:.4g}" for frequency in sorted(p.frequency for p in lines))
    note = (
        f"The first mode's line is split into {listed} Hz, as when a rod is stiffer one way "
        f"than the other. E is that of the {why}, and its error holds the split."
    )
    return matched, max(abs(p.frequency - chosen.frequency) for p in lines), (note,)


def _match(
    measured: recordings.Measured, near: float | None
) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    """The frequency of each mode, and notes."""
    possible = _possible(measured)
    clean = [peak for peak in possible if not peak.beside]
    slow = peaks.slow_motion(measured.spectrum, measured.peaks)
    firsts = [peak.frequency / ratio for peak in clean for ratio in RATIOS[:2]]
    if near is not None:
        firsts = [first for first in firsts if abs(first / near - 1) <= 0.15]
    families = [[_highest_near(possible, first * ratio) for ratio in RATIOS] for first in firsts]

    def evidence(family: list[Peak | None]) -> float:
        # High modes have wide margins, in which any weak line would match by chance.
        return sum(math.log(peak.ratio) / max(1, i) for i, peak in enumerate(family) if peak)

    def frequencies(family: list[Peak | None]) -> NDArray[np.float64]:
        return np.array([peak.frequency if peak else np.nan for peak in family])

    confirmed = [family for family in families if sum(map(bool, family[:3])) >= 2]
    if confirmed or (near is not None and families):
        best = max(confirmed or families, key=evidence)
        missing = ("The first mode does not show, so its frequency comes from the second.",)
        return frequencies(best), () if best[0] else missing

    if (
        clean
        and near is None
        and not slow
        and clean[0] is min(clean, key=lambda peak: peak.frequency)
    ):
        note = (
            f"No second mode shows at {RATIOS[1]} times {clean[0].frequency:.4g} Hz, apart from "
            "mains lines, to confirm that this is the first. If it is the second, "
            "E is 39 times too high."
        )
        return frequencies([clean[0], None, None, None]), (note,)
    listed = ", ".join(f"{peak.frequency:.4g}" for peak in clean[:6]) or "none"
    raise InputError(
        "no peaks lie in a clamped rod's ratios 1 : 6.267 : 17.547 (peaks in Hz, without mains "
        f"lines: {listed}); check the frame rate and the region, or guess f₁ with near= (--near)"
        + "".join(f". {note}" for note in slow)
    )


def _highest_near(found: list[Peak], frequency: float) -> Peak | None:
    close = (peak for peak in found if abs(peak.frequency / frequency - 1) <= _TOLERANCE)
    return max(close, key=lambda peak: peak.power, default=None)
