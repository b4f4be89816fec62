"""What the matrix times. A job has the form of a case: from a stack and options to a `partial`.

The cases of ``kinestack bench`` are jobs, and so is each public function that needs only a stack.
"""

import inspect
from functools import partial
from pathlib import Path

import numpy as np

import kinestack as ks
from kinestack import backend
from kinestack.bench.cases import CASES

LAGS = [1, 2, 4, 8, 16]
_ROD = {"length": 0.5, "diameter": 0.003, "density": 2700}


def _public():
    for package in ks.__all__:
        module = getattr(ks, package)
        for name in module.__all__ if inspect.ismodule(module) else ():
            if inspect.isfunction(function := getattr(module, name)):
                yield f"{package}.{name}", function


def _of_a_stack(function):
    first, *rest = inspect.signature(function).parameters.values()
    needs = [p for p in rest if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    if first.name not in ("stack", "frames", "volume", "recording") or needs:
        return None
    package = function.__module__.split(".")[1]
    rate = {"fps": 50} if any(p.name == "fps" for p in rest) else {}
    rate |= {"band": (4, 7)} if package == "magnify" else {}
    prepare = _shaking if package in ("vibration", "magnify") else lambda s: s
    return lambda stack, **options: partial(function, prepare(stack), **rate, **options)


def _shaking(stack):
    return CASES["vibration"](stack, device="auto").args[0]


def _with(function, arguments, **keywords):
    return lambda stack, **options: partial(function, *arguments(stack), **keywords, **options)


def _on_host(function, arguments):
    """For a function that takes no device."""
    return lambda stack, **options: partial(function, *arguments(backend.to_host(stack)))


def _k(stack):
    return ks.speckle.contrast(stack)


def _corrected(stack, **options):
    """A corrected stack is lazy, so it is also read."""
    dark = np.zeros(stack.shape[1:], np.float32)
    return partial(lambda s: ks.speckle.correct(s, dark=dark, flat=dark + 1, **options)[:], stack)


def _radar(stack):
    scene = ks.simulate.sar_scene(stack.shape[1:])
    return scene.image, scene.labels


def _clips(stack):
    return np.array_split(stack, 6), list("ababab")


def _fields(stack):
    return [ks.flow.estimate(stack, "normal")]


def _inverse(forward):
    return lambda stack, **options: partial(forward(stack, **options).reconstruct, **options)


def _read(stack, **options):
    return partial(lambda given: ks.open(given)[:] if isinstance(given, Path) else given, stack)


PUBLIC = dict(_public())
_IN_CASES = {
    *("pca.covariance", "speckle.describe", "vibration.analyze", "pyramid.steerable"),
    *("flow.estimate", "flow.features", "tensor.decompose", "sar.segment"),
    *("speckle.contrast", "speckle.perfusion", "speckle.over_time", "speckle.dynamics"),
    *("magnify.phase", "magnify.riesz", "magnify.eulerian"),
}
FUNCTIONS = {
    **CASES,
    **{n: job for n, f in PUBLIC.items() if n not in _IN_CASES and (job := _of_a_stack(f))},
    **{
        f"flow.estimate {method}": _with(ks.flow.estimate, lambda s: [s], method=method)
        for method in ks.flow.METHODS
        if method != "dis"
    },
    "open": _read,
    "speckle.compare": _with(ks.speckle.compare, lambda s: [s, s]),
    "speckle.contrast 3x3x9": _with(ks.speckle.contrast, lambda s: [s, 3, 9]),
    "speckle.band_pass": _with(ks.speckle.band_pass, lambda s: [s, 0.1, 0.2]),
    "speckle.structure_function": _with(ks.speckle.structure_function, lambda s: [s, LAGS]),
    "speckle.correlation_curve": _with(ks.speckle.correlation_curve, lambda s: [s]),
    "speckle.cooccurrence": _with(ks.speckle.cooccurrence, lambda s: [ks.speckle.time_history(s)]),
    "speckle.correlation_time": _on_host(ks.speckle.correlation_time, lambda s: [_k(s), 0.005]),
    "speckle.flow_index": _on_host(ks.speckle.flow_index, lambda s: [_k(s)]),
    "speckle.correct": _corrected,
    "pca.components": lambda s, **o: partial(ks.pca.fit(s, **o).components, s, range(3), **o),
    "pyramid.steerable inverse": _inverse(ks.pyramid.steerable),
    "pyramid.laplacian inverse": _inverse(ks.pyramid.laplacian),
    "tensor.decompose error": _with(ks.tensor.decompose, lambda s: [s], error=0.3),
    "tensor.decompose inverse": _inverse(lambda s, **o: CASES["tucker"](s, **o)()),
    "tensor.pyramid_expand": _with(ks.tensor.pyramid_expand, lambda s: [s[::2, ::2, ::2].copy()]),
    "tensor.build_index": _with(ks.tensor.build_index, lambda s: [_volumes(s)]),
    "tensor.recognize": _with(ks.tensor.recognize, lambda s: [_volumes(s), list("ab") * 6]),
    "flow.invariants": _with(ks.flow.invariants, _fields),
    "flow.features_from_flow": _with(ks.flow.features_from_flow, _fields),
    "flow.to_colours": _on_host(ks.flow.to_colours, lambda s: [_fields(s[:2])[0][0]]),
    "texture.train": _with(ks.texture.train, _clips),
    "texture.compare": _with(ks.texture.compare, _clips),
    "sar.segment_texture": _with(ks.sar.segment_texture, lambda s: [_radar(s)[0], "intensity"]),
    "sar.merge": _with(ks.sar.merge, lambda s: [*_radar(s), "intensity"]),
    "sar.classify": _with(ks.sar.classify, lambda s: [*_radar(s), "intensity"]),
    "speckle.segment": _with(ks.speckle.segment, lambda s: [ks.speckle.analyze(s)]),
    "vibration.measure_points": _with(
        ks.vibration.measure_points, lambda s: [_shaking(s), {"a": (24, 24), "b": (40, 32)}, 1000]
    ),
    "sar.colour_regions": _with(ks.sar.colour_regions, lambda s: [*_radar(s), "intensity"]),
    "vibration.rod_modulus": _with(ks.vibration.rod_modulus, lambda s: [_shaking(s), 1000], **_ROD),
    "simulate.drying_coin": _with(ks.simulate.drying_coin, lambda s: [s.shape]),
    "simulate.cantilever": _with(ks.simulate.cantilever, lambda s: [s.shape]),
    "simulate.membrane": _with(ks.simulate.membrane, lambda s: [10, 0.2, s.shape]),
    "simulate.moving_texture": _with(
        ks.simulate.moving_texture, lambda s: [np.zeros(len(s)), s.shape[1:]]
    ),
    "simulate.sar_scene": _on_host(ks.simulate.sar_scene, lambda s: [s.shape[1:]]),
    "simulate.drying_paint": _with(ks.simulate.drying_paint, lambda s: [s.shape]),
    "simulate.dynamic_speckle": _with(
        ks.simulate.dynamic_speckle, lambda s: [s.shape, 0.01], exposure=0.002, fps=100
    ),
}


def _volumes(stack):
    return stack[: len(stack) // 12 * 12].reshape(12, -1, *stack.shape[1:])


COMMANDS = {
    "speckle": "speckle {stack} -o out",
    "compare": "compare {stack} {stack} -o out",
    "pca": "pca {stack} -o out",
    "segment": "segment {stack} -o out",
    "activity": "activity {stack} -o out --window 16",
    "lsci": "lsci {stack} -o out --exposure 5ms",
    "history": "history {stack} -o out",
    "vibration": "vibration {shaking} -o out --fps 1000",
    "points": "points {shaking} -o out --fps 1000 --point a=24,24",
    "magnify": "magnify {shaking} -o out --fps 1000 --band 90,130",
    "sound": "sound {shaking} -o out --fps 1000",
    "rod": "rod {shaking} -o out --fps 1000 --length 0.5 --diameter 0.003 --density 2700",
    "flow": "flow {stack} -o out",
    "texture": "texture {clips} -o out",
    "info": "info {stack}",
    "convert": "convert {stack} -o out.h5",
    "demo": "demo -o out --shape {shape}",
    "tensor compress": "tensor compress {stack} -o out --error 0.3",
    "tensor expand": "tensor expand {compressed} -o out.h5",
    "tensor classify": "tensor classify {clips} -o out",
    "tensor search": "tensor search {clips} --in {clips} -o out",
    "sar segment": "sar segment {radar} -o out --scale intensity",
    "sar texseg": "sar texseg {radar} -o out --scale intensity",
    "sar classify": "sar classify {radar} -o out --scale intensity",
    "sar merge": "sar merge {radar} --labels {labels} -o out --scale intensity",
    "sar colseg": "sar colseg {radar} --labels {labels} -o out --scale intensity",
    "batch": "batch speckle {clips} -o out",
}


def command_input(kind, stack, store):
    """The word for `kind` in a command. `store` writes an array as the cell's source."""
    import tifffile

    if kind in ("stack", "shaking"):
        return store(stack if kind == "stack" else _shaking(stack))
    if kind == "clips":
        for k, clip in enumerate(_volumes(stack)):
            store(clip, f"clips/{k % 2}/{k}")
        return "clips"
    if kind == "compressed":
        CASES["tucker"](stack, device="cpu")().save("tucker.h5", overwrite=True)
        return "tucker.h5"
    if kind == "shape":
        return ",".join(map(str, stack.shape))
    tifffile.imwrite(f"{kind}.tif", _radar(stack)[kind == "labels"])
    return f"{kind}.tif"


def uncovered():
    """The public functions and the commands that no job times."""
    from kinestack.app.registry import VERBS

    used = {name for case in CASES.values() for name in case.__code__.co_names}
    named = {name.split()[0] for name in FUNCTIONS} | _IN_CASES
    functions = [n for n in PUBLIC if n not in named and not set(n.split(".")) <= used]
    verbs = dict.fromkeys(verb.name.split()[0] for verb in VERBS)
    timed = {name.split()[0] for name in COMMANDS} | {"bench", "doctor"}
    return [*functions, *(f"kinestack {verb}" for verb in verbs if verb not in timed)]
