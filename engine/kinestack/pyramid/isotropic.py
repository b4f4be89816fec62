"""The Laplacian pyramid (Burt and Adelson, 1983), and the Riesz pyramid that is built on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.choices import DeviceName
from kinestack.execution import Memory, Progress, Source, StackLike, Workspace, running
from kinestack.pyramid.filters import check_levels
from kinestack.pyramid.framewise import Transform, batch_of, checked_bands, frames_of
from kinestack.results import Result
from kinestack_kernels import binomial


@dataclass(frozen=True, eq=False, repr=False)
class LaplacianPyramid(Result, kind="pyramid.LaplacianPyramid"):
    """Frames split by scale, in grey levels.

    Attributes
    ----------
    bands : list of (T, h, w) float32
        Finest first; each has half the sides of the one before, rounded up.
    lowpass : (T, h, w) float32
    """

    bands: list[NDArray[Any]]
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
        with running(device, memory, progress, self.lowpass) as context:
            sizes = level_sizes(self.bands[0].shape[-2:], len(self.bands))
            shapes = [(*self.bands[0].shape[:-2], *size) for size in sizes[:-1]]
            edited = checked_bands(self.bands if bands is None else bands, shapes)
            planes = [band[:, 0] if band.ndim == 4 else band for band in edited]
            return _Collapse(Source(context, self.lowpass), planes).run()[0]


@dataclass(frozen=True, eq=False, repr=False)
class RieszPyramid(LaplacianPyramid, kind="pyramid.RieszPyramid"):
    """A Laplacian pyramid with the Riesz transform of each band, in grey levels.

    Attributes
    ----------
    bands : list of (T, 3, h, w) float32
        The band A·cos φ, and A·sin φ times the cosine and the sine of the local direction, which
        runs from right to down. Only the first is used to reconstruct.
    lowpass : (T, h, w) float32
    """


def laplacian(
    frames: StackLike,
    levels: int = 4,
    *,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> LaplacianPyramid:
    """Split each frame by scale into octaves.

    The filter has the binomial taps (1, 4, 6, 4, 1)/16, and edges are mirrored.

    Parameters
    ----------
    frames : (T, H, W) or (H, W)
        A `Stack`, a path or an array of finite values. One image is taken as a stack of one.
    levels
        The number of octaves. Each side needs at least 2^(levels + 2) pixels.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    pyramid : LaplacianPyramid
        A (T, h, w) float32 array for each level, and the low-pass residual, in grey levels.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> pyramid = ks.pyramid.laplacian(np.full((1, 20, 17), 5, np.uint8), levels=2)
    >>> [band.shape for band in pyramid.bands], float(pyramid.lowpass.min())
    ([(1, 20, 17), (1, 10, 9)], 5.0)

    References
    ----------
    - P. J. Burt and E. H. Adelson, "The Laplacian pyramid as a compact image code", IEEE
      Transactions on Communications 31(4), 1983. doi:10.1109/TCOM.1983.1095851
    """
    return LaplacianPyramid(**_split(frames, levels, False, device, memory, progress))


def riesz(
    frames: StackLike,
    levels: int = 4,
    *,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> RieszPyramid:
    """Split each frame into octaves that have a local phase and direction at each sample.

    Each band of the Laplacian pyramid is joined by its Riesz transform with the taps (½, 0, −½).
    These are exact along an axis for a wave of four samples, which is the middle of a band.

    Parameters
    ----------
    frames : (T, H, W) or (H, W)
        A `Stack`, a path or an array of finite values. One image is taken as a stack of one.
    levels
        The number of octaves. Each side needs at least 2^(levels + 2) pixels.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    pyramid : RieszPyramid
        A (T, 3, h, w) float32 array for each level, and the low-pass residual, in grey levels.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> frames = np.random.default_rng(0).random((2, 16, 24), np.float32)
    >>> [band.shape for band in ks.pyramid.riesz(frames, levels=2).bands]
    [(2, 3, 16, 24), (2, 3, 8, 12)]

    References
    ----------
    - N. Wadhwa, M. Rubinstein, F. Durand and W. T. Freeman, "Riesz pyramids for fast phase-based
      video magnification", IEEE International Conference on Computational Photography, 2014.
      doi:10.1109/ICCPHOT.2014.6831820
    """
    return RieszPyramid(**_split(frames, levels, True, device, memory, progress))


def _split(
    frames: StackLike, levels: int, triples: bool, device: str, memory: Memory, progress: Progress
) -> dict[str, Any]:
    with running(device, memory, progress, frames) as context:
        source = frames_of(context, frames)
        check_levels(levels, source.shape[1:])
        *bands, lowpass = _Split(source, levels, triples).run()
        return {"bands": bands, "lowpass": lowpass, **source.provenance(levels=int(levels))}


def level_sizes(size: tuple[int, int], levels: int) -> list[tuple[int, int]]:
    """Those of the bands, and then that of the residual."""
    return [(-(-size[0] >> level), -(-size[1] >> level)) for level in range(levels + 1)]


def add_expanded(work: Workspace, coarse: Array, sign: float, fine: Array, out: Array) -> None:
    """Write out = fine + sign·EXPAND(coarse)."""
    groups, lanes = len(fine) * fine.shape[1], coarse.shape[2]
    work.device.launch(binomial.add_expanded, groups, lanes, coarse, sign, fine, out)


def expanded_onto(work: Workspace, coarse: Array | None, fine: Array) -> Array:
    """One step of a collapse, as a scratch array; the first has no `coarse`."""
    if coarse is None:
        return fine
    out = work.scratch(f"collapsed {fine.shape[1:]}", fine.shape, np.float32)
    add_expanded(work, coarse, 1.0, fine, out)
    return out


def reduced(work: Workspace, frames: Array, level: int) -> Array:
    """The next level of the Gaussian pyramid, as a scratch array."""
    count, height, width = frames.shape
    shape = count, (height + 1) // 2, (width + 1) // 2
    coarse = work.scratch(f"level {level}", shape, np.float32)
    work.device.launch(binomial.reduce, count * shape[1], shape[2], frames, coarse)
    return coarse


def split_into(bands: Sequence[Array], frames: Array, work: Workspace) -> Array:
    """Fill Laplacian bands, or Riesz triples, and return the residual as a scratch array."""
    for level, band in enumerate(bands):
        count, height, width = frames.shape
        coarse = reduced(work, frames, level)
        detail = band if band.ndim == 3 else work.scratch("detail", frames.shape, np.float32)
        add_expanded(work, coarse, -1.0, frames, detail)
        if band.ndim == 4:
            work.device.launch(binomial.riesz_triple, count * height, width, detail, band)
        frames = coarse
    return frames


class _Split(Transform):
    stage, least_batch, thread_samples = "pyramid", 4, 2**18

    def __init__(self, source: Source, levels: int, triples: bool) -> None:
        _, height, width = source.shape
        *sizes, last = level_sizes((height, width), levels)
        shapes = [(3, *size) if triples else size for size in sizes]
        super().__init__(source, [(shape, np.float32) for shape in (*shapes, last)])
        self.frame_bytes = 12 * height * width

    def fill(self, frames: Array, work: Workspace, outputs: list[Array]) -> None:
        outputs[-1][...] = split_into(outputs[:-1], frames, work)


class _Collapse(Transform):
    stage, least_batch, thread_samples = "reconstruction", 4, 2**18

    def __init__(self, lowpass: Source, bands: Sequence[Array]) -> None:
        super().__init__(lowpass, [(bands[0].shape[1:], np.float32)])
        self.bands, self.frame_bytes = bands, 2 * self.result_bytes

    def fill(self, frames: Array, work: Workspace, outputs: list[Array]) -> None:
        for level in reversed(range(len(self.bands))):
            band = batch_of(self.bands[level], work, np.float32)
            finer = work.scratch(f"level {level}", band.shape, np.float32) if level else outputs[0]
            add_expanded(work, frames, 1.0, band, finer)
            frames = finer
