"""Maps as float TIFF, in ImageJ's own format."""

import os
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import host
from kinestack.errors import InputError, positive
from kinestack.files import atomic

_PLAIN = str.maketrans({"–": "-", "Δ": "delta"})
"""ImageJ 1.52 garbles labels beyond Latin-1."""


def write_maps(
    path: str | os.PathLike[str],
    maps: Mapping[str, Any],
    *,
    pixel_size_um: float | tuple[float, float] | None = None,
    overwrite: bool = False,
) -> None:
    """Save maps as one 32-bit TIFF, which ImageJ opens as a stack with a named slice for each.

    Parameters
    ----------
    path : path-like
        The TIFF file to write.
    maps : dict of (H, W) arrays
        On any device, such as ``result.maps["P3"]``. NaN stays NaN.
    pixel_size_um : float or (height, width), optional
        The size of a pixel on the sample in µm, for ImageJ's scale.
    overwrite : bool
        Whether an existing file may be replaced.

    Examples
    --------
    >>> import os, tempfile, numpy as np, kinestack as ks
    >>> maps = {"before": np.zeros((8, 8), np.float32), "after": np.ones((8, 8), np.float32)}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ks.io.write_maps(f"{folder}/maps.tif", maps, pixel_size_um=12.5)
    ...     os.listdir(folder)
    ['maps.tif']

    References
    ----------
    - Adobe, TIFF Revision 6.0, 1992.
    - Schneider, Rasband and Eliceiri, "NIH Image to ImageJ: 25 years of image analysis",
      Nature Methods 9, 2012.
    """
    import tifffile

    shapes = {getattr(m, "shape", ()) for m in maps.values()} if isinstance(maps, Mapping) else ()
    if len(shapes) != 1 or len(shape := next(iter(shapes))) != 2:
        raise InputError('give a dict of maps that share one shape (H, W), such as {"gd": image}')
    metadata: dict[str, Any] = {
        "axes": "ZYX",
        "Labels": [str(name).translate(_PLAIN) for name in maps],
    }
    resolution = None
    if pixel_size_um is not None:
        height, width = np.broadcast_to(pixel_size_um, 2).tolist()
        resolution = _rational(width), _rational(height)
        metadata["unit"] = "micron"

    def pages() -> Iterator[Any]:
        for image in maps.values():
            with np.errstate(over="ignore"):
                yield backend.to_host(image).astype(np.float32, copy=False)
            host.release(image)

    with atomic(path, overwrite) as temporary:
        tifffile.imwrite(
            temporary,
            pages(),
            shape=(len(maps), *shape),
            dtype=np.float32,
            imagej=True,
            resolution=resolution,
            metadata=metadata,
        )


def _rational(microns: float) -> tuple[int, int]:
    """Return the pixels in a micron as TIFF holds them, which is exact for a round size."""
    density = 1 / positive("pixel_size_um", microns)
    return Fraction(density).limit_denominator(int(2**31 / max(1, density))).as_integer_ratio()
