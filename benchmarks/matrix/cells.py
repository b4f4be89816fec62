"""One cell of the matrix: a job on a shape, a type and a source. Files go to the present folder."""

import functools
import os
import pickle
import re
import statistics
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import kinestack as ks
from benchmarks.io import formats
from benchmarks.matrix import jobs, rivals
from benchmarks.measuring import run_command, seconds_of
from kinestack import backend
from kinestack.bench import ceilings, runner, work
from kinestack.files import remove
from tests.processes import run_python

SHAPES = ["50x64x64", "211x307x293", "500x300x300", "398x512x512", "4000x256x256", "100x1080x1920"]
DTYPES = ["uint8", "uint16", "float32", "float64"]
SOURCES = ["memory", "hdf5", "folder", "video", "device"]

_SLOW_SECONDS = 2
"""What takes longer is not called again, so a small stack loads the kernels beforehand."""


class Cell(NamedTuple):
    shape: str
    dtype: str
    source: str
    job: str

    def exists(self, device):
        """Whether the source can hold the type, and the job can take the source."""
        held = {"video": DTYPES[:1], "folder": DTYPES[:3]}.get(self.source, DTYPES)
        if self.source == "device":
            return not device.shares_host_memory and self.job in jobs.FUNCTIONS
        return self.dtype in held and (self.job, self.source) != ("open", "memory")


def measure(cell, device, cold):
    """The cell's figures; or None if its job reads no stack, and so takes no file."""
    stack = _stack(cell.shape, cell.dtype)
    if cell.job in jobs.FUNCTIONS:
        small = _typed(stack[:50, :64, :64].copy(), cell.dtype)
        _calls(cell._replace(source="memory"), small, device)[0]()
        return _function(cell, stack, device, cold)
    return _command(cell, stack, device, cold)


def _calls(cell, stack, device):
    """The call to time, the same on arrays, and the read of its file by the format's library."""
    home = device if cell.source == "device" else backend.choose("cpu")
    call = jobs.FUNCTIONS[cell.job](home.put(stack), device=device.name)
    given, read = call.args[0] if call.args else None, None
    if getattr(given, "shape", None) == stack.shape:
        given = _typed(backend.to_host(given), cell.dtype)
        call = counted = partial(call.func, home.put(given), *call.args[1:], **call.keywords)
        if cell.source in SOURCES[1:4]:
            path, read = _store(cell, given)
            call = partial(call.func, path, *call.args[1:], **call.keywords)
    elif cell.source in SOURCES[1:4]:
        return None, None, None
    else:
        counted = call
    return call, counted, read


def _function(cell, stack, device, cold):
    call, counted, read = _calls(cell, stack, device)
    if call is None:
        return None
    seconds, result = runner.timed(call, device)
    least = work.of(cell.job, stack, counted, result)
    del result
    if seconds < _SLOW_SECONDS:
        seconds = statistics.median(runner.warm_times(call, device))
    found = _shares(seconds, least, device)
    if cell.job in rivals.PEERS:
        with np.errstate(all="ignore"):
            found["peer"], theirs, parts = rivals.sampled(
                cell.job, backend.to_host(counted.args[0])
            )
            seconds = _peer_seconds(theirs) * parts
        found["peer_seconds"] = seconds + (_peer_seconds(read) if read else 0)
    if cold:
        with suppress(AttributeError, pickle.PicklingError):  # A local function has no cold run.
            Path("call.pickle").write_bytes(pickle.dumps(call))
            code = "import pickle; pickle.load(open('call.pickle', 'rb'))()"
            found |= _cold(partial(run_python, code, PYTHONWARNINGS="ignore"))
    return found


def _command(cell, stack, device, cold):
    def store(array, name="input"):
        return _store(cell, _typed(array, cell.dtype), name)[0]

    line = jobs.COMMANDS[cell.job.removeprefix("kinestack ")]
    kinds = set(re.findall(r"{(\w+)}", line))
    if cell.source != "memory" and not kinds & {"stack", "shaking", "clips"}:
        return None
    remove(Path("clips"))
    words = line.format(**{kind: jobs.command_input(kind, stack, store) for kind in kinds}).split()
    words += [f"--device={device.name}"] * (words[0] not in ("info", "convert"))

    def call():
        for name in ("out", "out.h5"):
            remove(Path(name))
        run_command(*words)

    call()
    seconds = statistics.median(runner.warm_times(call, backend.choose("cpu")))
    found = _shares(seconds, work.Work(len(stack), stack.nbytes, None, "float32"), device)
    return found | (_cold(call) if cold else {})


def _shares(seconds, least, device):
    best = _ceilings(device.name)
    quickest = max(least.bytes / best["copy"], (least.flops or 0) / best[least.precision])
    return {"seconds": seconds, "ceiling_share": quickest / seconds}


def _cold(process):
    """The seconds of a new process, with the kernels on disk and without."""
    found = {"cold_seconds": seconds_of(process)}
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ):
        os.environ.update(NUMBA_CACHE_DIR=empty, CUPY_CACHE_DIR=empty)
        return found | {"uncompiled_seconds": seconds_of(process)}


def _peer_seconds(call):
    first = seconds_of(call)
    if first > _SLOW_SECONDS:
        return first
    return statistics.median(runner.warm_times(call, backend.choose("cpu"), 3))


@functools.cache
def _ceilings(name):
    device = backend.choose(name)
    return ceilings.measure(device, device.spare_bytes())


@functools.lru_cache(maxsize=1)
def _stack(shape, dtype):
    return _typed(ks.simulate.drying_coin(tuple(map(int, shape.split("x"))), seed=7).stack, dtype)


def _typed(stack, dtype):
    """Bytes as 12-bit counts, or as floats from 0 to 1 that use all their digits."""
    if stack.dtype == dtype or stack.dtype != np.uint8:
        return stack
    fine = np.random.default_rng(0).integers(0, 16, stack.shape[1:], np.uint16)
    counts = stack * np.uint16(16)
    for k, frame in enumerate(counts):
        frame += np.roll(fine, 7 * k)
    return counts if dtype == "uint16" else np.divide(counts, 4095, dtype=dtype)


def _store(cell, array, name="input"):
    """Write an array as the cell's source. Gives the path, and its library's own read."""
    suffix, (write, read) = {
        "memory": (".npy", formats.CASES["a.npy"]),
        "hdf5": (".h5", formats.hdf5(chunks=(1, *array.shape[1:]))),
        "folder": ("", formats.CASES["png" if array.dtype.kind == "u" else "tiffs"]),
        "video": (".mp4", formats.CASES["h264.mp4"]),
    }[cell.source]
    path = Path(name + suffix).absolute()
    remove(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, array * np.uint16(16) if cell.source == "video" else array)
    return path, partial(read, path)
