"""Formulas: parsed with `ast` against an allow-list, and never passed to `eval`."""

import ast
import functools
import operator
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from epiloom.errors import InputError, require_known, unknown
from epiloom.model.axes import Labelled, contract, elementwise
from epiloom.numerics.derivatives import finite_slopes

LONGEST_FORMULA = 5000  # characters
DEEPEST_FORMULA = 100  # nested operations

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_ONE_ARGUMENT = ("abs", "floor", "exp", "log", "sqrt", "sin", "cos")
_USAGE = {name: (f"{name}(x)", 1, 1) for name in _ONE_ARGUMENT} | {
    "min": ("min(x, y, ...)", 2, LONGEST_FORMULA),
    "max": ("max(x, y, ...)", 2, LONGEST_FORMULA),
    "where": ("where(condition, x, y)", 3, 3),
    "sum": ("sum(x) or sum(x, axis, ...)", 1, LONGEST_FORMULA),
}
_HINTS: dict[type, str] = {
    ast.BitXor: "Write a power as x ** y.",
    ast.BoolOp: "Comparisons are worth 0 or 1: multiply them for 'and', and take max for 'or'.",
    ast.IfExp: "Write where(condition, x, y).",
    ast.FloorDiv: "Write floor(x / y).",
    ast.Tuple: "Write numbers with a decimal point and no commas.",
}
_ALLOWED = f"Formulas have numbers, names, + - * / ** % @, comparisons and {', '.join(_USAGE)}."


class Names:
    """What a formula is evaluated in."""

    xp: ModuleType = np  # or jax.numpy
    settled: Mapping[ast.AST, Labelled] = {}  # parts of formulas that were worked out beforehand

    def __getitem__(self, name: str) -> Labelled:
        raise InputError("", f"should be a number, or arithmetic on numbers, but names {name!r}.")

    def apply(self, function: Callable[..., Any], *operands: Labelled) -> Labelled:
        return elementwise(function, *operands)

    def product(self, left: Labelled, right: Labelled) -> Labelled:
        return contract(self.xp, left, right)

    def total(self, value: Labelled, axes: Sequence[str]) -> Labelled:
        return value.total(axes)


def _not_allowed(node: ast.AST) -> InputError:
    hint = _HINTS.get(type(node)) or _HINTS.get(type(getattr(node, "op", None)), _ALLOWED)
    return InputError("", f"{ast.unparse(node)!r:.80} is not allowed in a formula. {hint}")


def _summed_axes(call: ast.Call) -> list[str]:
    axes = []
    for node in [*call.args[1:], *(keyword.value for keyword in call.keywords)]:
        match node:
            case ast.Name(id=str(axis)) | ast.Constant(value=str(axis)):
                axes.append(axis)
            case _:
                raise InputError("", "sum takes names of axes after its value: sum(I, age).")
    return list(dict.fromkeys(axes))


def _operands(node: ast.AST) -> list[ast.expr]:
    """The formulas directly inside an allowed node. Anything else is refused."""
    match node:
        case ast.Name():
            return []
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            if value > 1e308:
                raise InputError("", "a number is too large.")
            return []
        case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
            return [operand]
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC or isinstance(op, ast.MatMult):
            return [left, right]
        case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
            return [left, *others]
        case ast.Call(ast.Name(name), arguments, keywords):
            require_known("", "function", [name], _USAGE)
            usage, fewest, most = _USAGE[name]
            stray = [word for word in keywords if (name, word.arg) != ("sum", "axis")]
            if stray or not fewest <= len(arguments) <= most:
                raise InputError("", f"{name} is used as {usage}.")
            return arguments[:1] if name == "sum" else arguments
    raise _not_allowed(node)


def _walk(node: ast.AST, depth: int = 0) -> Iterator[ast.AST]:
    if depth > DEEPEST_FORMULA:
        raise RecursionError
    yield node
    for operand in _operands(node):
        yield from _walk(operand, depth + 1)


def _tamed(function: Callable[..., Any], names: Names) -> Callable[..., Any]:
    """Under JAX, a function whose gradient stays finite beside a NaN that is masked out later."""
    switches = function in (operator.mod, names.xp.abs, names.xp.floor)  # solvers must see these
    return function if names.xp is np or switches else finite_slopes(function)


