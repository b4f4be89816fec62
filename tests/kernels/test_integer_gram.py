import numpy as np
import pytest

import kinestack as ks
from kinestack.backend import blas
from kinestack_kernels import integer_gram
from tests import reference, stacks


@pytest.mark.parametrize("rows", [1, 2, 3, 8, 10, 29])
def test_the_product_is_exact_at_the_largest_magnitudes(rows):
    rng = np.random.default_rng(rows)
    matrix = rng.integers(-integer_gram.LARGEST, integer_gram.LARGEST, (rows, 1024), np.int16)
    matrix[0], matrix[-1] = integer_gram.LARGEST, -integer_gram.LARGEST
    total = np.ones((rows, rows))
    integer_gram.add_gram(matrix, np.ones(rows), total)
    np.testing.assert_array_equal(total, 1 + np.tril(matrix.astype(int) @ matrix.T))


@pytest.mark.parametrize("bright", [np.s_[:0], np.s_[3, 40, 7], np.s_[:, 20:]], ids=str)
def test_twelve_bit_tiles_mix_with_deeper_ones(bright):
    stack = stacks.lively((9, 70, 80), "uint16") >> 4
    stack[bright] = 60000 + stack[bright]
    expected = reference.covariance(stack)
    reference.assert_close(ks.pca.covariance(stack, device="cpu"), expected, 1e-14)


@pytest.mark.parametrize(
    ("dtype", "step", "offset"), [("uint16", 16, 0), ("float32", 1, -300), ("float64", 2**-70, 0)]
)
def test_counts_in_any_type_are_multiplied_as_integers(monkeypatch, dtype, step, offset):
    stack = ((stacks.lively((9, 70, 80), "uint16") >> 4) * float(step) + offset).astype(dtype)
    if integer_gram.IS_FAST:
        monkeypatch.delattr(blas, "syrk")
    found = ks.pca.covariance(stack, device="cpu")
    reference.assert_close(found, reference.covariance(stack), 1e-14)
    np.testing.assert_array_equal(found, found.T)


@pytest.mark.parametrize("odd", [0.5, 4096, -4097, 1e-300, 1e39, np.inf, np.nan])
def test_narrowing_refuses_whatever_it_would_change(odd):
    values = np.tile([4095.0, -4095, 1, 0], (3, 8)) * [[0], [2**-40], [1]]
    matrix, units = np.empty(values.shape, np.int16), np.empty(3)
    assert integer_gram.narrow(values, matrix, units)
    np.testing.assert_array_equal(matrix * units[:, None], values)
    values[2, 19] = odd
    assert not integer_gram.narrow(values, matrix, units)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_processor_without_the_instruction_gets_the_same_bits(monkeypatch, dtype):
    stack = (stacks.lively((9, 70, 80)) * 0.9).astype(dtype)
    fast = ks.pca.covariance(stack, device="cpu")
    monkeypatch.setattr(integer_gram, "IS_FAST", False)
    np.testing.assert_array_equal(ks.pca.covariance(stack, device="cpu"), fast)
