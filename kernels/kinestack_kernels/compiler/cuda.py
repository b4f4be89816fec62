"""Compiles kernels with ``cupyx.jit``: a group becomes a thread block, and a lane a thread.

CuPy turns the Python into CUDA. Its launcher is not used, since that takes 30 to 100 µs a launch.
"""

import ast
import functools
import hashlib
import linecache
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types
from cupyx.jit._interface import _JitRawKernel

from kinestack_kernels.compiler import intrinsics
from kinestack_kernels.compiler.blocks import THREADS, WARP, WARPS
from kinestack_kernels.compiler.language import Chain, Helper, Kernel, atomic_add, lane, lanes
from kinestack_kernels.compiler.loops import lanes_outermost, sums_in_registers
from kinestack_kernels.compiler.rewrite import calls, definition, plain

_FULL_GRID = 4096
"""So many blocks keep the largest cards busy."""
OPTIONS = ("--std=c++17",)
_PRELUDE = Path(__file__).with_name("prelude.h").read_text()
_ENTRY = """
namespace generated {{
{body}
}}
extern "C" __global__ void {name}({parameters}) {{
  generated::{name}({arguments});
}}
"""
_compiling = threading.Lock()
"""A first launch parses source, which Python 3.11 cannot do on two threads at once."""
_loaded: dict[tuple[Any, ...], Any] = {}


