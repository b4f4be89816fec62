import h5py
import numpy as np
import pytest
import tifffile
import zarr

from kinestack import manifest
from kinestack.io import finding


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a/1.h5", "a/2.MAT", "a/plot.png", "a/mask.png", "a/notes.txt", "a/._1.h5", "a/x.dat"]
    names += [*(f"b/c/f{k}.png" for k in range(10)), "b/c/preview.avi", "b/p.cih", "b/p.mraw"]
    for name in (*names, "out/old/result.h5"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for folder, shape in (("stacks", (5, 6, 7)), ("frames", (6, 7))):
        (tmp_path / folder).mkdir()
        for k in range(3):
            tifffile.imwrite(tmp_path / folder / f"{k}.tif", np.zeros(shape, "u1"))
    tifffile.imwrite(tmp_path / "stacks" / "dark.tif", np.zeros((6, 7), "u1"))
    zarr.create_array(tmp_path / "z", data=np.ones((2, 3, 5)))
    (tmp_path / "b" / "loop").symlink_to(tmp_path / "b")
    (tmp_path / "empty").mkdir()
    written = manifest.Written.of(tmp_path / "out/old/result.h5", "result")
    manifest.write(tmp_path / "out/old", {"result.h5": written})

    def find(*inputs):
        paths = finding.recordings(inputs)
        return " ".join(str(path.relative_to(tmp_path.resolve())) for path in paths)

    return find


def test_a_folder_stands_for_the_recordings_in_it(found):
    stacks = "stacks/0.tif stacks/1.tif stacks/2.tif"
    assert found(".") == f"a/1.h5 a/2.MAT b/c b/p.cih frames {stacks} z"


def test_a_glob_is_one_recording_only_if_it_matches_pictures(found):
    assert found("*/*.h5", "b/c/f*.png", "frames/*") == "a/1.h5 b/c/f*.png frames/*"
    assert found("stacks/[01].tif", "a/*.dat") == "stacks/0.tif stacks/1.tif a/x.dat"


def test_each_recording_comes_once_and_none_is_dropped(found):
    assert found("a/1.h5", "b/../a/1.h5", "b/p.mraw", "b/p.cih", "b/c/") == "a/1.h5 b/p.cih b/c"
    assert found("lost.h5", "empty", "*.cine", "a/notes.txt") == "lost.h5 empty *.cine a/notes.txt"


def test_a_few_figures_do_not_hide_a_recording(found, tmp_path):
    (tmp_path / "a" / "2.MAT").unlink()
    assert "a/1.h5" in found("a").split()


def test_the_files_behind_a_header_are_found(found, tmp_path):
    for name in ("linked", "source"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["a"] = np.ones((2, 3, 5))
    layout = h5py.VirtualLayout((2, 3, 5), float)
    layout[:] = h5py.VirtualSource("source.h5", "a", (2, 3, 5))
    with h5py.File(tmp_path / "main.h5", "w") as file:
        file["link"] = h5py.ExternalLink("linked.h5", "a")
        file.create_virtual_dataset("virtual", layout)

    def names(path):
        return sorted({file.name for file in finding.all_files(tmp_path / path)})

    assert names("main.h5") == ["linked.h5", "main.h5", "source.h5"]
    assert names("b/p.cih") == ["p.cih", "p.mraw"]
    assert names("b/c") == [f"f{k}.png" for k in range(10)]
    assert names("z") == ["0", "zarr.json"]
