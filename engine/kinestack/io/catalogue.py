"""The formats, telling which one a file has, and which files of a folder are one recording."""

import re
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from kinestack.errors import InputError
from kinestack.files import is_zarr
from kinestack.io.formats import folder, images
from kinestack.io.options import Options
from kinestack.io.reader import reading, require_file, single_image
from kinestack.io.video import containers


class Format(NamedTuple):
    """A format, and the endings by which it is known."""

    module: str
    """Has ``open_reader(path, options)``, and is imported only when it is needed."""
    suffixes: tuple[str, ...]
    takes: tuple[str, ...] = ()
    """Which of `_PARTICULAR` mean something for it."""

    def code(self) -> Any:
        """Return the module."""
        return import_module(f"kinestack.io.formats.{self.module}")

    def require_applicable(self, options: Options, source: Path) -> None:
        """Refuse an option that means nothing for this format."""
        for name in _PARTICULAR:
            if name not in self.takes and getattr(options, name) not in (None, "THW"):
                raise InputError(f"{name} does not apply to {source}; leave it out")


_PARTICULAR = ("dataset", "axes", "shape", "dtype", "offset")
FOLDER = Format("folder", ())
VIDEO = Format("video", containers.SUFFIXES)
DICOM = Format("dicom", (".dcm", ".dicom", ".ima"), ("dataset", "axes"))
TIFF = Format("tiff", (".tif", ".tiff", ".btf", ".tf8"), ("dataset", "axes"))
RAW = Format("raw", (".raw", ".bin", ".dat"), ("axes", "shape", "dtype", "offset"))
_ZARR = Format("zarr", (".zarr",), ("dataset", "axes"))
_FORMATS = (
    Format("hdf5", images.HDF5_SUFFIXES, ("dataset", "axes")),
    Format("matlab", (".mat",), ("dataset", "axes")),
    Format("photron", (".cih", ".cihx", ".mraw")),
    Format("cine", (".cine",)),
    Format("npy", (".npy",), ("axes",)),
    Format("npz", (".npz",), ("dataset", "axes")),
    Format("nifti", (".nii", ".nii.gz"), ("axes",)),
    Format("ser", (".ser",)),
    TIFF,
    VIDEO,
    DICOM,
    _ZARR,
    RAW,
)
_OTHER_READERS = {
    ".nd2": "nd2",
    ".seq": "pims",
    ".spe": "pims",
    ".czi": "bioio",
    ".lif": "bioio",
    **dict.fromkeys([".fits", ".fit", ".fts"], "astropy"),
}
"""Formats that are left to other libraries, and one that reads each."""


def format_name(path: Path) -> str | None:
    """Return the module that reads `path`, by its name alone; None if there is none."""
    kind = _named_format(path)
    return None if kind is None else kind.module


def _named_format(path: Path) -> Format | None:
    if path.is_dir():
        return _ZARR if is_zarr(path) or path.suffix.lower() == ".zarr" else FOLDER
    if not path.exists() and re.search(r"[*?[]", str(path)):
        return FOLDER
    return next((kind for kind in _FORMATS if path.name.lower().endswith(kind.suffixes)), None)


def format_of(path: Path, options: Options) -> Format:
    """Return the format by the name or, if that is unknown, by the content."""
    kind = _named_format(path)
    if kind is FOLDER or (kind is _ZARR and path.is_dir()):
        return kind
    require_file(path)
    if kind is not None:
        return kind
    if path.suffix.lower() in images.SUFFIXES:
        raise single_image(path)
    if options.shape is not None:
        return RAW
    if is_dicom(path):
        return DICOM
    library = _OTHER_READERS.get(path.suffix.lower())
    if library is None and VIDEO.code().is_video(path):
        return VIDEO
    raise InputError(
        f"{path} is not of a known format; open it with {library or 'another library'} and pass "
        'the frames on, as "Other formats" in docs/files.md shows, or describe raw binary with '
        "shape= and dtype= (--raw-shape and --raw-type)"
    )


def members(path: Path, options: Options = Options()) -> list[Path]:  # noqa: B008 (it is frozen)
    """Return the files that make up the recording in a folder or glob."""
    entries = folder.entries(path)
    if options.shape is not None:
        kinds = [(file, _named_format(file)) for file in entries if file.is_file()]
        unknown = [
            f for f, kind in kinds if kind is None and f.suffix.lower() not in images.SUFFIXES
        ]
        named = [file for file, kind in kinds if kind is RAW]
        return _commonest(named or unknown)
    pictures = folder.pictures(entries)
    if 2 * len(pictures) >= len(entries):
        return pictures
    others = sorted(file for file in set(entries) - set(pictures) if not file.is_dir())
    # A preview may lie beside a DICOM series, and notes of any kind beside frames.
    slices = [file for file in others if is_dicom(file)]
    if len(slices) > len(pictures):
        return slices
    if pictures or path.is_dir():
        return pictures
    return [file for file in others if _named_format(file)]


def parts_of(path: Path, beside: list[Path]) -> list[Path]:
    """Return the TIFF files `beside` `path` that their writer marked as one recording with it."""
    from kinestack.io.formats import scanimage, tiff

    if listed := tiff.members(path):
        return [path, *(file for file in listed if file != path)]
    beside = [file for file in beside if file.suffix == path.suffix]
    # PCO's and Andor's programs go on in files with these endings.
    further = re.compile(re.escape(path.stem) + r"(@\d{4}|_X\d+)")
    parts = [path, *(file for file in beside if further.fullmatch(file.stem))]
    if len(parts) == 1:
        stem = path.stem.rstrip("0123456789")
        for file in sorted(file for file in beside if file.stem.startswith(stem) and file > path):
            if not scanimage.continues(parts[-1], file):
                break
            parts.append(file)
    return parts


def is_dicom(path: Path) -> bool:
    """Return whether a file has DICOM's mark. Scanners name their files in any way."""
    with reading(path, "a file", OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def are_pictures(files: list[Path]) -> bool:
    """Return whether the files are frames. The last part of a recording may have just one."""
    first = min(files, key=lambda file: (not re.search(r"\d", file.stem), len(file.name), file))
    kind = images.SUFFIXES.get(first.suffix.lower())
    if kind != "tiff":
        return kind is not None
    try:
        return images.is_picture(first) and (len(files) > 2 or images.is_picture(min(files)))
    except InputError:
        return True  # It is named when it is read, if it is selected.


def _commonest(files: list[Path]) -> list[Path]:
    """Return the files of the ending that holds the most bytes, which leaves out notes."""
    sizes: Counter[str] = Counter()
    for file in files:
        sizes[file.suffix] += file.stat().st_size
    return [file for file in files if file.suffix == sizes.most_common(1)[0][0]]
