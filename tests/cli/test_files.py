from importlib import import_module

import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import kinestack as ks

LIBRARIES = {
    "h5": lambda path: h5py.File(path)["stack"][:],
    "tif": tifffile.imread,
    "zarr": lambda path: import_module("zarr").open_array(path)[:],
}


def test_info(kinestack, stack):
    assert "not known" in kinestack("info", "s.h5")
    with h5py.File("s.h5", "a") as file:
        file.attrs["frame_rate"] = 50
    printed = kinestack("info", "s.h5")
    for fact in ("30 frames of 70×90", "uint8", "50 fps (HDF5 attribute frame_rate)", "0.6 s"):
        assert fact in printed
    found = kinestack.json("info", "s.h5", "--frames", "::2", "--roi", "10:20,:")
    assert (found["shape"], found["dtype"], found["fps"]) == ([15, 10, 90], "uint8", 25)


def test_raw_files_are_described_by_options(kinestack, stack):
    stack.astype(">u2").tofile("s.raw")
    assert "--raw-shape" in kinestack.refusal("info", "s.raw")
    found = kinestack.json("info", "s.raw", "--raw-shape", "70x90", "--raw-type", ">u2")
    assert (found["shape"], found["dtype"]) == ([30, 70, 90], "uint16")


@pytest.mark.parametrize("suffix", LIBRARIES)
@pytest.mark.parametrize("memory", ["40kB", "1GB"])
def test_convert(kinestack, stack, suffix, memory):
    with h5py.File("deep.h5", "w") as file:
        file.create_dataset("a", data=stack, chunks=(30, 8, 8), compression="gzip")
    target = f"new/a.{suffix}"
    kinestack(
        "convert", "deep.h5", "-o", target, "--fps", 40, "--frames", "3::2", "--memory", memory
    )
    assert_array_equal(LIBRARIES[suffix](target), stack[3::2], strict=True)
    assert ks.open(target).fps == 20


@pytest.mark.parametrize("suffix", LIBRARIES)
def test_convert_loses_nothing(kinestack, stack, tmp_path, suffix):
    target = f"a.{suffix}"
    kinestack("convert", "s.h5", "-o", target)
    assert "exists" in kinestack.refusal("convert", "s.h5", "-o", target, "--frames", ":5")
    assert "the input" in kinestack.refusal("convert", target, "-o", target, "--overwrite")
    assert_array_equal(ks.open(target)[:], stack)
    kinestack("convert", "s.h5", "-o", target, "--frames", ":5", "--overwrite")
    assert_array_equal(ks.open(target)[:], stack[:5])
    assert sorted(path.name for path in tmp_path.iterdir()) == [target, "s.h5"]


def test_convert_replaces_no_folder_but_a_store(kinestack, stack, tmp_path):
    (tmp_path / "a.zarr").mkdir()
    np.save(tmp_path / "a.zarr" / "mine.npy", stack)
    assert "is a folder" in kinestack.refusal("convert", "s.h5", "-o", "a.zarr", "--overwrite")
    assert ".zarr" in kinestack.refusal("convert", "s.h5", "-o", "a.mp4")


def test_a_name_that_starts_with_a_tilde_is_a_name(kinestack):
    np.save("~run.npy", np.ones((2, 3, 5), "u1"))
    kinestack("convert", "~run.npy", "-o", "run.h5")
    assert ks.open("run.h5").shape == (2, 3, 5)
    assert "does not exist" in kinestack.refusal("speckle", "~lost.npy", "-o", "out")
