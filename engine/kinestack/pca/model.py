"""The PCA of a stack: X is its N frames of M pixels, each less its mean, and X·Xᵀ/(M−1) = EΛEᵀ."""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import (
    Client,
    Context,
    Memory,
    Progress,
    Source,
    StackLike,
    map_tiles,
    running,
)
from kinestack.execution.repair import with_sound_frames
from kinestack.pca.moments import check_size, frame_means, moments
from kinestack.pca.pixels import Mask, ValidPixels, select
from kinestack.pca.projection import Centring, Projection, Real, precision
from kinestack.results import Result

Ranks: TypeAlias = int | slice | Iterable[int]

_RESOLVED = 1e-14
"""An eigenvalue below this share of the largest is rounding error."""


class _Summary(NamedTuple):
    """All that the host needs to know of a model, which is fetched with one wait."""

    eigenvalues: NDArray[np.float64]
    frame_means: NDArray[np.float64]
    step_variances: NDArray[np.float64]
    course_variances: NDArray[np.float64]
    inverse_diagonal: NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalComponents(Result, kind="pca.Model"):
    """The principal components of a stack's frames. Ranks count from 0.

    Attributes
    ----------
    eigenvalues : (N,) float64
        The variance of each component image, in squared grey levels; descending, never negative.
    eigenvectors : (N, N) float64
        Column r is the time course of component r. Its entry of largest magnitude is positive.
    frame_means : (N,) float64
        Each frame's mean over the pixels used, in grey levels.
    pixel_count : int
        M, the number of pixels used.
    mask : (H, W) bool or None
        The pixels used; None if that is all of them.
    """

    eigenvalues: Array
    eigenvectors: Array
    frame_means: Array
    pixel_count: int
    mask: Array | None

    def __repr__(self) -> str:
        values = backend.to_host(self.eigenvalues)
        leading = ", ".join(f"{weight:.1%}" for weight in values[:3] / values.sum())
        return (
            f"PrincipalComponents({len(self.eigenvalues)} frames, {self.pixel_count} pixels, "
            f"leading weights {leading})"
        )

    @property
    def weights(self) -> Array:
        """Each eigenvalue's share of their sum."""
        return self.eigenvalues / self.eigenvalues.sum()

    @property
    def step_variances(self) -> NDArray[np.float64]:
        """The variance over the pixels of each frame less the one before, as (N − 1,)."""
        return self._summary.step_variances

    @property
    def own_variances(self) -> NDArray[np.float64]:
        """The variance of each frame that all the others leave unexplained, which is 1/(S⁻¹)ₖₖ."""
        inverse = self._summary.inverse_diagonal
        return np.asarray(1 / np.maximum(inverse, 1e-9 * inverse.max()))

    @property
    def changing_variance(self) -> float:
        """The mean over pixels of the variance in time of the frames less their means."""
        return float(self._summary.eigenvalues @ self._summary.course_variances)

    @functools.cached_property
    def _summary(self) -> _Summary:
        home = backend.home_of(self.eigenvectors)
        with home.active():
            values = home.put(self.eigenvalues)
            steps = self.eigenvectors[1:] - self.eigenvectors[:-1]
            steps *= steps
            variances = steps @ values
            del steps
            resolved = home.xp.where(values > _RESOLVED * values[0], values, np.inf)
            inverse = home.xp.square(self.eigenvectors) @ (1 / resolved)
            spreads = self.eigenvectors.var(axis=0)
            arrays = self.eigenvalues, self.frame_means, variances, spreads, inverse
            return _Summary(*backend.all_to_host(*arrays))

    def moved(self, **arrays: Any) -> Self:
        """The model with copies of its arrays that lie elsewhere. The host need not ask again."""
        moved = replace(self, **arrays)
        vars(moved)["_summary"] = self._summary
        return moved

    def components(
        self,
        stack: StackLike,
        ranks: Ranks,
        *,
        out: Any = None,
        device: str = "auto",
        memory: Memory = None,
        progress: Progress = None,
        client: Client = None,
    ) -> Array:
        """The component images EᵀX of `ranks`, as (len(ranks), H, W).

        Parameters are those of `reconstruct`.
        """
        with running(device, memory, progress, stack, client) as context:
            source = with_sound_frames(Source(context, stack), self.flaws)
            return self.project(source, ranks, out, synthesise=False)

    def reconstruct(
        self,
        stack: StackLike,
        ranks: Ranks,
        *,
        restore_means: bool = False,
        out: Any = None,
        device: str = "auto",
        memory: Memory = None,
        progress: Progress = None,
        client: Client = None,
    ) -> Array:
        """The sequence filtered to the set P of `ranks`: E_P·E_Pᵀ·X, which is signed.

        Parameters
        ----------
        stack : (N, H, W)
            The stack that was fitted, or another with as many frames. Those that the screening
            of an analysis left out are left out here too.
        ranks : int, slice, range or sequence of int
            The components to keep.
        restore_means
            Add each frame's mean back, so that all ranks together give the stack itself.
        out
            An array, HDF5 dataset or Zarr array of floats to fill band by band, and return; or
            the path of a new .h5, .npy, .tif or .zarr file, which is returned as a `Stack`.
        device, memory, progress, client
            As in `fit`.

        Returns
        -------
        (N, H, W) float32, or float64 for float64 data; NaN at the pixels left out.
        """
        with running(device, memory, progress, stack, client) as context:
            source = with_sound_frames(Source(context, stack), self.flaws)
            return self.project(source, ranks, out, restore_means=restore_means)

    def precision_for(self, least: Real, *sets: NDArray[np.intp] | range, slack: float = 1) -> Real:
        """The float type that resolves each set of ranks."""
        summary = self._summary
        changing = self.changing_variance + summary.frame_means.var()
        faintest = min((summary.eigenvalues[s].mean() for s in sets if len(s)), default=np.inf)
        return precision(least, changing, slack**2 * faintest)

    def delivered(self, context: Context) -> Self:
        """The model with its arrays where the call's input lives."""
        return self.moved(**context.deliver_fields(self.contents())[0])

    def project(
        self,
        source: Source,
        ranks: Ranks,
        out: Any,
        *,
        synthesise: bool = True,
        restore_means: bool = False,
    ) -> Array:
        """`reconstruct`, or else `components`, for a method that holds a source already."""
        frames = len(self.eigenvalues)
        if source.frame_count != frames:
            raise InputError(
                f"the model was fitted to {frames} frames, but the stack has {source.frame_count}; "
                "select the same number"
            )
        chosen = _checked_ranks(ranks, frames)
        chosen = np.unique(chosen) if synthesise else chosen
        count = frames if synthesise else len(chosen)
        if isinstance(out, str | os.PathLike):
            shape, dtype = (count, *source.shape[1:]), np.promote_types(source.dtype, np.float32)
            fps = source.time_axis if synthesise else None
            with io.write_stack(out, shape, dtype, fps=fps) as file:
                self.project(
                    source, chosen, file, synthesise=synthesise, restore_means=restore_means
                )
            return io.open(out, axes="THW")
        source.check_output(count, out)
        pixels = select(self.mask, source)
        sets = [chosen] if synthesise else [chosen[i : i + 1] for i in range(len(chosen))]
        real = self.precision_for(pixels.real, *sets)
        means = frame_means(source, pixels.places)
        centring = Centring(means, real)
        basis = source.context.device.put(self._courses(chosen)).T
        step = Projection(
            source,
            centring,
            basis.T,
            basis if synthesise else None,
            means if restore_means else None,
        )
        images = map_tiles(source, step, pixels.places, out)
        return source.context.deliver(images) if out is None else out

    def _courses(self, ranks: NDArray[np.intp]) -> Array:
        """The eigenvectors of `ranks` as rows, where the model lies."""
        if (np.diff(ranks) == 1).all():
            return self.eigenvectors.T[int(ranks[0]) : int(ranks[-1]) + 1]
        home = backend.home_of(self.eigenvectors)
        with home.active():
            return self.eigenvectors.T[home.put(ranks)]


