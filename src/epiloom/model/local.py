"""Evaluating a model at a few levels of one axis, which is what makes an event cheap."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from epiloom.model.axes import PRIME, Labelled
from epiloom.model.expressions import Expression
from epiloom.model.formula import Formula
from epiloom.model.scope import Scope


class NotLocal(Exception):
    """The value at these levels depends on others, or on something that is not known."""


class LocalScope(Scope):
    """A settled scope, cut down to some levels of an axis. `given` is cut down already."""

    def __init__(self, whole: Scope, axis: str, levels: Array, given: Mapping[str, Any]) -> None:
        super().__init__(whole.structure, whole.numbers, given, whole.xp, whole.guard)
        self.whole, self.axis, self.chosen = whole, axis, {axis: levels}
        self.sizes = whole.sizes | {axis: len(levels)}
        self.settled = {node: self._cut(value) for node, value in whole.settled.items()}

    def _cut(self, value: Labelled) -> Labelled:
        if self.axis not in value.axes or self.axis + PRIME in value.axes:
            return value
        dimension, levels = value.axes.index(self.axis), self.chosen[self.axis]
        return Labelled(jnp.take(value.values, levels, dimension, mode="clip"), value.axes)

    def __getitem__(self, name: str) -> Labelled:
        if name in self.whole.given and name not in self.given:
            return self._cut(self.whole[name])
        if name == "t" and name not in self.given:
            raise NotLocal
        return super().__getitem__(name)

    def evaluate(self, place: str, expression: Expression) -> Labelled:
        if isinstance(expression, Formula):
            return super().evaluate(place, expression)
        if not self.whole.steady.issuperset(expression.reads):
            raise NotLocal
        return self._cut(self.whole.evaluate(place, expression))

    def apply(self, function: Any, *operands: Labelled) -> Labelled:
        if any(self.axis + PRIME in operand.axes for operand in operands):
            raise NotLocal
        return super().apply(function, *operands)

    def product(self, left: Labelled, right: Labelled) -> Labelled:
        if self.axis + PRIME in left.axes + right.axes or left.axes == (self.axis,):
            raise NotLocal
        return super().product(left, right)

    def total(self, value: Labelled, axes: Sequence[str]) -> Labelled:
        if self.axis in axes:
            raise NotLocal
        return super().total(value, axes)
