"""Each kind of result as an xarray Dataset, with named axes and units.

A variable that has the name of its one axis becomes that axis's coordinate.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kinestack.app.notebook.views import required
from kinestack.report import arrays
from kinestack.results import Result
from kinestack.speckle.descriptors.meanings import UNITS


class Variable(NamedTuple):
    axes: str
    """Their names, between spaces."""
    values: Any
    """None leaves the variable out."""
    unit: str = ""


Variables = dict[str, Variable]
_GREY, _FLOW, _RATE = "grey levels", "pixels per frame", "per frame"
_PERFUSION_UNITS = {"correlation_time": "s"}
_DIRECTIONS = {"direction": Variable("direction", ["right", "down"])}


def dataset(result: Result) -> Any:
    """Return the result's arrays, with its parameters as attributes that netCDF can hold."""
    xarray, result = required("xarray"), result.to_host()
    variables: Callable[[Any], Variables] = _KINDS.get(result.kind, _unnamed)
    found = {
        name: (axes.split(), np.asarray(values), {"units": unit} if unit else {})
        for name, (axes, values, unit) in variables(result).items()
        if values is not None
    }
    origin = {name: getattr(result, name) for name in ("kind", "source", "device", "version")}
    attributes = origin | {"parameters": json.dumps(result.parameters)}
    data = xarray.Dataset(found, attrs=attributes | ({"fps": result.fps} if result.fps else {}))
    sizes = result.parameters.get("pixel_size_um")
    for axis, size in zip("yx", sizes or (1, 1), strict=True):
        if axis in data.dims and axis not in data.coords:
            places = np.arange(data.sizes[axis]) * size
            data.coords[axis] = axis, places, {"units": "µm" if sizes else "pixels"}
    return data


def _unnamed(result: Result) -> Variables:
    """A model or a pyramid, whose arrays share no axes."""
    return {
        name: Variable(" ".join(f"{name}_{k}".replace(" ", "_") for k in range(part.ndim)), part)
        for name, part in arrays.parts(result)
        if getattr(part, "ndim", 0)
    }


def _fields(**declared: str | tuple[str, str]) -> Callable[[Any], Variables]:
    """Return the function for fields that keep their names, given each one's axes and unit."""

    def variables(result: Any) -> Variables:
        pairs = {name: (d, "") if isinstance(d, str) else d for name, d in declared.items()}
        return {n: Variable(axes, getattr(result, n), unit) for n, (axes, unit) in pairs.items()}

    return variables


def _each(
    found: Mapping[str, Any], axes: str, units: Mapping[str, str], tag: str = ""
) -> Variables:
    return {name + tag: Variable(axes, each, units.get(name, "")) for name, each in found.items()}


def _time(result: Any) -> Variables:
    return {
        "time": Variable("time", result.times, "s" if result.fps else "frames"),
        "region": Variable("region", result.regions.names),
        "mask": Variable("y x", result.mask),
    }


def _sequences(result: Any) -> Variables:
    filled = {name: maps for name, maps in result.maps.items() if maps}
    found = {"sequence": Variable("sequence", list(filled))}
    for name, image in result.maps["original"].items():
        if all(name in maps for maps in filled.values()):
            images = [maps[name] for maps in filled.values()]
            found[name] = Variable("sequence y x", images, UNITS[name])
        else:
            found[name] = Variable("y x", image, UNITS[name])
    return found


def _components(model: Any) -> Variables:
    return {
        "component": Variable("component", 1 + np.arange(model.component_count)),
        "eigenvalues": Variable("component", model.eigenvalues, "grey levels²"),
        "eigenvectors": Variable("frame component", model.eigenvectors),
        "frame_means": Variable("frame", model.frame_means, _GREY),
        "mask": Variable("y x", model.mask),
    }


def _timeline(result: Any) -> Variables:
    curves = _each(result.curves, "time region", UNITS, "_curve")
    return _time(result) | _each(result.maps, "time y x", UNITS) | curves


def _perfusion(result: Any) -> Variables:
    maps = _each(result.maps, "y x", _PERFUSION_UNITS)
    curves = _each(result.curves, "time region", _PERFUSION_UNITS, "_curve")
    return (
        _time(result) | maps | curves | _each(result.levels, "region", _PERFUSION_UNITS, "_level")
    )


def _regions(result: Any) -> Variables:
    levels = result.levels.means
    found = {
        "region": Variable("region", result.names),
        "labels": Variable("y x", result.labels),
        "area": Variable("region", result.areas, result.area_unit),
    }
    for sequence, means in levels.items():
        found |= _each(means, "region", UNITS, f"_{sequence}")
    return found


def _dynamics(result: Any) -> Variables:
    time, frequency = ("s", "Hz") if result.fps else ("frames", "cycles per frame")
    return {
        "history": Variable("point frame", result.history, _GREY),
        "lag": Variable("lag", result.lags, "frames"),
        "structure": Variable("lag y x", result.structure, "grey levels²"),
        "band": Variable("band", (result.edges[1:] + result.edges[:-1]) / 2, frequency),
        "band_power": Variable("band y x", result.bands, "grey levels²"),
        "correlation_time": Variable("y x", result.correlation_time, time),
        "lower_bound": Variable("y x", result.lower_bound, time),
        "mask": Variable("y x", result.mask),
    } | _each(result.correlation, "curve_lag", {})


