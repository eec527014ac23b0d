"""The scale on which growth is linear: log(1 + x) for a count, and log(x) for a positive value."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.numerics import densities
from epiloom.numerics.elementary import log, log1p
from epiloom.numerics.stand_in import root
from epiloom.state_space import StateSpace, Tree

_OFFSETS = {"count": 1.0, "positive": 1e-150}


def of_value(support: str, value: Array) -> Array:
    return value if support == "real" else log(value + _OFFSETS[support])


def of_moments(support: str, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Those of a report on this scale, taking it as log-normal."""
    if support == "real":
        return mean, variance
    spread = log1p(variance / (mean + _OFFSETS[support]) ** 2)
    return of_value(support, mean) - spread / 2, spread


def log_density(support: str, value: Array, mean: Array, variance: Array) -> Array:
    """That of a value, given a normal law on this scale."""
    if support == "count":
        low, width = log(value + 0.5), log1p(1 / (value + 0.5))
        centre = value + (mean - low) / width - 0.5
        return densities.rounded_normal_log_prob(value, centre, root(variance) / width)
    density = densities.normal_log_prob(scaled := of_value(support, value), mean, root(variance))
    return density if support == "real" else density - scaled


def _totals(space: StateSpace, states: Tree, parameters: Tree) -> Tree:
    if not space.totals:
        return jax.tree.map(lambda x: None, states)
    return jax.vmap(space.totals, (0, None))(states, parameters)


def of_states(space: StateSpace, states: Tree, parameters: Tree) -> Tree:
    totals = _totals(space, states, parameters)
    return jax.tree.map(lambda x, total: x if total is None else log1p(x), states, totals)


def _grown(count: Array, change: Array) -> Array:
    """Below one person the scale is linear, and an emptied count could never recover."""
    factor = jnp.exp(change)
    return jnp.maximum((1 + count) * (factor - 1) + count, count * factor / 100)


def shifted(
    space: StateSpace, states: Tree, change_of: Callable[[Tree], Tree], parameters: Tree
) -> Tree:
    """Members moved on this scale, by a linear function of their values on it.

    Counts that each move by a factor would lose their sum, so totals are moved in their own right.
    """

    def moved(x: Array, change: Array, total: Array | None) -> Array:
        return x + change if total is None else _grown(x, change)

    def rescaled(x: Array, change: Array, before: Array | None, after: Array) -> Array:
        return x if before is None else x * _grown(before, change) / jnp.where(after > 0, after, 1)

    before = _totals(space, states, parameters)
    logs = jax.tree.map(lambda x, total: 0 * x if total is None else log1p(total), states, before)
    states = jax.tree.map(moved, states, change_of(of_states(space, states, parameters)), before)
    return jax.tree.map(
        rescaled, states, change_of(logs), before, _totals(space, states, parameters)
    )
