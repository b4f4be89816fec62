"""What the checks of the GPU path need, and where they keep their builds."""

import functools
import hashlib
import os
import shutil
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest

_DEFAULT_CACHE = Path(__file__).parents[2] / "build" / "gpu-checks"


@functools.cache
def missing():
    """Why the checks cannot run on this machine; None if they can."""
    remedy = "install the extra gpu-checks"
    if shutil.which("g++") is None:
        return "g++ is not on PATH"
    if find_spec("cupy") is None:
        return f"CuPy is not installed; {remedy}"
    try:
        from tests.gpu import nvrtc

        nvrtc.toolchain()
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy finds no NVRTC ({error}); {remedy}"
    return None


def require():
    """Skip the running test without the tools, except in CI, where that would hide a fault."""
    if reason := missing():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"the checks of the GPU path cannot run: {reason}")


def cached(suffix, inputs, build):
    """The file that ``build(path)`` writes, made once for each value of `inputs`."""
    folder = Path(os.environ.get("KINESTACK_GPU_CHECKS_CACHE", _DEFAULT_CACHE))
    path = folder / (hashlib.sha256(repr(inputs).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # Test runs and threads may share the folder, and must never see half of a file.
        partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}.partial")
        build(partial)
        partial.replace(path)
    return path
