from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from kinestack import InputError, io
from kinestack.io.formats import matlab_v5

CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}


def write_v73(group, contents):
    """Lay out variables as MATLAB does."""
    for name, value in contents.items():
        if isinstance(value, dict):
            write_v73(group.create_group(name), value)
            kind = "struct"
        elif isinstance(value, str):
            group[name], kind = np.array([[ord(letter)] for letter in value], "u2"), "char"
        else:
            array = np.atleast_2d(value).T.copy()
            part = array.real.dtype
            kind = CLASSES.get(part.name, part.name)
            stored = {"c": [("real", part), ("imag", part)], "b": "u1"}.get(array.dtype.kind, part)
            chunks = (min(2, len(array)), *array.shape[1:])
            group.create_dataset(name, data=array.view(stored), chunks=chunks, compression="gzip")
        group[name].attrs["MATLAB_class"] = np.bytes_(kind)


@pytest.fixture(params=["v6", "v7", "v7.3"])
def save(request, tmp_path):
    def write(**contents):
        path = tmp_path / "a.mat"
        if request.param != "v7.3":
            scipy.io.savemat(path, contents, do_compression=request.param == "v7")
            return path
        with h5py.File(path, "w", userblock_size=512) as file:
            write_v73(file, contents)
        with path.open("rb+") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
        return path

    return write


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c8", "c16", "?"])
def test_time_is_the_last_axis(save, noise, dtype):
    values = noise(dtype=dtype)
    if values.dtype.kind == "c":
        values.imag = values.real[::-1]
    with io.open(save(video=values.transpose(1, 2, 0), dark=values[0], who="me")) as stack:
        assert_array_equal(stack[:], values, strict=True)
        assert_array_equal(stack[1::2, 3:, 2:9:3], values[1::2, 3:, 2:9:3])
        assert stack.fps is None


def test_axes_and_colour(save, noise, luma):
    rgb = noise((5, 6, 7, 3))
    movie = rgb.transpose(1, 2, 3, 0)
    path = save(rgb=movie, grey=movie[:, :, :1], two=movie[:, :, :2], thw=rgb[..., 0])
    assert_allclose(io.open(path, dataset="rgb")[:], luma(rgb), atol=0.51, rtol=0)
    assert_array_equal(io.open(path, dataset="rgb", channel="blue")[:], rgb[..., 2])
    assert_array_equal(io.open(path, dataset="grey")[:], rgb[..., 0])
    assert_array_equal(io.open(path, dataset="thw", axes="THW")[:], rgb[..., 0])
    assert_array_equal(io.open(path, dataset="two", axes="HWCT", channel=1)[:], rgb[..., 1])
    with pytest.raises(InputError, match="HWCT"):
        io.open(path, dataset="two")


def test_choosing_a_variable(save, noise):
    values = noise((4, 5, 6))
    path = save(a=values, run={"cam": {"frames": values[..., :2]}}, flat=values[0])
    for dataset in (None, "b", "run", "rames"):
        with pytest.raises(InputError, match=r"a \(4, 5, 6\), run\.cam\.frames \(4, 5, 2\)"):
            io.open(path, dataset=dataset)
    for dataset in ("run.cam.frames", "frames"):
        assert_array_equal(io.open(path, dataset=dataset)[1], values[..., 1], strict=True)
    with pytest.raises(InputError, match="single 2-D image"):
        io.open(path, dataset="flat")


@pytest.mark.parametrize(
    ("shape", "cause"), [((5, 6), r"no stack.*a \(5, 6\)"), ((32, 48, 3), "single colour image")]
)
def test_images_are_not_stacks(save, noise, shape, cause):
    with pytest.raises(InputError, match=cause):
        io.open(save(a=noise(shape)))


def test_the_nearest_rate_is_taken(save, noise):
    def rate(**contents):
        with io.open(save(**contents)) as stack:
            return stack.fps, stack.fps_source, len(stack.notes)

    a = noise()
    assert rate(S={"a": a, "Frame_Rate": 50}, fps=9) == (50, "MATLAB variable S.Frame_Rate", 0)
    assert rate(S={"a": a}, fps=12.5) == (12.5, "MATLAB variable fps", 0)
    assert rate(a=a, sound={"fs": 8000}) == (None, None, 0)
    assert rate(a=a, fps=30, fs=8000) == rate(a=a, fps=0) == (None, None, 1)


