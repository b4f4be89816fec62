import json

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from kinestack import InputError, io


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


@pytest.mark.parametrize(
    "layout", [{"zarr_format": 2}, {"zarr_format": 2, "order": "F"}, {"shards": (4, 8, 14)}]
)
@pytest.mark.parametrize("dtype", ["u1", ">i2", "c8"])
def test_an_array(tmp_path, noise, layout, dtype):
    values = noise(dtype=dtype)
    zarr.create_array(
        tmp_path / "s", data=values, chunks=(2, 4, 7), attributes={"fps": 8}, **layout
    )
    stack = io.open(tmp_path / "s")
    assert_array_equal(stack[:], values)
    assert_array_equal(stack[1::2, 3:, 2:9:3], values[1::2, 3:, 2:9:3])
    assert (stack.fps, stack.fps_source, stack.batch_frames) == (8, "Zarr attribute fps", 2)


@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2}, {"shards": (2, 10, 14)}])
def test_chunks_that_a_copy_lost_are_noted(path, noise, layout):
    zarr.create_array(path, name="a", data=noise(), chunks=(2, 5, 14), **layout)
    assert io.open(path).notes == ()
    next(file for file in path.rglob("*0") if file.is_file()).unlink()
    assert f"1 of the array's {3 if 'shards' in layout else 6} chunks" in io.open(path).notes[0]


def test_a_groups_stacks_are_listed(path, noise):
    group = zarr.create_group(path)
    group["x"], group["run/a"] = np.arange(4), noise()
    assert_array_equal(io.open(path)[:], noise())
    group["b"] = noise()[:3]
    with pytest.raises(InputError, match=r"b \(3, 10, 14\), run/a \(6, 10, 14\)"):
        io.open(path)
    assert io.open(path, dataset="/b").shape == io.open(path / "b").shape == (3, 10, 14)


@pytest.mark.parametrize("version", [2, 3])
def test_named_axes_and_fill_values_as_xarray_writes_them(path, noise, version):
    values = np.where(noise() < 50, -9999, noise(dtype="f4"))
    names = ("lon", "lat", "time")
    described = {
        2: {"fill_value": -9999, "attributes": {"_ARRAY_DIMENSIONS": names}},
        3: {"dimension_names": names, "attributes": {"_FillValue": "AAAAAICHw8A="}},
    }
    zarr.create_array(path, data=values.T, zarr_format=version, **described[version])
    assert_array_equal(io.open(path)[:], np.where(noise() < 50, np.nan, values), strict=True)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(path, noise, version):
    values = noise((6, 2, 1, 10, 14))
    axes = [{"name": "t", "type": "time", "unit": "millisecond"}, *({"name": a} for a in "czyx")]
    scale = [{"type": "scale", "scale": [20, 1, 1, 1, 1]}]
    levels = [{"path": level, "coordinateTransformations": scale} for level in "01"]
    image = {"multiscales": [{"axes": axes, "datasets": levels}]}
    group = zarr.create_group(
        path, zarr_format=version, attributes={"ome": image} if version == 3 else image
    )
    group["0"], group["1"] = values, values[..., ::2, ::2]
    with pytest.raises(InputError, match="2 channels"):
        io.open(path)
    stack = io.open(path, channel=1)
    assert_array_equal(stack[:], values[:, 1, 0])
    assert (stack.fps, stack.fps_source) == (50, "OME-Zarr scale")


@pytest.mark.parametrize(
    ("version", "change"),
    [
        (2, {"compressor": {"id": "pickle"}}),
        (2, {"filters": [{"id": "pickle"}]}),
        (2, {"filters": [{"id": "pickle"}], "dtype": "|O"}),
        (3, {"codecs": [{"name": "bytes"}, {"name": "numcodecs.pickle", "configuration": {}}]}),
    ],
)
def test_a_pickle_codec_is_refused(path, noise, version, change):
    zarr.create_array(path, data=noise(), zarr_format=version)
    header = path / (".zarray" if version == 2 else "zarr.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | change))
    with pytest.raises(InputError, match="pickle"):
        io.open(path)


def test_a_damaged_chunk_and_an_empty_store(path, noise):
    path.mkdir()
    with pytest.raises(InputError, match="cannot be read as Zarr"):
        io.open(path)
    zarr.create_array(path, data=noise(), chunks=(1, 10, 14), zarr_format=2)
    (path / "4.0.0").write_bytes((path / "4.0.0").read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read as Zarr"):
        io.open(path)[:]


def test_threads_and_forks(path, noise, check_shared_reads):
    zarr.create_array(path, data=noise(), chunks=(2, 5, 14))
    check_shared_reads(io.open(path), noise())
