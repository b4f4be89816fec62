"""Compiles the CPU's kernels on one spare core while a GPU is measured."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from kinestack.backend import rehearsal
from kinestack.bench.cases import CASES
from kinestack.errors import InputError

LEAST_CORES = 4
NOTE = "the CPU's kernels were compiled while the GPU ran, so its first calls only load them"

_SIDE = 64


@contextmanager
def compiling(frames: int, names: Sequence[str]) -> Iterator[None]:
    """Fill the disk cache from another process, and wait for it after the block."""
    with rehearsal.running(_compile, frames, *names) as wait:
        yield
        wait()


def _compile(frames: int, *names: str) -> None:
    stack = np.random.default_rng(0).integers(0, 256, (frames, _SIDE, _SIDE), np.uint8)
    for name in names:
        with suppress(InputError, ImportError):
            CASES[name](stack, device="cpu", memory=None)()
