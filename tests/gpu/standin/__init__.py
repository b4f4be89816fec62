"""Check 3: a strict stand-in for CuPy, whose kernel launches go through checks 1 and 2."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from cupyx.jit import _interface

from kinestack.backend import choice, cuda
from tests.gpu import host, nvrtc
from tests.gpu.standin import modules
from tests.gpu.standin.array import check_device, ndarray
from tests.gpu.standin.card import Card

_MOST_THREADS = 1024
_cards = []


@contextmanager
def installed():
    """Make the engine see one GPU, which is the `Card` that this gives."""
    card = Card()
    card.xp = modules.cupy_for(card)
    # CuPy's own launcher still types the arguments and transpiles. It keeps what it has compiled
    # by device, so the stand-in's device gets a name that no real one has.
    launcher_cupy = SimpleNamespace(
        ndarray=ndarray, cuda=SimpleNamespace(get_device_id=lambda: "stand-in")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "driver", lambda: (0, card.gpus, 13000))
        patch.setattr(cuda, "cupy", card.xp)
        patch.setattr(cuda, "cupyx", modules.cupyx_for(card))
        patch.setattr(_interface, "cupy", launcher_cupy)
        patch.setattr(_interface, "core", SimpleNamespace(compile_with_cache=_module))
        _cards.append(card)
        forget_diagnosis()
        try:
            # The engine tries a GPU once in a process, which no test should have to count.
            found = choice.diagnose(None)
            assert found.usable, found.reason
            card.reset()
            yield card
        finally:
            _cards.pop()
            forget_diagnosis()


def forget_diagnosis():
    """Make the engine look for a GPU anew, and warn anew."""
    choice.diagnose.cache_clear()
    choice._warn_once.cache_clear()


@functools.cache
def build(source, options):
    """A kernel for the host, and what NVRTC made of it."""
    name = re.search(r"__global__ void (\w+)\(", source)[1]
    with ThreadPoolExecutor(1) as pool:
        program = pool.submit(host.Program, name, source)
        builds = nvrtc.check(name, source, options)
    return program.result(), builds


def _module(source, options, backend, jitify):
    assert backend == "nvrtc" and not jitify
    program, _ = build(source, options)
    return SimpleNamespace(get_function=lambda name: functools.partial(_launch, program))


def _launch(program, grid, block, arguments, shared_memory, stream, cooperative):
    card, (blocks,), (threads,) = _cards[-1], grid, block
    if not (0 < blocks < 2**31 and 0 < threads <= _MOST_THREADS):
        raise host.KernelError(f"{program.name}: CUDA refuses {blocks} blocks of {threads} threads")
    check_device(card, program.name, [a for a in arguments if isinstance(a, ndarray)])
    card.launches.append(program.name)
    card.streams.add(stream or card.stream())
    program(int(blocks), int(threads), [getattr(a, "_values", a) for a in arguments])
