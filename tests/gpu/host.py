"""Check 2: g++ builds a kernel's CUDA text, and `player/` plays its threads on the host."""

import ctypes
import functools
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.gpu import tools

_SOURCES = {path.name: path.read_text() for path in Path(__file__).with_name("player").glob("*.*")}
_COMMON = "-std=c++17", "-w", "-fPIC", "-fno-semantic-interposition", "-fno-exceptions"
_KERNEL = (
    *_COMMON,
    "-O1",
    "-fvisibility-inlines-hidden",
    "-ffp-contract=off",
    "-fsanitize=signed-integer-overflow,integer-divide-by-zero,shift-exponent",
    "-fno-sanitize-recover",
)
_BODY = "namespace generated"
_ELEMENT = r"(\w+)(?=\._indexing\(|\[)"
_STORES = {
    "WRITE": re.compile(rf"(^ *|&_tmp_\w+ = ){_ELEMENT}", re.MULTILINE),
    "ATOMIC": re.compile(rf"(atomic\w+\(&){_ELEMENT}"),
}
_NARROW_BYTES = 2**31
# The player's state is global.
_ONE_AT_A_TIME = threading.Lock()


class KernelError(AssertionError):
    """A kernel does not build, or does something whose result CUDA leaves undefined."""


class Program:
    """The entry point `name` of a translated kernel, built for the host."""

    def __init__(self, name, code):
        self.name = name
        prelude, _, body = code.partition(_BODY)
        self._cooperates = "__syncthreads" in body or "__shfl" in body
        stored = {found[2] for pattern in _STORES.values() for found in pattern.finditer(body)}
        stored -= set(re.findall(r"(\w+) = _shared<", body))
        signature = re.search(rf"__forceinline__ void {name}\((.*)\) {{", body)[1]
        parameters = re.findall(r"(?:(true|false)> )?(\w+)(?:, |$)", _without_templates(signature))
        # A store through a local name could go to any argument.
        aliased = stored - {parameter for _, parameter in parameters}
        self._written = [bool(aliased) or parameter in stored for _, parameter in parameters]
        self._narrow = [narrow == "true" for narrow, _ in parameters]

        for access, pattern in _STORES.items():
            body = pattern.sub(rf"\1\2.marked(player::{access})", body)
        # Without C linkage and in a namespace, a kernel may share its name with a C function.
        body = body.replace('extern "C"', "")
        text = f"namespace entry {{\n{prelude}{_SOURCES['checked.h']}{_BODY}{body}}}\n"
        text += f'extern "C" void run(void** arguments) {{ call(entry::{name}, arguments); }}\n'
        # The player has the sanitiser's handlers, so its library is not linked.
        options = *_KERNEL, "-shared", "-nodefaultlibs", "-include", str(_header())
        self._play = _player().play
        self._run = ctypes.CDLL(str(_built(name, text, options, "-lm", "-lc"))).run

    def __call__(self, blocks, threads, arguments):
        """Play a launch, and return the places of the `arguments` that it may have written."""
        # An array is passed twice: as a pointer, and as a layout.
        place, arrays, written = 0, {}, []
        for number, (narrow, writes) in enumerate(zip(self._narrow, self._written, strict=True)):
            if isinstance(array := arguments[place], np.ndarray):
                first, last = byte_bounds(array)
                if narrow and last - first > _NARROW_BYTES:
                    raise KernelError(f"{self.name}: argument {number} is too large for 32 bits")
                arrays[number] = array
                written += [place] * writes
                place += 1
            place += 1
        watched = _watched(arrays, self._written)
        packed = [_packed(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(packed))(*(item.ctypes.data for item in packed))
        launch = self._run, pointers, *blocks, threads, self._cooperates
        with _ONE_AT_A_TIME:
            if fault := self._play(*launch, ctypes.c_void_p(watched.ctypes.data), len(watched)):
                raise KernelError(f"{self.name}: {fault.decode()}")
        return written


def _without_templates(signature):
    """Keep of each array's type only its last parameter, which says whether it is narrow."""
    return re.sub(r"CArray<[^>]*, (\w+)>", r"\1>", signature)


def _watched(arrays, written):
    """The spans of memory in which races are possible. Those that overlap are joined."""
    spans = []
    outputs = [(*byte_bounds(a), a.itemsize, i) for i, a in arrays.items() if written[i] and a.size]
    for first, last, item_size, number in sorted(outputs):
        if spans and first < spans[-1][1]:
            spans[-1][1:3] = max(last, spans[-1][1]), min(item_size, spans[-1][2])
        else:
            spans.append([first, last, item_size, number])
    return np.array([(first, last - first, *rest) for first, last, *rest in spans], np.uintp)


def _packed(argument):
    if not isinstance(argument, np.ndarray):
        return np.array(argument)
    fields = argument.ctypes.data, argument.size, *argument.shape, *argument.strides
    return np.array(fields, np.intp)


@functools.cache
def _player():
    text = "".join(_SOURCES[name] for name in ("player.h", "races.cpp", "threads.cpp"))
    path = _built("the player", text, (*_COMMON, "-O2", "-shared"))
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    library.play.restype = ctypes.c_char_p
    return library


@functools.cache
def _header():
    """The header, beside its compiled form. To parse it takes longer than most kernels do."""
    text = _SOURCES["player.h"] + _SOURCES["cuda.h"]
    return _built("cuda.h", text, _KERNEL, suffixes=(".h", ".h.gch")).with_suffix("")


def _built(name, text, options, *libraries, suffixes=(".cpp", ".so")):
    inputs = text, options, _compiler()

    def build(path):
        source = tools.cached(suffixes[0], inputs, lambda path: path.write_text(text))
        command = ["g++", *options, source, "-o", path, *libraries]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise KernelError(f"g++ rejects {name}; see player/cuda.h:\n{done.stderr[:4000]}")

    return tools.cached(suffixes[1], inputs, build)


@functools.cache
def _compiler():
    return subprocess.run(["g++", "--version"], capture_output=True, text=True).stdout
