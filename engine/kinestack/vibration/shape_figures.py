"""Pictures of the shapes of modes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import Panel, plots
from kinestack.report.page import Figure
from kinestack.report.panels import robust_limits, strip
from kinestack.vibration.cells import CELL
from kinestack.vibration.modes import Mode

_IN_A_ROW = 2
_SIDE = 1000
_ANIMATED_SIDE = 520
_STEPS = 12
_SWING = 0.02
"""The largest animated motion, as a share of the picture's longer side."""


def figures(frame: NDArray[Any], modes: Sequence[Mode], name: str) -> list[str | Figure]:
    """Return the shapes over a frame and their animation, or as curves if there is no frame."""
    if not frame.size:
        return [_curves(modes, name)]
    low, high = robust_limits(frame) or (0, 1)
    grey = ((frame.astype(np.float32) - low) / (high - low)).clip(0, 1)
    items: list[str | Figure] = [
        "Hue is the phase in degrees, so parts of opposite hue move in opposition. Brightness is "
        "the amplitude, up to the value in each title. Parts with no texture stay grey."
    ]
    numbered = list(enumerate(modes, 1))
    for row, first in enumerate(range(0, len(numbered), _IN_A_ROW), 1):
        in_row = numbered[first : first + _IN_A_ROW]
        image = strip([_overlay(grey, *mode) for mode in in_row], "hsv", side=_SIDE)
        items.append(Figure(f"{name}-{row}", image, "Motion along each shape's main direction."))
    side = _ANIMATED_SIDE * 3 // 2 if len(numbered) < 3 else _ANIMATED_SIDE
    stride = -(-max(grey.shape) // (2 * _ANIMATED_SIDE))
    swings = _swings(grey, numbered[:4], stride)
    sheets = [strip(panels, "gray", side=side, step=stride) for panels in swings]
    caption = "The first shapes, exaggerated and slowed to one cycle a second."
    return [
        *items,
        Figure(
            "animation" if name == "shapes" else f"{name}-animation", sheets[0], caption, sheets[1:]
        ),
    ]


def _reach(mode: Mode) -> float:
    """An amplitude that stands for the largest, which a few noisy cells do not set."""
    sizes = np.linalg.norm(mode.motion, axis=2)
    return float(min(np.percentile(sizes[sizes > 0], 98), 4 * mode.amplitude))


def _overlay(grey: NDArray[Any], number: int, mode: Mode) -> Panel:
    from matplotlib.colors import hsv_to_rgb

    shape, reach = mode.shape, _reach(mode)
    strength = (np.abs(shape) / reach).clip(max=1)[..., None]
    hue = (np.angle(shape) / (2 * np.pi) + 0.5).clip(0, 1)
    colour = hsv_to_rgb(np.stack([hue, np.ones_like(hue), np.ones_like(hue)], axis=2))
    picture = 0.35 * grey[..., None] * (1 - strength) + strength * colour * (
        0.75 + 0.25 * grey[..., None]
    )
    title = f"{number}: {mode.frequency:.5g} Hz, up to {reach:.2g} px"
    return Panel(title, np.rint(255 * picture).astype(np.uint8), limits=(-180, 180))


def _swings(
    grey: NDArray[Any], modes: Sequence[tuple[int, Mode]], stride: int
) -> list[list[Panel]]:
    """For each step of a cycle, the frame bent by each mode."""
    from scipy import ndimage

    places = np.indices(grey.shape, np.float32)[:, ::stride, ::stride]
    steps: list[list[Panel]] = [[] for _ in range(_STEPS)]
    for number, mode in modes:
        # A bent picture needs motion around the texture too, so that is spread outwards.
        known = ndimage.gaussian_filter(1.0 * mode.motion.any(axis=2), 1.2) + 0.02
        gain = _SWING * max(grey.shape) / _reach(mode)
        spread = (ndimage.gaussian_filter(mode.motion[..., i], 1.2) / known for i in (1, 0))
        cells = (places + 0.5) / CELL - 0.5
        field = gain * np.stack(
            [ndimage.map_coordinates(s, cells, order=1, mode="nearest") for s in spread]
        )
        for index, panels in enumerate(steps):
            moved = places - (field * np.exp(2j * np.pi * index / _STEPS)).real
            picture = ndimage.map_coordinates(grey, moved, order=1, mode="nearest")
            title = f"{number}: {mode.frequency:.4g} Hz, ×{gain:.0f}"
            panels.append(Panel(title, picture, limits=(0, 1), bar=False))
    return steps


def _curves(modes: Sequence[Mode], name: str) -> Figure:
    with plots.plot(1, height=2.2) as drawn:
        axes = drawn.axes[0]
        for number, mode in enumerate(modes, 1):
            values = mode.shape.real / np.abs(mode.shape).max()
            label = f"{number}: {mode.frequency:.4g} Hz"
            axes.plot(np.arange(len(values)), values, "o-", markersize=2.5, label=label)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.set(xlabel="channel", ylabel="share of the largest motion")
        axes.legend(
            loc="lower right",
            bbox_to_anchor=(1, 0.98),
            ncols=8,
            borderaxespad=0,
            columnspacing=1,
            handlelength=1,
        )
    return Figure(name, drawn.image, "The real part of each shape.")
