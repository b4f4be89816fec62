"""Arrays, handles and other libraries' readers mean what their files mean."""

import datetime
import itertools
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.io
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import kinestack as ks
from kinestack import InputError, io

KEPT = np.array([0, 1, 2, 4, 5, 6])


@pytest.fixture
def xarray():
    return pytest.importorskip("xarray")


def mean_of(stack):
    return ks.speckle.describe(stack, "mean")["mean"]


def pickled(stack):
    return pickle.loads(pickle.dumps(stack))


@pytest.mark.parametrize("order", list(itertools.permutations(("time", "y", "x"))))
def test_axes_by_name_in_every_container(xarray, tmp_path, noise, order):
    values = noise(dtype="i2")
    times = "time", KEPT * 40.0, {"units": "ms"}
    array = xarray.DataArray(values, {"time": times}, ("time", "y", "x"), "v").transpose(*order)
    array.to_netcdf(tmp_path / "a.nc", engine="scipy", unlimited_dims=order[:1])
    array.to_zarr(tmp_path / "a.zarr", consolidated=False)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["v"], file["time"] = array.values, times[1]
        file["time"].attrs["units"] = "ms"
        for dimension, name in zip(file["v"].dims, order, strict=True):
            dimension.label = name
    with h5py.File(tmp_path / "a.h5") as file:
        handles = array, array.to_dataset(), file["v"], zarr.open(tmp_path / "a.zarr")["v"]
        paths = (tmp_path / f"a.{suffix}" for suffix in ("nc", "zarr", "h5"))
        for stack in (*map(io.wrap, handles), *map(io.open, paths)):
            with stack, pickled(stack) as again:
                for each in (stack, again):
                    assert_array_equal(each, values)
                    assert_allclose(each.times, KEPT / 25)


@pytest.mark.parametrize(
    "names", [("acq_time", "y_pixel", "x_pixel"), ("frameIndex", "frameHeight", "frameWidth")]
)
def test_one_word_of_a_name_tells_its_axis(xarray, noise, names):
    assert_array_equal(io.wrap(xarray.DataArray(noise(), dims=names).T), noise())


@pytest.mark.parametrize(
    "times",
    [
        np.datetime64("2024-03-01", "ns") + KEPT * np.timedelta64(2, "s"),
        KEPT * np.timedelta64(2000, "ms"),
        ("when", 1e6 + KEPT / 1800, {"units": "hours since 1900-01-01"}),
        ("when", 1_700_000_000 * 10**9 + KEPT * 2 * 10**9, {"units": "ns"}),
        [datetime.datetime(2024, 3, 1, 0, 0, 2 * k, tzinfo=datetime.UTC) for k in KEPT],
    ],
)
def test_time_is_known_by_its_type_or_unit(xarray, noise, times):
    array = xarray.DataArray(noise().transpose(1, 2, 0), {"when": times}, ("a", "b", "when"))
    assert_array_equal(io.wrap(array), noise())
    assert_allclose(io.wrap(array).times, 2 * KEPT, atol=1e-5)


def test_named_axes_that_are_no_stack(xarray, noise):
    array = xarray.DataArray(noise((6, 2, 10, 14)), dims=("time", "depth", "lat", "lon"))
    assert_array_equal(io.wrap(array, channel=1), array[:, 1])
    assert_array_equal(io.wrap(array[:, :1]), array[:, 0])
    assert_array_equal(io.wrap(array[:1]), array[0])
    with pytest.raises(InputError, match="2 channels"):
        mean_of(array)
    with pytest.raises(InputError, match="order of their times"):
        mean_of(array[:, 0].assign_coords(time=KEPT[::-1]))
    with pytest.raises(InputError, match="do not make a stack"):
        mean_of(array.expand_dims(member=2))


