"""The form of a verb's options, made from its declaration."""

import html
from collections.abc import Callable
from typing import Any

from qtpy.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLabel, QLineEdit, QWidget

from kinestack.napari import options
from kinestack.verbs import Option, Verb
from kinestack.verbs.values import Choice, Flag


class Form(QWidget):  # type: ignore[misc]
    """A field for each option, under the name that the command and its errors give it."""

    def __init__(self, verb: Verb) -> None:
        super().__init__()
        self.fields: dict[str, QWidget] = {}
        self._readers: dict[str, Callable[[], Any]] = {}
        rows = QFormLayout(self)
        for heading, group in options.fields(verb).items():
            rows.addRow(QLabel(f"<b>{heading}</b>"))
            for option in group:
                field, self._readers[option.name] = _field(option)
                label = QLabel(option.flags[0].partition("/")[0])
                for widget in (label, field):
                    widget.setToolTip(f"<p>{html.escape(option.help)}</p>")
                rows.addRow(label, field)
                self.fields[option.name] = field

    def texts(self) -> dict[str, Any]:
        """Return what the fields hold, by the options' names."""
        return {name: read() for name, read in self._readers.items()}


def _field(option: Option[Any]) -> tuple[QWidget, Callable[[], Any]]:
    """Return the widget for an option, and the function that reads it."""
    if isinstance(option.kind, Flag):
        box = QCheckBox(checked=bool(option.default))
        return box, box.isChecked
    if isinstance(option.kind, Choice):
        choice = QComboBox()
        choice.addItems(list(dict.fromkeys([option.shown_default, *option.kind.names])))
        return choice, choice.currentText
    line = QLineEdit(placeholderText=option.shown_default or option.metavar)
    return line, line.text
