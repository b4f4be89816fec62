import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import kinestack as ks
from tests.reference import assert_close


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_activity_writes_curves_and_a_movie(kinestack, stack):
    regions = "--region", "=seed $x^=10:40,30:60", "--region", "35:50,40:70", "--roi", "5:65,20:80"
    timing = "--fps", 4, "--window", "2s", "--step", 5, "--descriptors", "avd,ptd", "--ptd-power", 1
    found = kinestack.json("activity", "s.h5", "-o", "out", *regions, *timing, "--tiff")
    result, rows = ks.load("out/result.h5"), table("out/curves.csv")
    steps = np.abs(np.diff(stack.astype(float), axis=0))[:, 5:65, 20:80]
    movie = np.stack([steps[k : k + 7].mean(axis=0) for k in range(0, 23, 5)])
    used = result.mask & (True if result.saturated is None else ~result.saturated)
    curve = movie[:, 5:35, 10:40][:, used[5:35, 10:40]].mean(axis=1)

    assert [float(row["time (s)"]) for row in rows] == [(k + 3.5) / 4 for k in range(0, 23, 5)]
    for name in ("avd", "ptd"):
        np.testing.assert_allclose([float(r[f"{name} in =seed $x^"]) for r in rows], curve, 1e-6)
    assert found["avd"]["=seed $x^"]["last"] == pytest.approx(curve[-1])
    assert [row["region"] for row in table("out/trends.csv")][:2] == ["'=seed $x^", "2"]
    assert_close(tifffile.imread("out/movie-avd-float.tif"), np.where(used, movie, np.nan), 1e-6)
    with Image.open("out/movie-avd.png") as animation:
        assert animation.n_frames == 5


