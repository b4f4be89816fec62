"""A report needs nothing but its result."""

import contextlib
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import kinestack as ks
from kinestack.cli import main
from tests import stacks
from tests.results import every_kind
from tests.vibration.filming import film, tone

LIGHT = [name for name in every_kind.COMMANDS if name not in every_kind.NEED_TORCH]


def report_files(folder):
    kinds = (".png", ".csv", ".html")
    return {p.name: p.read_bytes() for p in Path(folder).iterdir() if p.suffix in kinds}


@pytest.mark.skipif(find_spec("rasterio") is None, reason="needs the extra geo")
def test_each_verb_draws_later_what_it_would_have_drawn(tmp_path, capsys):
    with contextlib.chdir(tmp_path):
        every_kind.write_inputs()
        for name in LIGHT:
            assert main([*every_kind.COMMANDS[name].split(), "-o", name]) == 0
            assert main(["report", name, "-o", f"later/{name}"]) == 0
            drawn = report_files(name)
            later = report_files(f"later/{name}")
            for data in {"regions.csv", "labels.png", "mean_vectors.csv"} - later.keys():
                drawn.pop(data, None)  # These are a run's data, and no part of its report.
            assert later.keys() == drawn.keys()
            # A compressed file has no room for the cuts of its original.
            own = (
                {"report.html", *(f"slices_{k}.png" for k in range(3))}
                if name == "compress"
                else set()
            )
            assert {file for file in drawn if drawn[file] != later[file]} == own, name


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("s.npy", stacks.lively((20, 30, 40)))
    return ks.speckle.analyze("s.npy", classes=(2, 6), descriptors="gd", mask="auto")


def test_python_draws_what_the_command_draws(result):
    words = ["speckle", "s.npy", "--classes", "2,6", "--descriptors", "gd", "--pixel-size", "2mm"]
    assert main([*words, "-o", "now"]) == main([*words, "-o", "later", "--no-report"]) == 0
    assert [path.name for path in Path("later").glob("[!.]*")] == ["result.h5"]
    assert main(["report", "later"]) == 0
    assert result.report("python", pixel_size=2000) == Path("python/report.html")
    assert report_files("now") == report_files("later") == report_files("python")


def test_a_report_is_redrawn_only_on_request_and_then_wholly(result):
    result.save("out/result.h5")
    result.report("out", vector="svg", tiff=True, colour_limits={"gd": (0, 9)})
    assert {"map-gd.svg", "map-gd-float.tif"} <= {path.name for path in Path("out").iterdir()}
    with pytest.raises(ks.InputError, match="overwrite"):
        result.report("out")
    result.report("out", overwrite=True)
    assert {path.suffix for path in Path("out").glob("[!.]*")} == {".png", ".csv", ".html", ".h5"}
    with pytest.raises(ks.InputError, match="no map 'flow'"):
        result.report("other", colour_limits="flow=0:1")
    with pytest.raises(ks.InputError, match="another run"):
        ks.pca.fit("s.npy").report("out", overwrite=True)


def test_a_report_never_stands_beside_the_result_of_other_arrays(tmp_path):
    first, second = (ks.speckle.perfusion(stacks.lively(seed=seed)) for seed in range(2))
    first.save(tmp_path / "result.h5")
    with pytest.raises(ks.InputError, match="another run"):
        second.report(tmp_path)
    assert first.report(tmp_path).exists()


def test_a_figure_that_cannot_be_drawn_again_stays(result):
    result.save("out/result.h5")
    result.report("out")
    replace(result, exhibits={}, pca=replace(result.pca, mask=None)).report("out", overwrite=True)
    assert Path("out/mask.png").exists() and "mask.png" not in Path("out/report.html").read_text()


def test_a_float_tiff_has_the_pixels_that_its_scale_is_of(tmp_path):
    record = ks.magnify.write(
        film(0.1 * tone(31, 40), size=(33, 40)), tmp_path / "m.npy", "riesz", band=(25, 35), fps=250
    )
    record.report(tmp_path / "out", tiff=True, pixel_size=100)
    assert tifffile.imread(tmp_path / "out/change-float.tif").shape[-2:] == (33, 40)


def test_results_without_maps_get_a_report(tmp_path):
    frames = stacks.lively((12, 20, 24))
    for result in (
        ks.speckle.analyze(frames, descriptors=[]),
        ks.speckle.compare(frames, frames, descriptors=[]),
    ):
        assert result.report(tmp_path / result.kind).with_name("weights.png").exists()


def test_a_result_on_any_device_has_its_first_frame(device, xp, tmp_path):
    frames = stacks.lively((12, 20, 24))
    result = ks.speckle.perfusion(xp.asarray(frames), 3, device=device)
    np.testing.assert_array_equal(result.to_host().exhibits["frame"], frames[0])
    with Image.open(result.report(tmp_path).with_name("maps.png")) as picture:
        assert picture.width > 1400
