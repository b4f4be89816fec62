"""The time is a target for an H100."""

import numpy as np
import pytest

from benchmarks.peers import beside


@pytest.mark.row("`tensor.decompose` at (32, 64, 64), from device memory")
def test_decompose(measure, cupy, finished, coin):
    beside(measure, "tucker", cupy.asarray(coin.astype(np.float32)), "cuda", (15, 5), finished)
    measure.ratio()
    measure.on_h100(0.040)
