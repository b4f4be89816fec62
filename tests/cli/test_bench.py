import importlib
import json
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kinestack import backend
from kinestack.backend import choice, host, rehearsal
from kinestack.bench import ceilings, precompile, runner, tables
from kinestack.bench.cases import CASES
from kinestack.cli import main
from kinestack.execution import cluster

SMALL = "--shape", "32x16x20", "--memory", "32MB"


def save(name, times, device="cpu", **changes):
    """A run with only the fields that the first release saved."""
    cases = [{"name": case, "data_on": "host", "seconds": time} for case, time in times.items()]
    record = {"format": 1, "device": device, "hardware": "a $x^ chip", "shape": [9, 8, 7]}
    Path(name).write_text(json.dumps(record | {"dtype": "uint8", "cases": cases} | changes))


def red_pixels(name):
    with Image.open(name) as chart:
        return (np.asarray(chart) == (0xD5, 0x5E, 0)).all(axis=2).sum()


def test_a_batch_is_measured_in_recordings_a_second(kinestack):
    printed = kinestack("bench", *SMALL, "--cases", "batch", "--device", "cpu", "-o", "b")
    rates = json.loads(Path("b/bench.json").read_text("utf-8"))["batch"]
    assert f"batch: {tables.figure(rates['without_reports'])} recordings a second" in printed
    save("a.json", {}, shape=[32, 16, 20], batch=rates | {"with_reports": 1e-3})
    plain, drawn = kinestack.json("bench", "compare", "a.json", "b")["cases"]
    assert (plain["ratio"], drawn["before"]) == (1, 1000)
    assert drawn["after"] == 1 / rates["with_reports"]


