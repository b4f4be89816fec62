"""Line plots at the width of a journal page, drawn without touching pyplot's global state.

Matplotlib is imported by the first drawing, so that a mistake in a command is told without it.
"""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kinestack.report import style
from kinestack.report.page import DPI, VECTOR

if TYPE_CHECKING:
    from matplotlib import figure

BLUE, ORANGE, GREEN, RED, INK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#222222"

_COLOURS = BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", INK
_WIDTH = 7.3
_MARGINS = {"left": 0.68, "right": 0.14, "bottom": 0.45, "top": 0.24}
_BETWEEN = 0.72
_MOST_PIXELS = 1024
_STYLE = {
    "axes.titley": 1.0,
    "image.interpolation_stage": "data",
    "axes.formatter.limits": (-3, 6),
    "font.size": 7.5,
    "axes.linewidth": 0.6,
    "lines.linewidth": 0.9,
    "legend.frameon": False,
}
_AS_TEXT = {"svg.fonttype": "none", "svg.hashsalt": "kinestack", "pdf.fonttype": 42}
"""Text that an editor can change, in the kind of font that journals accept."""
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_settings = threading.RLock()


@dataclass
class Plot:
    """Axes side by side; `image` is set on leaving the block that drew on them."""

    axes: list[Any]
    image: Image.Image


@contextmanager
def plot(*widths: float, height: float = 2.7, **placing: float) -> Iterator[Plot]:
    """Axes whose widths are in these proportions. The user's Matplotlib settings do not apply.

    `placing` overrides the margins, in the terms of Matplotlib's ``GridSpec``.
    """
    from matplotlib import figure
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    with settings():
        sheet = figure.Figure((_WIDTH, height), DPI)
        room = _WIDTH - _MARGINS["left"] - _MARGINS["right"] - _BETWEEN * (len(widths) - 1)
        layout = {
            "left": _MARGINS["left"] / _WIDTH,
            "right": 1 - _MARGINS["right"] / _WIDTH,
            "bottom": _MARGINS["bottom"] / height,
            "top": 1 - _MARGINS["top"] / height,
            "wspace": _BETWEEN * len(widths) / room,
            **placing,
        }
        axes = sheet.subplots(
            1, len(widths), width_ratios=widths, gridspec_kw=layout, squeeze=False
        )
        drawn = Plot(list(axes[0]), Image.Image())
        yield drawn
        canvas: Any = FigureCanvasAgg(sheet)
        canvas.draw()
        pixels = canvas.buffer_rgba()
        drawn.image = Image.frombytes("RGB", pixels.shape[1::-1], pixels, "raw", "RGBX")
        if kind := style.current().vector:
            drawn.image.info[VECTOR] = encoded(sheet, kind)


@contextmanager
def settings() -> Iterator[None]:
    """Matplotlib's defaults with the reports' style, for one thread at a time."""
    import matplotlib

    defaults: Any = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    with _settings, matplotlib.rc_context(defaults | _STYLE | _AS_TEXT):
        yield


def encoded(sheet: "figure.Figure", kind: str, **options: Any) -> bytes:
    """A figure as SVG or PDF, the same on each run. Call it under `settings`."""
    file = io.BytesIO()
    undated = {"Date" if kind == "svg" else "CreationDate": None}
    sheet.savefig(file, format=kind, metadata=undated, **options)
    return file.getvalue()


def show(axes: Any, image: NDArray[Any], title: str, **style: Any) -> None:
    """Draw a picture in its own pixels, with no ticks."""
    rows, columns = image.shape[:2]
    step = -(-max(rows, columns) // _MOST_PIXELS)
    axes.imshow(image[::step, ::step], extent=(-0.5, columns - 0.5, rows - 0.5, -0.5), **style)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, parse_math=False)


def height_for(image: NDArray[Any], width: float) -> float:
    """The height of a plot in which an image is `width` inches wide, within reason."""
    return 0.3 + float(np.clip(width * image.shape[0] / image.shape[1], 0.9, 3.2))


def colour_map(name: str) -> Any:
    import matplotlib

    return matplotlib.colormaps[name]


def colours(count: int) -> list[Any]:
    """Return so many colours for lines that must be told apart."""
    if count <= len(_COLOURS):
        return list(_COLOURS[:count])
    return list(colour_map("turbo")(np.linspace(0.05, 0.95, count)))


def logarithmic(axes: Any, which: str, low: float, high: float) -> None:
    """Give the x or y axis a log scale. Its labels are plain text, which draws far faster."""
    from matplotlib import ticker

    axes.set(**{f"{which}scale": "log", f"{which}lim": (low, high)})
    axis = getattr(axes, f"{which}axis")
    steps = (1, 2, 5) if high < 1000 * low else (1,)
    axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=8))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.FuncFormatter(_power))


def _power(value: float, position: int) -> str:
    if 1e-3 <= value < 1e5:
        return f"{value:g}"
    exponent = int(np.floor(np.log10(value) + 1e-9))
    factor = round(value / 10.0**exponent)
    return f"{'' if factor == 1 else f'{factor}·'}10{str(exponent).translate(_SUPERSCRIPTS)}"
