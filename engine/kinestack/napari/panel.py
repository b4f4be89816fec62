"""The panel: run an analysis, move its class limits, and follow drawn regions in time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import (
    QApplication,
    QComboBox,
    QFileDialog,
    QStackedWidget,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from kinestack.errors import InputError
from kinestack.napari import inspection, options, plots, reader, widgets
from kinestack.napari.form import Form
from kinestack.napari.inspection import Inspection
from kinestack.napari.layers import SHOWN, Shown
from kinestack.napari.scene import Scene
from kinestack.napari.tasks import Tasks, message_of
from kinestack.napari.widgets import button, column, paragraph, row, scrolling
from kinestack.speckle.classes.analysis import Analysis

_PAUSE_MS = 150
"""The maps follow a limit, and the curves a shape, once it has rested for so long."""


class Panel(QWidget):  # type: ignore[misc]
    """The plugin's one widget. It shows the result whose layer was last selected or made."""

    _posted = Signal(object)

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.scene = Scene(napari_viewer)
        self.status = widgets.StatusBar(self.cancel)
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)
        self.tasks = Tasks(self._posted.emit, self.status)
        self.shown: Shown | None = None
        self.curves: Any = None
        self._recordings: list[Any] = []
        self._runs: dict[Shown, tuple[Any, Inspection]] = {}
        """The recording's layer and the inspection behind each result."""
        self._limits_rest = self._timer(self.reclassify)
        self._regions_rest = self._timer(self.follow_regions)
        self._build()

        layers = napari_viewer.layers
        for event in (layers.events.inserted, layers.events.removed, layers.events.renamed):
            event.connect(self._layers_changed)
        layers.selection.events.active.connect(self._selected)
        # Python does not end until the tasks' thread has.
        QApplication.instance().aboutToQuit.connect(self.tasks.close)
        self.destroyed.connect(self.tasks.close)
        self._layers_changed()
        self._show(None)
        self._plot(None)
        self._selected()

    def _build(self) -> None:
        self.recording, self.verb, self.descriptor = QComboBox(), QComboBox(), QComboBox()
        self.recording.setMinimumContentsLength(12)
        self.recording.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.forms = QStackedWidget()
        for name, verb in options.VERBS.items():
            self.verb.addItem(name)
            self.verb.setItemData(self.verb.count() - 1, verb.help, Qt.ItemDataRole.ToolTipRole)
            self.forms.addWidget(Form(verb))
        self.verb.currentIndexChanged.connect(self.forms.setCurrentIndex)
        self.run_button = button("Run", self._guarded(self.run))

        self.limits, self.findings = widgets.ClassLimits(), paragraph()
        self.limits.moved.connect(self._limits_rest.start)
        self.descriptor.textActivated.connect(self.choose_descriptor)
        self._choice = row("Descriptor", self.descriptor)
        self.save_button = button("Save result and report…", self._ask_to_save)
        self.draw_button = button("Draw a region", self._guarded(self.draw))
        self.curves_button = button("Save curves…", partial(self._ask_to_save, curves=True))
        self.plot = widgets.canvas()

        self.tabs = QTabWidget()
        self.tabs.addTab(scrolling(self.forms), "Options")
        maps = column(self._choice, self.limits, self.save_button, scrolling(self.findings))
        self.tabs.addTab(maps, "Maps")
        self.tabs.addTab(column(row(self.draw_button, self.curves_button), self.plot), "Curves")
        layout = QVBoxLayout(self)
        layout.addWidget(row("Recording", self.recording, button("Open…", self._ask_to_open)))
        layout.addWidget(row("Analysis", self.verb, self.run_button))
        layout.addWidget(self.tabs, 1)
        layout.addWidget(self.status)
        self.setMinimumWidth(380)

    @property
    def form(self) -> Form:
        """The form of the chosen verb."""
        form: Form = self.forms.currentWidget()
        return form

    def open(self, path: str) -> None:
        """Open a file with the form's options for reading, as one with several arrays needs."""
        reading = options.of_whole_recording(self.form.texts())
        self._start("opening", lambda _: reader.read(path, reading), self.scene.add)

    def run(self) -> None:
        """Run the chosen verb on the chosen recording."""
        layer = self._chosen_recording()
        verb = options.VERBS[self.verb.currentText()]
        new = Inspection(verb, self.scene.recording_of(layer), self.form.texts())
        self._start("analysing", new.run, partial(self._ran, layer, new))

    def cancel(self) -> None:
        """Drop the work in hand, and show the limits that the maps have."""
        self._limits_rest.stop()
        self._regions_rest.stop()
        self.tasks.cancel()
        self._show(self.shown)

    def reclassify(self) -> None:
        """Map the classes that the panel shows."""
        shown, limits = self.shown, self.limits.limits
        assert shown is not None
        try:
            work = partial(self._behind(shown)[1].reclassified, shown.result, limits)
        except InputError:
            self._show(shown)
            raise
        self._start("mapping", work, partial(self._reclassified, shown), partial(self._show, shown))

    def choose_descriptor(self, name: str) -> None:
        """Show this descriptor's maps and curves."""
        assert self.shown is not None
        self.shown.descriptor = name
        self._redraw(self.shown)
        self._regions_rest.start()

    def draw(self) -> None:
        """Let the user draw a region over the maps."""
        assert self.shown is not None
        recording = self._behind(self.shown)[0]
        if self.scene.is_grid:
            self.scene.arrange(self.shown, side_by_side=False)
        self.scene.begin_drawing(recording, self._regions_rest.start)

    def follow_regions(self) -> None:
        """Plot the curves of the drawn regions."""
        shown = self.shown
        if shown is None or options.verb_of(shown.result) is None:
            return
        self.tasks.cancel("following")
        self._plot(None)
        if not self.scene.has_regions:
            return
        layer, behind = self._behind(shown)
        work = partial(behind.curves, shown.result, self.scene.regions(layer), shown.chosen)
        self._start("following", work, self._plot)

    def save(self, folder: str, *, curves: bool = False) -> None:
        """Write the result as it is shown, or else that of the curves, and its report."""
        assert self.shown is not None
        result = self.curves if curves else self.shown.result
        work = partial(inspection.save, result, Path(folder), self.form.texts())
        self._start(f"saving the {'curves' if curves else 'maps'}", work, self.status.show_message)

    def _ask_to_open(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a recording or a result")[0]:
            self._guarded(partial(self.open, path))()

    def _ask_to_save(self, *, curves: bool = False) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "The folder to write into"):
            self.save(folder, curves=curves)

    def _start(self, name: str, *steps: Any) -> None:
        self.status.show_message("")
        self.tasks.start(name, *steps)

    def _ran(self, layer: Any, new: Inspection, result: Any) -> None:
        """Show a run's result, in place of an earlier one of the same verb and recording."""
        earlier = (s for s, (of, old) in self._runs.items() if of is layer and old.verb is new.verb)
        shown = next((s for s in earlier if not s.is_saved), None) or Shown(result, layer.name)
        if shown in self._runs:
            self._limits_rest.stop()
            self.tasks.cancel("mapping", "following")
            self.tasks.afterwards(self._runs[shown][1].close)
        shown.result, shown.frame_shape = result, self.scene.frame_shape(layer)
        self._runs[shown] = layer, new
        self.scene.show(shown, layer, is_new=True)
        self.scene.arrange(shown, side_by_side=isinstance(result, Analysis))
        self._show(shown)
        self.tabs.setCurrentIndex(1)
        self._regions_rest.start()

    def _reclassified(self, shown: Shown, result: Any) -> None:
        shown.result = result
        self._redraw(shown)
        if not self.scene.is_grid:
            self.scene.arrange(shown, side_by_side=True)

    def _redraw(self, shown: Shown) -> None:
        self.scene.show(shown, self._runs[shown][0] if shown in self._runs else None)
        if shown is self.shown and not self._limits_rest.isActive():
            self._show(shown)

    def _behind(self, shown: Shown) -> tuple[Any, Inspection]:
        """Return a result's recording and inspection. A saved one's is the chosen recording."""
        # A copy of a layer, or one of a panel that was closed, is as good as saved.
        shown.is_saved |= shown not in self._runs
        if shown.is_saved:
            layer = self._chosen_recording(f"open the result's recording, {shown.result.source}")
            if shown not in self._runs or self._runs[shown][0] is not layer:
                verb = options.verb_of(shown.result)
                assert verb is not None
                texts = options.texts_of(verb, shown.result)
                self._runs[shown] = layer, Inspection(verb, self.scene.recording_of(layer), texts)
        return self._runs[shown]

    def _chosen_recording(self, remedy: str = "open one") -> Any:
        if self.recording.currentIndex() < 0:
            raise InputError(f"there is no recording; {remedy}")
        return self._recordings[self.recording.currentIndex()]

    def _show(self, shown: Shown | None) -> None:
        """Fill the tabs with a result."""
        if shown is not self.shown:
            self._limits_rest.stop()
            self._regions_rest.start()
            self.tasks.cancel("following")
            self._plot(None)
        self.shown, result = shown, shown and shown.result
        is_ours = result is not None and options.verb_of(result) is not None
        self.descriptor.clear()
        self.descriptor.addItems(shown.descriptors if shown else [])
        self.descriptor.setCurrentText(shown.chosen if shown else "")
        self._choice.setVisible(self.descriptor.count() > 0)
        self.limits.setVisible(isinstance(result, Analysis))
        if isinstance(result, Analysis):
            self.limits.show_result(result)
        self.save_button.setEnabled(is_ours)
        self.draw_button.setEnabled(is_ours)
        nothing = "Run an analysis, or select a layer of a result."
        self.findings.setText(inspection.findings(shown) if shown else nothing)

    def _plot(self, curves: Any) -> None:
        self.curves = curves
        self.plot.figure.clear()
        if curves is not None:
            plots.draw_curves(self.plot.figure, curves)
            if notes := curves.regions.notes:
                self.status.show_message(" ".join(notes))
        self.curves_button.setEnabled(curves is not None)
        self.plot.draw_idle()

    def _layers_changed(self, event: Any = None) -> None:
        before = self._recordings
        chosen = before[self.recording.currentIndex()] if before else None
        self._recordings = self.scene.recordings()
        new = [layer for layer in self._recordings if layer not in before]
        chosen = new[-1] if new else chosen
        self.recording.clear()
        self.recording.addItems([layer.name for layer in self._recordings])
        if chosen in self._recordings:
            self.recording.setCurrentIndex(self._recordings.index(chosen))
        for gone in [shown for shown in self._runs if not self.scene.layers_of(shown)]:
            self.tasks.afterwards(self._runs.pop(gone)[1].close)
        if self.shown is not None and not self.scene.layers_of(self.shown):
            self._show(None)

    def _selected(self, event: Any = None) -> None:
        layer = self.scene.viewer.layers.selection.active
        shown = None if layer is None else layer.metadata.get(SHOWN)
        if shown is not None and shown is not self.shown:
            self._show(shown)

    def _call(self, function: Callable[[], object]) -> None:
        self._guarded(function)()

    def _timer(self, action: Callable[[], object]) -> QTimer:
        timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        timer.timeout.connect(self._guarded(action))
        return timer

    def _guarded(self, action: Callable[[], object]) -> Callable[[], None]:
        """Return `action` with its errors shown in the panel."""

        def call() -> None:
            try:
                action()
            except Exception as error:
                self.status.show_error(message_of(error))

        return call
