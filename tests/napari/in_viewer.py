"""The plugin in a real viewer, used with the mouse. scripts/check-napari runs this; CI does not."""

import os
import threading
import time
from pathlib import Path

import h5py
import napari
import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

import kinestack as ks
from kinestack.cli import main
from kinestack.pca import solvers

SHOTS = Path(os.environ.get("SHOTS", "napari-shots")).absolute()
LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


class User:
    """Someone at the viewer, with the panel open."""

    def __init__(self, viewer):
        self.viewer = viewer
        self.dock, self.panel = viewer.window.add_plugin_dock_widget("kinestack", "Speckle")
        viewer.window.resize(1400, 880)

    def wait(self, condition=None):
        """Let the viewer run until the panel is at rest."""
        deadline, rest = time.monotonic() + 600, time.monotonic()
        while not (condition() if condition else time.monotonic() > rest + 0.5):
            assert time.monotonic() < deadline
            was_busy = self.panel.tasks.is_busy  # The rest begins once an outcome has been shown.
            QApplication.processEvents()
            time.sleep(0.01)
            rest = time.monotonic() if was_busy or self.panel.tasks.is_busy else rest

    def run(self, verb, **texts):
        self.panel.verb.setCurrentText(verb)
        for name, text in texts.items():
            self.panel.form.fields[name].setText(text)
        self.panel.run_button.click()
        self.wait()

    @property
    def message(self):
        return self.panel.status.message.text()

    def layer(self, start):
        (found,) = (layer for layer in self.viewer.layers if layer.name.startswith(start))
        return found

    def drag(self, widget, start, end):
        QTest.mousePress(widget, LEFT, PLAIN, start)
        for share in (0.3, 0.6, 1):
            QTest.mouseMove(widget, start + (end - start) * share)
            QTest.qWait(30)
        QTest.mouseRelease(widget, LEFT, PLAIN, end)
        self.wait()

    def drag_limit(self, rank, to):
        canvas = self.panel.limits.canvas
        axes = canvas.figure.axes[0]
        places = (axes.transData.transform((r + 0.5, 1))[0] for r in (rank, to))
        self.drag(canvas, *(QPoint(round(x), canvas.height() // 2) for x in places))

    def draw_rectangle(self, corner, opposite):
        """The corners are in pixels of the screen, from the middle of the canvas."""
        self.panel.tabs.setCurrentIndex(2)
        self.panel.draw_button.click()
        self.wait()
        canvas = self.viewer.window._qt_viewer.canvas.native
        middle = canvas.rect().center()
        self.drag(canvas, middle + QPoint(*corner), middle + QPoint(*opposite))

    def look(self, name):
        self.wait()
        SHOTS.mkdir(parents=True, exist_ok=True)
        self.viewer.screenshot(str(SHOTS / f"{name}.png"), canvas_only=False, flash=False)


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    raised = []
    monkeypatch.setattr("sys.excepthook", lambda kind, error, trace: raised.append(error))
    viewer = napari.Viewer()
    yield User(viewer)
    viewer.close()
    QApplication.processEvents()
    assert not raised


@pytest.fixture(scope="module")
def coin(tmp_path_factory):
    path = tmp_path_factory.mktemp("recordings") / "coin.npy"
    np.save(path, ks.simulate.drying_coin((200, 192, 192))[0])
    return path


def test_from_a_recording_to_classes_curves_and_a_saved_result(user, coin, monkeypatch):
    (recording,) = user.viewer.open(coin, plugin="kinestack")
    assert isinstance(recording.data, ks.Stack)
    user.look("opened")
    user.run("speckle", fps="25", classes="4,12")
    assert user.message == "" and len(user.viewer.layers) == 6

    expected = ks.speckle.analyze(coin, classes=(4, 30), mask="auto")
    saturated = expected.checks.saturated_pixels
    maps = {name: np.where(saturated, np.nan, image) for name, image in expected.maps["P3"].items()}
    monkeypatch.delattr(solvers, "solve")
    user.drag_limit(12, to=30)
    assert user.panel.limits.limits == (4, 30)
    np.testing.assert_allclose(user.layer("P3 gd, PC31–200").data, maps["gd"], 1e-4)
    user.panel.limits.boxes[0].setValue(10)
    user.look("classes")
    assert user.layer("P2 gd, PC11–30")
    user.panel.descriptor.textActivated.emit("avd")
    np.testing.assert_allclose(user.layer("P3 avd").data, maps["avd"], 1e-3)

    user.draw_rectangle((-60, -60), (60, 60))
    user.draw_rectangle((-300, -300), (-200, -200))
    user.look("curves")
    shapes = user.layer("regions")
    regions = dict(zip("12", shapes.to_masks((192, 192)), strict=True))
    curves = ks.speckle.over_time(coin, regions=regions, mask="auto", checks=True).curves["avd"]
    np.testing.assert_allclose(user.panel.curves.curves["avd"], curves, 1e-5)
    shapes.selected_data = {0}
    shapes.remove_selected()
    user.wait()
    np.testing.assert_allclose(user.panel.curves.curves["avd"], curves[:, 1:], 1e-5)

    user.panel.save("out")
    user.wait()
    assert ks.load("out/result.h5").classes["P2"] == range(10, 30)
    assert Path("out/report.html").is_file() and user.message == "Saved in out."
    user.panel.save("out")
    user.wait()
    assert "exists" in user.message
    user.panel.save("curves", curves=True)
    user.wait()
    np.testing.assert_allclose(ks.load("curves/result.h5").curves["avd"], curves[:, 1:], 1e-5)
    assert Path("curves/curves.csv").is_file()

    shapes.add_ellipses(np.array([[-50, -50], [10, 10]]))
    user.wait()
    assert "region 2 lies outside the frame" in user.message and user.panel.curves is None


def test_a_saved_result_lies_on_its_recording_and_takes_new_limits(user, coin, monkeypatch):
    words = f"speckle {coin} -o out --roi 40:160,20:140 --frames 0:100 --classes 4,12 --no-report"
    assert main(words.split()) == 0
    monkeypatch.delattr(solvers, "solve")
    user.viewer.open("out/result.h5", plugin="kinestack")
    assert user.layer("P1").translate.tolist() == [40, 20]
    user.panel.limits.boxes[1].setValue(20)
    user.wait()
    assert "open the result's recording" in user.message and user.panel.limits.limits == (4, 12)

    user.viewer.add_image(np.load(coin)[::-1], name="another")
    user.panel.limits.boxes[1].setValue(20)
    user.wait()
    assert "of other frames" in user.message and user.panel.limits.limits == (4, 12)

    user.viewer.open(coin, plugin="kinestack")
    user.viewer.layers.move(len(user.viewer.layers) - 1, 0)
    user.viewer.layers.remove("another")
    user.panel.tabs.setCurrentIndex(1)
    user.panel.limits.boxes[1].setValue(20)
    user.look("saved")
    assert user.message == "" and user.layer("P3 gd, PC21–100")
    user.viewer.layers.clear()
    assert user.panel.shown is None


def test_contrast_of_another_plugins_layer(user):
    times = np.where(np.abs(np.arange(160) - 80) < 25, 2e-4, 4e-3) * np.ones((120, 1))
    film = ks.simulate.dynamic_speckle((40, 120, 160), times, exposure=5e-3, fps=50)
    user.viewer.add_image(film.stack, name="vessel", scale=(1, 2, 2), translate=(0, 10, 30))
    user.run("lsci", fps="50", exposure="5ms")
    expected = ks.speckle.perfusion(film.stack, exposure=5e-3, mask="auto")
    flow = user.layer("flow")
    np.testing.assert_allclose(flow.data, expected.maps["flow"], 1e-5)
    assert (flow.scale.tolist(), flow.translate.tolist()) == ([2, 2], [10, 30])
    user.look("contrast")
    user.draw_rectangle((-40, -100), (40, 100))
    user.draw_rectangle((180, -100), (280, 100))
    user.look("contrast-curves")
    found = user.panel.curves.levels["correlation_time"]
    np.testing.assert_allclose(found, [2e-4, 4e-3], rtol=0.25)


def test_errors_name_their_cause(user):
    user.run("speckle")
    assert user.message == "there is no recording; open one"
    with h5py.File("two.h5", "w") as file:
        file["dark"], file["lit"] = np.zeros((2, 8, 32, 32), np.uint8)
    user.panel.open("two.h5")
    user.wait()
    assert "dataset" in user.message
    user.panel.form.fields["dataset"].setText("dark")
    user.panel.open("two.h5")
    user.wait()
    user.run("speckle", fps="fast")
    assert user.message.startswith("--fps is 'fast'; give")
    user.run("speckle", fps="")
    user.look("error")
    assert user.message and "traceback" not in user.message and len(user.viewer.layers) == 1


def test_the_viewer_lives_during_a_run_that_can_be_cancelled(user, coin, monkeypatch):
    entered, released, solve = threading.Event(), threading.Event(), solvers.solve

    def stall(*arguments):
        entered.set()
        released.wait(60)
        return solve(*arguments)

    monkeypatch.setattr(solvers, "solve", stall)
    user.viewer.open(coin, plugin="kinestack")
    user.panel.run_button.click()
    user.wait(entered.is_set)
    user.viewer.dims.set_current_step(0, 7)
    assert user.panel.status.cancel.isVisible()
    user.panel.status.cancel.click()
    released.set()
    ended = threading.Event()
    user.panel.tasks.afterwards(ended.set)
    user.wait(ended.is_set)
    user.wait()
    assert len(user.viewer.layers) == 1 and not user.panel.status.cancel.isVisible()

    # The panel may be closed in the middle of a run, and the viewer goes on without it.
    tasks = user.panel.tasks
    user.panel.run_button.click()
    user.viewer.window.remove_dock_widget(user.dock)
    ended.clear()
    tasks.afterwards(ended.set)
    while not ended.is_set():
        QTest.qWait(20)
    QTest.qWait(100)
    user.viewer.layers.clear()


def test_a_real_colour_video(user, data):
    user.viewer.open(data / "speckle/blueberry/A5LEP.mp4", plugin="kinestack")
    user.run("speckle", roi="110:366,400:656", frames="0:150")
    user.look("blueberry")
    assert "red channel" in user.panel.findings.text()
    cell = user.viewer.canvas.viewbox_size(user.viewer.layers)
    assert 0.85 < 256 * user.viewer.scene.camera.zoom / min(cell) <= 1
    assert user.layer("P3").colorbar.visible
