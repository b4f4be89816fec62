"""Reduces a kernel's source to the plain Python that both Numba and CuPy accept."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Plain:
    """A function without annotations, static parameters, unrolled loops or register arrays."""

    tree: ast.FunctionDef
    names: dict[str, Any]
    """The globals and static types that the function still refers to."""


def definition(function: Callable[..., Any]) -> ast.FunctionDef:
    """A function as it is written."""
    lines, first = inspect.getsourcelines(function)
    tree = ast.parse(textwrap.dedent("".join(lines))).body[0]
    assert isinstance(tree, ast.FunctionDef)
    ast.increment_lineno(tree, first - 1)
    return tree


def plain(function: Callable[..., Any], statics: Mapping[str, Any]) -> Plain:
    """Specialise `function` for the values of its static parameters."""
    tree = definition(function)
    if ast.get_docstring(tree) is not None:
        del tree.body[0]
    tree.decorator_list, tree.returns = [], None
    tree.args.args = [ast.arg(a.arg) for a in tree.args.args if a.arg not in statics]

    local = set(function.__code__.co_varnames)
    known = {k: v for k, v in function.__globals__.items() if k not in local} | dict(statics)
    _Expander(known).generic_visit(tree)
    used = sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)})
    return Plain(ast.fix_missing_locations(tree), {k: known[k] for k in used if k in known})


def calls(node: ast.AST, name: str) -> bool:
    """Whether `node` is a call of the plain name `name`."""
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


def is_lane_loop(node: ast.For) -> bool:
    """Whether `node` is a loop over lanes."""
    return ast.unparse(node.iter).startswith("range(lane.x,")


class _Expander(ast.NodeTransformer):
    def __init__(self, known: dict[str, Any]) -> None:
        self.known = dict(known)
        self.register_arrays: set[str] = set()

    def evaluate(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self.known)

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(_copied(statements), [])
        self.generic_visit(holder)
        return holder.body

    def visit_Name(self, node: ast.Name) -> ast.expr:
        value = self.known.get(node.id)
        if type(value) in (bool, int, float):
            return ast.copy_location(ast.Constant(value), node)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        if calls(node.value, "registers"):
            self.register_arrays.add(ast.unparse(node.targets[0]))
            return None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id in self.register_arrays:
            name = f"{node.value.id}_{self.evaluate(node.slice):d}"
            return ast.copy_location(ast.Name(name, node.ctx), node)
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        names = [n.id for n in ast.walk(node.test) if isinstance(n, ast.Name)]
        if all(type(self.known.get(name)) in (bool, int) for name in names):
            return self.block(node.body if self.evaluate(node.test) else node.orelse)
        return self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.AST | list[ast.stmt]:
        if not calls(node.iter, "unroll"):
            return self.generic_visit(node)
        targets = [n.id for n in ast.walk(node.target) if isinstance(n, ast.Name)]
        outer, copies = self.known, []
        for item in self.evaluate(node.iter):
            values = item if isinstance(node.target, ast.Tuple) else (item,)
            self.known = outer | dict(zip(targets, values, strict=True))
            copies += self.block(node.body)
        self.known = outer
        return copies


def _copied(node: Any) -> Any:
    """A deep copy of a tree, five times as fast as ``copy.deepcopy``."""
    if isinstance(node, list):
        return [_copied(item) for item in node]
    if not isinstance(node, ast.AST) or not node._fields:
        return node
    return type(node)(**{name: _copied(value) for name, value in vars(node).items()})
