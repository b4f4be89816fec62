"""Compiles kernels with ``cupyx.jit``: a group becomes a thread block, and a lane a thread."""

import ast
import functools
import hashlib
import linecache
import threading
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupyx import jit
from cupyx.jit._interface import _JitRawKernel

from kinestack_kernels.compiler.language import Helper, Kernel, atomic_add, lane, lanes
from kinestack_kernels.compiler.rewrite import plain

WARP = 32
MOST_THREADS = 256
"""The widest block; at this width every kernel fits, whatever its number of registers."""
_launching = threading.Lock()
"""A first launch parses source, which Python 3.11 cannot do on two threads at once."""


def launch(kernel: Kernel, groups: int, width: int, arguments: tuple[Any, ...]) -> None:
    """Queue `groups` blocks for lane loops of length `width` on the current stream."""
    kernel = kernel.for_gpu(arguments)
    values, statics = kernel.split(arguments)
    threads = min(MOST_THREADS, -(-width // WARP) * WARP)
    with _launching:
        compiled(kernel, statics)((groups,), (threads,), tuple(values))


@functools.cache
def compiled(kernel: Kernel, statics: tuple[Any, ...]) -> Any:
    """The CuPy kernel for `kernel` with these static arguments."""
    fixed = dict(zip(kernel.static_names, statics, strict=True))
    return _rebuild(kernel.function, fixed, device_function=False)


@functools.cache
def _helper(helper: Helper) -> Any:
    return _rebuild(helper.function, {}, device_function=True)


def _rebuild(
    original: Callable[..., Any], statics: dict[str, Any], *, device_function: bool
) -> Any:
    source = plain(original, statics)
    tree = source.tree
    if not device_function:
        group = tree.args.args.pop(0).arg
        tree.body[:0] = ast.parse(f"{group} = _int32(_block.x)").body

    namespace = {"_int32": np.int32, "_block": jit.blockIdx}
    swaps = {id(np): cupy, id(lane): jit.threadIdx, id(lanes): jit.blockDim}
    swaps[id(atomic_add)] = jit.atomic_add
    for name, value in source.names.items():
        namespace[name] = (
            _helper(value) if isinstance(value, Helper) else swaps.get(id(value), value)
        )

    # CuPy reads a function's text back through `inspect`, so the new text needs a file name.
    text = ast.unparse(tree) + "\n"
    filename = f"<kernel {tree.name} {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    exec(compile(text, filename, "exec"), namespace)
    # This is all that `jit.rawkernel` does besides a FutureWarning, which could be silenced only
    # by changing the warning filters of the whole process.
    return _JitRawKernel(namespace[tree.name], "cuda", device_function)