@pytest.mark.parametrize("coloured", [False, True])
def test_labels_give_drying_curves_and_their_halfway_times(kinestack, coloured):
    fading = np.stack([np.linspace(40, 0, 41), np.linspace(40, 0, 41) ** 2 / 40], axis=1)
    swing = (-1) ** np.arange(41)[:, None] * fading
    levels = np.rint(20000 + 200 * swing).astype(np.uint16)
    np.save("paint.npy", np.broadcast_to(levels.repeat(8, axis=1)[:, None], (41, 9, 16)))
    # These two colours have the same luma.
    shades = np.uint8([[0, 0, 255], [97, 0, 0]] if coloured else [1, 2])
    Image.fromarray(shades[np.tile(np.arange(16) // 8, (9, 1))]).save("labels.png")
    options = "--labels", "labels.png", "--window", 2, "--no-movie", "--saturation-level", 65535
    found = kinestack.json("activity", "paint.npy", "-o", "out", *options)["avd"]
    assert list(found) == (["#0000ff", "#610000"] if coloured else ["1", "2"])
    assert [part["halfway"] for part in found.values()] == pytest.approx([20, 12.07], abs=0.02)
    assert ks.load("out/result.h5").maps == {}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain.npy", ("1", "2")),
        ("cleared.tif", ("1", "2")),
        ("palette.png", ("1", "2")),
        ("palette.tif", ("1", "2")),
        ("optimised.png", ("#0000ff", "#ff0000")),
        ("layer.png", ("#000000", "#ff0000")),
    ],
)
def test_labels_are_read_as_their_makers_save_them(kinestack, stack, name, expected):
    labels = np.zeros(stack.shape[1:], np.uint8)
    labels[20:30, 30:50], labels[35:50, 30:60] = 1, 2
    np.save("plain.npy", labels.astype(np.int64))
    tifffile.imwrite("cleared.tif", np.where(labels, labels, np.nan).astype(np.float32))
    for file, values, palette in [
        ("palette.png", labels, [68, 1, 84, 33, 145, 140, 253, 231, 37]),
        ("palette.tif", labels, [68, 1, 84, 33, 145, 140, 253, 231, 37]),
        ("optimised.png", (labels + 2) % 3, [0, 0, 255, 255, 0, 0, 0, 0, 0]),
    ]:
        picture = Image.fromarray(values)
        picture.putpalette(palette)
        picture.save(file)
    layer = np.uint8([[255, 255, 255, 0], [0, 0, 0, 255], [255, 0, 0, 255]])
    Image.fromarray(layer[labels]).save("layer.png")
    options = "--labels", name, "--no-movie", "--mask", "none", "--saturation-level", 256
    kinestack("activity", "s.h5", "-o", "out", *options)
    regions = ks.load("out/result.h5").regions
    assert (regions.names, regions.pixels.tolist()) == (expected, [200, 450])


@pytest.mark.parametrize("verb", ["activity", "lsci --window 1 --depth 5", "history"])
def test_the_checks_head_each_report(kinestack, stack, verb):
    stack[12] = stack[11]
    np.save("stalled.npy", stack)
    found = kinestack.json(*verb.split(), "stalled.npy", "-o", "out")
    assert found["checks"]["duplicates"] == 1
    assert any("One repeated frame was left out" in note for note in found["notes"])
    assert "One repeated frame was left out" in Path("out/report.html").read_text("utf-8")


def test_lsci_maps_the_time_and_writes_the_stack(kinestack):
    film = ks.simulate.dynamic_speckle((6, 64, 64), 1e-3, exposure=5e-3, fps=50).stack
    np.save("flow.npy", film + np.uint16(100))
    options = "--exposure", "5ms", "--black-level", 100, "--fps", 50, "--stack", "--vector", "svg"
    found = kinestack.json("lsci", "flow.npy", "-o", "out", *options)
    assert found["correlation_time"]["all"] == pytest.approx(1e-3, rel=0.1)
    assert_close(tifffile.imread("out/contrast.tif"), ks.speckle.contrast(film), 1e-6)
    assert len(table("out/curves.csv")) == 6
    assert Path("out/maps.svg").exists()
    again = kinestack.json("lsci", "flow.npy", "-o", "out", "--black-level", 100, "--overwrite")
    assert "An earlier run left contrast.tif" in again["notes"][-1]


def test_lsci_takes_one_picture(kinestack, stack):
    Image.fromarray(stack[0]).save("one.png")
    kinestack("lsci", "one.png", "-o", "out", "--mask", "none", "--roi", "10:50,30:60")
    expected = ks.speckle.contrast(stack[0, 10:50, 30:60])
    assert_close(ks.load("out/result.h5").maps["contrast"], expected, 1e-6)


def test_history_counts_its_row_in_the_whole_frame(kinestack, stack):
    options = "--row", 30, "--roi", "20:40,30:70", "--bands", "0,1,5", "--fps", 10, "--lags", "1,3"
    found = kinestack.json("history", "s.h5", "-o", "out", *options)
    history = stack[:, 30, 30:70].T
    np.testing.assert_array_equal(ks.load("out/result.h5").history, history)
    assert found["avd"] == pytest.approx(np.abs(np.diff(history.astype(int))).mean())
    assert [len(table(f"out/{n}.csv")) for n in ("bands", "structure", "correlation")] == [2, 2, 16]


@pytest.mark.parametrize("verb", ["activity", "lsci", "history"])
def test_a_tiny_black_recording_gets_a_report(kinestack, verb):
    np.save("black.npy", np.zeros((2, 1, 1), np.uint8))
    printed = kinestack(verb, "black.npy", "-o", "out", "--json")
    assert json.loads(printed, parse_constant=pytest.fail)["source"] == "black.npy"


@pytest.mark.parametrize("verb", ["activity", "lsci", "history"])
def test_a_recording_of_nan_is_refused(kinestack, verb):
    np.save("nan.npy", np.full((20, 12, 12), np.nan, np.float32))
    assert "no pixel is left" in kinestack.refusal(verb, "nan.npy", "-o", "out")


def test_the_main_job_draws_extra_maps(kinestack, stack):
    options = "--descriptors", "mhi,gd", "--mhi-threshold", 20, "--classes", "3,9"
    kinestack("speckle", "s.h5", "-o", "out", *options)
    assert ks.load("out/result.h5").parameters["mhi_threshold"] == 20
    assert Path("out/map-mhi.png").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("activity --window 2s", "frame rate is not known"),
        ("activity --window long", "give frames, as 32"),
        ("activity --window 31", "has only 30"),
        ("activity --region 1:2", "--region is"),
        ("activity --region a=0:71,0:5", "frames have 0:70"),
        ("activity --region a=0:5,0:5 --region a=0:9,0:9", "two regions"),
        ("activity --region 0:5,0:5 --roi 20:40,20:40", "outside --roi"),
        ("activity --labels l.jpg", "l.jpg"),
        ("activity --colour-limits flow=0:1", "no map 'flow'"),
        ("lsci --exposure 5", "with its unit"),
        ("lsci --window 6", "odd"),
        ("lsci --depth 0 --stack", "--depth is '0'"),
        ("history --row 70", "0 to 69"),
        ("history --row 1 --points 5", "only one"),
        ("history --bands 1,2", "cycles per frame"),
    ],
)
def test_a_bad_option_gets_one_line(kinestack, stack, words, cause):
    verb, *options = words.split()
    assert cause in kinestack.refusal(verb, "s.h5", "-o", "out", *options)
    assert not Path("out").exists()
