"""The figures that ``speckle --paper`` adds, and the choice of colour map."""

import matplotlib
import numpy as np
import pytest
from PIL import Image

import kinestack as ks
from kinestack.cli import main
from kinestack.execution import Source, running
from kinestack.report import Panel
from kinestack.report.panels import grid, strip
from kinestack.report.style import Style
from kinestack.speckle.classes.paper import with_class_frames
from tests import stacks


def test_each_class_frame_is_that_of_the_filtered_sequence(device):
    stack = stacks.lively((31, 48, 64), flicker=0)
    stack[4] = 0
    mask = stacks.disc((48, 64))
    result = ks.speckle.analyze(stack, None, (3, 9), "gd", mask, device="cpu")
    with running(device, None, None, stack) as context:
        shown = with_class_frames(result, Source(context, stack)).exhibits

    sound = np.delete(stack, 4, axis=0)[:, mask].astype(float)
    centred = sound - sound.mean(axis=1, keepdims=True)
    vectors = np.linalg.eigh(centred @ centred.T)[1][:, ::-1]
    assert shown["class_frame"] == 16
    np.testing.assert_allclose(shown["class_frames"]["original"][mask], stack[16][mask], atol=1e-3)
    for name, part in zip(("P1", "P2", "P3"), np.split(vectors, [3, 9], axis=1), strict=True):
        frame = shown["class_frames"][name]
        np.testing.assert_allclose(frame[mask], (part @ part.T @ centred)[15], atol=0.02)
        assert np.isnan(frame[~mask]).all()


def test_one_command_gives_the_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", stacks.lively((30, 24, 32)))
    words = ["speckle", "a.npy", "-o", "out", "--classes", "3,9", "--paper", "--vector", "svg"]
    assert main([*words, "--colour-map", "nonesuch"]) == 2
    assert "--colour-map is 'nonesuch'" in capsys.readouterr().err
    assert main([*words, "--colour-map", "Magma", "--descriptors", "gd,avd,mean,std,snr"]) == 0
    titles = {
        "frames": ["original", "P1 (PC1–3)", "P2 (PC4–9)", "P3 (PC10–30)"],
        "P3": ["mean, P3", "std, P3", "snr, P3"],
        "grid": [f"{name}, {s}" for name in ("gd", "avd", "std") for s in ("original", "P1", "P3")],
    }
    for figure, expected in titles.items():
        text = (tmp_path / f"out/paper-{figure}.svg").read_text("utf-8")
        assert all(title in text for title in expected)
    hottest = matplotlib.colormaps["magma"](1.0, bytes=True)[:3]
    for figure, is_coloured in (("grid", True), ("frames", False)):
        pixels = np.asarray(Image.open(f"out/paper-{figure}.png").convert("RGB"))
        assert (pixels == hottest).all(axis=2).any() == is_coloured


def test_a_grid_is_its_rows_one_below_the_other():
    image = np.random.default_rng(0).random((20, 30))
    lines = [[Panel("a", image), Panel("b", -image)], [Panel("c" * 200, 2 * image)]]
    top, bottom = (np.asarray(strip(line).convert("RGB")) for line in lines)
    whole = np.asarray(grid(lines).convert("RGB"))
    assert (whole[: len(top)] == top).all()
    assert (whole[len(top) :, : bottom.shape[1]] == bottom).all()
    assert (whole[len(top) :, bottom.shape[1] :] == 255).all()


@pytest.mark.parametrize("colours", ["gray", "RdBu_r"])
def test_frames_and_signed_maps_keep_their_colours(colours):
    panels = [Panel("a", np.eye(8))]
    with Style(colours="jet").applied():
        chosen = strip(panels, colours)
    assert chosen.getpalette() == strip(panels, colours).getpalette()