def _spectrum(result: Any) -> Variables:
    unit = "rad²/Hz" if np.size(getattr(result, "frame", ())) else ""
    return {
        "frequency": Variable("frequency", result.frequencies, "Hz"),
        "power": Variable("frequency", result.power, unit),
        "background": Variable("frequency", result.background, unit),
    }


def _vibration(result: Any) -> Variables:
    is_filmed, modes = bool(result.frame.size), result.modes
    unit, across = ("pixels", "direction") if is_filmed else ("", "channel")
    cells = "cell_y cell_x direction" if is_filmed else "channel"
    dampings = np.array([mode.damping for mode in modes], float)
    found = {
        "time": Variable("time", np.arange(len(result.displacement)) / result.fps, "s"),
        "displacement": Variable(f"time {across}", result.displacement, unit),
        "mode_frequency": Variable("mode", [mode.frequency for mode in modes], "Hz"),
        "mode_damping": Variable("mode", dampings),
        "mode_amplitude": Variable("mode", [mode.amplitude for mode in modes], unit),
        "mode_flags": Variable("mode", np.array([", ".join(mode.flags) for mode in modes], str)),
        "mode_motion": Variable(f"mode {cells}", [mode.motion for mode in modes] or None, unit),
    }
    return _spectrum(result) | found | (_DIRECTIONS if is_filmed else {})


def _points(result: Any) -> Variables:
    sensors, unit = list(result), result.unit

    def joined(name: str, along: str, unit: str) -> Variable:
        values = np.stack([getattr(sensor, name) for sensor in sensors], axis=1)
        return Variable(f"{along} point direction", values, unit)

    return _DIRECTIONS | {
        "time": Variable("time", result.times, "s"),
        "frequency": Variable("frequency", result.frequencies, "Hz"),
        "point": Variable("point", result.names),
        "displacement": joined("displacement", "time", unit),
        "velocity": joined("velocity", "time", f"{unit}/s"),
        "acceleration": joined("acceleration", "time", f"{unit}/s²"),
        "spectrum": joined("spectrum", "frequency", unit),
    }


def _sound(result: Any) -> Variables:
    times = Variable("time", np.arange(len(result.signal)) / result.rate, "s")
    return {"time": times} | _fields(signal="time", raw="time")(result)


def _features(result: Any) -> Variables:
    return {
        "feature": Variable("feature", result.names),
        "features": Variable("block feature", result.values),
        "valid": Variable("block", result.valid),
    }


def _radar(result: Any) -> Variables:
    """Images have one layer or several, and the table of regions is one of the report's."""
    names = "labels", "classes", "cartoon", "ratio", "texture", "image"
    images = {name: getattr(result, name, None) for name in names}
    return {
        name: Variable("layer y x" if image.ndim == 3 else "y x", image)
        for name, image in images.items()
        if image is not None
    }


def _tucker(result: Any) -> Variables:
    factors = {
        f"factor_{k}": Variable(f"axis_{k} rank_{k}", factor)
        for k, factor in enumerate(result.factors)
    }
    return {"core": Variable("rank_0 rank_1 rank_2", result.core)} | factors


_GRADIENT, _VECTORS = ("y x", _RATE), ("field y x", _FLOW)
_motion = _fields(
    flow=("y x direction", _FLOW),
    speed=("y x", _FLOW),
    divergence=_GRADIENT,
    curl=_GRADIENT,
    speeds=("field", _FLOW),
    valid="field",
)
_KINDS: dict[str, Callable[[Any], Variables]] = {
    "pca.Model": _components,
    "speckle.Analysis": lambda result: _components(result.pca) | _sequences(result),
    "speckle.Comparison": _sequences,
    "speckle.Timeline": _timeline,
    "speckle.Perfusion": _perfusion,
    "speckle.Segmentation": _regions,
    "speckle.Dynamics": _dynamics,
    "vibration.Vibration": _vibration,
    "vibration.Points": _points,
    "vibration.Rod": _spectrum,
    "vibration.Sound": _sound,
    "learn.ExtendedSound": _sound,
    "flow.motion": lambda result: _DIRECTIONS | _motion(result),
    "flow.features": _features,
    "flow.vectors": _fields(
        x=("x", "pixels"),
        y=("y", "pixels"),
        u=_VECTORS,
        v=_VECTORS,
        vorticity=("field y x", _RATE),
        valid="field y x",
    ),
    "flow.confidence": _fields(eigenvalue="field y x", residual="field y x"),
    "flow.invariants": _fields(
        **dict.fromkeys(("divergence", "curl", "deformation"), ("field y x", _RATE))
    ),
    "sar.segmentation": _radar,
    "sar.colouring": _radar,
    "sar.classification": _radar,
    "tensor.Tucker": _tucker,
}