def test_unsigned_bytes_in_netcdf(tmp_path, noise):
    values = noise()
    with scipy.io.netcdf_file(tmp_path / "a.nc", "w") as file:
        for name, size in zip(("time", "y", "x"), values.shape, strict=True):
            file.createDimension(name, size)
        plain, filled = (file.createVariable(name, "b", ("time", "y", "x")) for name in "ab")
        plain[:] = filled[:] = values.view("i1")
        plain._Unsigned = filled._Unsigned = "true"
        filled._FillValue, filled.scale_factor = np.int8(-1), 0.5
    with h5py.File(tmp_path / "b.nc", "w") as file:
        file["a"] = values.view("i1")
        file["a"].attrs["_Unsigned"] = np.bytes_("true")
    assert_array_equal(io.open(tmp_path / "a.nc", dataset="a")[:], values, strict=True)
    assert_array_equal(io.open(tmp_path / "b.nc")[:], values, strict=True)
    expected = np.where(values == 255, np.nan, values / 2)
    assert np.isnan(expected).any()
    assert_array_equal(io.open(tmp_path / "a.nc", dataset="b"), expected)


@pytest.mark.parametrize(
    ("limits", "low", "high"),
    [
        ({"valid_range": np.int16([10, 90])}, 10, 90),
        ({"valid_range": np.float32([105, 145])}, 10, 90),
        ({"valid_min": np.int16(30)}, 30, 99),
        ({"valid_max": np.int16(-2), "_Unsigned": "true"}, 0, 99),
    ],
)
def test_values_beyond_the_valid_range_are_missing(tmp_path, limits, low, high):
    stored = np.arange(100, dtype="i2").reshape(4, 5, 5)
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["v"] = stored
        file["v"].attrs.update(limits | {"scale_factor": 0.5, "add_offset": 100.0})
    expected = np.where((stored < low) | (stored > high), np.nan, 100 + stored / 2)
    assert_array_equal(io.open(tmp_path / "a.nc"), expected)


def test_a_handle_has_the_rate_and_the_fill_value_of_its_path(tmp_path, noise):
    values = noise(dtype="i2") // 9000
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", attributes={"fps": 50})
    array = group.create_array("run/v", data=values, attributes={"_FillValue": -2})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/v"], file.attrs["fps"] = values, 50
        file["run/v"].attrs["_FillValue"] = -2
        for stack in map(io.wrap, (file["run/v"], array)):
            assert_array_equal(pickled(stack), np.where(values == -2, np.nan, values))
            assert stack.fps == 50


def test_one_picture_keeps_its_names_attributes_and_mask(xarray, tmp_path, noise):
    dask = pytest.importorskip("dask.array")
    stored = noise((1, 20, 24), dtype="u1")[0]
    light = np.ma.masked_where(stored == stored[9, 9], 2.0 * stored + 50)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["v"] = stored
        file["v"].attrs.update({"_FillValue": stored[9, 9], "scale_factor": 2, "add_offset": 50})
        named = xarray.DataArray(light, dims=("y", "x")).T
        for picture in (file["v"], named, dask.from_array(light)):
            assert_allclose(ks.speckle.contrast(picture), ks.speckle.contrast(light), 1e-4)


def test_masks_last_in_any_container(noise):
    dask = pytest.importorskip("dask.array")
    masked = np.ma.masked_array(noise(), np.zeros((6, 10, 14), bool))
    masked[3, :2] = np.ma.masked
    expected = np.where(masked.mask.any(axis=0), np.nan, noise().mean(axis=0))
    chunked = dask.from_array(masked, chunks=2)
    floats = dask.from_array(noise(dtype="u1").astype("f4"), chunks=2)
    unannounced = dask.map_blocks(
        np.ma.masked_array, floats, dask.ma.getmaskarray(chunked), meta=floats._meta
    )
    for way in (list(masked), iter(masked), chunked, unannounced, pickled(io.wrap(masked))):
        assert_allclose(mean_of(way), expected, 1e-6)


class Film:
    """Like a reader of pims: it has a shape, but takes only the index of a frame."""

    frame_rate = 12.5

    def __init__(self, frames):
        self.shape, self.dtype, self.take = frames.shape, frames.dtype, lambda k: frames[int(k)]

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        return self.take(index)


