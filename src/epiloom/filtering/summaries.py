"""Weighted means, sds and quantiles of a run's clouds, worked out by replaying it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.filtering.particle import Problem
from epiloom.filtering.run import ParticleRun
from epiloom.numerics.batch import member
from epiloom.numerics.keys import child
from epiloom.numerics.loops import Progress
from epiloom.state_space import StateSpace, Tree, particle_key


class Summaries(NamedTuple):
    """Pytrees of arrays shaped (step, statistic, ...): the mean, the sd, then each quantile."""

    states: Tree  # given the observations up to the step
    fitted: Tree  # the observation's mean, given the same
    predicted: Tree  # the observation itself, given the earlier ones only


@functools.partial(jax.jit, static_argnums=0)
def views(space: StateSpace, problem: Problem, particles: Tree, index: Array) -> tuple[Tree, ...]:
    """For each particle: what it describes, and its observation's mean, variance and a draw."""
    parameters, step = problem.parameters, member(problem.steps, index)

    def view(particle: Array, state: Tree) -> tuple[Tree, ...]:
        key = child(particle_key(problem.key, index, particle), "draw")
        moments = space.moments(state, parameters, step) if space.moments else (None, None)
        draw = space.draw(key, state, parameters, step) if space.draw else None
        return space.describe(state, parameters), *moments, draw

    return jax.vmap(view)(jnp.arange(len(jax.tree.leaves(particles)[0])), particles)


def weighted_statistics(
    values: np.ndarray, weights: np.ndarray, levels: Sequence[float]
) -> np.ndarray:
    """The mean, the sd and the least value whose cumulative weight reaches each level."""
    cells = np.ascontiguousarray(np.reshape(values, (len(weights), -1)).T, float)
    mean = cells @ weights
    statistics = [mean, np.sqrt(np.square(cells - mean[:, None]) @ weights)]
    if len(levels):
        order = np.argsort(cells)
        reached, every = np.cumsum(weights[order], axis=1), np.arange(len(cells))
        targets = np.maximum(levels, np.finfo(float).tiny)
        ranks = np.array([np.searchsorted(row, targets * row[-1]) for row in reached])
        statistics += list(cells[every, order[every, ranks.T]])
    return np.reshape(statistics, (-1, *np.shape(values)[1:]))


def _weights(log_weights: Array) -> np.ndarray:
    weights = np.exp(np.asarray(log_weights))
    return weights / weights.sum()


def summarise(
    run: ParticleRun,
    steps: np.ndarray,
    levels: Sequence[float],
    progress: Progress | None = None,
) -> Summaries:
    """Summaries at each of some ascending steps."""

    def statistics(tree: Tree, weights: np.ndarray) -> Tree:
        return jax.tree.map(lambda values: weighted_statistics(values, weights, levels), tree)

    def with_exact_moments(drawn: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        centre, spread = weighted_statistics(mean, before, ())
        sd = np.sqrt(spread**2 + np.tensordot(before, variance, 1))
        return np.concatenate([[centre, sd], drawn[2:]])

    rows = []
    for step, cloud in zip(steps, run.replay(steps), strict=True):
        shown, mean, variance, draw = jax.device_get(
            views(run.space, run.problem, cloud.particles, step)
        )
        after, before = _weights(cloud.log_weights), _weights(cloud.predicted_log_weights)
        predicted = statistics(draw, before)
        if draw is not None and mean is not None:
            predicted = jax.tree.map(with_exact_moments, predicted, mean, variance)
        rows.append(Summaries(statistics(shown, after), statistics(mean, after), predicted))
        if progress:
            progress(len(rows), len(steps))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)
