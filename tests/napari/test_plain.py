"""What the napari plugin does without Qt. scripts/check-napari tries the rest in a viewer."""

import queue
import re
import tarfile
import threading
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import kinestack as ks
from kinestack.cli import main
from kinestack.io import catalogue
from kinestack.napari import inspection, layers, options, plots
from kinestack.napari.inspection import Inspection
from kinestack.napari.reader import read
from kinestack.napari.tasks import Tasks
from tests import stacks

SPECKLE, LSCI = options.VERBS["speckle"], options.VERBS["lsci"]


@pytest.fixture
def stack(tmp_path, monkeypatch):
    """The frames that are also in ``s.npy``."""
    monkeypatch.chdir(tmp_path)
    np.save("s.npy", frames := stacks.lively((30, 40, 50)))
    return frames


def command(words):
    assert main([*words.split(), "-o", "out", "--no-report"]) == 0
    return ks.load("out/result.h5")


def by_part(found):
    return {how["metadata"][layers.PART]: (data, how) for data, how, _ in found}


def test_the_manifest_has_every_format():
    manifest = resources.files("kinestack.napari").joinpath("napari.yaml").read_text("utf-8")
    known = {suffix for kind in catalogue._FORMATS for suffix in kind.suffixes}
    assert set(re.findall(r'"\*(\S+?)"', manifest)) == known


def test_a_recording_is_read_as_it_is_shown(stack, monkeypatch):
    counts, fetch = [], ks.Stack._fetch
    monkeypatch.setattr(
        ks.Stack, "_fetch", lambda s, f, *a: counts.append(len(f)) or fetch(s, f, *a)
    )
    ((data, how, kind),) = read("s.npy")
    assert (kind, how["name"], data.size, sum(counts)) == ("image", "s.npy", stack.size, 3)
    np.testing.assert_array_equal(data[17], stack[17])


def test_a_folder_or_a_list_of_frames_is_one_recording(stack):
    Path("frames").mkdir()
    names = [f"frames/{number}.png" for number in range(12)]
    for name, frame in zip(names, stack, strict=False):
        Image.fromarray(frame).save(name)
    for path in ("frames", names):
        ((data, how, _),) = read(path)
        np.testing.assert_array_equal(data, stack[:12])
        result = Inspection(LSCI, how["metadata"][layers.PATH], {}).run()
        assert len(result.times) == 12


def test_maps_lie_where_they_were_measured(stack):
    result = command("speckle s.npy --roi 4:40:2,10:50 --classes 3,3")
    found = by_part(read("out"))
    assert list(found) == ["original", "P1", "P2", "P3", "decorrelation"]
    data, how = found["P3"]
    np.testing.assert_array_equal(data, result.maps["P3"]["gd"])
    assert (how["scale"].tolist(), how["translate"].tolist()) == ([2, 1], [4, 10])
    assert how["name"].startswith("P3 gd, PC4–30") and how["name"].endswith("out")
    assert np.isnan(found["P2"][0]).all() and "not mapped" in found["P2"][1]["name"]


def test_a_movie_of_maps_keeps_time_with_its_recording(stack):
    command("activity s.npy --frames 4:30:2 --window 5 --step 2 --descriptors avd")
    _, how = by_part(read("out/result.h5"))["maps-avd"]
    # The first window has the frames 4, 6, 8, 10 and 12.
    assert (how["scale"][0], how["translate"][0]) == (4, 8)


def test_every_released_result_has_layers_or_says_that_it_has_no_maps(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "results/released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    kinds = {}
    for path in tmp_path.rglob("*.h5"):
        try:
            found = read(str(path))
        except ks.InputError as error:
            assert "without maps" in str(error)
            continue
        kinds[path.stem] = {how["metadata"][layers.PART]: kind for _, how, kind in found}
        inspection.findings(found[0][1]["metadata"][layers.SHOWN])
    assert list(kinds["lsci"]) == ["maps-contrast", "maps-correlation_time", "maps-flow"]
    assert kinds["segment"] == {"labels": "labels", "cartoon": "image", "ratio": "image"}
    assert {"speckle", "compare", "flow", "history"} <= kinds.keys() and "sound" not in kinds


@pytest.mark.parametrize(
    "words",
    [
        "speckle s.npy",
        "speckle s.npy --fps 25 --frames 2:28:2 --roi 4:40:2,0:40 --classes 2,5 --mask none"
        " --descriptors gd,ptd --ptd-power 2 --black-level 1 --pixel-size 2mm --no-screen",
        "lsci s.npy --window 5 --depth 2 --exposure 800us --model gaussian --gain 3",
    ],
)
def test_a_saved_results_options_give_it_again(stack, words):
    saved = command(words)
    verb = options.verb_of(saved)
    again = Inspection(verb, "s.npy", options.texts_of(verb, saved)).run()
    assert again.parameters == saved.parameters
    np.testing.assert_equal(again.maps, saved.maps)


def test_new_limits_need_neither_the_pca_nor_the_file_again(stack, monkeypatch):
    expected = ks.speckle.analyze(stack[:, 5:], classes=(6, 14))
    looking = Inspection(SPECKLE, "s.npy", {"roi": " 5:40,0:50 ", "classes": "2,4", "fps": ""})
    first = looking.run()
    monkeypatch.delattr("kinestack.pca.solvers.solve")
    monkeypatch.delattr("kinestack.job.Job.open")
    second = looking.reclassified(first, (6, 14))
    np.testing.assert_allclose(second.maps["P2"]["gd"], expected.maps["P2"]["gd"], 1e-5)
    assert second.parameters["classes"] == [6, 14]


def test_a_regions_curve_is_the_mean_of_its_pixels(stack):
    disc = stacks.disc(stack.shape[1:])
    looking = Inspection(SPECKLE, stack, {"roi": "10:40,0:50", "mask": "none"})
    result = looking.run()
    found = looking.curves(result, {"1": disc}, "avd")
    steps = np.abs(np.diff(stack[:, 10:].astype(float), axis=0))[:, disc[10:] & ~found.saturated]
    window = found.parameters["window"]
    expected = [steps[start : start + window - 1].mean() for start in found.starts]
    np.testing.assert_allclose(found.curves["avd"][:, 0], expected, 1e-5)

    plots.draw_curves(figure := Figure(), found)
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_ydata(), found.curves["avd"][:, 0])
    with pytest.raises(ks.InputError, match="of another recording"):
        Inspection(SPECKLE, stack[::-1], looking.texts).curves(result, {"1": disc})


