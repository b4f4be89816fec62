"""The complex steerable pyramid, and its inverse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.choices import DeviceName
from kinestack.execution import Memory, Progress, Source, StackLike, Workspace, running
from kinestack.pyramid import filters
from kinestack.pyramid.framewise import Transform, batch_of, checked_bands, frames_of
from kinestack.results import Result
from kinestack.verbs.shared import ORIENTATIONS
from kinestack_kernels import spectra


@dataclass(frozen=True, eq=False, repr=False)
class SteerablePyramid(Result, kind="pyramid.SteerablePyramid"):
    """Frames split by scale and orientation. Values are in grey levels, times (H·W)/(h·w).

    Attributes
    ----------
    bands : list of (T, K, h, w) complex64
        Finest first. Orientation k responds to change along the angle πk/K, from right to down.
    highpass : (T, H, W) float32
        The residual that is finer than the first band.
    lowpass : (T, h, w) float32
        The residual that is coarser than the last band.
    """

    bands: list[NDArray[Any]]
    highpass: NDArray[Any]
    lowpass: NDArray[Any]

    def reconstruct(
        self,
        bands: Sequence[Array] | None = None,
        *,
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> Array:
        """Put the frames together again.

        Parameters
        ----------
        bands
            Arrays in the shapes of the pyramid's `bands`, to use in their place. By default the
            pyramid's own are used as they stand, so they can be edited in place.
        device, memory, progress
            As in `kinestack.pca.fit`.

        Returns
        -------
        frames : (T, H, W) float32
            In the grey levels of the original.
        """
        with running(device, memory, progress, self.highpass) as context:
            bank = _bank(tuple(self.highpass.shape[1:]), **self.parameters)
            shapes = [(len(self.highpass), *shape) for shape, _ in _layout(bank)[:-2]]
            edited = checked_bands(self.bands if bands is None else bands, shapes)
            return _Synthesis(Source(context, self.highpass), bank, edited, self.lowpass).run()[0]


def steerable(
    frames: StackLike,
    levels: int = 4,
    orientations: int = ORIENTATIONS.default,
    *,
    half_octave: bool = False,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> SteerablePyramid:
    """Split each frame by scale and orientation into complex bands, whose phase follows motion.

    Frames are taken to repeat at their edges.

    Parameters
    ----------
    frames : (T, H, W) or (H, W)
        A `Stack`, a path or an array of finite values. One image is taken as a stack of one.
    levels
        The number of octaves. Each side needs at least 2^(levels + 2) pixels.
    orientations
        The number K of oriented bands in each level, from 2 to 16.
    half_octave
        Whether to make two narrower levels for each octave.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    pyramid : SteerablePyramid
        A (T, K, h, w) complex64 array for each level, and two real residuals.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> frames = np.random.default_rng(0).random((2, 45, 64), np.float32)
    >>> pyramid = ks.pyramid.steerable(frames, levels=2)
    >>> [band.shape for band in pyramid.bands], pyramid.lowpass.shape
    ([(2, 4, 45, 64), (2, 4, 23, 32)], (2, 12, 16))
    >>> bool(np.abs(pyramid.reconstruct() - frames).max() < 1e-5)
    True

    References
    ----------
    - J. Portilla and E. P. Simoncelli, "A parametric texture model based on joint statistics of
      complex wavelet coefficients", International Journal of Computer Vision 40(1), 2000.
      doi:10.1023/A:1026553619983
    """
    with running(device, memory, progress, frames) as context:
        source = frames_of(context, frames)
        bank = _bank(source.shape[1:], levels, orientations, half_octave)
        *bands, highpass, lowpass = _Analysis(source, bank).run()
        options = {"levels": bank.octaves, "orientations": bank.orientations}
        provenance = source.provenance(**options, half_octave=bool(half_octave))
        return SteerablePyramid(bands, highpass, lowpass, **provenance)


def _bank(
    size: filters.Size, levels: int, orientations: int, half_octave: bool, **selection: Any
) -> filters.Bank:
    filters.check_levels(levels, size)
    ORIENTATIONS.checked(orientations)
    return filters.bank(size, levels, orientations, 2 if half_octave else 1)


def _layout(bank: filters.Bank) -> list[tuple[tuple[int, ...], Any]]:
    bands = [((bank.orientations, *bank.level_size(j)), np.complex64) for j in range(bank.depth)]
    return [*bands, (bank.size, np.float32), (bank.level_size(bank.depth), np.float32)]


class _Analysis(Transform):
    stage = "steerable pyramid"

    def __init__(self, source: Source, bank: filters.Bank) -> None:
        super().__init__(source, _layout(bank))
        self.bank, self.masks = bank, bank.bands
        sides = zip(bank.level_size(bank.depth), bank.size, strict=True)
        self.kept = [np.fft.ifftshift(np.arange(low) - low // 2) % whole for low, whole in sides]
        """The rows and the columns of the spectrum that the low-pass residual keeps."""
        self.frame_bytes = (36 + 8 * bank.orientations) * bank.size[0] * bank.size[1]
        self.fixed_bytes = self.result_bytes

    def fill(self, frames: Array, work: Workspace, outputs: list[Array]) -> None:
        bank = self.bank
        *bands, highpass, lowpass = outputs
        spectrum = work.device.spectra_of(frames)
        for masks, band in zip(self.masks, bands, strict=True):
            turn = (-1j) ** (bank.orientations - 1) / masks[0].size
            work.device.bands(spectrum, work.table(masks), turn, band)

        work.device.filtered(spectrum, work.constant(bank.highpass), highpass)
        for axis, kept in enumerate(self.kept, 1):
            spectrum = spectrum.take(work.constant(kept), axis)
        work.device.filtered(spectrum, work.constant(bank.lowpass), lowpass)


class _Synthesis(Transform):
    stage = "reconstruction"

    def __init__(
        self, highpass: Source, bank: filters.Bank, bands: Sequence[Array], lowpass: Array
    ) -> None:
        super().__init__(highpass, [(bank.size, np.float32)])
        self.bank, self.highpass = bank, bank.highpass[None]
        self.ones = np.ones_like(bank.highpass)
        turn = 1j ** (bank.orientations - 1)
        self.parts = [
            *((band, masks, turn) for band, masks in zip(bands, bank.real_bands, strict=True)),
            (lowpass[:, None], bank.lowpass[None], 1 + 0j),
        ]
        self.frame_bytes = (28 + 20 * bank.orientations) * bank.size[0] * bank.size[1]
        self.fixed_bytes = 2 * sum(masks.nbytes for _, masks, _ in self.parts)

    def fill(self, frames: Array, work: Workspace, outputs: list[Array]) -> None:
        device, count = work.device, len(frames)
        total = work.scratch("total", (count, *self.bank.size), np.complex64)
        total.fill(0)
        self._add(frames[:, None], self.highpass, 1 + 0j, total, work)
        for band, masks, turn in self.parts:
            # The imaginary part is the Hilbert transform of the real one, and adds nothing.
            self._add(batch_of(band.real, work, np.float32), masks, turn, total, work)
        device.filtered(total, work.constant(self.ones), outputs[0])

    def _add(self, part: Array, masks: Any, turn: complex, total: Array, work: Workspace) -> None:
        halves = work.device.spectra_of(part.reshape(-1, *part.shape[2:])).view(np.float32)
        arguments = halves.reshape(*part.shape[:3], -1), work.constant(masks), turn.real, turn.imag
        groups, lanes = len(part) * masks.shape[1], masks.shape[2]
        work.device.launch(spectra.add_filtered, groups, lanes, *arguments, total.view(np.float32))
