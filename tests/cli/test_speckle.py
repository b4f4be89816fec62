import base64
import csv
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kinestack as ks
from kinestack import cli, report
from tests import reference, stacks
from tests.processes import run_python

QUICK = ("--descriptors", "gd")


def read_table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_main_job_writes_a_whole_report(kinestack, stack, device):
    options = ("--fps", 20, "--classes", "3,9", "--device", device)
    summary = kinestack.json("speckle", "s.h5", "-o", "out", *options)
    result = ks.load(summary["result"])
    assert (summary["limits"], summary["fps"], summary["fps_source"]) == ([3, 9], 20, "given")
    assert result.mask[stacks.disc((70, 90))].all()
    assert not result.mask[0, 0]
    expected = reference.maps(stack, mask=result.mask)["gd"]
    reference.assert_close(result.maps["original"]["gd"], expected, 1e-5)

    rows = read_table("out/components.csv")
    assert [float(row["eigenvalue"]) for row in rows] == result.pca.eigenvalues.tolist()
    assert [row["class"] for row in rows] == ["P1"] * 3 + ["P2"] * 6 + ["P3"] * 21
    assert [float(row["to (Hz)"]) for row in read_table("out/classes.csv")] == [1, 3, 10]
    assert float(read_table("out/maps.csv")[8]["mean"]) == pytest.approx(np.nanmean(expected))

    html = Path(summary["report"]).read_text("utf-8")
    embedded = {base64.b64decode(data) for data in re.findall(r'base64,([^"]+)', html)}
    assert embedded == {path.read_bytes() for path in Path("out").glob("*.png")}
    assert len(embedded) == 5 + len(ks.speckle.DESCRIPTORS)
    assert not re.search(r'(src|href)="(?!data:|#)', html)
    assert "20 fps (given)" in html


def test_reports_open_on_what_was_found(kinestack):
    light = ks.simulate.dynamic_speckle((32, 64, 64), 20, exposure=0.01, fps=1, grain=3).stack / 256
    np.save("wet.npy", ks.simulate.camera(40 * light, electrons=4).frames)
    np.save("dry.npy", ks.simulate.camera(8 * light[:1].repeat(32, 0), electrons=4).frames)
    options = "--descriptors", "decorrelation,fujii"

    summary = kinestack.json("speckle", "dry.npy", "-o", "dry", *options)
    assert summary["finding"].startswith("No change stands out from the noise")
    assert summary["noise_classes"] == ["P1", "P2", "P3"]
    assert [row["holds"] for row in read_table("dry/classes.csv")] == ["noise"] * 3
    printed = kinestack("compare", "wet.npy", "dry.npy", "-o", "both", *options)
    assert printed.startswith("The speckle slows down")
    assert "none is claimed in original" in printed
    summary = kinestack.json("activity", "dry.npy", "-o", "time", *options)
    assert "fujii is mostly camera noise" in summary["finding"]
    assert summary["fujii"]["all"]["slope_low"] is None

    for folder in ("dry", "both", "time"):
        html = Path(folder, "report.html").read_text("utf-8")
        first = re.search(r'<img alt="([^"]+)', html)
        assert "decorrelation" in first[1]
        assert html.index('<p class="finding">') < first.start() < html.index("<dl>")


def test_an_empty_class_is_explained_and_not_drawn(kinestack):
    np.save("noise.npy", np.random.default_rng(0).integers(0, 256, (40, 30, 30), np.uint8))
    printed = kinestack("speckle", "noise.npy", "-o", "out", "--classes", "0,0", *QUICK)
    html = Path("out/report.html").read_text("utf-8")
    for text in ("P1 is empty", "P2 is empty", "cycles per frame"):
        assert text in printed
        assert text in html
    with Image.open("out/map-gd.png") as picture:
        assert picture.width // 512 == 2


def test_input_options_select_what_is_analysed(kinestack, stack):
    drawn = np.uint8(255 * stacks.disc((70, 90)))
    Image.fromarray(drawn).save("mask.jpg")
    options = ("--frames", "2::2", "--roi", "10:60,:50", "--mask", "mask.jpg", "--fps", 10)
    assert kinestack.json("speckle", "s.h5", "-o", "out", *options, *QUICK)["fps"] == 5
    expected = reference.maps(stack[2::2, 10:60, :50], mask=drawn[10:60, :50] > 0)["gd"]
    reference.assert_close(ks.load("out/result.h5").maps["original"]["gd"], expected, 1e-5)


@pytest.mark.parametrize("shape", [(3, 1, 2), (4, 1, 700), (5, 900, 2)], ids=str)
def test_the_smallest_and_thinnest_stacks_get_a_report(kinestack, shape):
    np.save("s.npy", stacks.lively(shape, grain=0))
    assert kinestack.json("speckle", "s.npy", "-o", "out")["pixels"] == shape[1] * shape[2]


def test_a_leading_tilde_can_be_part_of_a_name(kinestack, stack):
    Path("s.h5").rename("~s.h5")
    assert Path(kinestack.json("speckle", "~s.h5", "-o", "~out", *QUICK)["result"]).exists()


