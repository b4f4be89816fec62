"""The parts of the panel that know nothing of the viewer."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from kinestack.napari import plots
from kinestack.speckle.classes.analysis import Analysis

_STEPS = 1000


def button(text: str, action: Callable[[], object]) -> QPushButton:
    """Return a button that calls `action`."""
    made = QPushButton(text)
    made.clicked.connect(lambda: action())
    return made


def paragraph(text: str = "") -> QLabel:
    """Return a label that wraps, can be copied, and takes no file's name for markup."""
    label = QLabel(text, wordWrap=True)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setAlignment(Qt.AlignmentFlag.AlignTop)
    return label


def row(*parts: QWidget | str) -> QWidget:
    """Return the parts side by side. A text is a label, and the part after it takes the room."""
    made = QWidget()
    layout = QHBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    for before, part in zip((None, *parts), parts, strict=False):
        layout.addWidget(QLabel(part) if isinstance(part, str) else part, isinstance(before, str))
    return made


def column(*parts: QWidget) -> QWidget:
    """Return the parts one under the other. The last takes the room."""
    made = QWidget()
    layout = QVBoxLayout(made)
    layout.setContentsMargins(4, 4, 4, 4)
    for part in parts:
        layout.addWidget(part, part is parts[-1])
    return made


def scrolling(inner: QWidget) -> QScrollArea:
    """Return an area in which `inner` scrolls."""
    area = QScrollArea(widgetResizable=True)
    area.setWidget(inner)
    return area


def canvas() -> QWidget:
    """Return a widget with an empty `figure` of Matplotlib."""
    from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
    from matplotlib.figure import Figure

    made: QWidget = FigureCanvasQTAgg(Figure((3.6, 2.2), layout="constrained"))  # type: ignore[no-untyped-call]
    made.setMinimumHeight(220)
    return made


class StatusBar(QWidget):  # type: ignore[misc]
    """The progress of the work with a button that cancels it, or else the last message."""

    def __init__(self, cancel: Callable[[], object]) -> None:
        super().__init__()
        self.bar, self.message = QProgressBar(), paragraph()
        self.stage, self.cancel = QLabel(), button("Cancel", cancel)
        self._busy = row(self.stage, self.bar, self.cancel)
        # Otherwise the tabs would jump at each step of a limit.
        (policy := self._busy.sizePolicy()).setRetainSizeWhenHidden(True)
        self._busy.setSizePolicy(policy)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 0, 4, 0)
        layout.addWidget(self.message)
        layout.addWidget(self._busy)
        self.show_idle()
        self.show_message("")

    def show_progress(self, stage: str, done: int, total: int) -> None:
        self._busy.show()
        self.stage.setText(stage)
        self.bar.setRange(0, _STEPS * bool(total))
        self.bar.setValue(_STEPS * done // max(total, 1))

    def show_idle(self) -> None:
        self._busy.hide()

    def show_error(self, message: str) -> None:
        self.show_message(message)
        self.message.setStyleSheet("background: #8c1d18; color: white; padding: 6px")

    def show_message(self, message: str) -> None:
        self.message.setStyleSheet("")
        self.message.setText(message)
        self.message.setVisible(bool(message))


class ClassLimits(QWidget):  # type: ignore[misc]
    """The components' shares of the variance, with two limits that can be dragged or typed."""

    moved = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.canvas = canvas()
        self.boxes = QSpinBox(keyboardTracking=False), QSpinBox(keyboardTracking=False)
        self.limits = 0, 0
        self._result: Analysis | None = None
        self._held: int | None = None
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.canvas)
        layout.addWidget(row("P1 ends at", self.boxes[0], "P2 ends at", self.boxes[1]))
        self.canvas.setToolTip("Drag a line to move that limit.")
        self.canvas.mpl_connect("button_press_event", self._press)
        self.canvas.mpl_connect("motion_notify_event", self._drag)
        self.canvas.mpl_connect("button_release_event", self._release)
        for number, box in enumerate(self.boxes):
            box.valueChanged.connect(lambda rank, number=number: self._move(number, rank + 0.5))

    def show_result(self, result: Analysis) -> None:
        """Show the components and the limits of an analysis, unless a limit is being dragged."""
        self._result = result
        if self._held is None:
            self._show((result.classes["P1"].stop, result.classes["P2"].stop))

    def _show(self, limits: tuple[int, int]) -> None:
        assert self._result is not None
        self.limits = limits
        for box, limit in zip(self.boxes, limits, strict=True):
            box.blockSignals(True)
            box.setRange(0, max(self._result.pca.component_count, limit))
            box.setValue(limit)
            box.blockSignals(False)
        plots.draw_classes(self.canvas.figure, self._result, limits)
        self.canvas.draw_idle()

    def _move(self, number: int, place: float) -> None:
        before = self.limits
        self._show(plots.dragged(before, number, place, self.boxes[number].maximum()))
        if self.limits != before:
            self.moved.emit()

    def _press(self, event: Any) -> None:
        if event.xdata is not None:
            self._held = plots.nearest_limit(self.limits, event.xdata)
            self._drag(event)

    def _drag(self, event: Any) -> None:
        if self._held is not None and event.xdata is not None:
            self._move(self._held, event.xdata)

    def _release(self, event: Any) -> None:
        self._held = None
