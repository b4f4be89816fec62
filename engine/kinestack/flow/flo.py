"""Middlebury's ``.flo`` file, which holds one field of optical flow."""

import os
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.errors import InputError
from kinestack.files import atomic, expanded
from kinestack.io.reader import require_file

UNKNOWN = 1e9
"""A component larger than this marks a vector as unknown."""

_TAG = b"PIEH"
_HEADER = struct.Struct("<4sii")


def read_flo(path: str | os.PathLike[str]) -> NDArray[np.float32]:
    """Read one field of optical flow from a Middlebury ``.flo`` file.

    Parameters
    ----------
    path : str or path
        The file to read.

    Returns
    -------
    ndarray of float32, shape (H, W, 2)
        Vectors to the right and down, in pixels. Unknown vectors are NaN.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_flo(f"{folder}/field.flo", np.float32([[[1, 2], [np.nan, 0]]]))
    ...     read_flo(f"{folder}/field.flo").tolist()
    [[[1.0, 2.0], [nan, nan]]]

    References
    ----------
    - S. Baker, D. Scharstein, J. P. Lewis, S. Roth, M. J. Black and R. Szeliski, A database and
      evaluation methodology for optical flow, International Journal of Computer Vision, 2011.
    """
    file = expanded(path)
    require_file(file)
    with file.open("rb") as stream:
        tag, width, height = _HEADER.unpack(stream.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        size = _HEADER.size + 8 * width * height
        if tag != _TAG or min(width, height) < 1 or file.stat().st_size != size:
            raise InputError(f"{file} is not a whole .flo file; write or copy it again")
        field = np.fromfile(stream, "<f4").astype(np.float32).reshape(height, width, 2)
    field[~(np.abs(field) <= UNKNOWN).all(axis=-1)] = np.nan
    return field


def write_flo(path: str | os.PathLike[str], field: Any, *, overwrite: bool = False) -> None:
    """Write one field of optical flow as a Middlebury ``.flo`` file.

    Parameters
    ----------
    path : str or path
        The file to write.
    field : array-like, shape (H, W, 2)
        Vectors to the right and down, in pixels. NaN is written as the format's unknown value.
    overwrite : bool
        Whether an existing file may be replaced.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_flo(f"{folder}/field.flo", np.zeros((4, 6, 2), np.float32))
    ...     read_flo(f"{folder}/field.flo").shape
    (4, 6, 2)

    References
    ----------
    - S. Baker, D. Scharstein, J. P. Lewis, S. Roth, M. J. Black and R. Szeliski, A database and
      evaluation methodology for optical flow, International Journal of Computer Vision, 2011.
    """
    content = encode(np.asarray(backend.to_host(field)))
    with atomic(expanded(path), overwrite) as temporary:
        temporary.write_bytes(content)


def encode(field: NDArray[Any]) -> bytes:
    if field.ndim != 3 or field.shape[2] != 2 or not field.size or field.dtype.kind not in "fiu":
        raise InputError(
            f"the field is {field.dtype} of shape {field.shape}; give real numbers of (H, W, 2)"
        )
    values = field.astype("<f4")
    values[np.isnan(values)] = 10 * UNKNOWN
    return _HEADER.pack(_TAG, field.shape[1], field.shape[0]) + values.tobytes()
