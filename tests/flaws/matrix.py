"""Every analysis against every flaw. ``python -m tests.flaws.matrix`` rewrites the table.

A row films one scene of known truth. Each of its cells must give that truth within the row's
tolerance, or else a refusal or a "not resolved" that names the flaw.
"""

import functools
import pkgutil
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np

import kinestack as ks

PAGE = Path(__file__).parents[2] / "docs" / "flaws.md"


@dataclass(frozen=True)
class Flaw:
    label: str
    causes: tuple[str, ...]
    """A refusal must use one of these words."""
    options: Callable[[np.ndarray], dict]
    """The camera's options for a scene."""


def _on_one_side(light):
    rows, columns = np.indices(light.shape[1:]) / np.array(light.shape[1:])[:, None, None]
    return 1 / (1 + np.exp(30 * (0.7 - columns - rows / 2)))


def _share(light, share):
    return max(1, round(share * len(light)))


FLAWS = {
    "none": Flaw("None", (), lambda light: {}),
    "noise": Flaw(
        "Shot and read noise: 4 electrons to a level, 2 levels",
        ("noise",),
        lambda light: {"electrons": 4, "read_noise": 2},
    ),
    "black_level": Flaw(
        "A black level of 8 that the file does not state",
        ("black level",),
        lambda light: {"black_level": 8},
    ),
    "dim": Flaw(
        "Dim light: a mean of 8 levels",
        ("noise", "dark", "dim", "light"),
        lambda light: {"brightness": 8 / light.mean()},
    ),
    "saturation": Flaw(
        "Saturation of 10% of the samples",
        ("saturat",),
        lambda light: {"brightness": 255 / np.quantile(light, 0.9)},
    ),
    "stuck": Flaw("Six stuck pixels, 12 bits", ("stuck",), lambda light: {"stuck": 6, "bits": 12}),
    "stamp": Flaw("A stamp, 16 bits", ("stamp",), lambda light: {"stamp": True, "bits": 16}),
    "mosaic": Flaw("A colour sensor's raw mosaic", ("mosaic",), lambda light: {"mosaic": True}),
    "lost": Flaw("3% of the samples NaN", ("nan",), lambda light: {"lost": 0.03}),
    "black": Flaw("A black frame", ("black", "blank"), lambda light: {"black": 1}),
    "torn": Flaw("A torn frame", ("torn",), lambda light: {"torn": 1}),
    "repeated": Flaw(
        "10% of the frames lost to a repeat",
        ("repeat",),
        lambda light: {"repeated": _share(light, 0.1)},
    ),
    "inserted": Flaw(
        "20% of the frames stored twice",
        ("repeat",),
        lambda light: {"inserted": _share(light, 0.2)},
    ),
    "dropped": Flaw(
        "5% of the frames dropped, with timestamps",
        ("drop",),
        lambda light: {"dropped": _share(light, 0.05)},
    ),
    "flicker": Flaw("Flicker of 5%", ("flicker",), lambda light: {"flicker": 0.05}),
    "lamp": Flaw(
        "The same on part of the scene",
        ("flicker",),
        lambda light: {"flicker": 0.05 * _on_one_side(light)},
    ),
    "drift": Flaw("Gain that drifts by 20%", ("gain", "brightness"), lambda light: {"drift": -0.2}),
    "shake": Flaw("Shake of 0.3 pixels", ("shake", "camera", "jump"), lambda light: {"shake": 0.3}),
    "lossy": Flaw("H.264 at quality 18", ("lossy", "codec"), lambda light: {"crf": 18}),
}


class NotResolved(Exception):
    """A row raises this with the result's own words, where that gives no value."""


@dataclass(frozen=True)
class Row:
    name: str
    """The column's heading."""
    meaning: str
    """The scene, and what is measured in it."""
    scene: Callable[[], np.ndarray]
    """Gives the light in grey levels, which an 8-bit camera hardly clips."""
    error: Callable[[ks.Stack, ks.simulate.Film], float]
    """Runs the analysis with its defaults, and gives the relative error against the truth."""
    tolerance: float
    fps: float = 1.0
    camera: dict = field(default_factory=dict)
    """Options of the camera that a flaw does not set."""


@functools.cache
def rows():
    """The `ROWS` of every module in the folder `rows`."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / "rows")])]
    return {row.name: row for n in names for row in import_module(f"tests.flaws.rows.{n}").ROWS}


@functools.cache
def _light(name):
    return np.asarray(rows()[name].scene(), np.float32)


def outcome(name, flaw, seed=0):
    """Returns the cell's relative error, or "refused" or "not resolved" if the cause is named."""
    row, light, flaw = rows()[name], _light(name), FLAWS[flaw]
    film = ks.simulate.camera(light, **row.camera | flaw.options(light), seed=seed)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ks.RecordingWarning)
            error = float(row.error(film.stack(row.fps), film))
    except (ks.InputError, NotResolved) as refusal:
        assert any(cause in str(refusal).lower() for cause in flaw.causes), refusal
        return "refused" if isinstance(refusal, ks.InputError) else "not resolved"
    assert abs(error) <= row.tolerance, f"off by {error:+.1%}; {row.tolerance:.0%} is allowed"
    return error


def table():
    lines = [["Flaw", *rows()], ["---"] * (len(rows()) + 1)]
    for key, flaw in FLAWS.items():
        cells = (outcome(name, key) for name in rows())
        lines.append([flaw.label, *(c if isinstance(c, str) else f"{abs(c):.0%}" for c in cells)])
    legend = [["Column", "Scene and measure", "Tolerance"], ["---"] * 3]
    legend += [[row.name, row.meaning, f"{row.tolerance:.0%}"] for row in rows().values()]
    tables = ("\n".join(f"| {' | '.join(line)} |" for line in part) for part in (lines, legend))
    return "\n\n".join(tables)


if __name__ == "__main__":
    # The rows raise the exception of the imported module, not that of this script.
    text = import_module(__spec__.name).table()
    marked = re.compile(r"(?<=<!-- matrix -->\n).*(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda _: f"{text}\n", PAGE.read_text("utf-8")), "utf-8")
