"""Results in a notebook: their view, their figures, their tables and their labelled arrays."""

import logging
import os
import re
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jupyter_client.manager import run_kernel
from matplotlib.figure import Figure
from PIL import Image

import kinestack as ks
from tests import scenes, stacks
from tests.manual import inputs

ARCHIVE = Path(__file__).with_name("released") / "format-1.tar.xz"
with tarfile.open(ARCHIVE) as opened:
    NAMES = opened.getnames()


@pytest.fixture(scope="module")
def analysis():
    return ks.speckle.analyze(stacks.lively((24, 20, 28)), classes=(2, 6), fps=30)


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_has_a_view_a_dataset_and_a_rate(name, tmp_path):
    with tarfile.open(ARCHIVE) as opened:
        (tmp_path / name).write_bytes(opened.extractfile(name).read())
    result = ks.load(tmp_path / name)
    assert "<img" in (view := result._repr_html_()) or "<table" in view
    assert len(view) < 500_000 and len(repr(result)) < 3000
    data = result.to_xarray()
    assert data.data_vars and data.attrs["kind"] == result.kind
    given = {"speckle": 30, "pca": 30, "activity": 30, "vibration": 250, "sound": 250, "flow": 10}
    assert result.fps == given.get(name.removesuffix(".h5"), result.fps)
    assert result.fps is None or result.fps > 0


def test_the_rate_is_that_of_the_selected_frames(tmp_path):
    np.save(path := tmp_path / "a.npy", scenes.clip("swirl", 0, (24, 40, 48)))
    with ks.open(path, fps=100, frames=slice(0, None, 2)) as stack:
        analyses = ks.pca.fit, ks.flow.features, ks.speckle.analyze, ks.speckle.dynamics
        results = [analyse(stack) for analyse in analyses] + [ks.speckle.compare(stack, stack)]
    assert [result.fps for result in results] == [50] * 5
    assert "50 fps" in results[0]._repr_html_()
    results[0].save(tmp_path / "model.h5")
    assert ks.load(tmp_path / "model.h5").fps == 50
    assert ks.pca.fit(np.load(path)).fps is None


def test_maps_print_their_shapes_and_stay_dicts(analysis):
    assert "'P3': {" in repr(analysis.maps) and len(repr(analysis.maps)) < 1500
    assert "'gd': <20×28 float32>" in repr(analysis.to_host().maps["P3"])
    assert repr(ks.speckle.describe(stacks.lively((4, 5, 6)), "avd")) == "{'avd': <5×6 float32>}"
    assert isinstance(analysis.maps["P3"], dict)


def test_a_dataset_has_axes_and_units_and_goes_to_netcdf(analysis, tmp_path):
    data = analysis.recording(pixel_size_um=[5, 10]).to_xarray()
    np.testing.assert_array_equal(data.gd.sel(sequence="P2"), analysis.maps["P2"]["gd"])
    assert data.decorrelation.dims == ("y", "x") and data.gd.units == "grey levels"
    assert (data.x[-1], data.y[-1], data.x.units, data.fps) == (270, 95, "µm", 30)
    data.to_netcdf(tmp_path / "a.nc", engine="scipy")
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "a.nc", engine="scipy"), data)


def test_series_have_their_times():
    curves = ks.speckle.over_time(stacks.lively((24, 20, 28)), "avd", window=8, fps=4)
    data = curves.to_xarray()
    np.testing.assert_array_equal(data.avd_curve.sel(time=curves.times), curves.curves["avd"])
    assert data.time.units == "s"
    points = ks.vibration.measure_points(inputs.frames(80, (32, 40)), {"tip": (12, 12)}, fps=250)
    speed = points.to_xarray().velocity.sel(point="tip", direction="down")
    np.testing.assert_array_equal(speed, points["tip"].velocity[:, 1])
    assert speed.units == "px/s"
    flow = ks.flow.vectors(scenes.clip("swirl", 0, (3, 40, 48)))
    np.testing.assert_array_equal(flow.to_xarray().u.sel(x=flow.x[1]), flow.u[..., 1])


def test_figures_and_tables_are_those_of_the_report(analysis, tmp_path):
    analysis.report(tmp_path)
    axes = analysis.plot("map-gd", ax=Figure().add_subplot())
    drawn = Image.open(tmp_path / "map-gd.png").convert("RGB")
    np.testing.assert_array_equal(axes.images[0].get_array(), drawn)
    pd.testing.assert_frame_equal(
        analysis.to_pandas("components"), pd.read_csv(tmp_path / "components.csv")
    )
    with pytest.raises(ks.InputError, match=r"no figure 'gd'; use .*map-gd"):
        analysis.plot("gd")


def test_a_users_text_stays_text_in_the_view(analysis):
    view = analysis.exhibiting(notes=("<script>x</script>",))._repr_html_()
    assert "<script>" not in view and "&lt;script&gt;" in view


def test_stages_are_logged(caplog):
    stages = []
    with caplog.at_level(logging.INFO, "kinestack"):
        ks.pca.fit(stacks.lively((9, 8, 8)), progress=lambda stage, *_: stages.append(stage))
    logged = [re.fullmatch(r"(.+), after [\d.]+ s", line)[1] for line in caplog.messages]
    assert logged == [*dict.fromkeys(stages), "done"] and "covariance" in logged


def test_a_kernel_shows_the_bar_the_view_and_the_figure():
    code = """if True:
        import kinestack as ks
        stack = ks.simulate.drying_coin((24, 32, 32)).stack
        result = ks.speckle.analyze(stack, classes=(2, 6), progress=True, device="cpu")
        result.plot()
        display(result)
    """
    messages = []
    with run_kernel(env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}) as client:
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=600)
    assert reply["content"]["status"] == "ok", reply["content"]
    assert not [each["content"] for each in messages if each["msg_type"] == "stream"]
    shown = [each["content"].get("data", {}) for each in messages]
    pages = [each.get("text/html", "") for each in shown]
    assert any("<progress" in page and "covariance" in page for page in pages)
    assert sum("<img" in page for page in pages) == 1 == sum("image/png" in each for each in shown)
