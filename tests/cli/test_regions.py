"""Regions from the command line: found, drawn and measured in."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from roifile import ImagejRoi, roiwrite

import kinestack as ks

SPOT = np.zeros((64, 96), bool)
SPOT[16:48, 40:80] = True
QUICK = "--descriptors", "avd", "--classes", "3,9"


def rows_of(file):
    with Path(file).open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))


@pytest.fixture
def frames(kinestack):
    """Speckle with a lively `SPOT`, which is also in ``s.npy``."""
    options = {"exposure": 0.01, "fps": 1, "device": "cpu"}
    scene = ks.simulate.dynamic_speckle((48, *SPOT.shape), np.where(SPOT, 2, 20), **options).stack
    np.save("s.npy", stack := ks.simulate.camera(scene, bits=12).frames)
    return stack


def avd(frames, inside):
    return pytest.approx(np.abs(np.diff(frames[:, inside].astype(float), axis=0)).mean(), rel=1e-4)


def levels(folder):
    found = ks.load(f"{folder}/result.h5").levels
    return dict(zip(found.names, found.means["original"]["avd"], strict=True))


def test_regions_that_are_found_in_a_crop_keep_their_place_and_their_area(kinestack, frames):
    told = kinestack.json("segment", "s.npy", "-o", "found", "--roi=8:,20::2", "--pixel-size=50um")
    assert told["count"] == 2 and told["area_unit"] == "mm²"
    assert told["areas"]["2"] == pytest.approx(SPOT.sum() * 0.05**2, rel=0.06)
    assert [float(row["area (mm²)"]) for row in rows_of("found/areas.csv")] == [
        *told["areas"].values()
    ]
    picture = np.zeros(SPOT.shape, int)
    picture[8:, 20::2] = Image.open("found/labels.png")
    picture[:, 60:] = 0
    kinestack("speckle", "s.npy", "-o", "out", "--labels", "found", "--roi=:,:60:2", *QUICK)
    assert levels("out") == {"1": avd(frames, picture == 1), "2": avd(frames, picture == 2)}
    assert {row["sequence"] for row in rows_of("out/levels.csv")} == {"original", "P1", "P2", "P3"}


def test_painted_rectangles_in_an_earlier_result(kinestack, frames):
    ks.speckle.analyze(frames).save("result.h5")
    marks = "--region", "spot=24:40,50:70", "--region", "rest=0:16,0:20"
    assert "most active is spot" in kinestack("segment", "result.h5", "-o", "out", *marks)
    assert ((np.asarray(Image.open("out/labels.png")) == 2) == SPOT).mean() > 0.97
    assert "applies to a recording" in kinestack.refusal(
        "segment", "result.h5", "-ox", "--roi=:9,:"
    )


def test_regions_in_the_output_of_lsci(kinestack):
    options = {"exposure": 0.005, "fps": 100, "device": "cpu"}
    spot = SPOT.repeat(2, 0).repeat(2, 1)
    film = ks.simulate.dynamic_speckle((12, *spot.shape), np.where(spot, 1e-3, 1e-2), **options)
    ks.speckle.perfusion(film.stack, device="cpu").save("result.h5")
    assert "Its flow is" in kinestack("segment", "result.h5", "-o", "out")
    assert ((np.asarray(Image.open("out/labels.png")) == 2) == spot).mean() > 0.93
    assert Path("out/regions.png").exists()


def test_drawn_regions_count_in_the_whole_frame(kinestack, frames):
    corners = np.array([[40, 16], [80, 16], [80, 48], [40, 48]])
    spot = ImagejRoi.frompoints(corners, name="spot")
    spot.tofile("spot.roi")
    roiwrite("RoiSet.zip", [spot, ImagejRoi.frompoints(corners - (40, 0), name="rest")])
    Image.fromarray(np.uint8(SPOT * 5)).save("grey.png")
    Image.fromarray(np.uint8(SPOT[..., None] * [255, 0, 0])).save("red.png")
    inside = SPOT.copy()
    inside[:20] = False
    files = {"spot.roi": "spot", "RoiSet.zip": "spot", "grey.png": "5", "red.png": "#ff0000"}
    for file, name in files.items():
        words = "-o", "out", "--overwrite", "--labels", file, "--roi=20:,8:", *QUICK
        kinestack("speckle", "s.npy", *words)
        assert levels("out")[name] == avd(frames, inside)

    np.save("after.npy", frames // 2)
    kinestack("compare", "s.npy", "after.npy", "-o", "change", "--labels", "RoiSet.zip", *QUICK)
    row = rows_of("change/levels.csv")[0]
    assert (row["region"], float(row["after"])) == ("spot", avd(frames // 2, SPOT))
    assert float(row["change"]) == pytest.approx(float(row["after"]) - float(row["before"]))
    assert float(row["95% from"]) < float(row["change"]) < float(row["95% to"]) < 0


def test_files_that_hold_no_regions_are_refused(kinestack, frames):
    Path("cut.roi").write_bytes(b"Iout\0")
    ImagejRoi.frompoints([[200, 200], [300, 200], [300, 300]]).tofile("far.roi")
    Image.fromarray(np.ones((9, 9), np.uint8)).save("small.png")
    for file, cause in {"cut.roi": "cut.roi", "far.roi": "no pixel", "small.png": "(9, 9)"}.items():
        assert cause in kinestack.refusal("speckle", "s.npy", "-o", "out", "--labels", file)
