"""Studies from their tables to their reports."""

import csv
import html
import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kinestack as ks
from kinestack.app import registry
from kinestack.cli import main
from tests import scenes, stacks
from tests.vibration.filming import film, tone


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def speckle(correlation_time, frames=40, seed=0):
    """Speckle whose correlation time is in frames, on a camera with some noise."""
    options = {"exposure": 0.05, "fps": 1, "grain": 3, "seed": seed, "device": "cpu"}
    light = ks.simulate.dynamic_speckle((frames, 48, 48), correlation_time, **options).stack
    noise = np.random.default_rng(seed).normal(0, 1, light.shape)
    return (4 + 30 * light / light.mean() + noise).round().clip(0, 255).astype(np.uint8)


def table(heading, rows):
    """Saves each row's stack, and the table that lists them."""
    for name, stack, *_ in rows:
        if not Path(name).exists():
            np.save(name, stack)
    lines = [",".join(map(str, [name, *cells])) for name, _, *cells in rows]
    Path("table.csv").write_text("\n".join([heading, *lines]), "utf-8")
    return "table.csv"


def rows_of(file):
    with Path(file).open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))


def results(found):
    return [ks.load(entry.folder / "result.h5") for entry in found.entries]


def test_the_command_from_a_table_to_its_report(client, capsys):
    odd = "=1+1 <b>$x^$"
    rows = [
        (f"{k}.npy", speckle(4 * (1 + k // 3) + k % 3 / 4, 40 + 8 * k, k), group, k, "-3")
        for k, group in enumerate(["_wet"] * 3 + [odd] * 3)
    ]
    words = ["study", "speckle", table("file,group,sample,Value", rows), "-o", "out", "--json"]
    words += ["--descriptors", "decorrelation,gd", "--scheduler", client.scheduler.address]
    assert main(words) == 0
    told = json.loads(capsys.readouterr().out)
    assert f"decorrelation is lower in {odd}" in told["finding"]
    assert told["differences"][0]["significant"] and told["common"]["frames"] == 40

    tidy = rows_of("out/measurements.csv")
    own = "file", "group", "sample", "table_Value"
    assert tuple(tidy[0]) == (*own, "region", "sequence", "measure", "value", "unit")
    assert (tidy[-1]["group"], tidy[-1]["table_Value"]) == (f"'{odd}", "-3")
    values = {(row["file"], row["sequence"], row["measure"]): row["value"] for row in tidy}
    summary = {row["input"]: row for row in rows_of("out/summary.csv")}
    for name, stack, *_ in rows:
        alone = ks.speckle.analyze(stack[:40], None, told["common"]["classes"], "gd", "auto")
        expected = pytest.approx(np.nanmean(alone.maps["P3"]["gd"]), rel=1e-4)
        assert float(values[name, "P3", "gd"]) == float(summary[name]["P3 gd"]) == expected

    page = Path("out/report.html").read_text("utf-8")
    assert "<b>" not in page and told["finding"] in html.unescape(page)
    assert page.index("groups.png") < page.index("sheet.png") < page.index("differences.csv")
    # The colour bars, with their ticks, are the same in the reports of all recordings.
    figures = [Image.open(f"out/{row['folder']}/map-gd.png") for row in summary.values()]
    assert len({np.asarray(each)[-110:-40].tobytes() for each in figures}) == 1


def test_a_study_grows_without_analysing_again(client):
    def run(count, **options):
        rows = [(f"{k}.npy", speckle(3 + 9 * k, seed=k), k) for k in range(count)]
        options |= {"client": client, "descriptors": "avd", "report": False}
        return ks.study("speckle", table("file,time", rows), "out", **options)

    first = run(2)
    Path("out/measurements.csv").write_text("mine")
    grown = run(5)
    assert [entry.status for entry in grown.entries] == ["skipped"] * 2 + ["done"] * 3
    assert grown.common == first.common and grown.measurements[0] == first.measurements[0]
    assert {result.classes["P2"].stop for result in results(grown)} == {first.common["classes"][1]}
    assert Path("out/measurements.csv.1.bak").read_text() == "mine"
    assert run(5).tally == "5 skipped" and run(5, overwrite=True).tally == "5 done"
    assert run(2, classes=(3, 7)).common == {"frames": 40}


def test_windows_are_equal_in_a_plain_batch(client):
    steady = speckle(3, 160)
    table("file", [("short.npy", steady[:80]), ("long.npy", steady)])
    options = {"client": client, "descriptors": "gd", "report": False}
    found = ks.batch("activity", ["short.npy", "long.npy"], "out", **options)
    short, long = (entry.values["gd"]["all"]["mean"] for entry in found.entries)
    assert short == pytest.approx(long, rel=0.05)
    assert [result.parameters["window"] for result in results(found)] == [8, 8]
    assert Path("out/summary.csv").read_text("utf-8").startswith("input,status,gd,")
    np.save("longest.npy", np.vstack([steady, steady]))
    assert ks.batch("activity", "*.npy", "out", **options).tally == "1 done, 2 skipped"


def test_all_are_read_in_the_lasers_channel(client):
    red, grey = speckle(3), speckle(3, seed=1)
    clear = np.stack([red, red // 9, red // 9], axis=-1)
    washed = np.stack([red, grey, grey], axis=-1)
    for name, stack in {"clear": clear, "washed": washed}.items():
        Path(name).mkdir()
        for k, frame in enumerate(stack):
            Image.fromarray(frame).save(f"{name}/{k:02}.png")
    listed = table("file", [("clear", None), ("washed", None), ("grey.npy", red)])
    found = ks.study("activity", listed, "out", client=client, report=False, descriptors="avd")
    assert found.common["channel"] == "red" and any("washed" in note for note in found.notes)
    assert len({round(row["value"], 4) for row in found.measurements}) == 1


def test_changes_of_rate_exposure_and_light_are_named(client):
    stack = speckle(3, 12)

    def run(heading, *rows):
        return ks.study("lsci", table(heading, rows), "out", client=client, report=False)

    assert "differ" not in run("file,fps", ("a.npy", stack, 30), ("b.npy", stack, 29.97)).finding
    found = run("file,fps", ("a.npy", stack, 30), ("dim.npy", stack // 2, 60))
    assert "differ in frame rate and in exposure or light" in found.finding
    assert "from 30 fps in a.npy to 60 fps in dim.npy" in found.notes[0]
    found = run("file,exposure", ("a.npy", stack, "5ms"), ("b.npy", stack, "2ms"))
    assert "differ in exposure," in found.finding
    assert [result.parameters["exposure"] for result in results(found)] == [0.005, 0.002]


def test_a_broken_or_cut_recording_fails_alone(client):
    Path("bad.npy").write_text("no stack")
    rows = [("bad.npy", None), *((f"{n}.npy", speckle(3, n)) for n in (5, 40, 44))]
    options = {"client": client, "descriptors": "gd", "report": False}
    found = ks.study("speckle", table("file", rows), "out", **options)
    assert [entry.status for entry in found.entries] == ["failed", "failed", "done", "done"]
    assert "it has 5 frames" in found.entries[1].error and found.common["frames"] == 40
    assert "bad.npy, 5.npy could not be analysed" in found.finding


def test_frames_that_the_screening_drops_do_not_lower_the_sums(client):
    stack = speckle(1, 60)
    flawed = stack.copy()
    flawed[7::9] = 0
    listed = table("file", [("sound.npy", stack), ("flawed.npy", flawed)])
    options = {"client": client, "descriptors": "gd,fujii,wgd", "report": False}
    found = ks.study("speckle", listed, "out", **options)
    assert [entry.readings.frames for entry in found.entries] == [60, 54]
    sound, mended = (
        [each.value for each in entry.readings.measurements if each.sequence == "original"]
        for entry in found.entries
    )
    assert mended == pytest.approx(sound, rel=0.02)


def test_regions_are_measured_and_found_alike(client):
    times = np.full((3, 48, 48), 2.0)
    times[0, :, 24:], times[1, :, 16:] = 40, 40
    rows = [(f"{k}.npy", speckle(each, 60, k)) for k, each in enumerate(times)]
    options = {"client": client, "report": False}
    found = ks.study("segment", table("file", rows), "found", **options)
    assert [result.count for result in results(found)] == [found.common["count"]] * 3 == [2] * 3
    assert Path("found/sheet.png").exists() and len(found.common["classes"]) == 2

    options |= {"region": ["left=0:48,0:12", "right=0:48,36:48"], "descriptors": "decorrelation"}
    found = ks.study("speckle", "table.csv", "given", **options)
    levels = {(row["file"], row["region"]): row["value"] for row in found.measurements[::-1]}
    assert levels["0.npy", "left"] > 5 * levels["0.npy", "right"]
    assert levels["2.npy", "left"] == pytest.approx(levels["2.npy", "right"], rel=0.2)


def test_the_table_is_never_replaced():
    table("file", [("a.npy", stacks.lively())])
    Path("table.csv").rename("measurements.csv")
    with pytest.raises(ks.InputError, match="replace the table"):
        ks.study("lsci", "measurements.csv", ".", overwrite=True)
    with pytest.raises(ks.InputError, match="needs a verb with measurements"):
        ks.study("magnify", "measurements.csv", "out")


def _vibrating(k):
    return film(0.1 * tone(31 + 9 * k, 200), size=(32, 40), noise=1, seed=k)


def _radar(k):
    return ks.simulate.sar_scene((64, 64), regions=3, seed=k).image


OTHERS = {
    "history": (lambda k: speckle(3 + k), {}, "avd"),
    "pca": (lambda k: speckle(3 + k), {"keep": "P3"}, "weight"),
    "vibration": (_vibrating, {"fps": 250}, "frequency"),
    "points": (_vibrating, {"fps": 250, "point": "16,20"}, "rms displacement"),
    "flow": (lambda k: scenes.clip("drift", k, (4, 64, 64)), {}, "mean speed"),
    "compress": (lambda k: stacks.lively(seed=k), {}, "compression"),
    "sar-classify": (_radar, {"classes": 2, "labels": "labels.tif", "scale": "intensity"}, "share"),
}


@pytest.mark.parametrize("verb", OTHERS)
def test_other_verbs(client, verb):
    make, options, leading = OTHERS[verb]
    Image.fromarray(np.uint8(1 + np.indices((64, 64))[0] // 16)).save("labels.tif")
    listed = table("file,time", [(f"{k}.npy", make(k), k) for k in range(2)])
    found = ks.study(verb, listed, "out", client=client, report=False, **options)
    assert not found.failed and found.courses[0].quantity.measure == leading
    if verb == "vibration":
        assert found.courses[0].means == pytest.approx((31, 40), abs=0.3)


def test_each_verb_of_a_study_has_measurements():
    for verb in (verb for verb in registry.VERBS if verb.batch):
        pages = [import_module(name) for name in verb.pages.values()]
        assert all(hasattr(page, "measurements") for page in pages) == (verb.study is not None)


def test_the_glue_dries(client, data):
    files = sorted((data / "speckle" / "glue").glob("minute*.npz"))
    listed = table("file,time (min)", [(file, None, file.stem[-2:]) for file in files])
    found = ks.study("speckle", listed, "out", client=client, report=False)
    course = found.courses[0]
    assert course.times == (0, 10, 15, 20) and (np.diff(course.means) < 0).all()
    assert found.finding.startswith("The decorrelation falls") and "too few" in found.finding
    assert 2 < course.time_constant < 5 and "exposure or light" in found.finding