def test_bench_saves_every_case(kinestack, device, monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    printed = kinestack("bench", *SMALL, "--repeats", 2, "--device", device, "-o", "b")
    assert "need Dask" in printed
    record = json.loads(Path("b/bench.json").read_text("utf-8"))
    places = ["host"] if device == "cpu" else ["host", "device"]
    found = {(case["name"], case["data_on"]): case for case in record["cases"]}
    assert list(found) == [(name, place) for name in CASES for place in places]
    assert all(name in printed for name in CASES)
    for (name, place), case in found.items():
        samples = 16 * 20 * (1 if name == "sar_segment" else 32)
        assert case["samples_per_second"] == pytest.approx(samples / np.mean(case["runs"]))
        assert case["first_seconds"] > 0
        assert ("transfer_seconds" in case) == (place == "host" and device != "cpu")
    for place in places:
        case, best = found["covariance", place], record["ceilings"]
        assert (case["bytes"], case["flops"]) == (32 * 320 + 8 * 32**2, 32 * 33 * 320)
        assert case["copy_share"] == pytest.approx(case["bytes"] / case["seconds"] / best["copy"])
        rate = case["flops"] / case["seconds"]
        assert case["product_share"] == pytest.approx(rate / best["float32"])
        assert found["flow_fields", place]["bytes"] == 32 * 320 + 31 * 320 * 2 * 4
    assert "exists" in kinestack.refusal("bench", "-o", "b")
    same = kinestack.json("bench", "compare", "b", "b/bench.json", "--threshold", 0)
    assert [case["ratio"] for case in same["cases"]] == [1] * len(found) + [None]


def test_every_device_is_measured(kinestack, stand_in, monkeypatch):
    stand_in.gpus, started, start = 2, [], subprocess.Popen
    monkeypatch.setattr(host, "cores", lambda: precompile.LEAST_CORES)

    def noted(words, **options):
        process = start(words, **options)
        started.extend([process] * (rehearsal.__name__ in words))
        return process

    monkeypatch.setattr(subprocess, "Popen", noted)
    record = kinestack.json("bench", *SMALL, "--cases", "covariance")
    runs = [record, *record["other_devices"]]
    assert [(run["device"], len(run["cases"])) for run in runs] == [
        *(("cuda:0", 2), ("cuda:1", 2), ("cpu", 1))
    ]
    assert [process.returncode for process in started] == [0]
    assert record["notes"] == [precompile.NOTE]


def test_an_unusable_gpu_is_named(kinestack, stand_in, monkeypatch):
    monkeypatch.setattr(choice, "find_spec", lambda name: None)
    choice.diagnose.cache_clear()
    record = kinestack.json("bench", *SMALL, "--cases", "covariance")
    assert record["device"] == "cpu"
    assert "cuda:0 was not measured" in record["notes"][0] and "pip install" in record["notes"][0]


def test_a_refused_case_does_not_end_the_run(kinestack):
    words = "bench", "--shape", "600,8,8", "--memory", "2MB", "--device", "cpu", "--cases"
    assert "budget" in kinestack.refusal(*words, "analyze")
    printed = kinestack(*words, "analyze,descriptors")
    record = json.loads(Path("kinestack-bench.json").read_text("utf-8"))
    assert [[case["name"] for case in record[key]] for key in ("cases", "skipped")] == [
        *(["descriptors"], ["analyze"])
    ]
    assert "not measured" in printed and "budget" in printed


def test_a_missing_library_costs_only_its_cases(kinestack, stand_in, monkeypatch):
    def pyramid(stack, device, **options):
        return partial(importlib.import_module, "absent" if device == "cpu" else "json")

    monkeypatch.setitem(runner.CASES, "pyramid", pyramid)
    monkeypatch.setattr(host, "cores", lambda: 1)
    record = kinestack.json("bench", *SMALL, "--repeats", 1, "--cases", "covariance,pyramid")
    (skipped,) = record["other_devices"][-1]["skipped"]
    assert (len(record["cases"]), skipped["name"]) == (4, "pyramid")
    assert "absent" in skipped["reason"]


def test_ceilings_count_the_work_of_all_threads(monkeypatch):
    monkeypatch.setattr(ceilings, "_best", lambda device, calls: 1.0)
    monkeypatch.setattr(host, "cores", lambda: 4)
    products = 4 * 2 * 256**3
    expected = {"copy": 2**20, "float32": products, "float64": products}
    assert ceilings.measure(backend.choose("cpu"), 2**20) == expected


@pytest.mark.parametrize(("seconds", "asked", "runs"), [(0.01, None, 5), (0.6, None, 2), (9, 3, 3)])
def test_slow_cases_run_less_often(monkeypatch, seconds, asked, runs):
    monkeypatch.setattr(runner, "timed", lambda call, device: (seconds, None))
    assert runner.warm_times(None, None, asked) == [seconds] * runs


def test_a_slowdown_past_the_threshold_fails(kinestack, capsys):
    save("a.json", {"same": 1.0, "slow": 0.002, "fast": 3.0, "gone": 1.0})
    save("b.json", {"same": 1.09, "slow": 0.0025, "fast": 0.5, "new": 1.0})
    assert main(["bench", "compare", "a.json", "b.json"]) == 1
    printed = capsys.readouterr()
    assert printed.err == "kinestack: more than 10% slower: slow on cpu\n"
    assert "+25%" in printed.out and printed.out.count("not measured") == 2
    found = kinestack.json("bench", "compare", "a.json", "b.json", "--threshold", "30%", "-o", "c")
    ratios = {case["case"]: case["ratio"] for case in found["cases"]}
    assert ratios == pytest.approx(
        {"same": 1.09, "slow": 1.25, "fast": 1 / 6, "gone": None, "new": None}
    )
    failed, passed = (red_pixels(name) for name in ("kinestack-bench.png", "c/bench.png"))
    assert failed > 3 * passed


def test_a_case_that_no_longer_runs_fails(kinestack):
    save("a.json", {"one": 1.0, "two": 1.0})
    save("b.json", {"one": 1.0}, skipped=[{"name": "two", "data_on": "host"}])
    assert main(["bench", "compare", "a.json", "b.json"]) == 1


def test_a_gpu_that_no_longer_works_fails(kinestack):
    save("a.json", {"one": 0.1}, "cuda:0")
    save("b.json", {"one": 0.1}, unusable_devices=["cuda:0"])
    assert main(["bench", "compare", "a.json", "b.json"]) == 1


def test_unlike_devices_are_compared(kinestack):
    save("a.json", {"one": 1.0})
    save("b.json", {"one": 0.1}, "cuda:0")
    (case,) = kinestack.json("bench", "compare", "a.json", "b.json")["cases"]
    assert (case["device"], case["ratio"]) == ("cpu to cuda:0", 0.1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--cases everything", "no case is called"),
        ("--device cpu,gpu", "device is 'gpu'"),
        ("-o a.json/deeper", "is a file"),
        ("-o c compare a.json a.json", "after compare"),
        ("compare a.json absent.json", "is not there"),
        ("compare a.json text.json", "is not a run"),
        ("compare a.json zero.json", "is not a run"),
        ("compare a.json larger.json", "--shape"),
        ("compare a.json other.json", "share no case"),
        ("compare a.json a.json --threshold nan", "per cent"),
    ],
)
def test_bad_input_is_refused(kinestack, words, cause):
    save("a.json", {"one": 1.0})
    save("zero.json", {"one": 0})
    save("other.json", {"two": 1.0})
    save("larger.json", {"one": 1.0}, shape=[9, 9, 9])
    Path("text.json").write_text("[1]")
    assert cause in kinestack.refusal("bench", *words.split())
