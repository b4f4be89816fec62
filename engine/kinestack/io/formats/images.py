"""Single pictures: BMP, PNG, JPEG, TIFF and Netpbm."""

import io
import math
import os
import re
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.channels import choose, parse_channel, to_grey
from kinestack.io.formats import npy
from kinestack.io.orientation import EXIF_TAG, Orientation
from kinestack.io.reader import Array, reading, require_file

# Each suffix, and the kind of file that it stands for.
SUFFIXES = {
    ".bmp": "bmp",
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".pgm": "netpbm",
    ".ppm": "netpbm",
    ".pnm": "netpbm",
}
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".nx", ".nx5", ".nc", ".nc4")
_CONTAINERS = {".mat": "matlab"} | dict.fromkeys(HDF5_SUFFIXES, "hdf5")
_NETPBM = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d+)" * 3 + rb"\s")
_PNG_BIT_DEPTH = 24  # The byte of a PNG's header that gives the bits per sample.


class Picture(NamedTuple):
    """Pixels as (H, W, C), whether their channels are colours, and notes for the user."""

    pixels: Array
    colour: bool
    notes: list[str]


def is_picture(path: str | os.PathLike[str], dataset: str | None = None) -> bool:
    """Say whether `path` is for `read_image`, and not a stack."""
    file = expanded(path)
    kind = SUFFIXES.get(file.suffix.lower()) if file.is_file() else None
    if kind == "tiff":
        from kinestack.io.formats import tiff

        return tiff.is_picture(file)
    if file.is_file() and file.suffix.lower() == ".npy":
        with reading(file, "npy", Exception):
            return bool(np.load(file, mmap_mode="r", allow_pickle=False).ndim == 2)
    return kind is not None or _contained_picture(file, dataset) is not None


def read_image(
    path: str | os.PathLike[str], *, channel: int | str | None = None, dataset: str | None = None
) -> Array:
    """Read one picture, such as a mask.

    Parameters
    ----------
    path : path-like
        A BMP, PNG, JPEG, PGM, PPM or one-page TIFF image, or a 2-D array in .npy, MAT or HDF5.
    channel : int or str, optional
        The channel of a colour picture, as in `open`.
    dataset : str, optional
        The array's name, in a MAT or HDF5 file that holds several.

    Returns
    -------
    ndarray, shape (H, W)
        In the stored type. Colour is reduced to luma, and transparency is ignored.

    Examples
    --------
    >>> import tempfile, kinestack as ks
    >>> from PIL import Image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.new("RGB", (3, 2), (200, 10, 10)).save(f"{folder}/dish.png")
    ...     ks.io.read_image(f"{folder}/dish.png", channel="red")
    array([[200, 200, 200],
           [200, 200, 200]], dtype=uint8)

    References
    ----------
    - ITU-R Recommendation BT.601, which defines luma.
    """
    file = expanded(path)
    require_file(file)
    if file.suffix.lower() == ".npy":
        array = npy.load(file)
        if array.ndim != 2 or array.dtype.kind not in "buifc":
            raise InputError(
                f"{file} holds {array.dtype} of shape {array.shape}; give a 2-D array of numbers"
            )
        return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    if file.suffix.lower() in _CONTAINERS:
        if (picture := _contained_picture(file, dataset)) is None:
            raise InputError(f"{file} is not one picture; name a 2-D array in it with dataset=")
        return picture
    pixels, colour, _ = read_picture(file)
    if pixels.shape[2] > 1 and not colour:
        raise InputError(f"{file} has {pixels.shape[2]} channels; save it as a grey image")
    channel = parse_channel(channel) if colour else None
    return to_grey(pixels, choose(channel, pixels.shape[2], colour, file)).copy()


def _contained_picture(file: Path, dataset: str | None) -> Array | None:
    module = _CONTAINERS.get(file.suffix.lower()) if file.is_file() else None
    found = module and import_module(f"kinestack.io.formats.{module}").read_picture(file, dataset)
    return cast(Array | None, found)


def read_picture(path: Path, room: Array | None = None) -> Picture:
    """Decode an image file, upright, with its palette applied and all of its bits.

    The pixels may come back in `room`, if they have its shape and type.
    """
    if SUFFIXES.get(path.suffix.lower()) == "tiff":
        from kinestack.io.formats import tiff_pages

        return Picture(*tiff_pages.read_picture(path, room))
    if SUFFIXES.get(path.suffix.lower()) == "netpbm":
        with reading(path, "PGM or PPM", OSError, ValueError):
            return _netpbm(path.read_bytes())

    from PIL import Image, UnidentifiedImageError

    errors = (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError)
    with reading(path, "an image", *errors):
        data = path.read_bytes()
        try:
            image: Image.Image = Image.open(io.BytesIO(data), formats=["BMP", "PNG", "JPEG"])
        except UnidentifiedImageError:
            raise ValueError("it is not BMP, PNG or JPEG" if data else "it is empty") from None
        if image.format == "PNG" and getattr(image, "is_animated", False):
            raise InputError(f"{path} is an animation; save its frames as separate images")
        if image.format == "PNG" and data[_PNG_BIT_DEPTH] == 16 and image.mode != "I;16":
            # Pillow would keep only the upper 8 bits of these.
            import imagecodecs

            pixels = imagecodecs.png_decode(data)
        else:
            if image.mode not in ("L", "I;16", "RGB", "RGBA"):
                image = image.convert("L" if image.mode in ("1", "LA") else "RGBA")
            pixels = np.atleast_3d(np.asarray(image))
        code = image.getexif().get(EXIF_TAG) if "exif" in image.info else None
    colour, orientation = pixels.shape[2] >= 3, Orientation.from_exif(code)
    pixels = orientation.upright(pixels if colour else pixels[..., :1])
    return Picture(pixels, colour, orientation.notes("their EXIF tag"))


def _netpbm(data: bytes) -> Picture:
    """Pillow and FFmpeg would stretch the counts of a 10- or 12-bit camera to 16 bits."""
    if not (header := _NETPBM.match(data)):
        raise ValueError("it has no header of that format")
    kind, width, height, top = map(int, header.groups())
    shape = height, width, 3 if kind in (3, 6) else 1
    dtype = np.dtype(np.uint8 if top < 256 else np.uint16)
    if kind in (2, 3):
        values = np.array(data[header.end() :].split(), np.int64)
    else:
        # Windows programs end the header with two characters, where the format has one.
        extra = len(data) - header.end() - math.prod(shape) * dtype.itemsize
        start = header.end() + (extra == 1 and data[header.end() - 1 :].startswith(b"\r\n"))
        if extra > 1 and _NETPBM.match(data[-extra:].lstrip()):
            raise ValueError("it holds several images")
        values = np.frombuffer(data, dtype.newbyteorder(">"), math.prod(shape), start)
    return Picture(values.astype(dtype, copy=False).reshape(shape), shape[2] == 3, [])
