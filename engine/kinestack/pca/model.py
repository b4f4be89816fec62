"""The PCA of a stack: X is its N frames of M pixels, each less its mean, and X·Xᵀ/(M−1) = EΛEᵀ."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.choices import DeviceName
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
from kinestack.pca import solvers, summary
from kinestack.pca.lanczos import RESOLVED
from kinestack.pca.moments import check_size, frame_means, frame_variances, moments
from kinestack.pca.pixels import Mask, ValidPixels, select
from kinestack.pca.projection import Centring, Projection, Real, precision
from kinestack.results import Result
from kinestack.verbs import Option
from kinestack.verbs.values import Positive

Ranks: TypeAlias = int | slice | Iterable[int]

_TOLERANCE = Option("tolerance", solvers.TOLERANCE, Positive(), "The largest relative residual.")


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalComponents(Result, kind="pca.Model"):
    """The principal components of a stack's frames. Ranks count from 0.

    A model holds the leading K of the N components, which for a short record is all of them.

    Attributes
    ----------
    eigenvalues : (K,) float64
        The variance of each component image, in squared grey levels; descending, never negative.
    eigenvectors : (N, K) float64
        Column r is the time course of component r. Its entry of largest magnitude is positive.
    frame_means : (N,) float64
        Each frame's mean over the pixels used, in grey levels.
    pixel_count : int
        M, the number of pixels used.
    mask : (H, W) bool or None
        The pixels used; None if that is all of them.
    frame_variances : (4, N) float64 or None
        If K < N, what all components together hold: the variance over the pixels of each frame less
        the mean frame, and of its differences from the next three frames.
    residual : float
        The largest |S·e − λ·e|/λ that an iteration left; zero for a direct decomposition.
    """

    eigenvalues: NDArray[Any]
    eigenvectors: NDArray[Any]
    frame_means: NDArray[Any]
    pixel_count: int
    mask: NDArray[Any] | None
    frame_variances: NDArray[Any] | None = None
    residual: float = 0.0

    def __repr__(self) -> str:
        weights = self._summary.eigenvalues[:3] / self.all_eigenvalues.sum()
        leading = ", ".join(f"{weight:.1%}" for weight in weights)
        held = "" if self.frame_variances is None else f"the first {self.component_count} held, "
        return (
            f"PrincipalComponents({self.frame_count} frames, {self.pixel_count} pixels, "
            f"{held}leading weights {leading})"
        )

    @property
    def frame_count(self) -> int:
        """N, the number of frames."""
        return len(self.frame_means)

    @property
    def component_count(self) -> int:
        """K, the number of components that the model holds."""
        return len(self.eigenvalues)

    @property
    def is_complete(self) -> bool:
        """Whether the components that are not held, if any, have no variance."""
        return resolved_rank(self.all_eigenvalues) <= self.component_count

    @property
    def weights(self) -> Array:
        """Each eigenvalue's share of the whole variance."""
        whole = self.eigenvalues if self.frame_variances is None else self.all_eigenvalues
        return self.eigenvalues / whole.sum()

    def weight_of(self, ranks: Sequence[int]) -> float:
        """Return the share of the whole variance that a set of ranks has."""
        return float(self.all_eigenvalues[list(ranks)].sum() / self.all_eigenvalues.sum())

    @property
    def all_eigenvalues(self) -> NDArray[np.float64]:
        """The eigenvalues as (N,), where those that are not held share their sum equally."""
        return self._summary.all_eigenvalues

    @property
    def step_variances(self) -> NDArray[np.float64]:
        """The variance over the pixels of each frame less the one before, as (N − 1,)."""
        return self._summary.step_variances

    @property
    def own_variances(self) -> NDArray[np.float64]:
        """The variance of each frame that the others leave unexplained.

        It is 1/(S⁻¹)ₖₖ. Without all components, only the two neighbours explain a frame.
        """
        return self._summary.own_variances

    @property
    def changing_variance(self) -> float:
        """The mean over pixels of the variance in time of the frames less their means."""
        return self._summary.changing_variance

    @functools.cached_property
    def _summary(self) -> summary.Summary:
        arrays = self.eigenvalues, self.eigenvectors, self.frame_means
        if self.frame_variances is None:
            return summary.of_all(*arrays)
        return summary.of_leading(*arrays, self.frame_variances, self.pixel_count)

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
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
        client: Client = None,
    ) -> NDArray[Any]:
        """Return the component images EᵀX: how strongly each pixel follows each eigenvector.

        Parameters
        ----------
        stack, out, device, memory, progress, client
            As in `reconstruct`.
        ranks : int, slice, range or sequence of int
            The components, counted from 0.

        Returns
        -------
        (len(ranks), H, W) float32, or float64 for float64 data
            In grey levels, and NaN at the pixels that were left out.
        """
        with running(device, memory, progress, stack, client) as context:
            source = with_sound_frames(Source(context, stack), self.flaws)
            return cast(NDArray[Any], self.project(source, ranks, out, synthesise=False))

    def reconstruct(
        self,
        stack: StackLike,
        ranks: Ranks,
        *,
        restore_means: bool = False,
        out: Any = None,
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
        client: Client = None,
    ) -> NDArray[Any]:
        """Return the sequence filtered to the set P of `ranks`: E_P·E_Pᵀ·X, which is signed.

        Parameters
        ----------
        stack : (N, H, W)
            The stack that was fitted, or another with as many frames. Those that the screening
            of an analysis left out are left out here too.
        ranks : int, slice, range or sequence of int
            The components to keep. Of those that the model does not hold, give all or none.
        restore_means : bool
            Add each frame's mean back, so that all ranks together give the stack itself.
        out : array-like or path, optional
            An array, HDF5 dataset or Zarr array of floats to fill band by band, and return; or
            the path of a new .h5, .npy, .tif or .zarr file, which is returned as a `Stack`.
        device, memory, progress, client
            As in `fit`.

        Returns
        -------
        (N, H, W) float32, or float64 for float64 data
            In grey levels, and NaN at the pixels that were left out.
        """
        with running(device, memory, progress, stack, client) as context:
            source = with_sound_frames(Source(context, stack), self.flaws)
            return cast(NDArray[Any], self.project(source, ranks, out, restore_means=restore_means))

    def precision_for(self, least: Real, *sets: NDArray[np.intp] | range, slack: float = 1) -> Real:
        """The float type that resolves each set of ranks."""
        changing = self.changing_variance + self._summary.frame_means.var()
        faintest = min((self.all_eigenvalues[s].mean() for s in sets if len(s)), default=np.inf)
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
        frames = self.frame_count
        if source.frame_count != frames:
            raise InputError(
                f"the model was fitted to {frames} frames, but the stack has {source.frame_count}; "
                "select the same number"
            )
        chosen = self._checked_ranks(ranks, synthesise)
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
        is_rest = chosen.max() >= self.component_count
        used = np.setdiff1d(np.arange(self.component_count), chosen) if is_rest else chosen
        basis = source.context.device.put(self._courses(used)).T
        step = Projection(
            source,
            centring,
            basis.T,
            basis if synthesise else None,
            means if restore_means else None,
            is_rest,
        )
        images = map_tiles(source, step, pixels.places, out)
        return source.context.deliver(images) if out is None else out

    def _checked_ranks(self, ranks: Ranks, is_set: bool) -> NDArray[np.intp]:
        """Return the ranks. A set of them is sorted, and may take in all that are not held."""
        frames, held = self.frame_count, self.component_count
        is_open = isinstance(ranks, slice) and ranks.stop is None
        chosen = _checked_ranks(ranks, held if is_open and not is_set else frames)
        chosen = np.unique(chosen) if is_set else chosen
        beyond = np.count_nonzero(chosen >= held)
        if beyond and not (is_set and (beyond == frames - held or self.is_complete)):
            raise InputError(
                f"ranks run to {chosen.max()}, but the model holds only the first {held} of "
                f"{frames} components{', and the rest as a whole' * is_set}; fit more with "
                "components="
            )
        return chosen

    def _courses(self, ranks: NDArray[np.intp]) -> Array:
        """The eigenvectors of `ranks` as rows, where the model lies."""
        if len(ranks) and (np.diff(ranks) == 1).all():
            return self.eigenvectors.T[int(ranks[0]) : int(ranks[-1]) + 1]
        home = backend.home_of(self.eigenvectors)
        with home.active():
            if not len(ranks):
                return home.xp.zeros((1, self.frame_count))
            return self.eigenvectors.T[home.put(ranks)]


