"""The PCA of a stack: X is its N frames of M pixels, each less its mean, and X·Xᵀ/(M−1) = EΛEᵀ."""

import functools
import os
from collections.abc import Iterable, Sequence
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
from kinestack.pca import summary
from kinestack.pca.lanczos import RESOLVED
from kinestack.pca.moments import frame_means
from kinestack.pca.pixels import select
from kinestack.pca.projection import Centring, Projection, Real, precision
from kinestack.results import Result

Ranks: TypeAlias = int | slice | Iterable[int]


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
