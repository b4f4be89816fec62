"""The manual's tables are those of the saved figures, and runs from several machines merge."""

import json

import pytest

from benchmarks.figures import store, tables
from benchmarks.figures.__main__ import PAGES, SAVED

LABELS = {"a/cpu::one": "One", "a/cpu::two": "Two", "a/gpu::one": "On a card", "b/new": "New"}
PAGE = "".join(f"<!-- figures: {words} -->\nstale\n<!-- end -->\n" for words in ("gpu", "a/", "/"))


def run(day, device, seconds, failed=False):
    figures = {"NumPy": [1, "s"], "error": [0.5, "px"], "peer's error": [0.7, "px"]}
    tests = {}
    for key, time in seconds.items():
        row = {"label": "", "peers": ["NumPy"], "targets": [["ratio", "≥", 10, time <= 0.1]]}
        row["figures"] = figures | {"kinestack": [time, "s"], "ratio": [1 / time, ""]}
        tests[key] = {"device": device, "failed": failed, "rows": [row]}
    machine = {"device": device, "hardware": device.upper(), "cores": 2, "versions": {}}
    found = {"date": f"2030-01-0{day}T10:00:00", "machines": {device: machine}, "peers": {}}
    return {"kinestack": found | {"tests": tests}}


def page(*runs):
    saved = store.empty()
    for record in runs:
        store.add(saved, record)
    store.prune(saved, LABELS, [])
    return tables.fill(PAGE, saved)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_manual_shows_the_saved_figures(path):
    text, saved = path.read_text("utf-8"), json.loads(SAVED.read_bytes())
    assert tables.fill(text, saved) == text, "run python -m benchmarks.figures"


def test_runs_merge_in_any_order_and_rows_say_where_they_are_from():
    old = run(1, "cpu", {"a/cpu::one": 0.9, "a/cpu::two": 0.25, "a/cpu::gone": 0.123})
    new, card = run(2, "cpu", {"a/cpu::one": 0.05}), run(3, "cuda", {"a/gpu::one": 0.002}, True)
    text = page(old, new, card)
    assert text == page(card, new, old)
    for expected in (
        "| One | 50.0 ms | NumPy, 1.00 s | 20.0 | ratio ≥ 10 | 0.500 px (0.700 px) |",
        "| Two † | 250 ms | NumPy, 1.00 s | 4.00 | ratio ≥ 10, **missed** |",
        "CPU, 2 cores, 2030-01-02 10:00 UTC. † Kept from CPU, 2 cores, 2030-01-01",
        "| On a card | 2.00 ms | NumPy, 1.00 s | 500 | ratio ≥ 10; **a check failed** |",
        "| New | not measured |",
    ):
        assert text.count(expected) == 1
    assert "stale" not in text and "123" not in text


def test_a_run_of_bench_fills_its_table():
    from kinestack.bench.runner import measure

    saved, record = store.empty(), measure((9, 8, 8), ["covariance"], device="cpu", memory="8MB")
    with pytest.raises(ValueError, match="no --shape"):
        store.add(saved, record)
    store.add(saved, record | {"shape": store.REFERENCE, "memory": None})
    text = tables.fill("<!-- figures: bench -->\n<!-- end -->", saved)
    assert tables.bench.duration(record["cases"][0]["seconds"]) in text
    assert "| `analyze` | not measured |" in text and "On a GPU: not measured" in text
