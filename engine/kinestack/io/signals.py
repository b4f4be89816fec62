"""Motion and sound signals: MAT-files, npy and WAV."""

import os
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.formats import npy
from kinestack.io.reader import Array, reading, require_file
from kinestack.io.timing import positive
from kinestack.io.video.containers import ends_early


def read_signal(
    path: str | os.PathLike[str], dataset: str | None = None
) -> tuple[NDArray[np.float64], float | None]:
    """Read a signal over time, such as a measured motion or a sound.

    Parameters
    ----------
    path : path-like
        A .mat, .npy or .wav file. The rows of a matrix are samples, and its columns channels.
    dataset : str, optional
        The variable of a MAT-file, with dots for struct fields, as in "S.averageNoAlignment".

    Returns
    -------
    signal : ndarray of float64, shape (samples,) or (samples, channels)
        A single row or column is 1-D. Integer WAV is scaled so that full scale is ±1.
    rate : float or None
        Samples per second, if the file states them.

    Raises
    ------
    InputError
        If the file is missing, damaged or ambiguous, or holds no real-valued signal.

    Examples
    --------
    >>> import tempfile, numpy as np, kinestack as ks
    >>> from scipy.io import wavfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     wavfile.write(f"{folder}/tone.wav", 8000, np.int16([0, 16384, -32768]))
    ...     ks.io.read_signal(f"{folder}/tone.wav")
    (array([ 0. ,  0.5, -1. ]), 8000.0)

    References
    ----------
    - IBM and Microsoft, Multimedia Programming Interface and Data Specifications 1.0, 1991 (WAV).
    - MathWorks, MAT-File Format.
    """
    file = expanded(path)
    require_file(file)
    suffix = file.suffix.lower()
    if suffix == ".mat":
        from kinestack.io.formats import matlab

        values, rate = matlab.load_signal(file, dataset)
    elif suffix not in (".npy", ".wav"):
        raise InputError(f"{file} is not of a format for signals; give a .mat, .npy or .wav file")
    elif dataset is not None:
        raise InputError(f"dataset does not apply to {file}; leave it out")
    else:
        values, rate = _load_wav(file) if suffix == ".wav" else (npy.load(file), None)

    if values.ndim not in (1, 2) or values.size < 2 or values.dtype.kind not in "buif":
        raise InputError(
            f"{file} holds {values.dtype} of shape {values.shape}, which is not a signal; "
            "give real numbers of shape (samples,) or (samples, channels)"
        )
    return np.ascontiguousarray(values.ravel() if 1 in values.shape else values, np.float64), rate


def _load_wav(path: Path) -> tuple[Array, float | None]:
    from scipy.io import wavfile

    # A damaged header makes SciPy raise anything from struct.error to UnboundLocalError.
    with reading(path, "WAV", Exception):
        if ends_early(path, "wav"):
            raise InputError(f"{path} is truncated; copy or save it again")
        # SciPy warns of every metadata chunk that it does not know, and recorders write many.
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
            rate, samples = wavfile.read(path)
    if samples.dtype.kind != "f":
        full_scale = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = samples / full_scale - (1 if samples.dtype.kind == "u" else 0)
    return samples, positive(rate)
