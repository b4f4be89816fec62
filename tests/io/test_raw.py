import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kinestack import InputError, io
from kinestack.io import blocks


@pytest.mark.parametrize("shape", [(6, 10, 14), (-1, 10, 14), (10, 14)])
@pytest.mark.parametrize(("name", "dtype"), [("a.raw", "u1"), ("a.slc", ">i2"), ("a", "c8")])
def test_shape_type_and_offset(tmp_path, noise, name, dtype, shape):
    values = noise(dtype=dtype)
    (tmp_path / name).write_bytes(b"header!" + values.tobytes())
    assert_array_equal(io.open(tmp_path / name, shape=shape, dtype=dtype, offset=7)[:], values)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "give shape="),
        ({"shape": (10, 14)}, "dtype="),
        ({"shape": (8, 10, 14), "dtype": "u2"}, "6 of 8 frames are whole"),
        ({"shape": (11, 14), "dtype": "u2"}, r"5 frames are whole.*its shape is \(11, 14\)"),
        ({"shape": (6, 10, 14), "dtype": "u1"}, "840 bytes more"),
        ({"shape": (-1, -1, 14), "dtype": "u2"}, "shape is"),
        ({"shape": "6,10,14", "dtype": "u2"}, "shape is"),
        ({"shape": (10, 14), "dtype": "O"}, "dtype is"),
        ({"shape": (10, 14), "dtype": "u2", "offset": -1}, "offset is"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(tmp_path, noise, options, cause):
    noise(dtype="u2").tofile(tmp_path / "a.raw")
    with pytest.raises(InputError, match=cause):
        io.open(tmp_path / "a.raw", **options)


def spans(size):
    return st.builds(
        slice, st.integers(0, size // 2), st.integers(size // 2 + 1, size), st.integers(1, 3)
    )


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    axes=st.sampled_from(["".join(axes) for axes in itertools.permutations("THWC")]),
    key=st.tuples(spans(5), spans(7), spans(9) | st.just(slice(None))),
    channels=st.integers(1, 2),
    slab=st.sampled_from([1, 100, 10**6]),
    dtype=st.sampled_from(["<u2", ">u2"]),
)
def test_any_part_in_any_order_matches_numpy(tmp_path_factory, axes, key, channels, slab, dtype):
    values = np.arange(5 * 7 * 9 * channels).astype(dtype).reshape(5, 7, 9, channels)
    stored, path = (
        values.transpose([*map("THWC".index, axes)]),
        tmp_path_factory.getbasetemp() / "a.raw",
    )
    path.write_bytes(stored.tobytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_SLAB_BYTES", slab)
        patch.setattr(blocks, "_SHORTEST_SKIP", slab)
        stack = io.open(path, shape=stored.shape, dtype=dtype, axes=axes, channel=channels - 1)
        assert_array_equal(stack[key], values[..., -1][key])
