"""The values of a model's names and quantities at one instant, in NumPy or in JAX."""

import ast
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from epiloom.errors import InputError
from epiloom.model.axes import PRIME, Labelled, elementwise, pooled, primed
from epiloom.model.expressions import WHOLE, Context, Expression, Quantity, past_rounding
from epiloom.model.structure import ORIGIN, UNIT_R0, Compartment, Movement, Structure
from epiloom.numerics.matrices import Matrix

Guard = Callable[["Scope", Quantity, Any], Any]
"""Given a quantity's values, returns those to use; it decides what a value out of range does."""


def out_of_range(
    structure: Structure, quantity: Quantity, values: Any, when: str, chosen: Mapping[str, Any]
) -> InputError:
    """The error for the first of `values` that lies outside the quantity's range."""
    values = np.asarray(values)
    cell = np.unravel_index(np.argmin(quantity.range.holds(values)), values.shape)
    labels = []
    for axis, index, length in zip(quantity.axes, cell, values.shape, strict=False):
        if length > 1 or axis in chosen:
            name, level = axis.removesuffix(PRIME), chosen[axis][index] if axis in chosen else index
            labels.append(f"{name} {structure.levels[name][level]}")
    where = f" for {', '.join(labels)}" if labels else ""
    problem = f"is {values[cell]:.10g}{where}{when}, but must be {quantity.range.wording}."
    return InputError(quantity.place, problem)


def refuse(scope: "Scope", quantity: Quantity, values: Any) -> Any:
    """The guard for concrete values."""
    if not np.all(quantity.range.holds(values)):
        when = f" at t = {scope['t'].values:g}" if "t" in quantity.reads else ""
        raise out_of_range(scope.structure, quantity, values, when, {})
    return values


def unguarded(scope: "Scope", quantity: Quantity, values: Any) -> Any:
    """The guard that lets everything through."""
    return values


