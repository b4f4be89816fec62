import csv
import re
from pathlib import Path
from xml.etree import ElementTree

import av
import matplotlib
import numpy as np
import pytest
import tifffile
from PIL import Image

import kinestack as ks
from kinestack.report.style import Style
from tests import scenes

QUICK = ("--descriptors", "gd", "--classes", "2,6", "--device", "cpu")


@pytest.fixture
def coloured():
    """Red speckle, of which a patch is clipped."""
    red = scenes.shaken(np.zeros((20, 2)), (64, 80), True)
    frames = np.stack([red, red // 4, red // 8], axis=-1)
    frames[:, 8:24, 16:48, 0] = 255
    return frames


def saved(frames, kind):
    if kind == "npy":
        np.save("c.npy", frames)
    elif kind == "tif":
        tifffile.imwrite("c.tif", frames, photometric="rgb")
    elif kind in ("png", "jpg"):
        Path(f"c.{kind}").mkdir()
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(f"c.{kind}/{index}.{kind}", quality=100, subsampling=0)
    else:
        with av.open(f"c.{kind}", "w") as video:
            stream = video.add_stream("ffv1", 25, width=80, height=64, pix_fmt="bgr0")
            for frame in (*(av.VideoFrame.from_ndarray(f, format="rgb24") for f in frames), None):
                video.mux(stream.encode(frame))
    return f"c.{kind}"


@pytest.mark.parametrize("kind", ["npy", "tif", "png", "jpg", "mkv"])
def test_saturation_that_luma_hides_is_found(kinestack, coloured, kind):
    with ks.open(saved(coloured, kind), roi=np.s_[4:, 8:], frames=slice(-18, None)) as stack:
        checks = ks.speckle.analyze(stack, descriptors=(), device="cpu").checks
    truth = (coloured[2:, 4:, 8:, 0] == 255).mean()
    assert checks.saturated["red"] == pytest.approx(truth, rel=0.5 if kind == "jpg" else 0.01)
    assert checks.saturated["luma"] == checks.saturated["blue"] == 0
    assert checks.saturated_pixels[5:19, 9:39].all()
    assert "luma hides" in checks.warnings[0]
    assert checks.lossy_coding == ("JPEG" if kind == "jpg" else None)


def test_the_blueberry_has_its_known_faults(data):
    with ks.open(data / "speckle/blueberry/A5LEP.mp4", roi=np.s_[110:366, 400:656]) as stack:
        checks = ks.speckle.analyze(stack, descriptors=(), device="cpu").checks
    # FFmpeg's conversion to RGB, which rounds down, gives 9.7%.
    assert checks.saturated["red"] == pytest.approx(0.097, abs=0.005)
    assert (len(checks.duplicates), checks.lossy_coding, checks.shake) == (49, "h264", 0)
    assert checks.saturated["luma"] < 0.001
    assert checks.saturated_pixels[35:55, 110:135].mean() > 0.9  # The crown.


def test_saturated_pixels_are_marked_and_left_out(kinestack, coloured):
    summary = kinestack.json("speckle", saved(coloured, "npy"), "-o", "out", "--tiff", *QUICK)
    result, html = ks.load("out/result.h5"), Path("out/report.html").read_text("utf-8")
    assert summary["checks"]["saturated"] == result.checks.saturated
    assert html.index("red samples are saturated") < html.index("<h2")
    with Image.open("out/map-gd.png") as picture:
        assert picture.convert("RGB").getpixel((18 + 200, 54 + 100)) == (255, 0, 200)
    expected = [result.checks.blanked(maps["gd"]) for maps in result.maps.values()]
    assert np.isnan(expected[0][8:24, 16:48]).all()
    np.testing.assert_array_equal(tifffile.imread("out/map-gd-float.tif"), expected)
    with Path("out/maps.csv").open() as file:
        assert float(next(csv.DictReader(file))["unsaturated mean"]) == pytest.approx(
            np.nanmean(expected[0])
        )


def test_corrections_take_a_static_region_outside_the_roi(kinestack):
    shifts = np.random.default_rng(0).normal(0, 1, (12, 2))
    frames = scenes.shaken(shifts, (64, 110), np.arange(110) >= 60)
    np.save("s.npy", frames)
    Image.fromarray(np.full((64, 110), 5, np.uint8)).save("dark.png")
    options = ("--dark", "dark.png", "--static", ":,:48", "--roi", "10:50,70:100", "--mask", "none")
    kinestack("speckle", "s.npy", "-o", "out", *options, *QUICK)
    with Path("out/frames.csv").open() as file:
        found = [
            [float(row["shift down"]), float(row["shift right"])] for row in csv.DictReader(file)
        ]
    np.testing.assert_allclose(found, shifts - shifts[0], atol=0.02)
    steady = ks.speckle.correct(frames, dark=5, static=np.s_[:, :48])[:, 10:50, 70:100]
    expected = ks.speckle.describe(steady, "gd", device="cpu")["gd"]
    np.testing.assert_allclose(ks.load("out/result.h5").maps["original"]["gd"], expected, 1e-5)

    Path("dark.png").rename("out/mask.png")
    again = ("speckle", "s.npy", "-o", "out", "--overwrite", "--dark", "out/mask.png")
    dark = Path("out/mask.png").read_bytes()
    kinestack(*again, "--static", ":,:48", *QUICK)
    assert Path("out/mask.png").read_bytes() == dark


def test_other_commands_and_batches_take_corrections(kinestack, stack):
    np.save("dark.npy", np.full(stack.shape[1:], 7))
    expected = (stack - 7.0).clip(min=0)
    kinestack("convert", "s.h5", "-o", "light.npy", "--black-level", 7)
    np.testing.assert_array_equal(np.load("light.npy"), expected)
    assert "replace the input" in kinestack.refusal(
        "convert", "s.h5", "-o", "dark.npy", "--dark", "dark.npy", "--overwrite"
    )
    kinestack("pca", "s.h5", "-o", "pca", "--dark", "dark.npy", "--mask", "none", "--vector", "svg")
    np.testing.assert_allclose(ks.load("pca/result.h5").frame_means, expected.mean(axis=(1, 2)))
    assert Path("pca/weights.svg").exists()

    words = ("batch", "speckle", "s.h5", "-o", "all", "--dark", "dark.npy", "--tiff", *QUICK)
    states = []
    for level in (None, None, 8):
        if level:
            np.save("dark.npy", np.full(stack.shape[1:], level))
        (entry,) = kinestack.json(*words, "--workers", 1)["recordings"]
        states.append(entry["status"])
    assert states == ["done", "skipped", "done"]
    assert Path(entry["folder"], "map-gd-float.tif").exists()


def test_figures_for_a_paper(kinestack, stack):
    options = ("--pixel-size", "0.01mm", "--roi", "::2,::2", "--vector", "svg", "--tiff")
    kinestack("speckle", "s.h5", "-o", "out", "--mask", "none", *options, *QUICK)
    assert ks.load("out/result.h5").parameters["pixel_size_um"] == [20, 20]
    names = {path.name for path in Path("out").iterdir()}
    assert {name[:-4] for name in names if name.endswith(".png")} == {
        name[:-4] for name in names if name.endswith(".svg")
    }
    with tifffile.TiffFile("out/map-gd-float.tif") as file:
        assert (file.imagej_metadata["unit"], file.pages[0].resolution) == ("micron", (0.05, 0.05))
        assert file.imagej_metadata["Labels"][3] == "gd, P3 (PC7-30)"

    # 200 µm are 10 of the 45 columns, in the PNG and in the SVG.
    with Image.open("out/map-gd.png") as picture:
        row = np.asarray(picture.convert("L"))[54 + 398 - 9 - 54 + 42, :548]
    assert np.count_nonzero(row == 0) == round(512 * 10 / 45)
    drawing = ElementTree.parse("out/map-gd.svg")
    assert "200 µm" in [text.text for text in drawing.iterfind(".//{*}text")]
    corners = re.findall(r"[ML] (\S+)", drawing.find(".//*[@id='scale-bar']/{*}path").get("d"))
    assert np.ptp(np.array(corners, float)) == pytest.approx(512 / 300 * 72 * 10 / 45, rel=1e-3)

    kinestack("speckle", "s.h5", "-o", "out", "--overwrite", "--vector", "pdf", *QUICK)
    assert not [*Path("out").glob("*.svg"), *Path("out").glob("*.tif")]
    assert Path("out/map-gd.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("limits", ["shared", "gd=0:40000,P3.gd=0:9000"])
def test_colour_limits_are_shared_or_given(kinestack, stack, limits):
    kinestack("speckle", "s.h5", "-o", "out", "--mask", "none", "--colour-limits", limits, *QUICK)
    maps = [maps["gd"] for maps in ks.load("out/result.h5").maps.values()]
    tops = [40000, 40000, 40000, 9000]
    if limits == "shared":
        marked = ks.load("out/result.h5").checks.saturated_pixels
        tops = [max(np.percentile(image[~marked], 99) for image in maps)] * 4
    with Image.open("out/map-gd.png") as picture:
        for index, (image, top) in enumerate(zip(maps, tops, strict=True)):
            place = 18 + 548 * index + round(45.5 * 512 / 90), 54 + round(30.5 * 512 / 90)
            expected = matplotlib.colormaps["viridis"](image[30, 45] / top, bytes=True)[:3]
            expected = tuple(map(int, expected))
            assert picture.convert("RGB").getpixel(place) == pytest.approx(expected, abs=3)


def test_a_comparison_takes_the_options_too(kinestack, coloured):
    np.save("before.npy", coloured[..., 1])
    options = ("--black-level", 1, "--tiff", "--colour-limits", "change-gd=-9:9")
    printed = kinestack(
        "compare", "before.npy", saved(coloured, "npy"), "-o", "out", *options, *QUICK
    )
    assert "note: After: 10.0% of the red" in printed
    assert np.isnan(tifffile.imread("out/map-gd-float.tif")[:, 8:24, 16:48]).all()


@pytest.mark.parametrize(
    ("size", "columns", "label"),
    [(1, 3000, "1 mm"), (0.01, 100, "200 nm"), (7, 1, "2 µm"), (5e4, 512, "5 m")],
)
def test_a_scale_bar_is_round(size, columns, label):
    bar = Style((size, size)).scale_bar(columns)
    assert (bar.label, columns / 8 < bar.pixels <= columns / 3) == (label, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--pixel-size 5furlong", "12.5um"),
        ("--pixel-size 0", "positive"),
        ("--vector eps", "svg or pdf"),
        ("--colour-limits gd", "gd=0:9e5"),
        ("--colour-limits gd=5:1", "low:high"),
        ("--colour-limits P4.gd=0:1", "no map 'P4.gd'"),
        ("--static 1:5", "--static"),
        ("--flat nothing.tif", "nothing.tif"),
        ("--dark s.h5 --black-level 3", "--dark or --black-level"),
        ("--saturation-level -1", "positive"),
    ],
)
def test_a_bad_option_gets_one_line(kinestack, stack, options, cause):
    assert cause in kinestack.refusal("speckle", "s.h5", "-o", "out", *options.split())
    assert not Path("out").exists()