def test_saving_replaces_nothing_unasked(stack):
    result = Inspection(LSCI, "s.npy", {}).run()
    inspection.save(result, Path("out"), {"window": "not a number"}, lambda *_: None)
    assert Path("out/report.html").is_file()
    np.testing.assert_equal(ks.load("out/result.h5").maps, result.maps)
    with pytest.raises(ks.InputError, match="exists"):
        inspection.save(result, Path("out"), {}, lambda *_: None)


def test_a_wrong_option_is_named_as_its_field_is():
    with pytest.raises(ks.InputError, match="--window is '4'; give an odd number"):
        Inspection(LSCI, "s.npy", {"window": "4"})


@pytest.mark.parametrize(
    ("limits", "start", "end", "expected"),
    [
        ((4, 30), 8, 10.4, (10, 30)),
        ((4, 30), 14, 2, (4, 4)),
        ((4, 30), 31, 900, (4, 50)),
        ((4, 30), 4, 0.1, (0, 30)),
        ((9, 9), 10, 20.5, (9, 20)),
    ],
)
def test_a_drag_moves_the_nearer_limit(limits, start, end, expected):
    assert plots.dragged(limits, plots.nearest_limit(limits, start), end, 50) == expected


class Viewer:
    """Plays the viewer's thread and its status."""

    def __init__(self):
        self.posted, self.seen = queue.SimpleQueue(), []
        self.tasks = Tasks(self.posted.put, self)
        self.show_progress = lambda *state: self.seen.append(state)
        self.show_idle = lambda: self.seen.append("idle")
        self.show_error = self.seen.append

    def settle(self):
        self.tasks.afterwards(lambda: self.posted.put(None))
        for function in iter(lambda: self.posted.get(timeout=60), None):
            function()
        assert not self.tasks.is_busy


def test_a_task_runs_on_another_thread_and_reports_on_this_one():
    viewer, main_thread = Viewer(), threading.get_ident()

    def work(report):
        report("maps", 1, 2)
        return threading.get_ident() != main_thread

    viewer.tasks.start("run", work, viewer.seen.append)
    viewer.settle()
    assert viewer.seen[-3:] == [("maps", 1, 2), "idle", True]


def test_only_the_last_task_of_a_name_counts():
    viewer, outcomes, done = Viewer(), [], threading.Event()
    viewer.tasks.start("map", lambda _: "finished too late", outcomes.append)
    viewer.tasks.afterwards(done.set)
    done.wait()
    viewer.tasks.start("curve", lambda _: "curve", outcomes.append)
    viewer.tasks.start("map", lambda _: "map", outcomes.append)
    viewer.settle()
    assert outcomes == ["curve", "map"]


def test_an_analysis_stops_when_it_is_cancelled_and_can_be_run_again(stack):
    viewer, stages, looking = Viewer(), [], Inspection(SPECKLE, "s.npy", {})
    begun, cancelled = threading.Event(), threading.Event()

    def work(report):
        def watch(*state):
            stages.append(state[0])
            begun.set()
            cancelled.wait(60)
            report(*state)

        return looking.run(watch)

    viewer.tasks.start("run", work, pytest.fail)
    begun.wait(60)
    viewer.tasks.cancel()
    cancelled.set()
    viewer.settle()
    assert len(set(stages)) == 1 and viewer.seen[-1] == "idle"
    np.testing.assert_equal(looking.run().maps, command("speckle s.npy").maps)


def test_errors_reach_the_status(stack, caplog):
    viewer = Viewer()
    viewer.tasks.start("run", Inspection(SPECKLE, "s.npy", {"frames": "0:99"}).run, pytest.fail)
    viewer.settle()
    assert "frames 0:99 are out of range" in viewer.seen[-1] and not caplog.text
    viewer.tasks.start("run", lambda _: 1 / 0, pytest.fail)
    viewer.settle()
    assert viewer.seen[-1].startswith("ZeroDivisionError") and "Traceback" in caplog.text
