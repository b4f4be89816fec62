import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kinestack import InputError, io


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def test_finds_the_one_stack_and_its_rate(path, noise):
    values = noise(dtype=">u2")
    with h5py.File(path, "w") as file:
        file.create_dataset("run/frames", data=values, chunks=(2, 10, 14), **hdf5plugin.Zstd())
        file["dark"], file["alias"] = values[0], h5py.SoftLink("/run/frames")
        file["run/loop"] = file["run"]
        file.attrs["Frame_Rate"] = b"12.5"
    with io.open(path) as stack:
        assert_array_equal(stack[:], values)
        assert (stack.fps, stack.fps_source) == (12.5, "HDF5 attribute Frame_Rate")
        assert stack.dtype.isnative and stack.batch_frames == 2


def test_several_stacks_are_listed(path, noise):
    with h5py.File(path, "w") as file:
        file["a"], file["g/b"], file["flat"] = noise(), noise()[:2], noise()[0]
    for dataset in (None, "c", "g"):
        with pytest.raises(InputError, match=r"/a \(6, 10, 14\), /g/b \(2, 10, 14\)"):
            io.open(path, dataset=dataset)
    with pytest.raises(InputError, match="single 2-D image"):
        io.open(path, dataset="flat")
    assert len(io.open(path, dataset="g/b")) == 2


def test_no_stack(path):
    with h5py.File(path, "w") as file:
        file["flat"], file["null"] = np.eye(2), h5py.Empty("f")
    with pytest.raises(InputError, match=r"no numeric 3-D dataset.*/flat \(2, 2\)"):
        io.open(path)


def test_nexus_default_breaks_a_tie(path, noise):
    with h5py.File(path, "w") as file:
        for name, count in (("a", 2), ("b", 3)):
            file[f"entry/{name}/counts"] = noise()[:count]
            file[f"entry/{name}"].attrs.update(NX_class="NXdata", signal="counts")
    with pytest.raises(InputError, match="several"):
        io.open(path)
    with h5py.File(path, "a") as file:
        file["entry"].attrs["default"] = "b"
    assert len(io.open(path)) == 3


def test_the_signal_of_a_nexus_entry_is_read_unless_there_are_more(path, noise):
    def add_entry(file, name):
        file[f"{name}/data/counts"], file[f"{name}/detector/dark"] = noise(), noise()[:2]
        file[name].attrs["NX_class"] = "NXentry"
        file[f"{name}/data"].attrs.update(NX_class="NXdata", signal="counts")

    with h5py.File(path, "w") as file, h5py.File(path.with_name("next.h5"), "w") as other:
        add_entry(file, "scan1")
        add_entry(other, "entry")
    with io.open(path) as stack:
        assert_array_equal(stack[:], noise())
        assert "/scan1/data/counts" in stack.notes[0]
    with h5py.File(path, "a") as file:
        file["scan2"] = h5py.ExternalLink("next.h5", "entry")
    with pytest.raises(InputError, match=r"several stacks.*scan2/data/counts"):
        io.open(path)
    path.with_name("next.h5").unlink()
    with pytest.raises(InputError, match="missing"):
        io.open(path)


def test_mapped_after_a_user_block_and_with_other_axes(path, noise):
    values = noise(dtype="u2")
    with h5py.File(path, "w", userblock_size=512) as file:
        file["a"], file["hwt"] = values, values.transpose(1, 2, 0)
    assert_array_equal(io.open(path, dataset="a").mapped(), values)
    assert_array_equal(io.open(path, dataset="hwt", axes="HWT")[1::2, 3:], values[1::2, 3:])


def test_external_link(path, tmp_path, noise):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["data"] = noise()
    with h5py.File(path, "w") as file:
        file["frames"] = h5py.ExternalLink("part.h5", "data")
    with io.open(path) as stack:
        assert_array_equal(stack[:], noise())
        assert_array_equal(stack.mapped(), noise())
    (tmp_path / "part.h5").unlink()
    with pytest.raises(InputError, match="/frames to a file that is missing"):
        io.open(path)


@pytest.mark.parametrize("loss", ["file", "dataset", "frames"])
def test_virtual_dataset(path, tmp_path, noise, loss):
    values, layout = noise(), h5py.VirtualLayout((6, 10, 14), "u1")
    for start in (0, 3):
        with h5py.File(tmp_path / f"{start}.h5", "w") as file:
            file["data"] = values[start : start + 3]
        layout[start : start + 3] = h5py.VirtualSource(f"{start}.h5", "data", (3, 10, 14))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("all", layout)
    with io.open(path) as stack:
        assert_array_equal(stack[:], values)
        assert stack.notes == () and stack.mapped() is None

    (tmp_path / "3.h5").unlink()
    if loss != "file":
        with h5py.File(tmp_path / "3.h5", "w") as file:
            file["data" if loss == "frames" else "other"] = values[:2]
    with pytest.raises(InputError, match=r"3\.h5:data is missing"):
        io.open(path)
    with h5py.File(path) as file, pytest.raises(InputError, match="virtual"):
        io.wrap(file["all"])


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_truncated(path, noise, libver):
    with h5py.File(path, "w", libver=libver) as file:
        file["a"] = noise((8, 50, 60))
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(InputError, match="truncated"):
        io.open(path)


def test_netcdfs_fill_value_and_scale_apply(path, noise):
    values = noise(dtype="i2") // 9000
    with h5py.File(path, "w") as file:
        file["a"], file["b"] = values, values
        file["a"].attrs.update(_FillValue=np.int16([-2]), scale_factor=0.5, add_offset=3.0)
        file["b"].attrs["scale_factor"] = 6.5
    expected = np.where(values == -2, np.nan, values / 2 + 3).astype("f4")
    assert_array_equal(io.open(path, dataset="a")[:], expected, strict=True)
    assert_array_equal(io.open(path, dataset="b")[:], values, strict=True)


def test_closing_leaves_the_callers_own_handle_open(path, noise):
    with h5py.File(path, "w") as file:
        file["a"] = noise()
    with h5py.File(path) as file:
        dataset = file["a"]
        io.open(path).close()
        io.wrap(dataset).close()
        assert_array_equal(dataset, noise())