def test_a_file_name_stays_text(kinestack, stack):
    name = "<img src=x onerror=alert(1)> [red]$x$\x1b[2J{{7*7}}.h5"
    Path("s.h5").rename(name)
    assert "\x1b" not in kinestack.refusal("speckle", f"no {name}", "-o", "out")
    kinestack("speckle", name, "-o", "out", *QUICK)
    html = Path("out/report.html").read_text("utf-8")
    assert "&lt;img src=x" in html
    assert "{{7*7}}" in html
    assert "<img src=x" not in html


def test_an_earlier_run_is_replaced_only_on_request_and_then_wholly(kinestack, stack):
    kinestack("speckle", "s.h5", "-o", "out", "--descriptors", "avd")
    Path("out/notes.txt").write_text("mine")
    earlier = contents("out")
    assert "--overwrite" in kinestack.refusal("speckle", "s.h5", "-o", "out")
    kinestack.refusal("speckle", "s.h5", "-o", "out", "--overwrite", "--classes", "9,3")
    assert contents("out") == earlier
    kinestack("speckle", "s.h5", "-o", "out", "--overwrite", *QUICK)
    assert set(contents("out")) == set(earlier) - {"map-avd.png"} | {"map-gd.png"}


def test_another_command_clears_the_figures_and_keeps_the_data(kinestack, stack):
    kinestack("speckle", "s.h5", "-o", "out", *QUICK)
    Path("out/filtered.npy").write_text("mine")
    kinestack("pca", "s.h5", "-o", "out", "--overwrite")
    kinestack("pca", "s.h5", "-o", "fresh")
    assert set(contents("out")) == {*contents("fresh"), "filtered.npy"}


def test_a_failed_write_leaves_nothing(stack, tmp_path, monkeypatch, capsys):
    def full(page, folder, name):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(report.Page, "write", full)
    assert cli.main(["speckle", str(tmp_path / "s.h5"), "-o", str(tmp_path / "a/b")]) == 1
    assert "No space left" in capsys.readouterr().err
    assert list(contents(tmp_path)) == ["s.h5"]


def test_inputs_are_never_written_over_or_among(kinestack, stack):
    Path("frames").mkdir()
    for index, frame in enumerate(stack):
        Image.fromarray(frame).save(f"frames/{index}.png")
    for source in ("frames", "frames/*.png"):
        assert "mistaken for frames" in kinestack.refusal("speckle", source, "-o", "frames")
    Image.fromarray(stack[0]).save("mask.png")
    options = ("--mask", "mask.png", "--overwrite")
    drawn = Path("mask.png").read_bytes()
    assert "the new one is mask.2.png" in kinestack("speckle", "s.h5", "-o", ".", *options, *QUICK)
    assert Path("mask.png").read_bytes() == drawn
    kinestack("pca", "s.h5", "-o", "pca")
    again = "pca", "pca/filtered.h5", "-o", "pca", "--overwrite"
    assert "replace the input" in kinestack.refusal(*again)
    assert kinestack.json("speckle", "frames", "-o", "frames/out", *QUICK)["frames"] == 30


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--frames 5", "0:200"),
        ("--frames 0:2", "too few frames"),
        ("--roi 1:5", "110:366,400:656"),
        ("--classes 3", "30,68"),
        ("--classes 1Hz,2Hz", "--fps"),
        ("--fps fast", "--fps"),
        ("--mask nothing.png", "nothing.png"),
        ("--wgd-weights 1,one", "number for each lag"),
        ("--descriptors gd,speed", "'gd,speed'"),
        ("--device cuda:99", "cannot run on"),
        ("--colour", "No such option"),
        ("-o s.h5", "is a file"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(kinestack, stack, options, cause):
    assert cause in kinestack.refusal("speckle", "s.h5", "-o", "out", *options.split())
    assert list(contents(".")) == ["s.h5"]


def test_compare(kinestack, stack):
    np.save("after.npy", stack // 2)
    summary = kinestack.json("compare", "s.h5", "after.npy", "-o", "out", "--mask", "none", *QUICK)
    assert summary["before"]["limits"] == summary["after"]["limits"]
    expected = reference.maps(stack // 2)["gd"] - reference.maps(stack)["gd"]
    reference.assert_close(ks.load("out/result.h5").maps["original"]["gd"], expected, 1e-5)
    row = read_table("out/maps.csv")[0]
    assert float(row["after"]) - float(row["before"]) == pytest.approx(expected.mean())


def test_the_demo_scores_its_maps_as_scikit_learn_does(kinestack):
    scores = kinestack.json("demo", "--shape", "120,64,64", "--seed", 2)["auc"]
    relief = ks.simulate.drying_coin((1, 64, 64)).relief
    maps = ks.load("kinestack-demo/result.h5").maps
    for sequence, row in scores.items():
        assert row["gd"] == pytest.approx(reference.auc(maps[sequence]["gd"], relief))
    assert scores["P3"]["gd"] > 0.75 > scores["original"]["gd"]


def test_the_module_runs_as_a_program(stack, tmp_path):
    code = "import runpy; runpy.run_module('kinestack', run_name='__main__')"
    assert "report.html" in run_python(code, "speckle", tmp_path / "s.h5", "-o", tmp_path / "out")
