"""The time is a target for an H100."""

import numpy as np

from benchmarks.tensor import baseline
from kinestack import backend
from kinestack.bench import cases


def test_decompose(measure, cupy, finished, coin):
    volume = cupy.asarray(coin.astype(np.float32))
    seconds = measure.ours(finished(cases.tucker(volume, device="cuda")), 15)
    peer = measure.peer("CuPy", finished(lambda: baseline.hosvd(volume, (32, 64, 64), cupy)), 5)
    measure.record("ratio", peer / seconds)
    assert seconds <= 0.040 or "H100" not in backend.choose("cuda").hardware
