"""An input that changes under an analysis ends it with a clear error."""

import pickle
import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import zarr
from PIL import Image

import kinestack as ks
from kinestack import InputError, io
from kinestack.tensor.finding import open_set
from kinestack.tensor.sets import read_one


def _hdf5(**layout):
    def save(path, frames):
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=frames, **layout)

    return save


def _folder(path, frames):
    path.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(path / f"{index}.png")


def _video(path, frames):
    with io.write_video(path, frames.shape, frames.dtype, fps=25) as out:
        out[0 : len(frames)] = frames


SAVERS = {
    "a.npy": np.save,
    "a.npz": np.savez,
    "plain.h5": _hdf5(),
    "packed.h5": _hdf5(compression="gzip"),
    "a.mat": lambda path, frames: scipy.io.savemat(path, {"a": frames.transpose(1, 2, 0)}),
    "a.tif": lambda path, frames: tifffile.imwrite(path, frames, compression="zlib"),
    "a.zarr": lambda path, frames: zarr.create_array(path, data=frames, chunks=(1, 16, 24)),
    "a.mkv": _video,
    "frames": _folder,
}
CHANGES = {
    "in place": lambda file, new: file.write_bytes(new.read_bytes()),
    "replaced": lambda file, new: new.replace(file),
    "cut": lambda file, new: file.write_bytes(b"cut"),
    "removed": lambda file, new: file.unlink(),
}


def files_of(path):
    return [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", SAVERS)
def test_a_change_ends_the_analysis(tmp_path, noise, name, change):
    old, new = tmp_path / name, tmp_path / f"new-{name}"
    SAVERS[name](old, noise((40, 16, 24)))
    SAVERS[name](new, noise((40, 16, 24))[::-1])
    waiting = [(files_of(old)[0], files_of(new)[0])]

    def interfere(stage, done, total):
        if waiting:
            CHANGES[change](*waiting.pop())

    with pytest.raises(InputError, match="changed"):
        ks.speckle.describe(old, "avd", device="cpu", progress=interfere)


def test_a_change_is_noticed_through_handles_pickles_and_sets(tmp_path, noise):
    _hdf5()(path := tmp_path / "a.h5", noise())
    np.save(tmp_path / "set.npy", noise((3, 4, 5, 6)))
    volume = open_set(tmp_path / "set.npy").items[1]
    np.testing.assert_array_equal(read_one(volume, "it"), noise((3, 4, 5, 6))[1])
    with h5py.File(path) as file, io.open(path) as stack:
        readers = io.wrap(file["a"]), pickle.loads(pickle.dumps(stack)), volume
        shutil.copyfile(tmp_path / "set.npy", path)
        (tmp_path / "set.npy").write_bytes(b"cut")
        for reader in readers:
            with pytest.raises(InputError, match="changed"):
                np.asarray(reader)


def test_a_mapped_array_is_watched_too(tmp_path, noise):
    np.save(path := tmp_path / "a.npy", noise((40, 16, 24)))
    mapped = np.load(path, mmap_mode="r")
    for part in (np.s_[:], np.s_[3:30:2, 2:, ::3], np.s_[::-1]):
        expected = ks.speckle.describe(noise((40, 16, 24))[part], "avd")["avd"]
        np.testing.assert_array_equal(ks.speckle.describe(mapped[part], "avd")["avd"], expected)
    with pytest.raises(InputError, match="changed"):
        ks.speckle.analyze(mapped, progress=lambda *stage: path.write_bytes(b"cut"))


def test_a_file_that_is_cut_between_two_passes_is_no_bus_error(tmp_path, noise):
    np.save(path := tmp_path / "a.npy", noise((40, 64, 64)))
    with pytest.raises(InputError, match="changed"):
        ks.speckle.analyze(path, device="cpu", progress=lambda *stage: path.write_bytes(b"cut"))
