"""Where a volume's voxels lie, as NIfTI, DICOM, ImageJ and HDF5 say; and writing that back."""

import gzip
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kinestack.errors import InputError
from kinestack.files import atomic
from kinestack.io.catalogue import format_name, is_dicom, members
from kinestack.io.opening import locate
from kinestack.io.options import Options
from kinestack.io.stack import Stack
from kinestack.io.volumes.storage import Storage
from kinestack.io.writing import StackWriter, write_stack

SUFFIXES = (".nii", ".nii.gz", ".h5", ".hdf5", ".tif", ".tiff", ".npy", ".zarr")
_SCANNER = 1
_NIFTI_UNITS = {"um": "micron", "µm": "micron", "m": "meter"} | {
    unit: unit for unit in ("micron", "mm", "meter")
}


class Geometry(NamedTuple):
    """What is known of the place of each voxel; None for the rest.

    Attributes
    ----------
    spacing
        The distance between frames, between rows and between columns, in `unit`.
    affine : (4, 4)
        Takes (column, row, frame, 1) to a place in the world. That is NIfTI's (i, j, k, 1).
    space
        NIfTI's code for that world, such as 1 for the scanner's and 4 for MNI.
    fps
        The frame rate, where the first axis is time.
    description
        NIfTI's line of free text.
    """

    spacing: tuple[float, float, float] | None = None
    affine: NDArray[np.float64] | None = None
    unit: str | None = None
    space: int | None = None
    fps: float | None = None
    description: str | None = None

    @property
    def orientation(self) -> str | None:
        """Where columns, rows and slices most nearly run in the body, as in "RAS"."""
        if self.affine is None or self.space == 0:
            return None
        from nibabel.orientations import aff2axcodes

        codes = aff2axcodes(self.affine)
        return "".join(codes) if all(codes) else None

    def with_given(self, spacing: ArrayLike | None, affine: ArrayLike | None) -> "Geometry":
        """The same with a user's values, checked, in place of its own."""
        found = self
        if affine is not None:
            if (matrix := _numbers(affine, (4, 4))) is None:
                raise InputError("affine is not a 4×4 matrix of finite numbers; give one")
            steps = np.linalg.norm(matrix[:3, 2::-1], axis=0)
            found = found._replace(affine=matrix, spacing=_spacing(steps), space=None)
        if spacing is not None:
            if _spacing(spacing) is None:
                raise InputError(f"spacing is {spacing!r}; give three positive numbers")
            found = found._replace(spacing=_spacing(spacing))
        return found

    def of_part(self, spans: Sequence[range]) -> "Geometry":
        """The geometry of these frames, rows and columns."""
        steps, move = np.array([span.step for span in spans]), np.eye(4)
        move[:3, :3], move[:3, 3] = np.diag(steps[::-1]), [span.start for span in spans[::-1]]
        return self._replace(
            spacing=self.spacing and _spacing(np.abs(steps) * self.spacing),
            affine=None if self.affine is None else self.affine @ move,
            fps=self.fps and self.fps / abs(spans[0].step),
        )


def geometry_of(stack: Stack | None) -> Geometry:
    """The geometry of what is selected of a file."""
    if stack is None or stack.path is None:
        return Geometry()
    path, options = stack.recipe()
    reader = {"nifti": _of_nifti, "tiff": _of_tiff, "hdf5": _of_hdf5}.get(format_name(path) or "")
    found = (
        _of_dicom(path, options) if reader is None else reader(path, options.dataset, options.axes)
    )
    assert options.frames is not None and options.roi is not None
    spans = [range(part.start, part.stop, part.step) for part in (options.frames, *options.roi)]
    return found.of_part(spans)._replace(fps=stack.fps)


@contextmanager
def write_volume(
    path: str | os.PathLike[str],
    shape: Sequence[int],
    dtype: np.dtype[Any],
    where: Geometry,
    overwrite: bool = False,
    storage: Storage | None = None,
) -> Iterator[StackWriter]:
    """`write_stack`, for NIfTI too, with as much of the geometry as the format has room for.

    NIfTI keeps the values in `storage`, if that is given.
    """
    final = locate(path)
    if not final.name.lower().endswith(SUFFIXES):
        raise InputError(f"{path} cannot be written; end its name in {', '.join(SUFFIXES)}")
    with atomic(final, overwrite) as temporary:
        if format_name(final) == "nifti":
            with _nifti_file(temporary, tuple(shape), storage or Storage(dtype), where) as out:
                yield out
            return
        with write_stack(temporary, shape, dtype, fps=where.fps) as out:
            yield out
        if format_name(temporary) == "hdf5":
            _annotate_hdf5(temporary, where)
        elif format_name(temporary) == "tiff" and where.spacing is not None:
            _annotate_tiff(temporary, where.spacing, where.unit)


def _numbers(value: Any, shape: tuple[int, ...]) -> NDArray[np.float64] | None:
    array = np.asarray(value)
    sound = array.shape == shape and array.dtype.kind in "uif" and np.isfinite(array).all()
    return array.astype(np.float64) if sound else None


def _spacing(value: Any) -> tuple[float, float, float] | None:
    steps = _numbers(value, (3,))
    if steps is None or steps.min() <= 0:
        return None
    return float(steps[0]), float(steps[1]), float(steps[2])


