"""The forms that a value takes besides a formula, and the ranges that values must lie in."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from epiloom.errors import InputError
from epiloom.model.axes import PRIME, Labelled, all_axes
from epiloom.model.formula import Names


class Context(Names):
    """Names, and what else an expression may need."""

    numbers: dict[str, Any]
    sizes: dict[str, int]
    named_axes: tuple[str, ...]  # all but stages
    is_report = False  # which looks back on the period that ends at its time


class Expression(Protocol):
    """A hashable way of working out a value. One that is made of others has them as `parts`."""

    @property
    def reads(self) -> tuple[str, ...]: ...

    def evaluate(self, context: Context) -> Labelled: ...


@dataclass(frozen=True)
class Constant:
    """Numbers that are passed in at run time, so that changing them compiles nothing."""

    key: str
    axes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()

    def evaluate(self, context: Context) -> Labelled:
        numbers = context.numbers
        return Labelled(numbers[self.key], self.axes, numbers.get(f"{self.key}.pairs"))


@dataclass(frozen=True)
class ByLevel:
    """An expression for each level of an axis. Each sees its own level of what it reads."""

    axis: str
    parts: tuple[Expression, ...]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.reads))

    def _at_level(self, value: Labelled, level: int) -> Labelled:
        if self.axis not in value.axes:
            return value
        others = tuple(axis for axis in value.axes if axis != self.axis)
        return Labelled(value.along((self.axis, *others))[level], others)

    def evaluate(self, context: Context) -> Labelled:
        parts = [self._at_level(part.evaluate(context), i) for i, part in enumerate(self.parts)]
        others = all_axes(parts)
        cells = context.xp.broadcast_arrays(*(part.along(others) for part in parts))
        return Labelled(context.xp.stack(cells), (self.axis, *others))


@dataclass(frozen=True)
class Function:
    """A Python function whose argument names say what it reads.

    A stratified argument has a dimension for each of the model's axes, of length 1 where it does
    not vary, and so must a stratified result. A square matrix is passed as it is.
    """

    function: Callable[..., Any]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.function).parameters)

    def evaluate(self, context: Context) -> Labelled:
        axes = context.named_axes

        def argument(value: Labelled) -> Any:
            square = any(axis.endswith(PRIME) for axis in value.axes)
            return value.along(sorted(value.axes) if square else axes)

        arguments = {name: argument(context[name]) for name in self.reads}
        try:
            result = context.xp.asarray(self.function(**arguments), float)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            advice = "It must work on JAX arrays: use jax.numpy, and its where in place of if."
            raise InputError("", f"the function failed ({cause}). {advice}") from error
        if not result.ndim:
            return Labelled(result)
        full = tuple(context.sizes[axis] for axis in axes)
        if result.ndim != len(full) or any(
            length not in (1, size) for length, size in zip(result.shape, full, strict=True)
        ):
            raise InputError("", f"the function gave the shape {result.shape}, not () or {full}.")
        varying = tuple(axis for axis, length in zip(axes, result.shape, strict=True) if length > 1)
        return Labelled(result.squeeze(), varying)


class Range(NamedTuple):
    """The values that a quantity may take."""

    wording: str
    holds: Callable[[Any], Any]


FINITE = Range("a finite number", lambda x: abs(x) < np.inf)
_LARGEST = np.finfo(float).max  # a comparison with infinity compiles to slower tests of bits
NON_NEGATIVE = Range("finite and not negative", lambda x: (x >= 0) & (x <= _LARGEST))
POSITIVE = Range("finite and positive", lambda x: (x > 0) & (x < np.inf))
WHOLE = Range(
    "a whole number from 0 to 9e15, since whole people move. Round it with floor(x + 0.5)",
    # Within rounding error, so that 0.07 * 100 counts as 7.
    lambda x: (x >= 0) & (x <= 9e15) & (abs(x - x.round().clip(0, 9e15)) <= 1e-9 + 1e-14 * x),
)
SHARE = Range("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
PROPORTION = Range("between 0 and 1", lambda x: (x > 0) & (x < 1))


def past_rounding(xp: Any, inflow: Any, people: Any) -> Any:
    """An inflow that is 0 where it is negative only by rounding, as at a carrying capacity."""
    return xp.where((inflow < 0) & (inflow > -1e-12 * people), 0.0, inflow)


@dataclass(frozen=True)
class Quantity:
    """An expression in its place in the model, with the axes and range that the place allows."""

    place: str
    expression: Expression
    axes: tuple[str, ...]
    range: Range
    reads: frozenset[str]  # directly, or through parameters that are formulas
    moves: str | None = None  # for a rate per person, the compartment that they are in
    is_inflow: bool = False
