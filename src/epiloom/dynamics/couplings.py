"""Finds where a named model's rates are linear in the counts of other units."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.dynamics.transitions import Counts, Linear
from epiloom.model.axes import PRIME, Labelled
from epiloom.model.formula import evaluate
from epiloom.model.local import LocalScope, NotLocal
from epiloom.model.scope import Scope
from epiloom.numerics.matrices import Matrix


class _Product(NamedTuple):
    node: ast.BinOp
    operand: ast.AST
    axes: tuple[str, ...]  # of the operand and the product, with the units first
    matrix: Matrix


@dataclass(frozen=True)
class _Units:
    """The levels of one axis, in a settled scope."""

    known: Scope
    axis: str

    def scope(self, counts: Counts, units: Array | None, **more: Any) -> Scope:
        given = {part.name: counts[part.name] for part in self.known.structure.compartments} | more
        if units is None:
            return self.known.also(given)
        return LocalScope(self.known, self.axis, units, given)

    def locally(self, function: Callable[[Counts, Array], Any]) -> Any:
        """The shapes that a function of one unit's counts gives, or None if it needs others."""
        structure = self.known.structure
        sizes = self.known.sizes | {self.axis: 1}

        def at_first_unit() -> Any:
            counts = {c.name: jnp.zeros([sizes[a] for a in c.axes]) for c in structure.compartments}
            return function(counts, jnp.zeros(1, jnp.int32))

        try:
            return jax.eval_shape(at_first_unit)
        except NotLocal:
            return None

    def local_axes(self, operand: ast.AST) -> tuple[str, ...] | None:
        """The axes of a formula's value, or None if one unit's needs the counts of others."""
        found: list[tuple[str, ...]] = []  # names cannot be returned through a trace
        self.locally(lambda *at: found.append(evaluate(operand, self.scope(*at)).axes))
        return found[0] if found else None

    def products(self) -> Iterator[_Product]:
        """Each `K @ x` over the units where K is settled and x is local."""
        known, square = self.known, {self.axis, self.axis + PRIME}
        for node in known.structure.products:
            for side, operand in [(node.left, node.right), (node.right, node.left)]:
                if node in known.settled or side not in known.settled:
                    continue
                if set(known.settled[side].axes) != square:
                    continue
                if (axes := self.local_axes(operand)) is not None:
                    matrix = known.matrix(side, self.axis)
                    ordered = (self.axis, *(axis for axis in axes if axis != self.axis))
                    matrix = matrix if side is node.left else matrix.T
                    yield _Product(node, operand, ordered, matrix)


def linear_in(
    known: Scope,
    rates_in: Callable[[Scope], Counts],
    axes_of: dict[str, tuple[str, ...]],
    fewest: int,
) -> Linear | None:
    """The couplings along the longest axis that nobody moves along, if it has `fewest` levels."""
    axis = max(known.structure.unit_axes, key=known.sizes.__getitem__, default=None)
    if axis is None or known.sizes[axis] < fewest:
        return None
    units = _Units(known, axis)
    products = list(units.products())

    def operands(counts: Counts, chosen: Array | None) -> list[Array]:
        scope = units.scope(counts, chosen)
        return [evaluate(one.operand, scope).along(one.axes) for one in products]

    def rates(
        time: Array, counts: Counts, pressures: Sequence[Array], chosen: Array | None
    ) -> Counts:
        scope = units.scope(counts, chosen, t=time)
        scope.settled = dict(scope.settled) | {
            one.node: Labelled(pressure, one.axes)
            for one, pressure in zip(products, pressures, strict=True)
        }
        return rates_in(scope)

    local = units.locally(lambda x, chosen: rates(jnp.zeros(()), x, operands(x, chosen), chosen))
    return Linear(
        dimensions={name: axes.index(axis) for name, axes in axes_of.items() if axis in axes},
        units=known.sizes[axis],
        matrices=tuple(one.matrix for one in products),
        operands=operands,
        rates=rates,
        local=local is not None and all(axis in axes_of[name] for name in local),
    )
