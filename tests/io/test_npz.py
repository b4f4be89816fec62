import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kinestack import InputError, io


@pytest.fixture(params=[np.savez, np.savez_compressed])
def save(request, tmp_path):
    def write(**arrays):
        request.param(tmp_path / "a.npz", **arrays)
        return tmp_path / "a.npz"

    return write


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", ">i2", "c8"])
def test_the_only_stack_and_its_rate(save, noise, dtype, order):
    values = np.asarray(noise(dtype=dtype), order=order)
    stack = io.open(save(notes=np.array([{}]), dark=values[0], frames=values, FPS=12.5))
    assert_array_equal(stack[:], values)
    assert_array_equal(stack[1::2, 3:, 2:9], values[1::2, 3:, 2:9])
    assert (stack.fps, stack.fps_source) == (12.5, "npz array FPS")


def test_a_stack_of_many_pieces(save, check_shared_reads):
    values = (np.arange(6 * 700 * 900) // 977).astype("u2").reshape(6, 700, 900)
    check_shared_reads(io.open(save(a=values)), values)


def test_choices_are_listed(save, noise):
    path = save(a=noise(), b=noise()[:4])
    for dataset in (None, "c"):
        with pytest.raises(InputError, match=r"a \(6, 10, 14\), b \(4, 10, 14\)"):
            io.open(path, dataset=dataset)
    assert io.open(path, dataset="b", axes="HWT").shape == (14, 4, 10)


def test_nothing_is_unpickled(save):
    path = save(a=np.empty((2, 3, 5), object))
    with pytest.raises(InputError, match="no numeric 3-D array"):
        io.open(path)
    with pytest.raises(InputError, match="pickled"):
        io.open(path, dataset="a")


@pytest.mark.parametrize("lost", [4000, 30])
def test_truncated(save, noise, lost):
    path = save(fps=3, a=noise((8, 50, 60)))
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match="is truncated"):
        io.open(path)


def test_damage_is_noticed(tmp_path, noise):
    np.savez_compressed(path := tmp_path / "a.npz", a=noise((8, 50, 60)))
    data = bytearray(path.read_bytes())
    data[9000] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"damaged|whole"):
        io.open(path)
