"""Check 2: g++ builds a kernel's CUDA text, and its threads are played on the host."""

import ctypes
import subprocess
import threading
from pathlib import Path

import numpy as np

from tests.gpu import tools

_HEADER = Path(__file__).with_suffix(".h").read_text()
_COMMAND = (
    "g++",
    "-std=c++17",
    "-O1",
    "-fvisibility-inlines-hidden",
    "-fno-semantic-interposition",
    "-ffp-contract=off",
    "-w",
    "-shared",
    "-fPIC",
    "-xc++",
    "-",
)
_ENTRY = """
extern "C" const char* run(void** arguments, unsigned groups, unsigned depth,
                           unsigned threads, int backwards) {{
  return play(entry::{name}, arguments, groups, depth, threads, backwards);
}}
"""
_ATOMIC_ROUNDING = 1e-5
# A launch puts its arrays back between the two orders, which no other launch may see.
_ONE_AT_A_TIME = threading.Lock()


class KernelError(AssertionError):
    """A kernel does not build, leaves its arrays, or depends on the order of its threads."""


class Program:
    """One entry point of a CUDA text, built for the host."""

    def __init__(self, name, code):
        self.name, self._atomic = name, "atomic" in code
        # Without C linkage and in a namespace, a kernel may share its name with a C function.
        body = code.replace('extern "C"', "")
        text = f"{_HEADER}namespace entry {{\n{body}\n}}{_ENTRY.format(name=name)}"
        path = tools.cached(".so", (text, _COMMAND), lambda path: self._build(text, path))
        self._run = ctypes.CDLL(str(path)).run
        self._run.restype = ctypes.c_char_p

    def __call__(self, blocks, threads, arguments):
        """Play the threads backwards, then forwards from the same start; the results must agree."""
        # An array is passed twice: as a pointer, and as a layout.
        once = [a for i, a in enumerate(arguments) if i == 0 or a is not arguments[i - 1]]
        arrays = {i: a for i, a in enumerate(once) if isinstance(a, np.ndarray)}
        with _ONE_AT_A_TIME:
            start = {i: array.copy() for i, array in arrays.items()}
            self._play(blocks, threads, arguments, backwards=True)
            backwards = {i: array.copy() for i, array in arrays.items()}
            for i, array in arrays.items():
                if array.flags.writeable:
                    array[...] = start[i]
            self._play(blocks, threads, arguments, backwards=False)
            for i, array in arrays.items():
                if not self._same(array, backwards[i]):
                    raise KernelError(
                        f"{self.name}: argument {i} depends on the order of the threads"
                    )
        return [array for i, array in arrays.items() if array.tobytes() != start[i].tobytes()]

    def _same(self, forwards, backwards):
        if forwards.tobytes() == backwards.tobytes():
            return True
        if not self._atomic or forwards.dtype.kind != "f":
            return False
        slack = _ATOMIC_ROUNDING * np.abs(forwards[np.isfinite(forwards)]).max(initial=0)
        return np.allclose(forwards, backwards, rtol=0, atol=slack, equal_nan=True)

    def _play(self, blocks, threads, arguments, backwards):
        packed = [_packed(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(packed))(*(item.ctypes.data for item in packed))
        if fault := self._run(pointers, *blocks, threads, backwards):
            raise KernelError(f"{self.name}: {fault.decode()}")

    def _build(self, text, path):
        done = subprocess.run([*_COMMAND, "-o", path], input=text, capture_output=True, text=True)
        if done.returncode:
            raise KernelError(f"g++ rejects {self.name}; see host.h:\n{done.stderr[:4000]}")


def _packed(argument):
    if not isinstance(argument, np.ndarray):
        return np.array(argument)
    fields = argument.ctypes.data, argument.size, *argument.shape, *argument.strides
    return np.array(fields, np.intp)
