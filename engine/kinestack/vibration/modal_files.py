"""Modes in the Universal File Format, which programs for modal testing read."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from kinestack.errors import InputError
from kinestack.files import atomic
from kinestack.vibration.analysis import Vibration
from kinestack.vibration.cells import CELL

_NODES, _DATA_AT_NODES = 15, 55
_COMPLEX_MODE, _RESPONSE = 3, 5
_TRANSLATIONS, _DISPLACEMENT = 2, 8


def write_modes(
    result: Vibration,
    path: str | Path,
    pixel_size: tuple[float, float] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write the modes and the named shapes in the Universal File Format (UFF).

    A dataset 15 holds a node at the centre of each cell with texture. X points right and Y up,
    from the region's top left corner. Each mode is a dataset 55 with its complex eigenvalue, and
    each named shape is a dataset 55 of a frequency response. The channels of a motion signal are
    nodes along X, which move along Y.

    Parameters
    ----------
    result
        A result of `analyze` with at least one mode or named shape.
    path
        The file to write.
    pixel_size : (height, width), optional
        A pixel's size on the object in metres, which are then the file's unit. Without it,
        lengths are in pixels.
    overwrite
        Whether to replace an existing file.

    Examples
    --------
    >>> import pathlib, tempfile, numpy as np, kinestack as ks
    >>> signal = np.sin(2 * np.pi * 31.3 * np.arange(200) / 250).astype(np.float32)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "modes.uff")
    ...     ks.vibration.write_modes(ks.vibration.analyze(signal, fps=250), path)
    ...     path.read_text().split()[:2]
    ['-1', '15']

    References
    ----------
    - Structural Dynamics Research Laboratory, University of Cincinnati, "Universal File Formats for
      Modal Analysis Testing", datasets 15 and 55. The file is written with pyuff.
    """
    import pyuff

    result = result.to_host()
    if not (every := result.modes + result.shapes):
        raise InputError("the result has no mode to write; name a frequency with at= (--at)")
    height, width = pixel_size or (1.0, 1.0)
    unit = "m" if pixel_size else "pixels"
    if result.frame.size:
        rows, columns = np.nonzero(np.any([mode.motion.any(axis=2) for mode in every], axis=0))
        x, y = (columns + 0.5) * CELL * width, -(rows + 0.5) * CELL * height
        motions = [(mode.motion[rows, columns] * (width, -height)).T for mode in every]
    else:
        x, unit = np.arange(result.displacement.shape[1], dtype=float), "the signals' unit"
        y, motions = 0 * x, [np.stack([0 * mode.motion, mode.motion]) for mode in every]

    nodes = np.arange(1, len(x) + 1)
    sets: list[dict[str, Any]] = [{"type": _NODES, "node_nums": nodes, "x": x, "y": y, "z": 0 * x}]
    for number, (mode, (right, up)) in enumerate(zip(every, motions, strict=True), 1):
        dataset = {
            "type": _DATA_AT_NODES,
            "id1": f"{mode.frequency:.6g} Hz, in {unit}",
            "id2": ", ".join(f"likely {name}" for name in mode.flags) or "NONE",
            "data_ch": _TRANSLATIONS,
            "spec_data_type": _DISPLACEMENT,
            "load_case": 1,
            "node_nums": nodes,
            "r1": right,
            "r2": up,
            "r3": 0 * up,
        }
        if number > len(result.modes):
            dataset |= {"analysis_type": _RESPONSE, "freq_step_n": number, "freq": mode.frequency}
        else:
            ratio = mode.damping or 0
            root = 2 * math.pi * mode.frequency * complex(-ratio, math.sqrt(1 - ratio**2))
            dataset |= {"analysis_type": _COMPLEX_MODE, "mode_n": number, "eig": root}
            dataset["id3"] = "NONE" if mode.damping else "The damping is unresolved, and given as 0"
        sets.append(dataset)
    with atomic(path, overwrite) as temporary:
        pyuff.UFF(str(temporary)).write_sets(sets, mode="overwrite")
