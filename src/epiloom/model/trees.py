"""Formulas that the model puts together itself. Their names may be places, like `flows.x.rate`."""

import ast
import functools
from collections.abc import Sequence

Tree = ast.expr | str
"""A formula's tree, or a name."""


def _node(tree: Tree) -> ast.expr:
    return ast.Name(tree) if isinstance(tree, str) else tree


def built(template: str, **parts: Tree) -> ast.expr:
    """A formula in which each of these names stands for a tree."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return _node(parts.get(node.id, node))

    return Filler().visit(ast.parse(template, mode="eval").body)


def added(terms: Sequence[Tree]) -> ast.expr:
    return functools.reduce(lambda a, b: ast.BinOp(a, ast.Add(), b), map(_node, terms))


def multiplied(factors: Sequence[Tree]) -> ast.expr:
    return functools.reduce(lambda a, b: ast.BinOp(a, ast.Mult(), b), map(_node, factors))


def summed(tree: Tree, axes: Sequence[str]) -> ast.expr:
    """The sum over these axes, if there are any."""
    arguments = list(map(_node, [tree, *axes]))
    return ast.Call(ast.Name("sum"), arguments, []) if axes else arguments[0]
