"""Single pictures: BMP, PNG, JPEG and TIFF."""

import io
import os
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.channels import choose, parse_channel, to_grey
from kinestack.io.formats import npy
from kinestack.io.reader import Array, reading, require_file

# Each suffix, and the kind of file that it stands for.
SUFFIXES = {
    ".bmp": "bmp",
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
}
_CONTAINERS = {".mat": "matlab"} | dict.fromkeys([".h5", ".hdf5", ".hdf", ".nxs"], "hdf5")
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
        A BMP, PNG, JPEG or one-page TIFF image, or a .npy, MAT or HDF5 file of a 2-D array.
    channel : int or str, optional
        The channel of a colour picture, as in `open`.
    dataset : str, optional
        Its name, in a MAT or HDF5 file that holds several.

    Returns
    -------
    ndarray, shape (H, W)
        In the stored type. Colour is reduced to luma, and transparency is ignored.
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
    """Decode an image file, with its palette applied and all of its bits.

    The pixels may come back in `room`, if they have its shape and type.
    """
    if SUFFIXES.get(path.suffix.lower()) == "tiff":
        from kinestack.io.formats import tiff_pages

        return Picture(*tiff_pages.read_picture(path, room))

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
    colour = pixels.shape[2] >= 3
    return Picture(pixels if colour else pixels[..., :1], colour, [])
