"""Expressions that look a value up by the time. Each reads a sequence along the axis `ENTRY`."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from epiloom.data.clock import TOLERANCE
from epiloom.model.axes import Labelled, elementwise
from epiloom.model.expressions import Constant, Context, Expression

ENTRY = "entry of a sequence"
_ROUNDING = 1e-11  # by which a discrete step's time may fall short of where it should begin
# The cubic B-splines that are alive between two knots, as coefficients of 1, x, x^2 and x^3.
_B_SPLINES = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6


def _entries(sequence: Expression, context: Context) -> tuple[Any, tuple[str, ...]]:
    value = sequence.evaluate(context)
    axes = tuple(axis for axis in value.axes if axis != ENTRY)
    return context.xp.asarray(value.along((ENTRY, *axes))), axes


@dataclass(frozen=True)
class Held:
    """A path that holds each of its values for `every` days, from `origin` on."""

    path: Constant  # whose numbers have time as a further, first dimension
    origin: float
    every: float
    reads: tuple[str, ...] = ("t",)

    def evaluate(self, context: Context) -> Labelled:
        xp, (values, axes, _) = context.xp, self.path.evaluate(context)
        period = xp.floor((context["t"].values - self.origin) / self.every + _ROUNDING)
        return Labelled(xp.take(values, period.astype(int), 0, mode="clip"), axes)


@dataclass(frozen=True)
class Stepped:
    """It takes its next value at each break. With `looks_back`, a report at one sees the last."""

    breaks: Constant
    sequence: Constant
    looks_back: bool = True
    reads: tuple[str, ...] = ("t",)

    def evaluate(self, context: Context) -> Labelled:
        values, axes = _entries(self.sequence, context)
        nudge = -TOLERANCE if self.looks_back and context.is_report else _ROUNDING
        breaks = self.breaks.evaluate(context).values
        return Labelled(values[context.xp.searchsorted(breaks, context["t"].values + nudge)], axes)


@dataclass(frozen=True)
class Joined:
    """Straight lines between values at two or more times, and level beyond them."""

    times: Constant
    sequence: Constant
    reads: tuple[str, ...] = ("t",)

    def evaluate(self, context: Context) -> Labelled:
        xp, t, times = context.xp, context["t"].values, self.times.evaluate(context).values
        values, axes = _entries(self.sequence, context)
        row = xp.clip(xp.searchsorted(times, t) - 1, 0, len(times) - 2)
        way = xp.clip((t - times[row]) / (times[row + 1] - times[row]), 0, 1)
        return Labelled(values[row] + way * (values[row + 1] - values[row]), axes)


@dataclass(frozen=True)
class _Indexed:
    sequence: Expression
    position: Expression

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.sequence, self.position

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.sequence.reads + self.position.reads))


class Cycle(_Indexed):
    """The entry at a position that wraps around, over the mean of all entries."""

    def evaluate(self, context: Context) -> Labelled:
        values, axes = _entries(self.sequence, context)
        index = context.xp.floor(self.position.evaluate(context).values).astype(int) % len(values)
        return Labelled(values[index] / values.mean(axis=0), axes)


class Picked(_Indexed):
    """The entry nearest to a position, or 1 if there is none."""

    def evaluate(self, context: Context) -> Labelled:
        def chosen(value: Any, position: Any, number: Any) -> Any:
            return context.xp.where(context.xp.floor(position + 0.5) == number, value - 1, 0)

        sequence = self.sequence.evaluate(context)
        numbers = Labelled(np.arange(sequence.values.shape[sequence.axes.index(ENTRY)]), (ENTRY,))
        change = elementwise(chosen, sequence, self.position.evaluate(context), numbers)
        return elementwise(lambda x: 1 + x, change.total([ENTRY]))


@functools.cache
def _spline_weights(knots: int) -> np.ndarray:
    """By interval, power of the way across it, and knot."""
    unit = np.eye(knots)
    coefficients = np.linalg.inv((4 * unit + np.roll(unit, 1, 0) + np.roll(unit, -1, 0)) / 6)
    return _B_SPLINES.T @ coefficients[(np.arange(knots)[:, None] + np.arange(-1, 3)) % knots]


class Spline(_Indexed):
    """The periodic cubic spline of mean 1, with a knot amid each equal part of a turn."""

    def evaluate(self, context: Context) -> Labelled:
        xp, (values, axes) = context.xp, _entries(self.sequence, context)
        place = self.position.evaluate(context).values * len(values) - 0.5
        interval = xp.floor(place)
        a, b, c, d = xp.asarray(_spline_weights(len(values)))[interval.astype(int) % len(values)]
        way = place - interval
        weights = a + way * (b + way * (c + way * d))
        return Labelled(xp.tensordot(weights, values, 1) / values.mean(axis=0), axes)
