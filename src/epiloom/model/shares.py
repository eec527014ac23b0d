"""Dividing people among the levels of an axis, so that nobody is lost or counted twice."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from epiloom.errors import InputError
from epiloom.model.axes import PRIME, Labelled, elementwise
from epiloom.model.expressions import Context, Expression

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread most evenly


def shares_name(axis: str) -> str:
    """The name under which an axis's shares are defined."""
    return f"strata.{axis}.shares"


def _offsets(xp: ModuleType, total: Labelled) -> Any:
    """Where each cell rounds up. They differ, or a few seeds would all fall in the same level."""
    axes = tuple(sorted(total.axes))
    occupied = total.along(axes) > 0
    turns = (xp.cumsum(occupied).reshape(xp.shape(occupied)) - 1) * _GOLDEN
    return Labelled(0.001 + 0.998 * ((0.5 + turns) % 1), axes).along(total.axes)


def _divided(context: Context, total: Labelled, axis: str, whole: bool) -> Labelled:
    xp, axes = context.xp, (axis, *total.axes)
    weights = context[shares_name(axis)].summed_to(axes)
    sizes = (context.sizes[axis], *[1] * len(total.axes))
    parts = xp.where(weights.values < 0, np.nan, weights.values)
    parts = weights._replace(values=parts).along(axes) * np.ones(sizes)
    everyone = parts.sum(axis=0)
    parts = parts / xp.where((everyone == 0) & (total.values == 0), 1, everyone)
    if not whole:
        return Labelled(total.values * parts, axes)
    # Rounding the running sum keeps the total. What it lacks of being whole stays, to be refused.
    reached = xp.floor(total.values * xp.cumsum(parts, axis=0) + _offsets(xp, total))
    odd = total.values - xp.floor(total.values + 0.5)
    return Labelled(xp.diff(reached, axis=0, prepend=0) + odd * parts, axes)


@dataclass(frozen=True)
class Spread:
    """A total or a rate, laid out over axes that it may lack.

    Attributes:
        into: Axes that it is first summed over, and then divided along by these shares.
        shared: Axes along which their own shares divide it, unless it varies by them.
        needed: Axes that it must have by then.
        advice: What to do if it lacks one.
        whole: Whether it is divided into whole numbers.
        per_person: Whether it is a rate per person, whose levels cannot be added up.
    """

    inner: Expression
    into: tuple[tuple[str, Expression], ...] = ()
    shared: tuple[str, ...] = ()
    needed: tuple[str, ...] = ()
    advice: str = ""
    whole: bool = False
    per_person: bool = False

    @property
    def parts(self) -> tuple[Expression, ...]:
        return (self.inner, *(shares for _, shares in self.into))

    @property
    def reads(self) -> tuple[str, ...]:
        own = [name for part in self.parts for name in part.reads]
        return (*own, *map(shares_name, self.shared))

    def evaluate(self, context: Context) -> Labelled:
        value = self.inner.evaluate(context)
        for axis in (*dict(self.into), *self.shared):
            if self.per_person and axis in value.axes:
                raise InputError(
                    "",
                    f"varies by {axis}, which people gain only as they move, so its values would "
                    f"be added up. Give one rate, and divide them by into = {{ {axis} = ... }}.",
                )
        for axis, expression in self.into:
            value = context.total(value, [axis] * (axis in value.axes))
            value = elementwise(context.xp.multiply, value, _to_one(context, expression, axis))
        for axis in sorted(self.shared):  # so that rounding does not depend on the axes' order
            if axis not in value.axes:
                value = _divided(context, value, axis, self.whole)
        for axis in self.needed:
            if axis not in value.axes:
                name = axis.removesuffix(PRIME)
                problem = f"would be repeated in every level of {name}, and so duplicated."
                raise InputError("", f"{problem} {self.advice.format(name)}")
        return value


def as_stated(expression: Expression) -> Expression:
    """An expression before any shares divided it."""
    while isinstance(expression, Spread):
        expression = expression.inner
    return expression


def _to_one(context: Context, expression: Expression, axis: str) -> Labelled:
    """Shares along an axis, which are refused, or NaN, unless they add up to 1."""
    xp, shares = context.xp, expression.evaluate(context)
    axes = (axis, *(one for one in shares.axes if one != axis))
    values = shares.along(axes) * np.ones((context.sizes[axis], *[1] * (len(axes) - 1)))
    wrong = abs(values.sum(axis=0) - 1) > 1e-9
    if xp is np and wrong.any():
        total = np.extract(wrong, values.sum(axis=0))[0]
        effect = "lost" if total < 1 else "duplicated"
        problem = f"its shares into {axis} add up to {total:.10g}, so people would be {effect}."
        raise InputError("", f"{problem} Make them add up to 1.")
    return Labelled(values * xp.where(wrong, np.nan, 1.0), axes)
