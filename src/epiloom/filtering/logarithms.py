"""The scale on which growth is linear: log(1 + x) for a count, and log(x) for a positive value."""

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.numerics import densities
from epiloom.numerics.elementary import log, log1p
from epiloom.numerics.stand_in import root
from epiloom.state_space import StateSpace, Tree

_OFFSETS = {"count": 1.0, "positive": 1e-150}
_SAME = 1e-9  # totals that differ by less, relatively, are one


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


def shifted(space: StateSpace, states: Tree, changes: Tree, parameters: Tree) -> Tree:
    """Members moved on this scale. A total on which they all agreed is kept."""

    def moved(x: Array, change: Array, total: Array | None) -> Array:
        if total is None:
            return x + change
        # Below one person the scale is linear, and an emptied count could never recover.
        return jnp.maximum(x + (1 + x) * jnp.expm1(change), x * jnp.exp(change) / 100)

    def restored(x: Array, before: Array | None, after: Array) -> Array:
        if before is None:
            return x
        agreed = (jnp.abs(before - before[0]) <= _SAME * before[0]).all(axis=0)
        return x * jnp.where(agreed, before / jnp.where(after > 0, after, 1), 1)

    before = _totals(space, states, parameters)
    states = jax.tree.map(moved, states, changes, before)
    return jax.tree.map(restored, states, before, _totals(space, states, parameters))