def test_threads_and_forks(save, noise, check_shared_reads):
    with io.open(save(a=noise().transpose(1, 2, 0))) as stack:
        check_shared_reads(stack, noise())


def test_truncated(save, noise):
    path = save(a=noise((8, 50, 60)).transpose(1, 2, 0))
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(InputError, match=r"truncated(: 6 of 8 frames are whole| file)"):
        io.open(path)


@pytest.mark.parametrize("kept", [0.001, 0.01, 0.3, 0.6, 0.999])
def test_a_cut_anywhere_is_an_error(save, noise, kept):
    path = save(S={"a": noise((8, 50, 60), "c8"), "fps": 5}, last=noise((40, 1)))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        io.open(path)


@pytest.mark.filterwarnings("ignore:The default value for `spmatrix`")
def test_matlabs_own_files_read_as_in_scipy():
    def arrays(value, name):
        if type(value) is np.ndarray and value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from arrays(value[field].item(), f"{name}.{field}")
        elif type(value) is np.ndarray and value.dtype.kind in "buifc" and value.size:
            yield name, value

    files = sorted(Path(scipy.io.matlab.__file__).parent.glob("tests/data/test*_[5-8].*.mat"))
    if not files:
        pytest.skip("this SciPy comes without its test files")
    for path in (file for file in files if "hdf5" not in file.name):
        loaded = {k: v for k, v in scipy.io.loadmat(path).items() if not k.startswith("__")}
        expected = dict(pair for name, value in loaded.items() for pair in arrays(value, name))
        found, cut = matlab_v5.variables(path)
        assert not cut and found.keys() == expected.keys(), path.name
        for name, (shape, load) in found.items():
            assert_array_equal(load()[(slice(None),) * len(shape)], expected[name], path.name)


def test_signals(save, noise):
    values = noise((50, 2), "f8")
    row, column = values[:, 0], values[:, 1:]
    path = save(S={"row": row, "samplingRate": 2500, "name": "rod"}, column=column, both=values)
    for name, expected, fps in [("S.row", row, 2500), ("column", column[:, 0], None)]:
        signal, rate = io.read_signal(path, name)
        assert_array_equal(signal, expected, strict=True)
        assert rate == fps
    assert_array_equal(io.read_signal(path, "both")[0], values, strict=True)
    with pytest.raises(InputError, match=r"several signals.*S\.row \(1, 50\)"):
        io.read_signal(path)
    assert io.read_signal(save(x=row, Fs=8, name="rod"))[1] == 8
    with pytest.raises(InputError, match="real numbers"):
        io.read_signal(save(x=row * 1j))


def test_whole_doubles_stored_as_bytes_are_doubles(tmp_path, noise):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"a": noise().transpose(1, 2, 0)})
    data = bytearray(path.read_bytes())
    array_class, uint8, double = 144, 9, 6
    assert data[array_class] == uint8
    data[array_class] = double
    path.write_bytes(data)
    assert_array_equal(io.open(path)[:], noise().astype(float), strict=True)


def test_other_kinds_of_variable_are_passed_over(tmp_path):
    path, sparse = tmp_path / "a.mat", scipy.sparse.eye_array(3, format="csc")
    others = {"sparse": sparse, "mask": sparse.astype(bool), "none": np.zeros((0, 0))}
    others |= {"cell": np.array([1, "a"], object), "structs": np.zeros(2, [("x", float)])}
    scipy.io.savemat(path, {"S": others | {"x": [1.0, 2.0]}, **others})
    assert io.read_signal(path)[0].tolist() == [1, 2]


def test_version_4_is_refused(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"a": np.eye(9)}, format="4")
    with pytest.raises(InputError, match="v5 or later"):
        io.read_signal(tmp_path / "a.mat")
