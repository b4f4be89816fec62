"""Images that mark regions, as segmentation tools and paint programs save them."""

from pathlib import Path

import numpy as np

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.formats.images import SUFFIXES, read_image, read_picture
from kinestack.io.reader import Array


def read_labels(path: Path) -> tuple[Array, bool]:
    """An (H, W) image in which 0 is no region, and whether its values are colours, as 0xRRGGBB.

    The ground is what is transparent, or else black, or else the first entry of a palette.
    """
    file = expanded(path)
    if (kind := SUFFIXES.get(file.suffix.lower())) == "jpeg":
        raise InputError(f"{path} is lossy, which blurs labels; save them as PNG, TIFF or npy")
    grey = read_image(file)
    if file.suffix.lower() == ".npy":
        return grey, False
    pixels, coloured, _ = read_picture(file)
    if not coloured:
        return grey, False
    # A palette's order may be an optimiser's, so black stays the ground wherever it comes in it.
    has_black = not pixels[..., :3].any(axis=2).all()
    if not has_black and (indices := _indices(file, kind == "tiff")) is not None:
        return indices, False
    shown = pixels[..., 3] > 0 if pixels.shape[2] > 3 else np.ones(grey.shape, bool)
    colours = pixels[..., :3] >> 8 if pixels.dtype == np.uint16 else pixels[..., :3]
    if colours.dtype != np.uint8 or (shown.all() and not np.ptp(pixels[..., :3], axis=2).any()):
        return np.where(shown, grey, 0), False
    # Luma could mix colours up. On a transparent ground, black is a colour too.
    codes = colours @ np.array([2**16, 2**8, 1]) + 2**24 * (not shown.all())
    return np.where(shown, codes, 0), True


def _indices(file: Path, is_tiff: bool) -> Array | None:
    """The stored values of a picture with an opaque palette."""
    if is_tiff:
        import tifffile

        with tifffile.TiffFile(file) as tiff:
            page = tiff.pages.first
            return page.asarray() if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
    from PIL import Image

    with Image.open(file) as image:
        return np.asarray(image) if image.mode == "P" and not image.has_transparency_data else None
