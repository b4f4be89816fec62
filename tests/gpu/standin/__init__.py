"""Check 3: a strict stand-in for CuPy, whose kernel launches go through checks 1 and 2."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cupy_backends.cuda.libs
import cupyx.scipy.fft
import pytest

from kinestack.backend import (
    choice,
    cuda,
    cuda_libraries,
    cuda_memory,
    cuda_transfers,
    nvidia,
    trials,
)
from kinestack_kernels.compiler import cuda as compiler
from tests.gpu import host, nvrtc
from tests.gpu.standin import libraries, modules
from tests.gpu.standin.array import check_device, ndarray
from tests.gpu.standin.card import Card

_MOST_THREADS = 1024
_cards = []


@contextmanager
def installed():
    """Make the engine see one GPU, which is the `Card` that this gives."""
    card = Card()
    card.xp = modules.cupy_for(card)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "driver", lambda: (0, card.gpus, 13000))
        patch.setattr(nvidia, "describe", lambda n: nvidia.Gpu(n, "a stand-in", f"{n}", (8, 6)))
        patch.setattr(nvidia, "shareable_bytes", lambda n: card.memory_limit)
        patch.setattr(cuda_memory, "cupy", card.xp)
        patch.setattr(cuda_memory, "_idle", {})
        patch.setattr(cuda_memory, "_local", threading.local())
        for module in (cuda, cuda_transfers):
            patch.setattr(module, "cupy", card.xp)
            patch.setattr(module, "cupyx", modules.cupyx_for(card))
        patch.setattr(cuda_libraries, "cupy", card.xp)
        patch.setattr(cuda_libraries, "_local", threading.local())
        patch.setitem(vars(cupy_backends.cuda.libs), "cublas", libraries.Cublas(card))
        patch.setattr(cupyx.scipy.fft, "get_fft_plan", functools.partial(libraries.Plan, card))
        patch.setattr(cuda, "_kept", {})
        # Its kernels have stricter checks, and a first call should count like any other.
        patch.setattr(trials, "passes", lambda *trial: True)
        patch.setattr(compiler, "load", _load)
        patch.setattr(compiler, "_loaded", {})
        _cards.append(card)
        forget_diagnosis()
        try:
            # The engine tries a GPU once in a process, which no test should have to count.
            found = choice.diagnose(None)
            assert found.usable, found.reason
            card.reset()
            cuda._arithmetic.cache_clear()
            yield card
            card.timeline.wait_for(card.timeline.of_device())
        finally:
            _cards.pop()
            cuda._side_stream.cache_clear()
            cuda._arithmetic.cache_clear()
            forget_diagnosis()


def forget_diagnosis():
    """Make the engine look for a GPU anew, and warn anew."""
    choice.diagnose.cache_clear()
    choice._warn_once.cache_clear()


def _load(text, name):
    return functools.partial(_launch, _program(text, name, _cards[-1].architectures))


@functools.cache
def _program(text, name, architectures):
    """A kernel for the host, which NVRTC has compiled too."""
    with ThreadPoolExecutor(1) as pool:
        program = pool.submit(host.Program, name, text)
        nvrtc.check(name, text, architectures)
    return program.result()


def _launch(program, grid, block, arguments):
    card, (blocks, depth), (threads,) = _cards[-1], grid, block
    if not (0 < blocks < 2**31 and 0 < depth < 2**16 and 0 < threads <= _MOST_THREADS):
        raise host.KernelError(f"{program.name}: CUDA refuses {blocks} blocks of {threads} threads")
    arrays = {i: a for i, a in enumerate(arguments) if isinstance(a, ndarray)}
    check_device(card, program.name, arrays.values())
    card.launches.append(program.name)
    card.listener(f"<{program.name}>")
    plain = [getattr(a, "_values", a) for a in arguments]
    written = program((int(blocks), int(depth)), int(threads), plain)
    writes = [arrays[place] for place in written]
    card.queue(program.name, arrays.values(), writes)
