"""The Tucker decomposition of one volume, which is also its compressed form."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from kinestack import backend, io
from kinestack.backend import Array, host
from kinestack.choices import DeviceName, TuckerMethod
from kinestack.errors import InputError
from kinestack.execution import Context, Memory, Progress, Source, StackLike, running
from kinestack.io.volumes.geometry import Geometry, geometry_of, write_volume
from kinestack.io.volumes.storage import Storage, storage_of
from kinestack.results import Result
from kinestack.results.file import Quantised, decoded
from kinestack.tensor import checks, fitting, modes, quantising
from kinestack.tensor.checks import Ranks
from kinestack.tensor.modes import Shape
from kinestack.tensor.reconstruction import errors
from kinestack.tensor.verbs import DEFAULT_ERROR, ERROR, METHOD
from kinestack.tensor.volume import BeyondFloat32, Volume, checked_source, working_type
from kinestack.verbs import checking

_LEAST_FLOAT32_ERROR = 1e-5
_LEAST_ERROR = 1e-12
"""Below this, float64 no longer resolves a variation on its level."""
_MOST_DEFAULT_ERROR = 0.04
"""Of the standard deviation. Masks and dim volumes have too few grey levels to spare one."""


@dataclass(frozen=True, eq=False, repr=False)
class Tucker(Result, kind="tensor.Tucker"):
    """A volume as X ≈ core ×₁ U₁ ×₂ U₂ ×₃ U₃, where ×ₙ multiplies along axis n.

    Attributes
    ----------
    core : array of float32 or float64, shape (R₁, R₂, R₃)
        The core, in the volume's units. The type is float64 for float64 data, integers of 32 bits
        or more, errors below 1e-5, and values whose squares float32 cannot sum.
    factors : list of three arrays, shape (Iₙ, Rₙ)
        Their columns are orthonormal. The strongest, or the lowest in frequency, come first.
    relative_error : float
        ‖X − reconstruction‖ / ‖X‖ in the Frobenius norm, or 0 for a volume of zeros.
    norm : float
        ‖X‖, the root of the volume's sum of squares.
    dtype : str
        The type of the volume's values.
    spacing, affine, unit, space, fps, description
        Where the voxels lie, and what else the file's header says. Each is None if it is unknown.
    scaling : (str, float, float) or None
        The stored type, the scale and the offset, if the volume's file has those.
    steps : list of four arrays, or None
        If the result is packed: the step of which the core holds multiples, and that of each column
        of each factor. The columns are then orthonormal only to within those steps.
    """

    core: NDArray[Any]
    factors: list[NDArray[Any]]
    relative_error: float
    norm: float
    dtype: str
    spacing: tuple[float, float, float] | None = None
    affine: NDArray[Any] | None = None
    unit: str | None = None
    space: int | None = None
    fps: float | None = None
    description: str | None = None
    scaling: tuple[str, float, float] | None = None
    steps: list[NDArray[Any]] | None = None

    def __repr__(self) -> str:
        size = "packed" if self.steps else f"compression {self.compression:.3g}×"
        return (
            f"Tucker({modes.words(self.shape)} {self.dtype} at ranks {modes.words(self.ranks)}, "
            f"relative error {self.relative_error:.3g}, {size})"
        )

    def stored(self) -> dict[str, Any]:
        members = self.contents()
        if self.steps is None:
            return members
        parts = [members.pop("core"), *(factor.T for factor in members.pop("factors"))]
        known = {name: value for name, value in members.items() if value is not None}
        return {"codes": list(map(Quantised, parts, self.steps))} | known

    @classmethod
    def of_stored(cls, **members: Any) -> Self:
        if "codes" in members:
            core, *rows = map(decoded, members.pop("codes"), members["steps"])
            members |= {"core": core, "factors": [each.T for each in rows]}
        return cls(**members)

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
        return Geometry(self.spacing, affine, self.unit, self.space, self.fps, self.description)

    @property
    def storage(self) -> Storage:
        """How the volume's file held its values."""
        name, scale, offset = self.scaling or (self.dtype, 1.0, 0.0)
        return Storage(np.dtype(name), scale, offset)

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
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> Array:
        """Compute the volume that the core and the factors stand for, or only a part of it.

        Parameters
        ----------
        region : index, slice or a tuple of up to three, optional
            The part to compute, as in ``numpy.s_[10:20, :, 5]``.
        dtype : data type, optional
            The type to round to. By default it is that of `out`, or the core's. With
            ``result.dtype``, the values are those that the volume's file could hold.
        out : array-like or path, optional
            An array, HDF5 dataset or Zarr array to fill and return; or the path of a new .nii,
            .nii.gz, .h5, .tif, .npy or .zarr file, which is returned as a `Stack`.
        overwrite : bool
            Whether that file may be replaced.
        device, memory, progress
            As in `kinestack.pca.fit`.

        Returns
        -------
        array
            The volume or its part, in the original's units.
        """
        spans, shape = _region(region, self.shape)
        kind = np.dtype(getattr(out, "dtype", self.core.dtype) if dtype is None else dtype)
        if kind.kind not in "buif":
            raise InputError(f"dtype is {kind}; give a type of real numbers")
        is_own = dtype is not None and kind == self.dtype
        storage = self.storage if is_own and self.scaling else None
        if isinstance(out, str | os.PathLike):
            sizes, where = [len(span) for span in spans], self.geometry.of_part(spans)
            with (
                write_volume(out, sizes, kind, where, overwrite, storage) as file,
                running(device, memory, progress, self.core) as context,
            ):
                self._expand(context, spans, file, kind, storage)
            return io.open(out, axes=None if ".nii" in os.fspath(out).lower()[-7:] else "THW")
        if out is not None and tuple(getattr(out, "shape", ("?",))) != shape:
            raise InputError(f"out does not have the shape {shape}; give such an array, or a path")
        with running(device, memory, progress, self.core) as context:
            if out is not None and len(shape) == 3:
                return self._expand(context, spans, out, kind, storage)
            values = self._expand(context, spans, None, kind, storage).reshape(shape)
            if out is None:
                return context.deliver(values)
            out[...] = backend.home_of(out).put(values)
            return out

    def _expand(
        self,
        context: Context,
        spans: Sequence[range],
        out: Any,
        dtype: np.dtype[Any],
        storage: Storage | None,
    ) -> Array:
        factors = zip(map(backend.to_host, self.factors), spans, strict=True)
        rows = [f if span == range(len(f)) else f[span] for f, span in factors]
        core = Volume(Source(context, self.core), working_type(self.core.dtype))
        if out is None and dtype == core.real and storage is None:
            return core.product(rows)
        return core.write_product(rows, out, dtype, storage)


