"""Histories in the Universal File Format, which programs for vibration testing read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NODES, _FUNCTION = 15, 58
_TIME_RESPONSE, _TIME = 1, 17
_QUANTITIES = {"displacement": (8, ""), "velocity": (11, "/s"), "acceleration": (12, "/s^2")}
"""The format's number for each, and what follows the length in its unit."""


def write(
    path: Path, sensors: Iterable[Any], centres: NDArray[Any], times: NDArray[Any], unit: str
) -> None:
    """Write the (P, 2) `centres` as nodes, and each sensor's histories along X and Y."""
    import pyuff

    # A file that names no system of units is in SI, and its Y points up.
    unit, factors = ("m", (1e-3, -1e-3)) if unit == "mm" else ("pixels", (1, -1))
    x, y = (centres * factors).T
    nodes = np.arange(1, len(x) + 1)
    sets: list[dict[str, Any]] = [{"type": _NODES, "node_nums": nodes, "x": x, "y": y, "z": 0 * x}]
    for node, sensor in enumerate(sensors, 1):
        # The format's fields are ASCII, and of fixed widths.
        name = sensor.name.encode("unicode_escape").decode()
        for quantity, (kind, per) in _QUANTITIES.items():
            for direction, values in enumerate((getattr(sensor, quantity) * factors).T, 1):
                dataset = {
                    "type": _FUNCTION,
                    "id1": f"{name:.60} {quantity} {'XY'[direction - 1]}",
                    "func_type": _TIME_RESPONSE,
                    "func_id": len(sets),
                    "rsp_ent_name": name[:10],
                    "rsp_node": node,
                    "rsp_dir": direction,
                    "ref_node": 0,
                    "ref_dir": 0,
                    "abscissa_spacing": 1,
                    "abscissa_spec_data_type": _TIME,
                    "abscissa_axis_lab": "time",
                    "abscissa_axis_units_lab": "s",
                    "ordinate_spec_data_type": kind,
                    "ordinate_len_unit_exp": 1,
                    "ordinate_axis_lab": quantity,
                    "ordinate_axis_units_lab": unit + per,
                    "orddenom_spec_data_type": 0,
                    "x": times,
                    "data": values,
                }
                sets.append(dataset)
    pyuff.UFF(str(path)).write_sets(sets, mode="overwrite")
