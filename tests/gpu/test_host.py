"""The header gives CUDA's meaning to what kernels may use, also where none uses it yet."""

import numpy as np

from kinestack import backend
from kinestack_kernels.compiler import kernel, lane, lanes


@kernel
def vocabulary(row, values, out):
    for x in range(lane.x, values.shape[0], lanes.x):
        value = values[x]
        whole = np.int32(np.floor(value))
        out[0, x] = np.float32(whole // 3)
        out[1, x] = np.float32(whole % 3)
        out[2, x] = min(value, np.float32(1)) + max(value, np.float32(2))
        out[3, x] = np.exp(-np.abs(value)) + np.log(np.float32(1) + value * value)
        out[4, x] = np.float32(1) if np.isfinite(value) and not np.isnan(value) else np.float32(0)


def test_common_functions_agree_with_numpy(gpu, xp):
    values = np.linspace(-7, 7, 41, dtype=np.float32)
    out = xp.empty((5, 41), np.float32)
    backend.choose(gpu).launch(vocabulary, 1, 41, xp.asarray(values[::-1])[::-1], out)
    expected = [
        np.floor(values) // 3,
        np.floor(values) % 3,
        np.minimum(values, 1) + np.maximum(values, 2),
        np.exp(-np.abs(values)) + np.log1p(values**2),
        np.ones(41),
    ]
    np.testing.assert_allclose(out.get(), expected, rtol=1e-6, atol=1e-6)
