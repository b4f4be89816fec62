"""Moves lane loops outwards for a GPU.

The CPU needs them innermost. There a GPU would wait for each row's load before it asked for the
next, as it cannot know that the loop runs once.
"""

import ast

from kinestack_kernels.compiler.rewrite import is_lane_loop


def lanes_outermost(tree: ast.FunctionDef) -> None:
    """Swap each loop with the lane loop that it ends in, where only plain names are set before."""
    _Swapper().generic_visit(tree)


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


def _stores(tree: ast.AST) -> bool:
    return any(
        isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store) for n in ast.walk(tree)
    )
