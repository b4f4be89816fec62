import numpy as np
import pytest

from kinestack import backend
from tests.reference import assert_close


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(1, 1, 1), (7, 1, 33), (1, 5, 2), (9, 4, 70_001)]
)
def test_a_product_is_added_in_place(device, dtype, rows, inner, columns):
    rng, there = np.random.default_rng(0), backend.choose(device)
    shapes = (inner, rows), (inner, columns + 2), (rows + 1, columns + 3)
    left, right, total = (rng.normal(size=shape).astype(dtype) for shape in shapes)
    found = there.put(total.copy())
    there.add_product(there.put(left).T, there.put(right)[:, 2:], found[1:, :columns])
    total[1:, :columns] += left.T.astype(float) @ right[:, 2:]
    assert_close(backend.to_host(found), total, 1e-6)