class Scope(Context):
    """Looks up names, working out each derived one at most once.

    `numbers` holds the model's constants. `given` holds whichever of `t`, `N`, the compartments
    and the latents are known, each laid out along its own axes.
    """

    def __init__(
        self,
        structure: Structure,
        numbers: Mapping[str, Any],
        given: Mapping[str, Any],
        xp: ModuleType = np,
        guard: Guard = refuse,
    ) -> None:
        self.structure, self.numbers, self.given = structure, dict(numbers), dict(given)
        self.xp, self.guard = xp, guard
        self.chosen: dict[str, Any] = {}  # the levels that it holds, of any axis that is cut down
        self.settled = {
            side: Labelled(matrix.entries, primed([axis] * 2), matrix.pairs)
            for side, key in structure.factors.items()
            for axis, matrix in numbers.get(key, {}).items()
        }
        self.sizes = {axis: len(levels) for axis, levels in structure.levels.items()}
        self.named_axes = structure.named_axes
        self._known = {"pi": Labelled(np.float64(np.pi))}
        self._quantities = {quantity.place: quantity for quantity in structure.quantities}
        self._definitions = structure.definitions_of

    def also(self, given: Mapping[str, Any]) -> "Scope":
        """A scope that knows more."""
        scope = Scope(self.structure, self.numbers, {**self.given, **given}, self.xp, self.guard)
        scope.settled = self.settled
        return scope

    @property
    def steady(self) -> frozenset[str]:
        return self.structure.fixed.union(self.given)

    def shape(self, axes: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(self.sizes[axis.removesuffix(PRIME)] for axis in axes)

    def settle(self) -> "Scope":
        """A scope in which all that can be worked out already has been, for a loop to share."""
        scope = self.also({})
        with np.errstate(all="ignore"):
            for formula in self.structure.formulas:
                formula.settle(scope, self.steady)
        return scope

    def matrix(self, side: ast.AST, axis: str) -> Matrix:
        """A settled side of a product, which is square in this axis."""
        if ready := self.numbers.get(self.structure.factors.get(side, "")):
            return ready[axis]
        value = self.settled[side]
        return Matrix.of(
            value.values if value.pairs else value.along(primed([axis] * 2)), value.pairs
        )

    def at_medians(self) -> "Scope":
        """A scope in which each latent is at its median."""
        scope = self
        for latent in self.structure.latents:
            median = self.xp.broadcast_to(scope.value(latent.median), self.shape(latent.axes))
            scope = scope.also({latent.name: median})
        return scope

    def counting(self, signals: Mapping[str, Labelled]) -> "Scope":
        """The scope of a report, in which these are the signals."""
        scope = self.also({})
        scope._known |= signals
        scope.is_report = True
        return scope

    def for_each_quantity(self) -> Iterator[tuple[Quantity, "Scope"]]:
        """Every quantity, with a scope that can evaluate it. Each signal is taken as 1."""
        scopes: dict[Quantity, Scope] = {}
        for stream in self.structure.streams:
            ones = {
                x.known_as: Labelled(np.ones(self.shape(x.axes)), x.axes) for x in stream.gauges
            }
            scopes |= dict.fromkeys(stream.of_noise, self.counting(ones))
        return ((quantity, scopes.get(quantity, self)) for quantity in self.structure.quantities)

    def __getitem__(self, name: str) -> Labelled:
        if name not in self._known:
            structure = self.structure
            if name in self.given:  # a compartment stands for all its stages
                axes = {"t": (), "N": structure.population_axes, **structure.cells_of}[name]
                self._known[name] = Labelled(self.given[name], axes).summed_to(self.named_axes)
            elif name == "N":
                self._known[name] = self.headcount(self[x.name] for x in structure.compartments)
            elif name == UNIT_R0:
                self._known[name] = Labelled(self.numbers[name], structure.mode_axes)
            elif name in self._quantities:
                quantity = self._quantities[name]
                self._known[name] = self._guarded(quantity, self._own(quantity))
            else:
                definition = self._definitions[name]
                self._known[name] = self.evaluate(definition.place, definition.expression)
        return self._known[name]

    def headcount(self, counts: Iterable[Labelled]) -> Labelled:
        """The sum of some compartments, over the axes of N."""
        return pooled(counts, self.structure.population_axes)

    def evaluate(self, place: str, expression: Expression) -> Labelled:
        try:
            with np.errstate(all="ignore"):  # the guard reports what is not finite
                return expression.evaluate(self)
        except InputError as error:
            raise InputError(error.place or place, error.problem) from error.__cause__

    def _own(self, quantity: Quantity) -> Labelled:
        """A quantity's values, over only those of its axes that it varies by."""
        value = self.evaluate(quantity.place, quantity.expression)
        for axis in value.axes:
            if axis.endswith(PRIME) and axis not in quantity.axes:
                raise InputError(quantity.place, "is a matrix. Apply it to something, as in C @ I.")
            if axis not in quantity.axes:
                raise InputError(
                    quantity.place,
                    f"varies by {axis}, but must be one value for all its levels. Sum over it, "
                    f"as in sum(N, {axis}), or list {axis} under per.",
                )
        if quantity.moves and quantity.reads & self.structure.populations:
            # Dividing by an empty stratum is harmless where there is nobody to move.
            def excused(rate: Any, people: Any) -> Any:
                return self.xp.where((people == 0) & ~quantity.range.holds(rate), 0.0, rate)

            return elementwise(excused, value, self[quantity.moves])
        if quantity.is_inflow and quantity.reads & self.structure.populations:
            people = self["N"].summed_to(value.axes)
            return elementwise(functools.partial(past_rounding, self.xp), value, people)
        return value

    def unguarded(self, quantity: Quantity) -> Any:
        """A quantity's values, shaped to broadcast against its axes."""
        return self._own(quantity).along(quantity.axes)

    def value(self, quantity: Quantity) -> Any:
        """A quantity's values, checked against its range."""
        return self.guard(self, quantity, self.unguarded(quantity))

    def initial_counts(self) -> dict[str, Any]:
        """The counts that the model states."""
        counts: dict[str, Labelled] = {}
        start = self.also({"t": self.numbers[ORIGIN]})
        for part in sorted(self.structure.compartments, key=lambda part: bool(part.rest)):
            count = start._rest(part, counts.values()) if part.rest else start[part.initial.place]
            values = self.xp.broadcast_to(count.along(part.axes), self.shape(part.axes))
            whole = part.initial.range is WHOLE
            counts[part.name] = Labelled(values.round() if whole else values, part.axes)
        return {part.name: counts[part.name].values for part in self.structure.compartments}

    def _rest(self, part: Compartment, others: Collection[Labelled]) -> Labelled:
        assert part.rest is not None
        everyone = self[part.initial.place]
        rest = elementwise(operator.sub, everyone, self.headcount(others)) if others else everyone
        rest = elementwise(lambda x, n: self.xp.where(abs(x) < 1e-12 * n, 0, x), rest, everyone)
        remainder = replace(part.initial, place=f"initial.{part.name}, the rest of the population")
        scope = self.counting({"count": self._guarded(remainder, rest)})
        return scope.evaluate(part.initial.place, part.rest)

    def rate(self, flow: Movement) -> Any:
        """A flow's rate per person in its source, or per day if it has none."""
        place = flow.quantities[0].place
        rate = self.evaluate(place, flow.rate)
        if flow.scaling:
            rate = elementwise(operator.mul, self.evaluate(place, flow.scaling), rate)
        return rate.along(flow.axes)

    def _guarded(self, quantity: Quantity, value: Labelled) -> Labelled:
        axes = tuple(axis for axis in quantity.axes if axis in value.axes)
        values = self.guard(self, quantity, value.along(quantity.axes))
        return Labelled(self.xp.reshape(values, self.shape(axes)), axes)