def test_sequences_and_iterators_of_frames(noise, luma):
    for way in (Film(noise()), tuple(noise()), iter(noise()), noise().tolist()):
        assert_array_equal(pickled(io.wrap(way, frames=slice(1, None, 2))), noise()[1::2])
    assert io.wrap(Film(noise())).fps == 12.5
    colour = noise((6, 10, 14, 3))
    assert_allclose(mean_of(list(colour)), luma(colour).mean(axis=0), atol=0.5)
    assert_array_equal(io.wrap(Film(colour), channel="red"), colour[..., 0])


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([np.ones((4, 5)), np.ones((4, 6))], "differ in size"),
        ([np.ones((4, 5), "u1"), np.ones((4, 5))], "one type"),
        ([], "no frames"),
        ([1, 2], "three axes"),
    ],
)
def test_frames_that_make_no_stack(frames, cause):
    with pytest.raises(InputError, match=cause):
        mean_of(iter(frames))


def test_tensors_with_a_gradient_or_short_floats(noise):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(noise()).float().requires_grad_()
    for way in (tensor, tensor.bfloat16(), list(tensor), tensor.half()):
        assert_allclose(mean_of(way), noise().mean(axis=0), 1e-6)


@pytest.mark.parametrize("swmr", [True, False])
@pytest.mark.parametrize("depth", [1, 4])
def test_hdf5_whose_writer_died(tmp_path, noise, swmr, depth):
    np.save(tmp_path / "a.npy", noise())
    writer = (
        "import h5py, numpy, os; file = h5py.File('a.h5', 'w', libver='latest');"
        f"frames = file.create_dataset('d', (50, 10, 14), 'u1', chunks=({depth}, 5, 14));"
        f"{'file.swmr_mode = True' if swmr else 'pass'};"
        "frames[:6] = numpy.load('a.npy'); file.flush(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", writer], cwd=tmp_path, check=True)
    with io.open(tmp_path / "a.h5") as stack:
        assert_array_equal(stack, noise())
        assert "Only 6 of the dataset's 50" in stack.notes[0]


def test_hdf5_that_is_still_being_written(tmp_path):
    writer = (
        "import h5py; file = h5py.File('a.h5', 'w', libver='latest');"
        "frames = file.create_dataset('d', (0, 4, 5), 'u1', maxshape=(None, 4, 5))"
        "\nfile.swmr_mode = True\nfor k in (3, 6): "
        "frames.resize(k, 0); frames[k - 3 :] = k; frames.flush(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", writer], cwd=tmp_path, bufsize=0, **pipes
    ) as camera:
        camera.stdout.readline()
        with io.open(tmp_path / "a.h5") as stack:
            camera.stdin.write(b"\n")
            camera.stdout.readline()
            assert_array_equal(stack, np.full((3, 4, 5), 3))
        camera.stdin.write(b"\n")


def test_frames_that_were_never_written_are_not_zeros(tmp_path, noise):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", (6, 10, 14), "u1", chunks=(1, 10, 14))
        dataset[:2], dataset[3:] = noise()[:2], noise()[3:]
    with pytest.raises(InputError, match="never written, from frame 2 to 2"):
        io.open(tmp_path / "a.h5")
    assert_array_equal(io.open(tmp_path / "a.h5", frames=slice(3, None)), noise()[3:])


@pytest.mark.parametrize("suffix", ["mat", "h5"])
def test_one_picture_in_a_container(tmp_path, noise, suffix):
    def saved(**arrays):
        path = tmp_path / f"{len(arrays)}.{suffix}"
        if suffix == "mat":
            scipy.io.savemat(path, arrays)
        else:
            with h5py.File(path, "w") as file:
                file.update(arrays)
        return path

    picture = noise()[0] // 4
    path = saved(dark=picture, exposure=0.005)
    assert_array_equal(io.read_image(path), picture, strict=True)
    assert_array_equal(ks.speckle.contrast(path), ks.speckle.contrast(picture))
    corrected = ks.speckle.correct(noise(), dark=path)
    assert_array_equal(corrected, (noise() - picture.astype(float)).clip(0))
    several = saved(a=picture, b=picture.T, gain=2)
    assert_array_equal(io.read_image(several, dataset="b"), picture.T)
    with pytest.raises(InputError, match="several pictures"):
        io.read_image(several)
