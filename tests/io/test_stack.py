import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal
from PIL import Image

from kinestack import InputError, io

VALUES = np.arange(7 * 6 * 5, dtype=np.uint16).reshape(7, 6, 5)
SOURCES = ["a.npy", "a.h5", "plain.tif", "packed.tif", "frames"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    np.save(folder / "a.npy", VALUES)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("a", data=VALUES, chunks=(4, 3, 5), compression="gzip")
    tifffile.imwrite(folder / "plain.tif", VALUES)
    tifffile.imwrite(folder / "packed.tif", VALUES, compression="zlib", rowsperstrip=4)
    (folder / "frames").mkdir()
    for index, frame in enumerate(VALUES):
        Image.fromarray(frame).save(folder / "frames" / f"{index}.png")
    return folder


def ascending(size):
    ends = st.none() | st.integers(-size, size)
    return st.builds(slice, ends, ends, st.none() | st.integers(1, 3)).filter(
        lambda part: len(range(size)[part])
    )


@seeded
@given(st.sampled_from(SOURCES), ascending(7), ascending(6), ascending(5), st.data())
def test_selecting_then_indexing_matches_numpy(saved, name, frames, rows, columns, draws):
    expected = VALUES[frames, rows, columns]
    key = draws.draw(hnp.basic_indices(expected.shape, allow_newaxis=True))
    with io.open(saved / name, frames=frames, roi=(rows, columns)) as stack:
        assert stack.shape == expected.shape
        assert_array_equal(np.asarray(stack), expected, strict=True)
        assert_array_equal(stack[key], expected[key], strict=True)
        if (mapped := stack.mapped()) is not None:
            assert_array_equal(mapped, expected)


@seeded
@given(st.data())
def test_advanced_indexing_matches_numpy(draws):
    picks = st.lists(st.integers(-5, 4), min_size=2, max_size=2)
    key = draws.draw(st.lists(picks | st.slices(5) | st.integers(-5, 4), max_size=3))
    key.insert(draws.draw(st.integers(0, len(key))), draws.draw(st.sampled_from([None, ...])))
    assert_array_equal(io.wrap(VALUES)[tuple(key)], VALUES[tuple(key)], strict=True)


@pytest.mark.parametrize(
    "key", [VALUES % 3 == 0, np.arange(7) > 4, (..., VALUES[0] > 9), [], True, np.int8(-1)]
)
def test_masks_and_odd_keys(key):
    assert_array_equal(io.wrap(VALUES)[key], VALUES[key], strict=True)


@pytest.mark.parametrize("key", [7, (0, 0, 0, 0), [9], 1.5])
def test_bad_keys_raise_as_in_numpy(key):
    with pytest.raises(IndexError):
        io.wrap(VALUES)[key]


@pytest.mark.parametrize("name", SOURCES)
def test_threads_and_forks(saved, name, check_shared_reads):
    with io.open(saved / name) as stack:
        check_shared_reads(stack, VALUES)


def test_attributes(saved):
    stack = io.open(saved / "a.h5", fps=30, frames=slice(1, None, 2), roi=np.s_[:4, 1:3])
    assert (len(stack), stack.ndim, stack.nbytes, stack.batch_frames) == (3, 3, 48, 2)
    assert (stack.fps, stack.fps_source) == (15, "given")
    assert json.dumps(stack.selection) == '{"fps": 30.0, "frames": "1::2", "roi": [":4", "1:3"]}'
    assert "3×4×2 uint16, 15 fps (given)" in repr(stack)
    assert_array_equal(list(stack), VALUES[1::2, :4, 1:3])
    stack.close()
    with pytest.raises(InputError, match="closed"):
        stack[0]


def test_read_fills_out(saved):
    stack, out = io.open(saved / "a.npy"), np.empty((2, 6, 5), np.uint16)
    assert stack.read(5, 99, out) is out
    assert_array_equal(out, VALUES[5:])
    with pytest.raises(InputError, match="does not fit"):
        stack.read(0, 3, out)


def test_mapped_only_where_the_selection_is_one_run_of_bytes(saved):
    for name in ("a.npy", "plain.tif"):
        mapped = io.open(saved / name, frames=slice(2, 5)).mapped()
        assert isinstance(mapped, np.memmap)
        assert mapped.flags.c_contiguous and not mapped.flags.writeable
        assert io.open(saved / name, roi=np.s_[1:, :]).mapped() is None
    assert io.open(saved / "a.h5").mapped() is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frames": slice(0, 8)}, "out of range"),
        ({"frames": slice(-8, None)}, "out of range"),
        ({"frames": slice(3, 3)}, "select no"),
        ({"frames": slice(7, None)}, "select no"),
        ({"frames": slice(None, None, -1)}, "step"),
        ({"frames": 3}, "slice"),
        ({"roi": np.s_[:5, :6]}, "columns"),
        ({"roi": (0, 5, 0, 5)}, "two slices"),
        ({"fps": 0}, "positive"),
        ({"fps": np.nan}, "positive"),
        ({"channel": "pink"}, "red, green"),
        ({"channel": 1}, "grey"),
        ({"axes": "TTW"}, "each once"),
        ({"axes": "THWC"}, "4 axes"),
        ({"dataset": "a"}, "does not apply"),
    ],
)
def test_bad_options(saved, options, cause):
    with pytest.raises(InputError, match=cause):
        io.open(saved / "a.npy", **options)


@pytest.mark.parametrize("suffix", [".h5", ".mat", ".cih", ".cihx", ".npy", ".tif", ".xyz"])
def test_missing_empty_and_foreign_files(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with pytest.raises(InputError, match="does not exist"):
        io.open(path)
    path.touch()
    with pytest.raises(InputError, match="empty"):
        io.open(path)
    path.write_text("some notes\n" * 20)
    with pytest.raises(InputError, match=r"^[^\n]*format[^\n]*$"):
        io.open(path)


def test_urls_are_refused():
    with pytest.raises(InputError, match="not a local path"):
        io.open("file:///a.mp4")


def test_wrap_reads_nothing_until_asked():
    keys = []

    class Lazy:
        shape, dtype = VALUES.shape, np.dtype(">u2")

        def __getitem__(self, key):
            keys.append(key)
            return VALUES[key].astype(self.dtype)

    stack = io.wrap(Lazy())
    assert not keys and stack.fps is None
    assert_array_equal(stack[2], VALUES[2], strict=True)
    assert VALUES[keys[0]].shape == (1, 6, 5)
    for wrong in (VALUES[0], VALUES[:0], VALUES.astype(str), [1]):
        with pytest.raises(InputError):
            io.wrap(wrong)


def test_wrap_zarr():
    array = pytest.importorskip("zarr").array(VALUES, chunks=(3, 4, 4))
    stack = io.wrap(array)
    assert stack.batch_frames == 3
    assert_array_equal(stack[::-2, 1:], VALUES[::-2, 1:])


def test_a_format_imports_only_its_own_library(saved):
    script = (
        "import sys; from kinestack import io; io.open(sys.argv[1])[0];"
        "assert not {'av', 'h5py', 'tifffile', 'PIL'} & set(sys.modules)"
    )
    root = io.__path__[0] + "/../.."
    subprocess.run([sys.executable, "-c", script, saved / "a.npy"], check=True, cwd=root)