def _call(call: ast.Call, name: str, operands: list[Labelled], names: Names) -> Labelled:
    xp = names.xp
    if name == "sum":
        axes = _summed_axes(call)
        for axis in axes:
            if axis not in operands[0].axes:
                if not operands[0].axes:
                    raise InputError("", f"cannot sum over {axis!r}: the value has no axes.")
                raise unknown("", "axis of the summed value", axis, operands[0].axes)
        return names.total(operands[0], axes or operands[0].axes)
    if name == "where":
        return names.apply(lambda test, a, b: xp.where(test != 0, a, b), *operands)
    if name in _ONE_ARGUMENT:
        return names.apply(_tamed(getattr(xp, name), names), *operands)
    pairwise = xp.minimum if name == "min" else xp.maximum
    return names.apply(lambda *values: functools.reduce(pairwise, values), *operands)


def evaluate(node: ast.AST, names: Names) -> Labelled:
    """The value of a formula's tree, or of a part of it."""
    if node in names.settled:
        return names.settled[node]
    operands = [evaluate(operand, names) for operand in _operands(node)]
    match node:
        case ast.Constant(value=int() | float() as value):
            return Labelled(np.float64(value))
        case ast.Name(name):
            return names[name]
        case ast.BinOp(op=ast.MatMult()):
            return names.product(*operands)
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int(power))) if power < 10:
            return names.apply(_tamed(lambda x: x**power, names), operands[0])  # as plain products
        case ast.UnaryOp(op=op) | ast.BinOp(op=op):
            return names.apply(_tamed(_ARITHMETIC[type(op)], names), *operands)
        case ast.Compare(ops=ops):
            tests = [
                names.apply(_COMPARISONS[type(op)], left, right)
                for op, left, right in zip(ops, operands, operands[1:], strict=False)
            ]
            return names.apply(lambda *t: functools.reduce(operator.and_, t).astype(float), *tests)
        case ast.Call(ast.Name(name)):
            return _call(node, name, operands, names)
    raise _not_allowed(node)


@dataclass(frozen=True)
class Formula:
    """A formula that is known to hold only what the allow-list names."""

    text: str
    tree: ast.AST = field(compare=False, repr=False)
    reads: tuple[str, ...] = field(compare=False, repr=False)

    @classmethod
    def of(cls, tree: ast.AST) -> "Formula":
        reads = [node.id for node in _walk(tree) if isinstance(node, ast.Name)]
        return cls(ast.unparse(tree), tree, tuple(dict.fromkeys(reads)))

    @property
    def products(self) -> list[ast.BinOp]:
        """Each use of @."""
        pairs = (node for node in _walk(self.tree) if isinstance(node, ast.BinOp))
        return [node for node in pairs if isinstance(node.op, ast.MatMult)]

    def evaluate(self, names: Names) -> Labelled:
        return evaluate(self.tree, names)

    def settle(self, names: Names, steady: Collection[str]) -> None:
        """Work out, once for many evaluations, the parts that read only `steady` names."""
        for node in reversed(list(_walk(self.tree))):  # operands before what is made of them
            known = node.id in steady if isinstance(node, ast.Name) else True
            if known and all(operand in names.settled for operand in _operands(node)):
                names.settled = {**names.settled, node: evaluate(node, names)}

    @property
    def compares(self) -> set[str]:
        """The names that it reads inside a comparison."""
        tests = [node for node in _walk(self.tree) if isinstance(node, ast.Compare)]
        return {node.id for test in tests for node in _walk(test) if isinstance(node, ast.Name)}


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Formula:
    """Check a formula's text against the allow-list."""
    if len(text) > LONGEST_FORMULA:
        raise InputError("", f"is longer than {LONGEST_FORMULA} characters. Name its parts.")
    if "#" in text:  # Python would drop the rest without a word
        raise InputError("", f"'#' is not allowed in a formula. {_ALLOWED}")
    text = " ".join(text.split())
    if text.lower().endswith(".csv"):
        raise InputError("", "takes a formula. Put the file under [arrays.NAME], and write NAME.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return Formula.of(ast.parse(text, mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError):
        raise InputError("", f"{text!r:.80} cannot be read as a formula. {_ALLOWED}") from None
    except (RecursionError, MemoryError):
        raise InputError("", f"nests more than {DEEPEST_FORMULA} deep. Name its parts.") from None
