import numpy as np
import pytest

import kinestack as ks
from kinestack_kernels import integer_gram
from tests import reference, stacks


@pytest.mark.parametrize("rows", [1, 2, 3, 8, 10, 29])
def test_the_product_is_exact_at_the_largest_magnitudes(rows):
    rng = np.random.default_rng(rows)
    matrix = rng.integers(-integer_gram.LARGEST, integer_gram.LARGEST, (rows, 1024), np.int16)
    matrix[0], matrix[-1] = integer_gram.LARGEST, -integer_gram.LARGEST
    total = np.ones((rows, rows))
    integer_gram.add_gram(matrix, total)
    np.testing.assert_array_equal(total, 1 + np.tril(matrix.astype(int) @ matrix.T))


@pytest.mark.parametrize("bright", [np.s_[:0], np.s_[3, 40, 7], np.s_[:, 20:]], ids=str)
def test_twelve_bit_tiles_mix_with_deeper_ones(bright):
    stack = stacks.lively((9, 70, 80), "uint16") >> 4
    stack[bright] = 60000 + stack[bright]
    expected = reference.covariance(stack)
    reference.assert_close(ks.pca.covariance(stack, device="cpu"), expected, 1e-14)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_processor_without_the_instruction_gets_the_same_bits(monkeypatch, dtype):
    stack = (stacks.lively((9, 70, 80)) * 0.9).astype(dtype)
    fast = ks.pca.covariance(stack, device="cpu")
    monkeypatch.setattr(integer_gram, "IS_FAST", False)
    np.testing.assert_array_equal(ks.pca.covariance(stack, device="cpu"), fast)