def covariance(
    stack: StackLike,
    *,
    mask: Mask = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> Array:
    """The covariance S = X·Xᵀ/(M−1) of the frames over their pixels, as (N, N) float64.

    Parameters are those of `fit`.
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack)
        check_size(source)
        return context.deliver(moments(source, select(mask, source))[1])


def fit(
    stack: StackLike,
    *,
    mask: Mask = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> PrincipalComponents:
    """Find the principal components of a stack's frames.

    Parameters
    ----------
    stack : (N, H, W)
        A `Stack`, a path, or a NumPy, CuPy, DLPack, h5py or Zarr array.
    mask : (H, W) bool, "auto" or None
        The pixels to use; ``"auto"`` leaves out unlit areas. A pixel that is not finite in some
        frame is always left out.
    device : "auto", "cpu", "cuda" or "cuda:n"
    memory : int or str
        A budget for working memory, such as ``"2GB"``.
    progress : bool or callable
        True shows a bar; a function is called with the stage, the part done and the whole.
    client : dask.distributed.Client or str
        A cluster, or its scheduler's address, whose workers share out the rows of a file. `device`
        and `memory` then hold for each worker.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> scene = np.random.default_rng(0).random((32, 32))
    >>> model = ks.pca.fit(np.stack([scene, 2 * scene, 3 * scene]))
    >>> model.weights.round(6)
    array([1., 0., 0.])
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack, least_frames=2)
        check_size(source)
        model = decompose(source, select(mask, source), mask_name(mask))
        return model.delivered(context)


