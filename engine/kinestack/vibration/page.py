"""The report of a vibration analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.report.panels import robust_limits, strip
from kinestack.verbs import Summary
from kinestack.vibration import spectrum_figure
from kinestack.vibration.analysis import Vibration
from kinestack.vibration.cells import CELL
from kinestack.vibration.modes import Mode

_IN_A_ROW = 2
_SIDE = 1000
_ANIMATED_SIDE = 520
_STEPS = 12
_SWING = 0.02
"""The largest animated motion, as a share of the picture's longer side."""


def measure(result: Vibration) -> Summary:
    frames, (height, width) = len(result.displacement), result.frame.shape
    facts = {"frames": f"{frames} of {height}×{width}, so a bin is {cell(result.resolution)} Hz"}
    facts |= spectrum_figure.rate_facts(result.fps, result.fps_source)
    for number, mode in enumerate(result.modes[:3], 1):
        damping = "unresolved" if mode.damping is None else f"{mode.damping:.2g}"
        doubts = "".join(f"; likely {name} ({why})" for name, why in mode.flags.items())
        facts[f"mode {number}"] = (
            f"{mode.frequency:.5g} Hz, {mode.amplitude:.2g} px, damping {damping}{doubts}"
        )
    names = "frequency", "damping", "damping_method", "amplitude", "ratio", "flags"
    modes = [{name: getattr(mode, name) for name in names} for mode in result.modes]
    values = {"fps": result.fps, "fps_source": result.fps_source}
    values |= {name: modes[0][name] if modes else None for name in names[:4]}
    return Summary(facts, values | {"modes": modes}, result.notes, title="Vibration analysis")


def draw(result: Vibration) -> list[Section]:
    marks = [
        spectrum_figure.Mark(mode.frequency, str(number), bool(mode.flags))
        for number, mode in enumerate(result.modes, 1)
    ]
    caption = (
        "The mean power of the local phase, under a Hann window. Peaks are numbered by their ratio "
        "to the running median; grey ones are probably not modes."
    )
    curve = spectrum_figure.figure(result, marks, caption, unit="power (rad²/Hz)")
    sections = [Section("Spectrum", [curve, _table(result), spectrum_figure.table(result)])]
    if result.modes:
        sections.append(Section("Mode shapes", _shapes(result)))
    sections.append(Section("Displacement", _displacement(result)))
    return sections


def _table(result: Vibration) -> Table:
    columns = ["mode", "frequency (Hz)", "ratio", "amplitude (px)", "direction (°)", "damping"]
    columns += ["its error", "from", "likely to be"]
    rows = [
        (
            *(number, mode.frequency, mode.ratio, mode.amplitude, round(mode.direction)),
            *(mode.damping, mode.damping_error, mode.damping_method),
            "; ".join(f"{name} ({why})" for name, why in mode.flags.items()) or None,
        )
        for number, mode in enumerate(result.modes, 1)
    ]
    caption = (
        "The ratio is the peak's power over the running median. The amplitude is the root mean "
        "square over the texture, and the direction runs from right to down. Damping is a share of "
        "critical damping. It is unresolved where the line is narrower than two bins and shows no "
        "clean decay: a longer record may resolve it."
    )
    return Table("modes", columns, rows, caption)


def _shapes(result: Vibration) -> list[str | Figure]:
    low, high = robust_limits(result.frame) or (0, 1)
    grey = ((result.frame.astype(np.float32) - low) / (high - low)).clip(0, 1)
    items: list[str | Figure] = [
        "Hue is the phase in degrees, so parts of opposite hue move in opposition. Brightness is "
        "the amplitude, up to the value in each title. Parts with no texture stay grey."
    ]
    numbered = list(enumerate(result.modes, 1))
    for row, first in enumerate(range(0, len(numbered), _IN_A_ROW), 1):
        modes = numbered[first : first + _IN_A_ROW]
        image = strip([_overlay(grey, *mode) for mode in modes], "hsv", side=_SIDE)
        items.append(Figure(f"shapes-{row}", image, "Motion along each mode's main direction."))
    side = _ANIMATED_SIDE * 3 // 2 if len(numbered) < 3 else _ANIMATED_SIDE
    stride = -(-max(grey.shape) // (2 * _ANIMATED_SIDE))
    swings = _swings(grey, numbered[:4], stride)
    sheets = [strip(panels, "gray", side=side, step=stride) for panels in swings]
    caption = "The first modes, exaggerated and slowed to one cycle a second."
    return [*items, Figure("animation", sheets[0], caption, sheets[1:])]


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


def _displacement(result: Vibration) -> list[Figure | Table]:
    times = np.arange(len(result.displacement)) / result.fps
    with plots.plot(1, height=2.2) as drawn:
        axes = drawn.axes[0]
        styles = ("right", plots.BLUE), ("down", plots.ORANGE)
        for series, (name, colour) in zip(result.displacement.T, styles, strict=True):
            axes.plot(times, series, color=colour, linewidth=0.6, label=name)
        axes.set(xlabel="time (s)", ylabel="displacement (px)", xlim=(0, times[-1]))
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, borderaxespad=0)
    caption = (
        "The mean motion of all that was analysed, weighted by texture. Parts that stand still or "
        "move in opposition lessen it; select one part with --roi."
    )
    rows = np.column_stack([times, result.displacement]).tolist()
    table = Table(
        "displacement",
        ("time (s)", "right (px)", "down (px)"),
        rows,
        "The displacement in each frame",
        True,
    )
    return [Figure("displacement", drawn.image, caption), table]
