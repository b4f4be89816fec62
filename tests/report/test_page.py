import base64
import csv
import io
import re

import numpy as np
import pytest
from PIL import Image

import kinestack as ks
from kinestack import manifest
from kinestack.backend import host
from kinestack.report import Link, Table, panels
from kinestack.speckle.classes import map_figures


@pytest.mark.parametrize("text", ["=1+1", "+a", "-2.h5", "@x", " =x", "\t=x", "a;=x", 'a;"=x'])
@pytest.mark.parametrize("separator", ",;")
def test_no_cell_becomes_a_formula(tmp_path, text, separator):
    Table("t", ["a", text], [[text, -1.5], [Link(text, "x.html"), None]]).save(tmp_path)
    with (tmp_path / "t.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert all(not cell.strip().startswith(tuple("=+-@")) for cell in cells if cell != "-1.5")
    if separator == ",":
        assert [cell.replace("'", "") for cell in cells] == ["a", text, text, "-1.5", text, ""]


def test_the_page_previews_grainy_maps_and_still_vouches_for_their_files(tmp_path):
    stack = ks.simulate.drying_coin((12, 400, 400)).stack
    ks.speckle.analyze(stack, classes=(2, 4), descriptors="gd").report(tmp_path)
    html = (tmp_path / "report.html").read_text("utf-8")
    data = base64.b64decode(re.search(r'alt="map-gd"[^>]*jpeg;base64,([^"]+)', html)[1])
    assert len(data) < (tmp_path / "map-gd.png").stat().st_size / 2
    shown, saved = (
        np.asarray(Image.open(file).convert("RGB").reduce(16), float)
        for file in (io.BytesIO(data), tmp_path / "map-gd.png")
    )
    assert np.abs(shown - saved).mean() < 2  # Colours hold over areas, not for single pixels.

    listed = manifest.read(tmp_path)
    (tmp_path / manifest.MANIFEST).unlink()
    for name in ("map-gd.png", "weights.png"):
        assert manifest.read(tmp_path)[name] == listed[name]


def test_large_maps_are_drawn_and_summed_in_bands(monkeypatch):
    image = np.random.default_rng(0).normal(1000, 1, (230, 90)).astype("f4")
    image[:50], image[100, ::3] = np.nan, np.nan

    def outcome():
        drawn = panels.strip([panels.Panel("a", image)], side=64)
        return np.asarray(drawn), map_figures._averaged(image, 5), map_figures._summary(image)

    whole = outcome()
    monkeypatch.setattr(host, "_BAND_VALUES", 700)
    for banded, expected in zip(outcome(), whole, strict=True):
        np.testing.assert_allclose(banded, expected, rtol=1e-7)
    values = image[np.isfinite(image)].astype(float)
    assert whole[2] == pytest.approx((values.mean(), values.std(), values.size), 1e-12)
