"""Large recordings for the benchmarks, and runs on them in processes of their own."""

import json
import sys
import time
import warnings

import h5py
import numpy as np

import kinestack as ks
from benchmarks.measuring import resident
from tests.processes import run_python


def write(path, shape, **layout):
    """12-bit speckle: a simulated patch repeated over the frame, with noise so that none match."""
    frames, height, width = shape
    patch = ks.simulate.drying_coin((frames, 256, 256)).stack
    noise = np.random.default_rng(0).integers(0, 16, (height + frames, width), np.uint16)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("frames", shape, np.uint16, **layout)
        for k, frame in enumerate(patch):
            tiled = np.tile(frame * np.uint16(16), (-(-height // 256), -(-width // 256)))
            dataset[k] = tiled[:height, :width] + np.roll(noise[k : k + height], 7 * k, axis=1)
    return path


def run(how, path, *arguments):
    """Call one of the functions below in a new process; gives its seconds and peak megabytes."""
    code = "import sys; from benchmarks.scale import large; large.main(*sys.argv[1:])"
    return json.loads(run_python(code, how, path, *arguments).splitlines()[-1])


def main(how, path, *arguments):
    # The copies of the patch brighten together, as under a flickering light.
    warnings.simplefilter("ignore", ks.RecordingWarning)
    seconds = globals()[how](path, *arguments)
    json.dump([seconds, resident()], sys.stdout)


def from_file(path, memory, result=None):
    return _analyze(path, memory, result)


def in_memory(path, result=None):
    return _analyze(ks.open(path)[:], None, result)


def on_cluster(path, memory, result=None):
    from kinestack.app.batch import pool

    with pool.started(pool.layout("cpu", None, 2, 2).environments) as (client, _):
        ks.speckle.analyze(ks.open(path, frames=slice(40), roi=np.s_[:64, :64]), client=client)
        return _analyze(path, memory, result, client)


def command(path, memory, folder):
    from kinestack.cli import main

    start = time.perf_counter()
    assert main(["speckle", path, "-o", folder, "--device", "cpu", "--memory", memory]) == 0
    return time.perf_counter() - start


def _analyze(stack, memory, saved, client=None):
    options = {"classes": (10, 30), "device": "cpu"}
    ks.speckle.analyze(ks.simulate.drying_coin((40, 64, 64)).stack * np.uint16(16), **options)
    start = time.perf_counter()
    result = ks.speckle.analyze(stack, memory=memory, client=client, **options)
    seconds = time.perf_counter() - start
    if saved:
        result.save(saved, overwrite=True)
    return seconds