def _of_nifti(path: Path, dataset: str | None, axes: str | None) -> Geometry:
    from kinestack.io.formats import nifti

    header = nifti.header_of(path)
    order = nifti.order_of(header.get_data_shape(), axes, path)
    text = header["descrip"].item().partition(b"\0")[0].decode(errors="surrogateescape") or None
    if not set("THW") <= set(order[:3]):
        return Geometry(description=text)
    frames, rows, columns = map(order.index, "THW")
    space = int(header["sform_code"]) or int(header["qform_code"])
    affine = _numbers(header.get_best_affine()[:, [columns, rows, frames, 3]], (4, 4))
    steps = np.abs(header["pixdim"][1:4])[[frames, rows, columns]]
    unit = header.get_xyzt_units()[0]
    unit = None if unit == "unknown" else unit
    return Geometry(_spacing(steps), affine, unit, space, description=text)


def _of_dicom(path: Path, options: Options) -> Geometry:
    files = members(path) if format_name(path) == "folder" else [path]
    if not (files and files[0].is_file() and is_dicom(files[0])):
        return Geometry()
    from kinestack.io.formats import dicom

    if (affine := dicom.affine_of(files, path, options)) is None:
        return Geometry()
    # Where the gantry was tilted, the step from slice to slice is longer than their distance.
    across, down = np.linalg.norm(affine[:3, :2], axis=0)
    apart = abs(np.linalg.det(affine)) / (across * down)
    return Geometry(_spacing([apart, down, across]), affine, "mm", _SCANNER)


def _of_tiff(path: Path, dataset: str | None, axes: str | None) -> Geometry:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        stated, resolution = tiff.imagej_metadata or {}, tiff.pages.first.resolution
    if axes not in (None, "THW") or "unit" not in stated or min(resolution) <= 0:
        return Geometry()
    # ImageJ leaves out a spacing of 1, and writes µ as an escape.
    steps = stated.get("spacing", 1), 1 / resolution[1], 1 / resolution[0]
    return Geometry(_spacing(steps), unit=str(stated["unit"]).replace("\\u00B5", "µ"))


def _of_hdf5(path: Path, dataset: str | None, axes: str | None) -> Geometry:
    from kinestack.io.formats import hdf5

    if axes not in (None, "THW"):
        return Geometry()
    stated = hdf5.attributes_of(path, dataset, ("spacing", "element_size_um", "affine", "unit"))
    affine = _numbers(stated.get("affine"), (4, 4))
    if spacing := _spacing(stated.get("spacing")):
        unit = stated.get("unit")
        return Geometry(spacing, affine, unit if isinstance(unit, str) else None)
    spacing = _spacing(stated.get("element_size_um"))
    return Geometry(spacing, affine, "um" if spacing else None)


def _annotate_hdf5(path: Path, where: Geometry) -> None:
    import h5py

    with h5py.File(path, "r+") as file:
        for name in ("spacing", "affine", "unit"):
            if (value := getattr(where, name)) is not None:
                file["stack"].attrs[name] = value


def _annotate_tiff(path: Path, spacing: Sequence[float], unit: str | None) -> None:
    from fractions import Fraction

    import tifffile

    with tifffile.TiffFile(path, mode="r+") as tiff:
        tags = tiff.pages.first.tags
        for name, step in (("YResolution", spacing[1]), ("XResolution", spacing[2])):
            most = max(1, int(min(2**31, 2**31 * step)))
            tags[name].overwrite(Fraction(1 / step).limit_denominator(most).as_integer_ratio())
        if tiff.is_imagej:
            text = tags["ImageDescription"].value.rstrip("\n")
            text = text if "finterval=" in text else text.replace("frames=", "slices=")
            name = "".join(filter(str.isalpha, (unit or "pixel").replace("µ", "u")))
            tags["ImageDescription"].overwrite(
                f"{text}\nspacing={spacing[0]!r}\nunit={name}\n".encode("ascii", "replace")
            )


class _ScalingWriter(StackWriter):
    """Takes true values, and writes the numbers that stand for them."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, ...], storage: Storage) -> None:
        super().__init__(path, offset, shape, storage.dtype)
        self._storage = storage

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        super().__setitem__(key, self._storage.stored(np, np.array(values, np.float64)))


@contextmanager
def _nifti_file(
    path: Path, shape: tuple[int, ...], storage: Storage, where: Geometry
) -> Iterator[StackWriter]:
    import nibabel

    dtype = np.dtype(
        {"bool": np.uint8, "float16": np.float32}.get(storage.dtype.name, storage.dtype)
    )
    header = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_shape(shape[::-1])
    header.set_data_dtype(dtype)
    header.set_slope_inter(storage.scale, storage.offset)
    header["descrip"] = (where.description or "").encode(errors="surrogateescape")
    header.set_data_offset(offset := header.single_vox_offset)
    if where.affine is not None and where.space != 0:
        header.set_sform(where.affine, code=where.space or "aligned")
        # The quaternion form has no room for a shear.
        axes = where.affine[:3, :3]
        lengths = np.linalg.norm(axes, axis=0)
        if lengths.all() and np.allclose(
            axes.T @ axes / np.outer(lengths, lengths), np.eye(3), atol=1e-4
        ):
            header.set_qform(where.affine, code=where.space or "aligned")
    if where.spacing is not None:
        header.set_zooms(where.spacing[::-1])
    header.set_xyzt_units(_NIFTI_UNITS.get(where.unit or ""))

    plain = path.with_suffix(".nii")
    try:
        with plain.open("wb") as file:
            file.write(header.binaryblock)
            file.truncate(offset + math.prod(shape) * dtype.itemsize)
        if storage.is_scaled:
            yield _ScalingWriter(plain, offset, shape, storage._replace(dtype=dtype))
        else:
            yield StackWriter(plain, offset, shape, dtype)
        if path.suffix.lower() == ".gz":
            with plain.open("rb") as file, gzip.open(path, "wb", compresslevel=1) as packed:
                shutil.copyfileobj(file, packed)
        else:
            plain.replace(path)
    finally:
        if plain != path:
            plain.unlink(missing_ok=True)
