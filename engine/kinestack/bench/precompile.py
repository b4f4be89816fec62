"""Compiles the CPU's kernels on one spare core while a GPU is measured."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from kinestack.backend import host
from kinestack.bench.cases import CASES
from kinestack.errors import InputError

LEAST_CORES = 4
NOTE = "the CPU's kernels were compiled while the GPU ran, so its first calls only load them"

_SIDE = 64


@contextmanager
def compiling(frames: int, names: Sequence[str]) -> Iterator[None]:
    """Fill the disk cache from another process, and wait for it after the block."""
    words = [sys.executable, "-P", "-m", __name__, str(frames), *names]
    # Whatever fails there fails again in the measurement, which reports it.
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        except BaseException:
            process.kill()
            raise


def _compile(frames: str, *names: str) -> None:
    with host.shared(host.cores()):
        stack = np.random.default_rng(0).integers(0, 256, (int(frames), _SIDE, _SIDE), np.uint8)
        for name in names:
            with suppress(InputError, ImportError):
                CASES[name](stack, device="cpu", memory=None)()


if __name__ == "__main__":
    _compile(*sys.argv[1:])
