import pickle

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from kinestack import InputError, io
from kinestack.io import finding
from tests.io.test_video import encode


def parts(folder, names, values, **options):
    for name, part in zip(names, np.split(values, [8, 16]), strict=True):
        tifffile.imwrite(folder / name, part, **{"photometric": "minisblack"} | options)
    return [folder / name for name in names]


@pytest.fixture
def values(noise):
    return noise((17, 10, 14), "u2")


@pytest.mark.parametrize(
    ("names", "is_marked"),
    [
        (["r_9.tif", "r_10.tif", "r_11.tif"], False),
        (["r7.tif", "r7_X2.tif", "r7_X3.tif"], True),
        (["r.tif", "r@0001.tif", "r@0002.tif"], True),
    ],
)
def test_parts_of_a_tiff(tmp_path, values, names, is_marked):
    files = parts(tmp_path, names, values, metadata=None)
    for given in tmp_path / "r*.tif", files:
        assert_array_equal(pickle.loads(pickle.dumps(io.open(given)))[:], values, strict=True)
    if is_marked:
        (found,) = finding.recordings([tmp_path])
        assert_array_equal(io.open(found)[:], values)
        assert sorted(finding.all_files(found)) == sorted(files)


def test_any_selection_across_parts(tmp_path, values, check_shared_reads):
    files, rng = parts(tmp_path, ["c.tif", "a.tif", "b.tif"], values), np.random.default_rng(0)
    check_shared_reads(io.open(files), values)
    for _ in range(30):
        frames = slice(*sorted(rng.choice(18, 2, replace=False)), rng.integers(1, 12))
        assert_array_equal(
            io.open(files, frames=frames, roi=np.s_[2:, ::3])[:], values[frames, 2:, ::3]
        )


def test_a_missing_or_foreign_part_is_refused(tmp_path, values):
    files = parts(tmp_path, ["r1.tif", "r2.tif", "r4.tif"], values)
    with pytest.raises(InputError, match=r"missing, from r2\.tif to r4\.tif"):
        io.open(tmp_path / "r*.tif")
    tifffile.imwrite(files[1], values[:, 1:])
    with pytest.raises(InputError, match=r"r2\.tif is 9×14"):
        io.open(files)
    with pytest.raises(InputError, match="list of paths"):
        io.open([])


def test_parts_of_a_video_keep_their_rate_and_their_colours(tmp_path, noise):
    rgb = noise((12, 10, 14, 3))
    files = [encode(tmp_path / f"{k}.avi", rgb[6 * k :][:6], "bgr24", "rawvideo") for k in (0, 1)]
    stack = io.open(tmp_path / "*.avi")
    assert_allclose(stack.times, np.arange(12) / 25)
    assert_array_equal(stack.reread(colour=True)[:].reshape(rgb.shape), rgb)
    assert stack.colours(4).shape == (3, 4, 10, 14)
    encode(files[1], rgb, "bgr24", "rawvideo", rate=50)
    with pytest.raises(InputError, match="at 50 fps"):
        io.open(files)


def test_a_list_of_images_keeps_its_order(tmp_path, values):
    files = [tmp_path / f"{-k}x{k % 2}.png" for k in range(len(values))]
    for file, frame in zip(files, values, strict=True):
        Image.fromarray(frame).save(file)
    assert_array_equal(io.open(map(str, files))[:], values)


@pytest.mark.parametrize("ending", ["raw", "gray"])
@pytest.mark.parametrize("each", [1, 4])
def test_raw_files_of_one_frame_or_of_several(tmp_path, values, ending, each):
    for k in range(16 // each):
        pixels = values[k * each :][:each].astype(">u2").tobytes()
        (tmp_path / f"f-{k}.{ending}").write_bytes(b"head" + pixels)
    (tmp_path / "settings.txt").write_text("gain 2")
    layout = {"shape": (10, 14), "dtype": ">u2", "offset": 4}
    assert_array_equal(io.open(tmp_path, **layout)[:], values[:16], strict=True)
    (tmp_path / f"f-2.{ending}").write_bytes(bytes(290))
    with pytest.raises(InputError, match="f-2"):
        io.open(tmp_path, **layout)[:]


@pytest.mark.parametrize(("name", "library"), [("a.nd2", "nd2"), ("a.xyz", "another library")])
def test_other_formats_are_sent_to_the_manual(tmp_path, name, library):
    (tmp_path / name).write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=f"with {library} .*Other formats"):
        io.open(tmp_path / name)


def test_a_recording_whose_last_file_is_cut(tmp_path, noise):
    values = noise((16, 40, 50))
    files = [tmp_path / "a.tif", tmp_path / "b.tif"]
    for file, part in zip(files, np.split(values, 2), strict=True):
        tifffile.imwrite(file, part)
    files[1].write_bytes(files[1].read_bytes()[:7000])
    with pytest.raises(InputError, match=r"3 of 8 frames are whole.*8 frames of other files"):
        io.open(files)
    for stop in 5, 11:
        assert_array_equal(io.open(files, frames=slice(2, stop))[:], values[2:stop])
