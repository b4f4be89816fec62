"""Compiles kernels with Numba: lanes become SIMD lanes, and groups an outer loop."""

import ast
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from kinestack_kernels.compiler import caching, vectorize
from kinestack_kernels.compiler.language import Chain, Helper, Kernel, lane, lanes
from kinestack_kernels.compiler.rewrite import calls, is_lane_loop, plain

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # Not nnan or ninf, since kernels test for both. Not reassoc, since they take a large level off
    # before a small one; no kernel sums across lanes, which is what would need it.
    "fastmath": {"nsz", "contract"},
    "no_cfunc_wrapper": True,
    "pipeline_class": vectorize.Pipeline,
    # Kernels allocate nothing, and counting references would stop their loops from vectorising.
    "_nrt": False,
}
_COMPILER = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_compiled: dict[tuple[Kernel, tuple[Any, ...]], Any] = {}
_helpers: dict[Helper, tuple[Any, str]] = {}


def launch(kernel: Kernel, first: int, last: int, arguments: tuple[Any, ...]) -> None:
    """Run the groups from `first` up to `last` on this thread, without the GIL."""
    if isinstance(kernel, Chain):
        for step, *given in kernel.function(*arguments):
            launch(step, first, last, tuple(given))
        return
    values, statics = kernel.split(arguments)
    compiled(kernel, statics)(first, last, *values)


def compiled(kernel: Kernel, statics: tuple[Any, ...]) -> Any:
    """The Numba dispatcher for `kernel` with these static arguments."""
    key = (kernel, statics)
    if key not in _compiled:
        # Python 3.11 fails if two threads parse source at once, and Numba parses source too.
        with global_compiler_lock:
            if key not in _compiled:
                fixed = dict(zip(kernel.static_names, statics, strict=True))
                function, _ = _rebuild(kernel.function, fixed, loop_over_groups=True)
                _compiled[key] = caching.jit(function, **_OPTIONS)
    return _compiled[key]


def _rebuild(
    original: Callable[..., Any], statics: dict[str, Any], *, loop_over_groups: bool
) -> tuple[Callable[..., Any], str]:
    """Copy a function for Numba, and return with it a digest of all that it depends on."""
    source = plain(original, statics)
    finder = _LaneFinder()
    tree = finder.visit(source.tree)
    if loop_over_groups:
        _wrap_in_group_loop(tree)
    ast.fix_missing_locations(tree)

    digest = hashlib.sha256(_COMPILER + ast.dump(tree).encode())
    namespace = {
        "__name__": original.__module__,
        vectorize.LANE_LOOPS: finder.lane_loops,
    }
    source.names.pop("atomic_add", None)  # It is a plain addition by now.
    for name, value in source.names.items():
        if isinstance(value, Helper):
            namespace[name], part = _helper(value)
        else:
            namespace[name], part = value, "" if isinstance(value, ModuleType) else repr(value)
        digest.update(part.encode())
    exec(compile(ast.Module([tree], []), original.__code__.co_filename, "exec"), namespace)
    function: Any = namespace[tree.name]
    # Numba's disk cache looks only at the kernel's own file, so it would miss a changed helper.
    function.__qualname__ = f"{tree.name}_{digest.hexdigest()[:16]}"
    return function, function.__qualname__


def _helper(helper: Helper) -> tuple[Any, str]:
    if helper not in _helpers:
        function, digest = _rebuild(helper.function, {}, loop_over_groups=False)
        dispatcher = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
        _helpers[helper] = dispatcher, digest
    return _helpers[helper]


def _wrap_in_group_loop(tree: ast.FunctionDef) -> None:
    if any(isinstance(node, ast.Return) for node in ast.walk(tree)):
        raise SyntaxError(f"kernel {tree.name} returns early; put the rest under an `if`")
    loop = ast.parse(f"for {tree.args.args[0].arg} in range(_first, _last): pass").body[0]
    assert isinstance(loop, ast.For)
    ast.increment_lineno(loop, tree.lineno - 1)
    loop.body, tree.body = tree.body, [loop]
    tree.args.args[:1] = [ast.arg("_first"), ast.arg("_last")]


class _LaneFinder(ast.NodeTransformer):
    """Finds the lane loops, and writes out what stands for the GPU's threads and atomics."""

    def __init__(self) -> None:
        self.lane_loops: set[int] = set()

    def visit_For(self, node: ast.For) -> ast.AST:
        is_plain = not any(calls(part, "atomic_add") for part in ast.walk(node))
        if is_plain and is_lane_loop(node):
            self.lane_loops.add(node.lineno)
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if not (isinstance(node.value, ast.Call) and calls(node.value, "atomic_add")):
            return self.generic_visit(node)
        array, index, value = node.value.args
        addition = ast.AugAssign(ast.Subscript(array, index, ast.Store()), ast.Add(), value)
        return self.generic_visit(ast.copy_location(addition, node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        value = {"lane.x": lane.x, "lanes.x": lanes.x}.get(ast.unparse(node))
        return node if value is None else ast.copy_location(ast.Constant(value), node)
