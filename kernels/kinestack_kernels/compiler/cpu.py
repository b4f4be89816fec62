"""Compiles kernels with Numba: lanes become SIMD lanes, and groups an outer loop."""

import ast
import functools
import hashlib
import inspect
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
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
_COMPILER = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()
_compiled: dict[tuple[Kernel, tuple[Any, ...]], Any] = {}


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
                _compiled[key] = _dispatcher(kernel.function, fixed)
    return _compiled[key]


def _dispatcher(original: Any, statics: dict[str, Any]) -> Any:
    """Rewriting takes longer than loading from disk, so the body is empty until it is compiled."""
    code = original.__code__
    names = [name for name in code.co_varnames[1 : code.co_argcount] if name not in statics]
    namespace: dict[str, Any] = {"__name__": original.__module__}
    header = "\n" * (code.co_firstlineno - 1) + f"def {code.co_name}(_first, _last, "
    exec(compile(f"{header}{', '.join(names)}): pass", code.co_filename, "exec"), namespace)
    function = namespace[code.co_name]
    # Numba's disk cache looks only at the kernel's own file, so it would miss a changed helper.
    digest = hashlib.sha256(f"{_COMPILER}{_fingerprint(original)}{statics}".encode())
    function.__qualname__ += f"_{digest.hexdigest()[:16]}"

    @functools.cache
    def fill_in() -> None:
        rebuilt = _rebuild(original, statics, loop_over_groups=True)
        namespace.update(rebuilt.__globals__)
        function.__code__ = rebuilt.__code__

    return caching.jit(function, before_compiling=fill_in, **_OPTIONS)


def _fingerprint(value: Any) -> str:
    """Return a text that changes with a constant, or with a function and all that it names."""
    value = inspect.unwrap(value.function if isinstance(value, Helper) else value)
    if isinstance(value, FunctionType):
        return _function_digest(value)
    return "" if isinstance(value, ModuleType) else repr(value)


@functools.cache
def _function_digest(function: FunctionType) -> str:
    codes, known = [function.__code__], function.__globals__
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    named = (known[name] for code in codes for name in code.co_names if name in known)
    parts = [_fingerprint(each) for each in named if inspect.unwrap(each) is not function]
    text = f"{function.__qualname__}{parts}".encode()
    return hashlib.sha256(Path(codes[0].co_filename).read_bytes() + text).hexdigest()


def _rebuild(original: Any, statics: dict[str, Any], *, loop_over_groups: bool) -> Any:
    """Copy a function for Numba."""
    source = plain(original, statics)
    finder = _LaneFinder()
    tree = finder.visit(source.tree)
    if loop_over_groups:
        _wrap_in_group_loop(tree)
    ast.fix_missing_locations(tree)

    namespace: dict[str, Any] = {
        "__name__": original.__module__,
        vectorize.LANE_LOOPS: finder.lane_loops,
    }
    source.names.pop("atomic_add", None)  # It is a plain addition by now.
    for name, value in source.names.items():
        namespace[name] = _helper(value) if isinstance(value, Helper) else value
    exec(compile(ast.Module([tree], []), original.__code__.co_filename, "exec"), namespace)
    return namespace[tree.name]


@functools.cache
def _helper(helper: Helper) -> Any:
    function = _rebuild(helper.function, {}, loop_over_groups=False)
    function.__qualname__ += f"_{_fingerprint(helper)[:16]}"
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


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
