"""The bootstrap particle filter (Gordon, Salmond and Smith 1993), as pure JAX functions.

Each step resamples if the last observation left too few effective particles, advances every
particle, and weights it by the density of the step's observation. The mean of those densities
estimates the observation's conditional likelihood, and their product is unbiased for the whole.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from epiloom.numerics.batch import holds_nan, map_in_tiles, member
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.resampling import running_total, systematic
from epiloom.state_space import StateSpace, Tree, particle_key


class Cloud(NamedTuple):
    """Weighted particles after a step. Both sets of log weights are normalised."""

    particles: Tree
    log_weights: Array
    predicted_log_weights: Array  # before the step's observation
    reached: Array  # the running total of the weights, on any scale
    observed: Array  # whether the step had one
    ess: Array
    log_likelihood: Array  # of that observation given the earlier ones; NaN after a fault


Refresh = Callable[[Array, Cloud, Array, Tree], Tree]
"""(key, cloud, whether it was just resampled, parameters) -> particles: a move between steps."""


def equally_weighted(particles: Tree) -> Cloud:
    count = len(jax.tree.leaves(particles)[0])
    equal = jnp.full(count, -jnp.log(count), float)
    return Cloud(
        particles=particles,
        log_weights=equal,
        predicted_log_weights=equal,
        reached=jnp.arange(1.0, count + 1),
        observed=jnp.array(False),
        ess=jnp.array(count, float),
        log_likelihood=jnp.zeros(()),
    )


def select(
    key: Array, cloud: Cloud, parameters: Tree, resample_below: ArrayLike, refresh: Refresh | None
) -> tuple[Tree, Array, Array]:
    """The particles to go on from, each new particle's parent among them, and its log weight."""
    count = len(cloud.log_weights)

    due = cloud.observed & (cloud.ess <= resample_below * count)
    parents = lax.cond(
        due,
        lambda: systematic(uniform(child(key, "resample")), cloud.reached),
        lambda: jnp.arange(count, dtype=jnp.uint32),
    )
    log_weights = jnp.where(due, -jnp.log(count), cloud.log_weights)
    if refresh is None:
        return cloud.particles, parents, log_weights
    chosen = cloud._replace(particles=member(cloud.particles, parents), log_weights=log_weights)
    return refresh(child(key, "refresh"), chosen, due, parameters), jnp.arange(count), log_weights


def density_terms(space: StateSpace, seen: Tree, state: Tree, parameters: Tree, step: Tree) -> Tree:
    """One particle's log density terms, with 0 for each missing entry of the observation."""
    terms = space.log_density(seen, state, parameters, step)
    if jax.tree.map(jnp.shape, terms) != jax.tree.map(jnp.shape, seen):
        return terms
    return jax.tree.map(lambda term, value: jnp.where(jnp.isnan(value), 0.0, term), terms, seen)


def correct(
    space: StateSpace, particles: Tree, log_weights: Array, parameters: Tree, step: Tree, seen: Tree
) -> Cloud:
    """Weight the particles by an observation, unless all of it is missing."""
    count = len(log_weights)
    present = [~jnp.isnan(value).all() for value in jax.tree.leaves(seen)]
    observed = functools.reduce(operator.or_, present)

    def log_density(state: Tree) -> Array:
        terms = jax.tree.leaves(density_terms(space, seen, state, parameters, step))
        return functools.reduce(operator.add, map(jnp.sum, terms))

    joint = lax.cond(
        observed, lambda: log_weights + jax.vmap(log_density)(particles), lambda: log_weights
    )
    top = joint.max()
    collapsed = top == -jnp.inf
    # Weights too small to matter are zeroed, since their squares would be slow denormal numbers.
    weights = jnp.where(joint <= top - 300, 0.0, jnp.exp(joint - top))
    reached = running_total(weights)
    total = reached[-1]
    log_likelihood = jnp.where(observed, top + jnp.log(total), 0.0)
    return Cloud(
        particles=particles,
        log_weights=jnp.where(collapsed, log_weights, joint - log_likelihood),
        predicted_log_weights=log_weights,
        reached=reached,
        observed=observed,
        ess=jnp.where(collapsed, 0.0, jnp.minimum(total**2 / (weights @ weights), count)),
        log_likelihood=jnp.where(holds_nan(particles).any(), jnp.nan, log_likelihood),
    )


class Problem(NamedTuple):
    """The arrays of a whole run. `steps` and `observations` have a row for each step."""

    key: Array
    parameters: Tree
    steps: Tree
    observations: Tree
    resample_below: ArrayLike


def filter_step(
    space: StateSpace, refresh: Refresh | None, problem: Problem, cloud: Cloud, index: Array
) -> Cloud:
    """The cloud after step `index`, from the cloud before it."""
    key, parameters, step = problem.key, problem.parameters, member(problem.steps, index)
    particles, parents, log_weights = select(
        child(key, index), cloud, parameters, problem.resample_below, refresh
    )

    def advance(particle: Array) -> Tree:
        state = member(particles, parents[particle])
        return space.advance(particle_key(key, index, particle), state, parameters, step)

    moved = map_in_tiles(advance, particles, space.scratch)
    return correct(space, moved, log_weights, parameters, step, member(problem.observations, index))