def covariance(
    stack: StackLike,
    *,
    mask: Mask = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> NDArray[Any]:
    """Return the covariance between a stack's frames, taken over their pixels.

    It is S = X·Xᵀ/(M − 1), where row k of X holds the M pixels of frame k, less their mean.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    device, memory, progress, client
        As in `kinestack.pca.fit`.

    Returns
    -------
    (N, N) float64
        The covariance, in squared grey levels.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.pca.covariance(np.uint8([[[0, 2, 4]], [[4, 2, 0]]]))
    array([[ 4., -4.],
           [-4.,  4.]])

    References
    ----------
    - I. T. Jolliffe, "Principal Component Analysis", 2nd edition, Springer (2002).
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack)
        check_size(source)
        return context.deliver(moments(source, select(mask, source))[1])


def fit(
    stack: StackLike,
    *,
    components: int | None = None,
    tolerance: float = solvers.TOLERANCE,
    mask: Mask = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> PrincipalComponents:
    """Find the principal components of a stack's frames.

    Each frame, less its mean, is one variable, and each pixel is one observation. The components
    are the eigenvectors of the frames' covariance S. In dynamic speckle they run from slow to fast.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or a NumPy, CuPy, DLPack, h5py or
        Zarr array of any real type. It is never changed.
    components : int, optional
        How many of the leading components to find. By default that is all of them for up to 2,048
        frames. A longer record gets 256, or 128 if it has over 2²⁷ samples. A frame of few pixels
        may give fewer.
    tolerance : float
        Where the components are found by iteration, each eigenvector e and its eigenvalue λ meet
        ‖S·e − λ·e‖ ≤ tolerance·λ.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all. A pixel that is not
        finite in some frame is always left out.
    device : "auto", "cpu", "cuda" or "cuda:n"
        Where to compute. ``"auto"`` takes the GPU that holds the data, or else any usable GPU, or
        else the CPU. ``"cuda"`` and ``"cuda:n"`` (the GPU with the number n) raise
        `kinestack.DeviceError` if that GPU cannot be used, and never fall back to the CPU. On any
        device, arrays come back where the input lives: as NumPy arrays for files and host data, and
        as CuPy arrays for data on a GPU.
    memory : int or str, optional
        The budget for working memory, in bytes or as text such as ``"2GB"`` or ``"512MiB"``. It
        holds for the host and the GPU alike. By default it is half of the host's free memory and
        80% of the GPU's. A stack that does not fit is read in parts, and a result that does not fit
        is backed by scratch space on disk. Work that cannot be split is refused with
        `kinestack.InputError`. The budget and the device change results only by rounding.
    progress : bool or callable, optional
        True shows a bar on standard error, or in a notebook's cell. A function is called on the
        calling thread as ``progress(stage, done, total)``, with the name of the stage and two
        counts, and can stop the job by raising an exception. By default nothing is shown.
    client : dask.distributed.Client or str, optional
        A Dask cluster, or its scheduler's address, whose workers share out the rows of a file.
        `device` and `memory` then hold for each worker.

    Returns
    -------
    PrincipalComponents
        The eigenvalues and eigenvectors, with methods that give the component images and filter the
        stack.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> scene = np.random.default_rng(0).integers(0, 80, (32, 32), np.uint8)
    >>> model = ks.pca.fit(np.stack([scene, 2 * scene, 3 * scene]))
    >>> model.weights.round(6)
    array([1., 0., 0.])

    References
    ----------
    - I. T. Jolliffe, "Principal Component Analysis", 2nd edition, Springer (2002).
    - J. M. López-Alonso and others, "Dynamic speckle analysis using multivariate techniques",
      Journal of Optics 17, 035609 (2015). doi:10.1088/2040-8978/17/3/035609
    - G. H. Golub and C. F. Van Loan, "Matrix Computations", 4th edition, Johns Hopkins University
      Press (2013), for the block Lanczos method.
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack, least_frames=2)
        count = _checked_count(components, source)
        tolerance = _TOLERANCE.checked(tolerance)
        solvers.check_size(source, count)
        model = decompose(source, select(mask, source), mask_name(mask), count, None, tolerance)
        return model.delivered(context)