def launch(kernel: Kernel, groups: int, width: int, arguments: tuple[Any, ...]) -> None:
    """Queue `groups` blocks for lane loops of length `width` on the current stream."""
    if not (groups and width):  # The CPU would do nothing, but CUDA refuses an empty grid.
        return
    kernel = kernel.for_gpu(arguments)
    if isinstance(kernel, Chain):
        for step, *given in kernel.function(*arguments):
            launch(step, groups, width, tuple(given))
        return
    values, statics = kernel.split(arguments)
    types: list[Any] = []
    passed, spans = [], {}
    for place, value in enumerate(values):
        if isinstance(value, np.generic | bool):
            types.append(type(value))
            passed.append(value)
        else:
            contiguous, first = value._c_contiguous, value.data.ptr
            types.append((value.dtype, value.ndim, contiguous, value._index_32_bits))
            passed += value, value  # Once for the pointer, and once for the layout.
            spans[place] = (first, first + value.nbytes) if contiguous else (0, 2**64)
    key = kernel, statics, tuple(types), _are_apart(spans, _written(kernel))
    if key not in _loaded:
        with _compiling:
            text = translate(*key)
        _loaded[key] = load(text, kernel.function.__name__)
    grid = ((groups, -(-width // WARPS)), (THREADS,)) if kernel.cooperates else _grid(groups, width)
    _loaded[key](*grid, tuple(passed))


def _grid(groups: int, width: int) -> tuple[tuple[int, int], tuple[int]]:
    """Blocks and threads. Lanes are independent, so few groups can each take several blocks."""
    most = THREADS if groups * width > _FULL_GRID * WARP else 2 * WARP
    turns = max(1, -(-width // most))
    blocks = min(turns, -(-_FULL_GRID // max(1, groups)))
    return (groups, blocks), (-(-width // (turns * WARP)) * WARP,)


def load(text: str, name: str) -> Any:
    """The entry point `name` of a CUDA text. CuPy compiles it, and keeps the result on disk."""
    return cupy.RawKernel(text, name, OPTIONS)


@functools.cache
def translate(kernel: Kernel, statics: tuple[Any, ...], types: tuple[Any, ...], apart: bool) -> str:
    """The CUDA text of a kernel. If its outputs lie `apart`, loads can be moved before stores."""
    declared, parameters, arguments = [], [], []
    for place, kind in enumerate(types):
        if isinstance(kind, tuple):
            array = _cuda_types.CArray(*kind)
            pointer = f"{array.child_type}*{' __restrict__' if apart else ''} data{place}"
            declared.append(array)
            parameters.append(f"{pointer}, Layout<{kind[1]}> layout{place}")
            arguments.append(f"{{data{place}, layout{place}}}")
        else:
            declared.append(_cuda_types.Scalar(kind))
            parameters.append(f"{declared[-1]} value{place}")
            arguments.append(f"value{place}")
    fixed = dict(zip(kernel.static_names, statics, strict=True))
    floats = {
        place: f"_{kind[0].name}"
        for place, kind in enumerate(types)
        if apart and isinstance(kind, tuple) and kind[0] in (np.float32, np.float64)
    }
    group = "_group()" if kernel.cooperates else "_int32(_block.x)"
    function = _rebuild(kernel.function, fixed, floats, group)
    result = _compile.transpile(
        function, ["__device__", "__forceinline__"], "cuda", declared, _cuda_types.void
    )
    body = result.code.replace("threadIdx.x", "_lane()").replace("blockDim.x", "_lanes()")
    return _PRELUDE + _ENTRY.format(
        body=re.sub(r"#include.*", "", body),
        name=result.func_name,
        parameters=", ".join(parameters),
        arguments=", ".join(arguments),
    )


def _are_apart(spans: dict[int, tuple[int, int]], written: tuple[int, ...]) -> bool:
    """Whether no array that is written shares memory with another."""
    for place in written:
        first, last = spans.get(place, (0, 0))
        for other, (start, stop) in spans.items():
            if start < last and first < stop and other != place:
                return False
    return True


@functools.cache
def _written(kernel: Kernel) -> tuple[int, ...]:
    """The places, among a launch's arguments, of the arrays that the kernel may write to."""
    with _compiling:
        tree = definition(kernel.function)
    names: set[str] = set()
    others: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            names.add(ast.unparse(node.value))
        elif isinstance(node, ast.Call) and calls(node, "atomic_add"):
            names.add(ast.unparse(node.args[0]))
        elif isinstance(node, ast.Assign) and not (
            calls(node.value, "registers") or calls(node.value, "shared")
        ):
            others.update(map(ast.unparse, node.targets))
    # A store through a local name could go to any of them.
    parameters = enumerate(tree.args.args[1:])
    return tuple(place for place, a in parameters if a.arg in names or names & others)


@functools.cache
def _helper(helper: Helper) -> Any:
    # This is all that `jit.rawkernel` does besides a FutureWarning, which could be silenced only
    # by changing the warning filters of the whole process.
    return _JitRawKernel(_rebuild(helper.function, {}, {}, None), "cuda", True)


def _rebuild(
    original: Callable[..., Any], statics: dict[str, Any], floats: dict[int, str], group: str | None
) -> Any:
    """Copy a helper, or a kernel whose arguments `floats` are float arrays that lie apart.

    `group` is the expression for a kernel's group, and None for a helper.
    """
    source = plain(original, statics)
    tree = source.tree
    if group is not None:
        lanes_outermost(tree)
        sums_in_registers(tree, {tree.args.args[1 + i].arg: name for i, name in floats.items()})
        tree.body[:0] = ast.parse(f"{tree.args.args.pop(0).arg} = {group}").body

    namespace = {
        "_int32": np.int32,
        "_block": jit.blockIdx,
        "_float32": np.float32,
        "_float64": np.float64,
        "_group": intrinsics.GROUP,
        "type": intrinsics.TYPE,
    }
    swaps = {id(np): cupy, id(lane): jit.threadIdx, id(lanes): jit.blockDim}
    swaps[id(atomic_add)] = jit.atomic_add
    swaps |= {id(word): intrinsic for word, intrinsic in intrinsics.WORDS.items()}
    for name, value in source.names.items():
        value = swaps.get(id(value), value)
        namespace[name] = _helper(value) if isinstance(value, Helper) else value

    # CuPy reads a function's text back through `inspect`, so the new text needs a file name.
    text = ast.unparse(tree) + "\n"
    filename = f"<kernel {tree.name} {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    exec(compile(text, filename, "exec"), namespace)
    return namespace[tree.name]
