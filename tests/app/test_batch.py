import csv
import html
import json
import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import h5py
import numpy as np
import psutil
import pytest
import scipy.io
from PIL import Image

import kinestack as ks
from kinestack.app.batch import index, ledger, pool
from kinestack.app.batch.ledger import Recipe
from kinestack.app.batch.task import Entry
from kinestack.backend import choice, host
from kinestack.cli import main
from kinestack.execution import cluster
from tests import stacks
from tests.app import samples
from tests.reference import assert_close


@pytest.fixture
def run(client, sample_verb):
    """Runs the sample verb, and gives each recording's status."""

    def run(inputs="in", out="out", **options):
        return [
            entry.status
            for entry in ks.batch("total", inputs, out, client=client, **options).entries
        ]

    return run


def summary(folder="out"):
    with Path(folder, "summary.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_from_files_to_its_index(client, recordings, capsys):
    markup = "&lt;" if os.name == "nt" else "<b>"  # Windows allows no < in a name.
    odd = f"in/=HYPERLINK(1) {markup}&é #%41.npy"
    recordings("in/day1/a.npy", "in/day2/a.npy", odd, shape=(30, 40, 50))
    np.save("in/day2/a.npy", stacks.lively((12, 60, 70)))
    Path("in/cut.npy").write_bytes(Path(odd).read_bytes()[:9000])
    words = ["batch", "speckle", "in", "-o", "out", "--descriptors", "gd", "--fps", "9"]
    words += ["--scheduler", client.scheduler.address]
    assert main(words) == 1
    printed = capsys.readouterr()
    assert "3 done, 1 failed" in printed.out and "--classes" in printed.out
    assert re.fullmatch(r"kinestack: \S+cut.npy is truncated: 4 of 30 .*\n", printed.err)

    rows = summary()
    names = [Path(row["input"]).as_posix() for row in rows]
    assert names == ["'" + odd[3:], "cut.npy", "day1/a.npy", "day2/a.npy"]
    assert rows[1]["status"] == "failed" and "4 of 30" in rows[1]["error"]
    for row in (rows[0], *rows[2:]):
        found = ks.load(f"out/{row['folder']}/result.h5")
        expected = ks.speckle.analyze(f"in/{row['input'].lstrip(chr(39))}", 9, "auto", "gd", "auto")
        assert_close(found.maps["original"]["gd"], expected.maps["original"]["gd"], 1e-6)
        limits = [int(row[f"last PC of {name}"]) for name in ("P1", "P2")]
        assert limits == [expected.classes[name].stop for name in ("P1", "P2")]
        assert float(row["fps"]) == found.time_scales.fps == 9
    page = Path("out/index.html").read_text("utf-8")
    assert "<b>" not in page and odd[3:] in html.unescape(page) and "limits differ" in page
    links = re.findall(r'href="([^"#]+\.html)"', page)
    assert len(links) == 3 and all(Path("out", unquote(link)).is_file() for link in links)

    Path("in/cut.npy").unlink()
    assert main([*words, "--json"]) == 0
    entries = json.loads(capsys.readouterr().out)["recordings"]
    assert [(e["status"], e["values"]["frames"]) for e in entries] == [
        ("skipped", n) for n in (30, 30, 12)
    ]


def test_a_mask_is_found_by_workers_and_watched(client, recordings, capsys):
    recordings("a.npy")
    words = [
        "batch",
        "pca",
        "a.npy",
        "-o",
        "out",
        "--mask",
        "m.png",
        "--keep",
        "P3",
        "--classes",
        "2,5",
    ]
    for columns in (20, 25):
        Image.fromarray(np.uint8(255) * (np.indices((24, 32))[1] < columns)).save("m.png")
        assert main([*words, "--scheduler", client.scheduler.address]) == 0
        assert "1 done" in capsys.readouterr().out
        (row,) = summary()
        assert ks.load(f"out/{row['folder']}/result.h5").pixel_count == 24 * columns
        assert row["last PC of P2"] == "5"


def test_other_options_leave_none_of_the_earlier_files(client, recordings):
    def files(**options):
        batch = ks.batch("pca", "a.npy", "out", client=client, **options)
        return batch.entries[0].folder, {file.name for file in batch.entries[0].folder.iterdir()}

    recordings("a.npy")
    folder, first = files(suffix="npy")
    (folder / "notes.npy").write_text("mine")
    assert files(keep="3-")[1] == first - {"filtered.npy"} | {"filtered.h5", "notes.npy"}
    (folder / "filtered.h5").write_text("edited")
    assert files(suffix="npy")[1] == first | {"filtered.h5", "notes.npy"}


def test_a_rod_takes_its_files_rate_and_checks_its_sizes_once(client, recordings):
    motion = np.sin(2 * np.pi * 31 * np.arange(1000) / 250)
    scipy.io.savemat("s.mat", {"x": motion + np.random.default_rng(0).random(1000), "fs": 250})
    options = {"client": client, "fps": "file", "length": 0.3, "density": 2700}
    with pytest.raises(ks.InputError, match="either the diameter"):
        ks.batch("rod", "s.mat", "out", **options)
    ks.batch("rod", "s.mat", "out", diameter=0.005, **options)
    assert float(summary()[0]["frequency"]) == pytest.approx(31, abs=0.1)


def test_the_summary_shows_the_first_of_many_modes(tmp_path):
    found = [{"modes": [{"frequency": 10 + k} for k in range(count)]} for count in (2, 6)]
    rows = [Entry(tmp_path / "a.h5", "done", tmp_path, values) for values in found]
    index.page(Recipe("vibration", "1", {}, None), rows).write(tmp_path)
    assert [row["modes 2 frequency"] for row in summary(tmp_path)] == ["11", "11"]


def test_a_rerun_does_exactly_what_has_changed(run, recordings, monkeypatch):
    recordings("in/a.npy", "in/b.npy", "in/c.npy")
    assert run() == ["done"] * 3
    first = samples.outputs("out")
    assert run(memory="1GB") == run(["in/a.npy", "./in/b.npy", "in/../in/c.npy"]) == ["skipped"] * 3
    assert samples.outputs("out") == first

    # As a copying program leaves a file: other pixels, but the same size and date.
    status = Path("in/a.npy").stat()
    np.save("in/a.npy", np.load("in/a.npy")[::-1])
    os.utime("in/a.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    os.utime("in/b.npy", (0, 0))
    recordings("in/more/a.npy")
    assert run() == ["done", "skipped", "skipped", "done"]
    assert float(summary()[0]["total"]) == np.load("in/a.npy").sum()

    folders = [Path("out", row["folder"]) for row in summary()]
    (folders[0] / "report.html").unlink()
    os.truncate(folders[1] / "result.h5", 10)
    (folders[2] / "my notes.txt").write_text("mine")
    shutil.copytree("out", "copy")
    assert run() == run(out="copy") == ["done", "done", "skipped", "skipped"]

    for change in (
        {"gain": 2.0},
        {"roi": np.s_[:5, :5]},
        {"weights": np.ones(32)},
        {"weights": np.arange(32.0)},
    ):
        assert run(**change) == ["done"] * 4
        assert run(**change) == ["skipped"] * 4
    assert run(**change, overwrite=True) == ["done"] * 4
    (folders[2] / "my notes.txt").write_text("still mine")
    assert run(**change) == ["skipped"] * 4


def test_another_version_is_run_again(run, recordings):
    recordings("in/a.npy")
    assert run() == ["done"]
    (record,) = Path("out/.batch").glob("*/record.json")
    record.write_text(record.read_text().replace(f'"{ks.__version__}"', '"0.0"'))
    assert run() == ["done"]
    record.write_text("{")
    assert (run(), run()) == (["done"], ["skipped"])


def test_workers_of_another_version_are_named(run, recordings, monkeypatch):
    monkeypatch.setattr(ledger, "__version__", "99")
    assert run(recordings("a.npy")) == ["failed"]
    assert "not 99" in summary()[0]["error"]


def test_every_file_of_a_recording_counts(run, recordings):
    frames = np.load(recordings("source.npy")[0])
    Path("in/frames").mkdir(parents=True)
    for k in range(3):
        Image.fromarray(frames[k]).save(f"in/frames/{k}.png")
    with h5py.File("data.h5", "w") as data, h5py.File("in/master.h5", "w") as master:
        data["a"], master["a"] = frames, h5py.ExternalLink("../data.h5", "a")
    assert run() == ["done"] * 2
    Path("in/frames/notes.txt").write_text("not a frame")
    assert run() == ["skipped"] * 2
    Image.fromarray(frames[3]).save("in/frames/3.png")
    with h5py.File("data.h5", "a") as data:
        data["a"][0] = 0
    assert run() == ["done"] * 2
    Path("in/frames/0.png").unlink()
    assert run() == ["done", "skipped"]
    assert [float(row["total"]) for row in summary()] == [frames[1:4].sum(), frames[1:].sum()]


def test_a_failure_keeps_the_earlier_result(run, recordings):
    recordings("in/a.npy")
    assert run(["in/a.npy", "in/lost.npy"]) == ["done", "failed"]
    kept = {name: data for name, data in samples.outputs("out").items() if "/" in name}
    assert run(frames=slice(999)) == ["failed"]
    assert kept.items() <= samples.outputs("out").items()
    assert run() == ["skipped"]


def test_outputs_are_not_taken_for_recordings(run, recordings):
    recordings("in/a.npy")
    assert run(out="in/first") == run(out="in/second") == ["done"]
    assert run(["in/a.npy", "in/second"], out="in/second") == ["skipped"]
    assert (run(out="in"), run(out="in")) == (["done"], ["skipped"])
    with pytest.raises(ks.InputError, match="gian"):
        run(gian=2)


def test_workers_share_the_cores(run, recordings):
    run(recordings("a.npy"))
    assert int(summary()[0]["cores"]) == max(1, host.cores() // 2)


def test_the_local_cluster_listens_only_on_loopback(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert len(listening) >= 3 and {c.laddr.ip for c in listening} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a.npy -o out --roi 5", "--roi"),
        ("a.npy -o out --classes 1", "--classes"),
        ("a.npy -o out --memory lots", "memory"),
        ("a.npy -o out --device gpu", "device"),
        ("a.npy -o out --workers 2 --scheduler tcp://127.0.0.1:1", "local cluster"),
        ("a.npy -o a.npy", "is a file"),
        ("a.npy -o site", "index.html exists"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(recordings, capsys, words, cause):
    recordings("a.npy")
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    assert main(["batch", "speckle", *words.split()]) == 2
    assert cause in capsys.readouterr().err
    assert sorted(map(Path.as_posix, Path().rglob("*"))) == ["a.npy", "site", "site/index.html"]


def test_a_missing_dask_names_its_extra(monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    with pytest.raises(ks.InputError, match=re.escape('pip install ".[dask]"')):
        ks.batch("speckle", "a.npy", "out")


def test_a_worker_that_cannot_start_is_an_error():
    with pytest.raises(OSError, match="cannot be started"), pool.started([{"PYTHONHASHSEED": "x"}]):
        pass


def test_a_recording_too_large_for_a_share_gets_the_whole(run, recordings):
    assert run(recordings("a.npy", "large.npy", "huge.npy")) == ["done", "done", "failed"]
    assert [int(row["cores"]) for row in summary()[:2]] == [max(1, host.cores() // 2), host.cores()]
    assert "out of memory" in summary()[2]["error"]


@pytest.mark.parametrize(
    ("verb", "options", "column"),
    [
        ("activity", "--region top=0:5,0:9 --region 5:9,0:9 --window 6", "avd top last"),
        ("lsci", "--exposure 2ms --window 3", "flow all"),
        ("history", "--row 3 --bands 2", "inertia"),
    ],
)
def test_the_verbs_over_time(client, recordings, verb, options, column):
    recordings("in/a.npy", "in/b.npy", shape=(20, 12, 16))
    words = ["batch", verb, "in", "-o", "out", "--scheduler", client.scheduler.address]
    assert main([*words, *options.split()]) == 0
    assert [float(row[column]) > 0 for row in summary()] == [True, True]


def test_python_and_the_shell_resume_each_other(client, recordings, capsys):
    recordings("a.npy")
    Image.fromarray(np.uint8(255 * stacks.disc((24, 32)))).save("m.png")
    words = "batch lsci a.npy -o out --dark m.png --mask m.png --roi 2:20,:30 --exposure 500us"
    words += " --fps 30 --depth 0.1s --region top=2:9,0:9 --beta 1 --stack --channel 0"
    assert main([*words.split(), "--scheduler", client.scheduler.address]) == 0
    options = {"dark": "m.png", "mask": Path("m.png"), "roi": np.s_[2:20, :30], "fps": 30}
    options |= {"exposure": 5e-4, "depth": "100ms", "regions": {"top": np.s_[2:9, 0:9]}}
    options["beta"] = 1
    for spelling in ({"keep_stack": True, "channel": 0}, {"stack": True, "channel": "0"}):
        found = ks.batch("lsci", "a.npy", "out", client=client, **options, **spelling)
        assert found.tally == "1 skipped"
    assert (
        ks.batch("lsci", "a.npy", "out", client=client, dark=2, frames=range(9)).tally == "1 done"
    )
    again = ks.batch("lsci", "a.npy", "out", client=client, black_level="2", frames="0:9")
    assert again.tally == "1 skipped"
    with pytest.raises(ks.InputError, match="regions"):
        ks.batch("lsci", "a.npy", "out", client=client, regions=[np.s_[:2, :2]])


def test_a_report_that_was_left_is_drawn_without_a_new_analysis(run, recordings):
    recordings("in/a.npy")
    assert run(report=False) == ["done"]
    (result,) = Path("out").glob("*/result.h5")
    written = result.stat().st_mtime_ns
    assert not result.with_name("report.html").exists()
    assert "report.html" not in Path("out/index.html").read_text()
    assert (run(), run(), run(report=False)) == (["done"], ["skipped"], ["skipped"])
    assert result.with_name("total.csv").exists() and result.stat().st_mtime_ns == written
    result.with_name("total.csv").unlink()
    assert run() == ["done"] and result.stat().st_mtime_ns == written
    assert f"{result.parent.name}/report.html" in Path("out/index.html").read_text()


def test_folders_tell_their_recordings_apart_and_keep_their_names(run, recordings):
    recordings("in/15min/left/data1.npy", "in/20min/left/data1.npy")
    assert run() == ["done"] * 2
    names = [row["folder"] for row in summary()]
    assert [name.rpartition("-")[0] for name in names] == ["15min_left_data1", "20min_left_data1"]
    assert run("in/20min") == ["skipped"] and summary()[0]["folder"] == names[1]


def test_warnings_are_counted_by_kind(client, recordings, capsys):
    recordings("in/a.npy", "in/b.npy", "in/c.npy", shape=(20, 40, 40))
    for name, top in (("a", 130), ("b", 140)):
        np.save(
            f"in/{name}.npy", (np.load(f"in/{name}.npy") * (255 / top)).clip(0, 255).astype("u1")
        )
    np.save("in/c.npy", np.random.default_rng(0).poisson(60, (20, 40, 40)).astype("u1"))
    words = ["batch", "lsci", "in", "-o", "out", "--no-report", "--no-screen"]
    assert main([*words, "--scheduler", client.scheduler.address]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if "are saturated" in line]
    assert lines and all(line.startswith("note: 2 of 3 recordings") for line in lines)


def test_an_adaptive_cluster_is_woken(recordings, sample_verb):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, threads_per_worker=1, **local) as adaptive:
        adaptive.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        with Client(adaptive, set_as_default=False) as client:
            assert ks.batch("total", recordings("a.npy"), "out", client=client).tally == "1 done"


def test_workers_that_are_killed_as_they_start_are_given_up(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        f"import os; open({str(tmp_path / 'starts')!r}, 'a').write('x'); os.kill(os.getpid(), 9)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(OSError, match=r"cannot be started.*status -?9"), pool.started([{}]):
        pass
    assert (tmp_path / "starts").read_text() == "xxx"


def test_a_batch_opens_no_context_in_its_parent(stand_in, monkeypatch):
    monkeypatch.setattr(choice, "_cuda", lambda index: pytest.fail("a context was opened"))
    choice.diagnose.cache_clear()
    assert pool.layout("auto", None, None, 3).environments[0]["CUDA_VISIBLE_DEVICES"] == "0"
