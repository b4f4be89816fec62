"""Turns loops that are written for the CPU's SIMD units into loops that suit a GPU's threads."""

import ast
from collections.abc import Mapping

from kinestack_kernels.compiler.rewrite import calls, is_lane_loop


def lanes_outermost(tree: ast.FunctionDef) -> None:
    """Swap each loop with the lane loop that it ends in, where only plain names are set before.

    Otherwise a thread would wait for each row's load before it asked for the next.
    """
    _Swapper().generic_visit(tree)


def sums_in_registers(tree: ast.FunctionDef, types: Mapping[str, str]) -> None:
    """Keep the elements that a loop updates in variables, and store them once after it.

    `types` has the name of the element type of each array that shares its memory with no other.
    """
    for outer in [n for n in ast.walk(tree) if isinstance(n, ast.For) and is_lane_loop(n)]:
        *_, loop = outer.body
        if isinstance(loop, ast.For) and calls(loop.iter, "range") and _counts_up(loop):
            outer.body[-1] = _promoted(loop, types)


def _counts_up(loop: ast.For) -> bool:
    assert isinstance(loop.iter, ast.Call)
    steps = loop.iter.args[2:]
    ends_early = any(isinstance(part, ast.Break | ast.Continue) for part in ast.walk(loop))
    return not ends_early and all(ast.unparse(step).isdigit() for step in steps)


def _promoted(loop: ast.For, types: Mapping[str, str]) -> ast.stmt:
    variables: dict[str, str] = {}
    for array in sorted(types):
        for element in _fixed_elements(loop, array):
            variables[element] = f"_held{loop.lineno}_{array}_{len(variables)}"
    if not variables:
        return loop
    assert isinstance(loop.iter, ast.Call)
    bounds = [ast.unparse(bound) for bound in loop.iter.args]
    first, stop = ("0", *bounds) if len(bounds) == 1 else bounds[:2]
    body = _Substitute(variables, types).visit(loop)
    # A loop that never runs may name elements that do not exist.
    guard = ast.parse(f"if ({first}) < ({stop}): pass").body[0]
    assert isinstance(guard, ast.If)
    loads = ast.parse("\n".join(f"{name} = {element}" for element, name in variables.items()))
    stores = ast.parse("\n".join(f"{element} = {name}" for element, name in variables.items()))
    guard.body = [*loads.body, body, *stores.body]
    return guard


def _fixed_elements(loop: ast.For, array: str) -> list[str]:
    """The elements of `array` that each turn of `loop` writes, if it touches no others."""
    uses = [n for n in ast.walk(loop) if isinstance(n, ast.Name) and n.id == array]
    items = [
        n for n in ast.walk(loop) if isinstance(n, ast.Subscript) and ast.unparse(n.value) == array
    ]
    changed = _names(loop, ast.Store)
    if len(items) != len(uses) or any(
        changed & _names(item.slice, ast.Load) or _reads_arrays(item.slice) for item in items
    ):
        return []
    targets = (
        target
        for statement in loop.body
        if isinstance(statement, ast.Assign | ast.AugAssign)
        for target in getattr(statement, "targets", None) or [statement.target]  # type: ignore[union-attr]
    )
    elements = {ast.unparse(item): item for item in items}
    if not elements.keys() <= set(map(ast.unparse, targets)):
        return []
    # Elements are known to be different ones only if they differ in constant indices alone.
    patterns = set()
    for item in elements.values():
        indices = item.slice.elts if isinstance(item.slice, ast.Tuple) else [item.slice]
        patterns.add(tuple("" if isinstance(i, ast.Constant) else ast.unparse(i) for i in indices))
    return list(elements) if len(patterns) == 1 else []


class _Substitute(ast.NodeTransformer):
    def __init__(self, variables: Mapping[str, str], types: Mapping[str, str]) -> None:
        self.variables, self.types = variables, types

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        name = self.variables.get(ast.unparse(node))
        return self.generic_visit(node) if name is None else ast.Name(name, node.ctx)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if ast.unparse(node.target) not in self.variables:
            return self.generic_visit(node)
        value = ast.BinOp(
            ast.parse(ast.unparse(node.target), mode="eval").body, node.op, node.value
        )
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target = node.targets[0]
        if isinstance(target, ast.Subscript) and ast.unparse(target) in self.variables:
            # A store converts its value, but a variable keeps one type.
            cast = ast.Name(self.types[ast.unparse(target.value)], ast.Load())
            node.value = ast.Call(cast, [node.value], [])
        return self.generic_visit(node)


class _Swapper(ast.NodeTransformer):
    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        *setup, inner = node.body
        if not (isinstance(inner, ast.For) and is_lane_loop(inner)) or is_lane_loop(node):
            return node
        if any(isinstance(part, ast.Break | ast.Continue) for part in ast.walk(node)):
            return node
        # The loop will start anew for each lane, so nothing may be carried from turn to turn.
        changed = _names(node, ast.Store)
        if changed & (_names(inner.iter, ast.Load) | _names(node.iter, ast.Load)):
            return node
        unset = changed - _names(node.target, ast.Store)
        for statement in setup:
            if not isinstance(statement, ast.Assign) or _stores(statement):
                return node
            if unset & _names(statement, ast.Load):
                return node
            unset -= _names(statement, ast.Store)
        node.body = [*setup, *inner.body]
        inner.body = [node]
        return inner


def _names(tree: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}


def _reads_arrays(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.Subscript) for node in ast.walk(tree))


def _stores(tree: ast.AST) -> bool:
    return any(
        isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store) for n in ast.walk(tree)
    )
