"""Figures are read back as pictures, and must show what was simulated, the right way round."""

import base64
import colorsys
import csv
import io
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

import kinestack as ks
from tests.vibration.filming import film, tone

SVG = "{http://www.w3.org/2000/svg}"
TITLE, MARGIN = 54, 18
"""Where a strip's first panel begins, in pixels."""


def panel(path, shape, side=512):
    """The first panel of a strip of maps of this shape, as RGB."""
    height, width = (round(size * side / max(shape)) for size in shape)
    left = MARGIN + (side - width) // 2
    with Image.open(path) as picture:
        return np.asarray(picture.convert("RGB"))[TITLE : TITLE + height, left : left + width]


def levels(picture, colours="viridis"):
    """Where each pixel's colour lies on the colour bar, from 0 to 1."""
    table = matplotlib.colormaps[colours](np.linspace(0, 1, 64), bytes=True)[:, :3].astype(int)
    return np.abs(picture[..., None, :3].astype(int) - table).sum(axis=-1).argmin(axis=-1) / 63


def quarters(image):
    rows, columns = (size // 2 for size in image.shape[:2])
    parts = (
        np.s_[:rows, :columns],
        np.s_[:rows, columns:],
        np.s_[rows:, :columns],
        np.s_[rows:, columns:],
    )
    return [float(np.median(image[part])) for part in parts]


def flickering(strengths, seed=0):
    """Noise whose strength is another in each quarter, row by row."""
    sd = np.kron(np.reshape(strengths, (2, 2)), np.ones((16, 24)))
    return (120 + sd * np.random.default_rng(seed).normal(size=(40, 32, 48))).astype(np.float32)


def test_a_map_lies_as_the_frame_does_in_png_and_svg(tmp_path):
    result = ks.speckle.analyze(flickering([20, 5, 10, 15]), classes=(2, 6), descriptors="gd")
    result.report(tmp_path, vector="svg")
    assert np.argsort(quarters(levels(panel(tmp_path / "map-gd.png", (32, 48))))).tolist() == [
        1,
        2,
        3,
        0,
    ]

    image = next(ElementTree.parse(tmp_path / "map-gd.svg").iter(f"{SVG}image"))
    encoded = image.get("{http://www.w3.org/1999/xlink}href").partition(",")[2]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))
    across, _, _, down, *_ = map(
        float, re.fullmatch(r"matrix\((.*)\)", image.get("transform"))[1].split()
    )
    shown = pixels[:: int(np.sign(down)), :: int(np.sign(across))]
    assert np.argsort(quarters(levels(shown))).tolist() == [1, 2, 3, 0]


def test_a_comparison_shows_before_as_before(tmp_path):
    before, after = flickering([20, 5, 5, 5]), flickering([5, 5, 5, 20], seed=1)
    ks.speckle.compare(before, after, classes=(2, 6), descriptors="gd").report(tmp_path)
    for name, busiest in (("before", 0), ("after", 3)):
        assert np.argmax(quarters(levels(panel(tmp_path / f"{name}.png", (32, 48))))) == busiest
    first_frame = panel(tmp_path / "mask.png", (32, 48), 700)[..., 0].astype(float)
    assert np.argmax(quarters(np.abs(first_frame - np.median(first_frame)))) == 0
    # Red is more after than before.
    change = quarters(levels(panel(tmp_path / "map-gd.png", (32, 48)), "RdBu_r"))
    assert change[0] < 0.2 < 0.4 < change[1] < 0.6 < 0.8 < change[3]
    row = next(csv.DictReader((tmp_path / "maps.csv").read_text("utf-8").splitlines()))
    assert float(row["before"]) == pytest.approx(ks.speckle.describe(before, "gd")["gd"].mean())


def test_a_mode_shape_lies_where_the_motion_is(tmp_path):
    """The top left quarter moves strongly, and the top right against it by half as much."""
    motion = tone(31, 128)
    parts = [film(gain * motion, size=(48, 64), seed=k) for k, gain in enumerate((0.2, -0.1, 0, 0))]
    ks.vibration.analyze(np.block([parts[:2], parts[2:]]), 250, modes=1).report(tmp_path)
    picture = panel(tmp_path / "shapes-1.png", (96, 128), 1000)[::10, ::10] / 255
    colour = quarters(np.ptp(picture, axis=2))
    assert colour[0] > 1.3 * colour[1] > 4 * max(colour[2:])
    left, right = (colorsys.rgb_to_hsv(*picture[19, column])[0] for column in (25, 75))
    assert abs(left - right) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("axis", ["right", "down"])
def test_the_displacement_is_drawn_under_its_own_name(tmp_path, axis):
    motion = {"right": np.zeros(128), "down": np.zeros(128)} | {axis: 0.2 * tone(31, 128)}
    ks.vibration.analyze(film(**motion), 250, modes=0).report(tmp_path, vector="svg")
    drawing = ElementTree.parse(tmp_path / "displacement.svg")

    def stroke(group):
        return re.search(r"stroke: (#\w+)", group.find(f"{SVG}path").get("style"))[1]

    groups = {group.get("id"): group for group in drawing.iter(f"{SVG}g")}
    handles = [part for part in groups["legend_1"] if part.get("id").startswith("line2d")]
    names = [text.text for text in groups["legend_1"].iter(f"{SVG}text")]
    named = dict(zip(map(stroke, handles), names, strict=True))
    swings = {
        named[stroke(line)]: np.ptp(np.array(re.findall(r"[-\d.]+", line[0].get("d"))[1::2], float))
        for line in groups["axes_1"]
        if line.get("id").startswith("line2d")
    }
    assert swings[axis] > 10 * min(swings.values())
    rows = list(csv.DictReader((tmp_path / "displacement.csv").read_text("utf-8").splitlines()))
    found = [float(row[f"{axis} (px)"]) for row in rows]
    assert np.corrcoef(found, motion[axis])[0, 1] > 0.99