def mask_name(mask: Mask) -> str | None:
    """How a result records the `mask` option."""
    return mask if mask is None or isinstance(mask, str) else "given"


def decompose(
    source: Source,
    pixels: ValidPixels,
    mask: str | None,
    meanwhile: Callable[[], object] | None = None,
) -> PrincipalComponents:
    """The model of a checked source. Its eigenvectors are on the device, and the rest on the host.

    Work on N×N matrices would otherwise take the host longer than a GPU takes over the pixels.
    The eigendecomposition leaves a GPU mostly idle, so there `meanwhile` queues work beside it.
    """
    device = source.context.device
    means, matrix = moments(source, pixels)
    overlap: AbstractContextManager[object] = nullcontext()
    if meanwhile is not None and (covariance_made := device.checkpoint()) is not None:
        meanwhile()
        overlap = device.beside(covariance_made)
    with overlap, device.marked("eigendecomposition"):
        source.context.report("eigendecomposition", 0, 1)
        # These stay until the card is awaited: an allocator knows only the stream that made them.
        rising, columns = device.eigh(matrix)
    # Each time course is kept contiguous, as all that follows takes them one by one.
    xp, courses = device.xp, device.xp.ascontiguousarray(columns.T[::-1])
    del matrix
    courses *= xp.sign(courses[xp.arange(len(courses)), xp.abs(courses).argmax(axis=1)])[:, None]
    vectors = source.context.hold_on_gpu(courses).T
    values = rising[::-1].clip(0, None)
    provenance = source.provenance(mask=mask)
    model = PrincipalComponents(values, vectors, means, pixels.count, pixels.mask, **provenance)
    values, means = model._summary.eigenvalues, model._summary.frame_means
    if np.sqrt(values[0]) <= 1e-14 * np.abs(means).max():
        raise InputError(
            "the stack is constant: no frame has any contrast, so it has no components; "
            "check the channel, the region and the exposure"
        )
    return model.moved(eigenvalues=values, frame_means=means)


def resolved_rank(values: NDArray[np.float64]) -> int:
    """How many eigenvalues stand clear of rounding error; repeated frames add ones that do not."""
    return int((values > _RESOLVED * values[0]).sum())


def _checked_ranks(ranks: Ranks, frames: int) -> NDArray[np.intp]:
    if isinstance(ranks, slice):
        ranks = range(frames)[ranks]
    listed = backend.to_host(ranks).tolist() if hasattr(ranks, "shape") else ranks
    items = list(listed) if isinstance(listed, Iterable) else [listed]
    if odd := [rank for rank in items if not isinstance(rank, Integral) or isinstance(rank, bool)]:
        raise InputError(f"ranks holds {odd[0]!r}; give whole numbers, a range or a slice")
    chosen = np.array(items, np.intp)
    if not len(chosen):
        raise InputError("no rank is chosen, as with an empty class; choose at least one")
    if chosen.min() < 0 or chosen.max() >= frames:
        raise InputError(
            f"ranks run from {chosen.min()} to {chosen.max()}, but {frames} frames have only "
            f"the ranks 0 to {frames - 1}"
        )
    return chosen
