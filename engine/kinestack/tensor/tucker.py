"""The Tucker decomposition of one volume, which is also its compressed form."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kinestack import backend, io
from kinestack.backend import Array, host
from kinestack.errors import InputError
from kinestack.execution import Context, Memory, Progress, Source, StackLike, running
from kinestack.io.volumes.geometry import Geometry, geometry_of, write_volume
from kinestack.results import Result
from kinestack.tensor import checks, fitting, modes
from kinestack.tensor.checks import Ranks
from kinestack.tensor.modes import Shape
from kinestack.tensor.verbs import ERROR, METHOD
from kinestack.tensor.volume import BeyondFloat32, Volume, checked_source, working_type
from kinestack.verbs import checking

_LEAST_FLOAT32_ERROR = 1e-5


@dataclass(frozen=True, eq=False, repr=False)
class Tucker(Result, kind="tensor.Tucker"):
    """A volume as X ≈ core ×₁ U₁ ×₂ U₂ ×₃ U₃.

    Attributes
    ----------
    core : (R₁, R₂, R₃) float32 or float64
        In the volume's units.
    factors : list of three arrays (Iₙ, Rₙ)
        Their columns are orthonormal, and the strongest or lowest in order come first.
    relative_error : float
        ‖X − reconstruction‖ / ‖X‖ in the Frobenius norm; 0 for a volume of zeros.
    norm : float
        ‖X‖.
    dtype : str
        The type in which the volume was stored.
    spacing, affine, unit, space, fps
        Where its voxels lie, as in `kinestack.io.volumes.geometry.Geometry`; None where unknown.
    """

    core: Array
    factors: list[Array]
    relative_error: float
    norm: float
    dtype: str
    spacing: tuple[float, float, float] | None = None
    affine: Array | None = None
    unit: str | None = None
    space: int | None = None
    fps: float | None = None

    def __repr__(self) -> str:
        return (
            f"Tucker({modes.words(self.shape)} {self.dtype} at ranks {modes.words(self.ranks)}, "
            f"relative error {self.relative_error:.3g}, compression {self.compression:.3g}×)"
        )

    @property
    def shape(self) -> Shape:
        """The shape of the volume."""
        return checks.shape([len(factor) for factor in self.factors])

    @property
    def ranks(self) -> Shape:
        """The shape of the core."""
        return checks.shape(self.core.shape)

    @property
    def compression(self) -> float:
        """The bytes of the volume in its own type, over those of the core and the factors."""
        held = self.core.nbytes + sum(factor.nbytes for factor in self.factors)
        return float(math.prod(self.shape) * np.dtype(self.dtype).itemsize / held)

    @property
    def geometry(self) -> Geometry:
        """Where the voxels lie."""
        affine = None if self.affine is None else backend.to_host(self.affine)
        return Geometry(self.spacing, affine, self.unit, self.space, self.fps)

    @property
    def cumulative_energy(self) -> tuple[Array, ...]:
        """For each mode, the share of ‖X‖² that is kept with only its first 1, 2, … vectors."""
        core, sums = backend.to_host(self.core), [np.zeros(rank) for rank in self.ranks]
        for band in host.bands(core):
            squares = np.square(core[band] / np.float64(self.norm or 1))
            sums[0][band] = squares.sum(axis=(1, 2))
            sums[1] += squares.sum(axis=(0, 2))
            sums[2] += squares.sum(axis=(0, 1))
        return tuple(backend.home_of(self.core).put(np.cumsum(each)) for each in sums)

    def reconstruct(
        self,
        region: Any = None,
        *,
        dtype: DTypeLike | None = None,
        out: Any = None,
        overwrite: bool = False,
        device: str = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> Array:
        """The volume that the core and the factors stand for, or only a part of it.

        Parameters
        ----------
        region : index, slice or a tuple of up to three
            The part to compute, as in ``numpy.s_[10:20, :, 5]``.
        dtype
            The type to round to, such as ``result.dtype``. By default that of `out`, or the core's.
        out
            An array, HDF5 dataset or Zarr array to fill and return; or the path of a new .nii,
            .nii.gz, .h5, .tif, .npy or .zarr file, which is returned as a `Stack`.
        overwrite
            Whether that file may be replaced.
        device, memory, progress
            As in `decompose`.
        """
        spans, shape = _region(region, self.shape)
        kind = np.dtype(getattr(out, "dtype", self.core.dtype) if dtype is None else dtype)
        if kind.kind not in "buif":
            raise InputError(f"dtype is {kind}; give a type of real numbers")
        if isinstance(out, str | os.PathLike):
            sizes, where = [len(span) for span in spans], self.geometry.of_part(spans)
            with (
                write_volume(out, sizes, kind, where, overwrite) as file,
                running(device, memory, progress, self.core) as context,
            ):
                self._expand(context, spans, file, kind)
            return io.open(out, axes=None if ".nii" in os.fspath(out).lower()[-7:] else "THW")
        if out is not None and tuple(getattr(out, "shape", ("?",))) != shape:
            raise InputError(f"out does not have the shape {shape}; give such an array, or a path")
        with running(device, memory, progress, self.core) as context:
            if out is not None and len(shape) == 3:
                return self._expand(context, spans, out, kind)
            values = self._expand(context, spans, None, kind).reshape(shape)
            if out is None:
                return context.deliver(values)
            out[...] = backend.home_of(out).put(values)
            return out

    def _expand(
        self, context: Context, spans: Sequence[range], out: Any, dtype: np.dtype[Any]
    ) -> Array:
        rows = [backend.to_host(f)[span] for f, span in zip(self.factors, spans, strict=True)]
        core = Volume(Source(context, self.core), working_type(self.core.dtype))
        return core.product(rows, out, dtype)


@checking(METHOD, ERROR)
def decompose(
    volume: StackLike,
    ranks: Ranks | None = None,
    error: float | None = None,
    method: str = METHOD.default,
    *,
    rounded: bool = False,
    spacing: ArrayLike | None = None,
    affine: ArrayLike | None = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Tucker:
    """Decompose a volume into a small core and one orthonormal factor for each axis.

    Parameters
    ----------
    volume : (I₁, I₂, I₃)
        A `Stack`, a path, or a NumPy, CuPy, DLPack, h5py or Zarr array. It may exceed the budget.
    ranks : three ints, or one
        The shape of the core. None in the place of a rank keeps all of that axis.
    error : float
        In place of `ranks`: the relative error to stay within, from 1e-6. It is measured.
    method : "hosvd", "hooi" or "dct"
        The sequentially truncated higher-order SVD, which at given ranks is polished by a sweep of
        the orthogonal iteration; that iteration until it settles; or the lowest DCT-II vectors.
    rounded
        Take the error after rounding to the volume's own type, as ``reconstruct(dtype=…)`` does.
    spacing : (3,), affine : (4, 4)
        To be kept with the result, in place of the file's own.
    device : "auto", "cpu", "cuda" or "cuda:n"
    memory : int or str
        A budget for working memory, such as ``"2GB"``.
    progress : bool or callable
        True shows a bar; a function is called with the stage, the part done and the whole.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> z, y, x = np.ogrid[:20, :30, :40]
    >>> ks.tensor.decompose(np.sin(0.1 * x + 0.2 * y + 0.3 * z), error=1e-4).ranks
    (2, 2, 2)
    """
    if (ranks is None) == (error is None):
        raise InputError("give either ranks, such as (32, 64, 64), or an error, such as 0.01")
    with running(device, memory, progress, volume) as context:
        source = checked_source(context, volume)
        own = volume if hasattr(volume, "dtype") else source.stack or source
        dtype = np.dtype(getattr(backend.adopt(own), "dtype", source.dtype)).newbyteorder("=")
        where = geometry_of(source.stack).with_given(spacing, affine)
        return of_source(source, ranks, error, method, dtype, rounded, where)


def of_source(
    source: Source,
    ranks: Ranks | None,
    error: float | None,
    method: str,
    dtype: np.dtype[Any],
    rounded: bool,
    where: Geometry,
) -> Tucker:
    """`decompose` for a method that holds a source already."""
    context, target = source.context, dtype if rounded else None
    sizes = None if ranks is None else checks.ranks(ranks, source.shape)

    def fit(volume: Volume) -> tuple[Volume, fitting.Fit]:
        if sizes is None:
            assert error is not None
            return volume, fitting.within(volume, error, method, target)
        found = fitting.at_ranks(volume, sizes, method)
        if target is not None and target != volume.real:
            found = found._replace(loss=volume.errors(found.core, found.factors, target)[1].sum())
        return volume, found

    fine = error is not None and error < _LEAST_FLOAT32_ERROR
    try:
        volume, found = fit(Volume(source, np.float64 if fine else working_type(source.dtype)))
    except BeyondFloat32:
        volume, found = fit(Volume(source, np.float64))
    energy, core = volume.energy(), found.core.stored
    if energy < 1e-280 and bool(core.any()):
        raise InputError("the volume's values are too small to square; rescale it")
    relative = math.sqrt(found.loss / energy) if energy else 0.0
    if error is not None and relative > error:
        raise InputError(
            f"rounding keeps the error at {relative:.3g}, above {error:g}; ask for no less"
        )

    signs = [np.ones(f.shape[1]) if method == "dct" else modes.signed(f) for f in found.factors]
    turns = [backend.home_of(core).put(sign.astype(volume.real)) for sign in signs]
    for band in host.bands(core) if host.is_paged(core) else [slice(None)]:
        core[band] *= turns[0][band, None, None]
        core[band] *= turns[1][:, None] * turns[2]
    factors = [
        context.deliver((factor * sign).astype(volume.real))
        for factor, sign in zip(found.factors, signs, strict=True)
    ]
    asked = {"ranks": sizes and list(sizes), "error": error and float(error), "method": method}
    return Tucker(
        context.deliver(core),
        factors,
        relative,
        math.sqrt(energy),
        dtype.name,
        *where,
        **source.provenance(**asked, rounded=bool(rounded)),
    )


def _region(region: Any, shape: Shape) -> tuple[list[range], tuple[int, ...]]:
    """The indices that a region takes along each axis, and the shape that NumPy would give."""
    parts = [] if region is None else list(region) if isinstance(region, tuple) else [region]
    dots = next((k for k, part in enumerate(parts) if part is ...), len(parts))
    before, after = parts[:dots], parts[dots + 1 :]
    parts = before + [slice(None)] * (3 - len(before) - len(after)) + after
    try:
        picked = [range(size)[part] for size, part in zip(shape, parts, strict=True)]
    except (IndexError, TypeError, ValueError):
        picked = [range(0)]
    spans = [each if isinstance(each, range) else range(each, each + 1) for each in picked]
    if not all(spans):
        raise InputError(
            f"the region {region!r} is not a part of a volume of {modes.words(shape)}; "
            "give up to three indices or slices that hold some of it"
        )
    return spans, tuple(len(each) for each in picked if isinstance(each, range))