@checking(METHOD, ERROR)
def decompose(
    volume: StackLike,
    ranks: Ranks | None = None,
    error: float | None = None,
    method: TuckerMethod = METHOD.default,
    *,
    rounded: bool = False,
    packed: bool = False,
    spacing: ArrayLike | None = None,
    affine: ArrayLike | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Tucker:
    """Decompose a volume into a small core and one orthonormal factor for each axis.

    Parameters
    ----------
    volume : array-like or path, shape (I₁, I₂, I₃)
        The volume, with no NaN, infinite or masked value. It may exceed the budget of memory.
    ranks : three ints or int, optional
        The shape of the core. None in the place of a rank keeps all of that axis. One number serves
        for all axes, and is cut to the shorter ones.
    error : float, optional
        In place of `ranks`: the limit of ‖X − reconstruction‖ / ‖X‖, from 1e-6. The ranks are
        chosen for the fewest stored numbers, and the error is then measured.
    method : {"hosvd", "hooi", "dct"}
        "hosvd" is the sequentially truncated higher-order singular value decomposition, which at
        given ranks is polished by orthogonal iteration. "hooi" iterates until the error settles.
        "dct" takes the lowest vectors of the discrete cosine transform.
    rounded : bool
        Whether the error is taken after rounding to the volume's own type, as in
        ``reconstruct(dtype=…)``.
    packed : bool
        Whether to spend the error on quantising the core and the factors, so that `save` writes a
        small file. Without `ranks` or `error`, the rms error is then 1% of the standard deviation,
        or for whole numbers one grey level if that is more, up to 4%.
    spacing : array-like, shape (3,), optional
        The steps between slices, rows and columns, to be kept in place of the file's own.
    affine : array-like, shape (4, 4), optional
        The map from (column, row, slice, 1) to the world, to be kept in place of the file's own.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Tucker
        The `core` of shape (R₁, R₂, R₃), the three `factors`, and the measured `relative_error`.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> z, y, x = np.ogrid[:20, :30, :40]
    >>> ks.tensor.decompose(np.sin(0.1 * x + 0.2 * y + 0.3 * z), error=1e-4).ranks
    (2, 2, 2)

    References
    ----------
    - N. Vannieuwenhoven, R. Vandebril and K. Meerbergen, A new truncation strategy for the
      higher-order singular value decomposition, SIAM Journal on Scientific Computing, 2012.
      doi:10.1137/110836067
    - T. G. Kolda and B. W. Bader, Tensor decompositions and applications, SIAM Review, 2009.
    """
    if (ranks is None) == (error is None) and not (packed and ranks is None):
        raise InputError("give either ranks, such as (32, 64, 64), or an error, such as 0.01")
    with running(device, memory, progress, volume) as context:
        source = checked_source(context, volume)
        own = volume if hasattr(volume, "dtype") else source.stack or source
        dtype = np.dtype(getattr(backend.adopt(own), "dtype", source.dtype)).newbyteorder("=")
        where = geometry_of(source.stack).with_given(spacing, affine)
        return of_source(source, ranks, error, method, dtype, where, rounded=rounded, packed=packed)


def of_source(
    source: Source,
    ranks: Ranks | None,
    error: float | None,
    method: str,
    dtype: np.dtype[Any],
    where: Geometry,
    *,
    rounded: bool,
    packed: bool,
) -> Tucker:
    """`decompose` for a method that holds a source already."""
    context, storage = source.context, storage_of(source.stack, dtype)
    target = storage if rounded else None
    sizes = None if ranks is None else checks.ranks(ranks, source.shape)
    shown = {}
    if sizes is None and error is None:
        mean, shown["deviation"] = Volume(source, np.float64).moments()
        error = _default_error(mean, shown["deviation"], storage.resolution)

    def fit(volume: Volume) -> tuple[Volume, fitting.Fit]:
        if sizes is None:
            assert error is not None
            within = quantising.within if packed else fitting.within
            return volume, within(volume, error, method, target)
        found = fitting.at_ranks(volume, sizes, method)
        found = quantising.at_ranks(volume, found, target) if packed else found
        if target is not None and target != Storage(np.dtype(volume.real)):
            found = found._replace(loss=errors(volume, found.core, found.factors, target).loss)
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
    factors = []
    for factor, sign in zip(found.factors, signs, strict=True):
        # A long factor can be as large as the volume, and is not copied.
        factor = factor.astype(volume.real, copy=not factor.flags.f_contiguous)
        for band in host.bands(factor.T):
            factor[:, band] *= sign[band]
        factors.append(context.deliver(factor))
    asked = {"ranks": sizes and list(sizes), "error": error and float(error), "method": method}
    return Tucker(
        context.deliver(core),
        factors,
        relative,
        math.sqrt(energy),
        dtype.name,
        *where,
        (storage.dtype.name, storage.scale, storage.offset) if storage.is_scaled else None,
        found.steps,
        exhibits=shown,
        **source.provenance(**asked, rounded=bool(rounded)),
    )


def _default_error(mean: float, deviation: float, grey_level: float) -> float:
    """Return the relative error at which the rms error is the default share of the deviation.

    An error far below one grey level takes more bits than the voxels have, so it is raised.
    """
    if not deviation:
        return 1e-6
    rms = min(max(DEFAULT_ERROR * deviation, grey_level), _MOST_DEFAULT_ERROR * deviation)
    return max(rms / math.hypot(mean, deviation), _LEAST_ERROR)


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
