import wave

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import wavfile

from kinestack import InputError, io

LEVELS = np.array([-1, -0.5, 0, 0.25, 0.75, 127 / 128])


def write_wav(path, width=2, channels=1):
    codes = LEVELS * 2 ** (8 * width - 1) + (128 if width == 1 else 0)
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, width, 8000, 0, "NONE", ""))
        file.writeframes(
            b"".join(int(c).to_bytes(width, "little", signed=width > 1) for c in codes)
        )
    return path


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("channels", [1, 2])
def test_integer_wav_has_a_full_scale_of_one(tmp_path, width, channels):
    signal, rate = io.read_signal(write_wav(tmp_path / "a.WAV", width, channels))
    assert_array_equal(signal, LEVELS.reshape(-1, channels).squeeze(), strict=True)
    assert rate == 8000


def test_float_wav_keeps_its_values(tmp_path):
    wavfile.write(tmp_path / "a.wav", 100, (4 * LEVELS).astype("f4"))
    assert_array_equal(io.read_signal(tmp_path / "a.wav")[0], 4 * LEVELS, strict=True)


def test_wav_with_metadata_or_cut_short(tmp_path):
    path = write_wav(tmp_path / "a.wav")
    data = path.read_bytes()
    body = data[8:] + b"iXML\4\0\0\0<a/>"
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    assert_array_equal(io.read_signal(path)[0], LEVELS)
    path.write_bytes(data[:-4])
    with pytest.raises(InputError, match="truncated"):
        io.read_signal(path)


@pytest.mark.parametrize("shape", [(9,), (9, 1), (1, 9), (9, 2), (2, 9)])
def test_npy(tmp_path, noise, shape):
    values = noise(shape, ">i2")
    np.save(tmp_path / "a.npy", values)
    signal, rate = io.read_signal(tmp_path / "a.npy")
    assert_array_equal(signal, values.squeeze().astype(float), strict=True)
    assert rate is None
    with pytest.raises(InputError, match="does not apply"):
        io.read_signal(tmp_path / "a.npy", "x")


@pytest.mark.parametrize(
    "array", [np.zeros((2, 3, 4)), np.zeros(0), np.zeros(5, complex), np.zeros(5, object), 1.0]
)
def test_arrays_that_are_not_signals(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=r"not a signal|allow_pickle"):
        io.read_signal(tmp_path / "a.npy")


@pytest.mark.parametrize("suffix", [".mat", ".npy", ".wav", ".txt"])
def test_missing_and_foreign_files(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with pytest.raises(InputError, match="does not exist"):
        io.read_signal(path)
    path.write_text("some notes\n" * 20)
    with pytest.raises(InputError, match="format"):
        io.read_signal(path)