def _checked_count(components: int | None, source: Source) -> int:
    if components is None:
        return solvers.held_count(source)
    frames = source.frame_count
    is_whole = isinstance(components, Integral) and not isinstance(components, bool)
    if not (is_whole and 1 <= components <= frames):
        raise InputError(
            f"components is {components!r}; give a whole number from 1 to {frames}, "
            "the number of frames"
        )
    return int(components)


def mask_name(mask: Mask) -> str | None:
    """How a result records the `mask` option."""
    return mask if mask is None or isinstance(mask, str) else "given"


def decompose(
    source: Source,
    pixels: ValidPixels,
    mask: str | None,
    count: int | None = None,
    meanwhile: Callable[[], object] | None = None,
    tolerance: float = solvers.TOLERANCE,
) -> PrincipalComponents:
    """The model of a checked source. Its eigenvectors are on the device, and the rest on the host.

    It holds `count` components, or as many as `solvers.held_count` says. A full eigendecomposition
    leaves a GPU mostly idle, so there `meanwhile` queues work beside it.
    """
    context, frames = source.context, source.frame_count
    means, found = solvers.solve(
        source, pixels, count or solvers.held_count(source), tolerance, meanwhile
    )
    xp, courses = context.xp, found.courses
    courses *= xp.sign(courses[xp.arange(len(courses)), xp.abs(courses).argmax(axis=1)])[:, None]
    is_whole = len(courses) == frames
    model = PrincipalComponents(
        found.values,
        (context.hold_on_gpu if is_whole else context.hold_on_device)(courses).T,
        means,
        pixels.count,
        pixels.mask,
        None if is_whole else frame_variances(source, pixels, means),
        found.residual,
        **source.provenance(mask=mask),
    )
    values, means = model._summary.eigenvalues, model._summary.frame_means
    if np.sqrt(values[0]) <= 1e-14 * np.abs(means).max():
        raise InputError(
            "the stack is constant: no frame has any contrast, so it has no components; "
            "check the channel, the region and the exposure"
        )
    return model.moved(eigenvalues=values, frame_means=means)


def resolved_rank(values: NDArray[np.float64]) -> int:
    """How many eigenvalues stand clear of rounding error; repeated frames add ones that do not."""
    return int((values > RESOLVED * values[0]).sum())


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
