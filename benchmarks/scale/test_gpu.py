"""The rates are targets for an H100 with 16 cores; other machines only record them."""

import pytest

from kinestack import backend
from kinestack.app.batch import throughput
from kinestack.backend import host


@pytest.mark.row("A batch of 398×512×512 on a GPU, in recordings a second")
def test_a_batch_keeps_the_card_busy(measure, cupy, coin):
    rates = measure.benchmark.pedantic(throughput.rates, (coin, "cuda", None))
    has_targets = "H100" in backend.choose("cuda").hardware and host.cores() >= 16
    measure.record("kinestack", 1 / rates["without_reports"], "s")
    for name, least in (("without_reports", 8), ("with_reports", 4)):
        measure.record(label := name.replace("_", " "), rates[name])
        measure.require(label, least=least if has_targets else None)
