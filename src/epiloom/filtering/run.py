"""One pass of the particle filter over a series, which can be replayed for its clouds."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.filtering.particle import (
    Cloud,
    Problem,
    Refresh,
    density_terms,
    equally_weighted,
    filter_step,
    select,
)
from epiloom.numerics.batch import holds_nan, member, width
from epiloom.numerics.keys import child
from epiloom.numerics.loops import Progress, compile_loop, padded, require_room, spans
from epiloom.settings import ParticleFilter
from epiloom.state_space import Fault, StateSpace, Tree, initial_states, particle_key


class _Position(NamedTuple):
    steps_done: Array
    cloud: Cloud
    log_likelihoods: Array  # by step
    ess: Array


@functools.partial(jax.jit, static_argnums=(0, 2))
def _begin(space: StateSpace, problem: Problem, particles: int) -> tuple[Problem, _Position]:
    """The first position, and the problem: this moves it to the device sooner than `device_put`."""
    state = jax.eval_shape(space.initial, problem.key, problem.parameters)
    require_room("particles", particles * (width(state) + 4), "Use fewer particles.")
    cloud = equally_weighted(initial_states(space, problem.key, problem.parameters, particles))
    by_step = jnp.zeros(len(jax.tree.leaves(problem.observations)[0]))
    return problem, _Position(jnp.zeros((), int), cloud, by_step, by_step)


@functools.partial(compile_loop, static_argnums=(0, 1), donate_argnums=3)
def _proceed(
    space: StateSpace, refresh: Refresh | None, problem: Problem, position: _Position, stop: int
) -> _Position:
    """Filter up to step `stop`, or until a collapse or a fault."""

    def step(now: _Position) -> _Position:
        index = now.steps_done
        cloud = filter_step(space, refresh, problem, now.cloud, index)
        log_likelihoods = now.log_likelihoods.at[index].set(cloud.log_likelihood)
        return _Position(index + 1, cloud, log_likelihoods, now.ess.at[index].set(cloud.ess))

    def unfinished(now: _Position) -> Array:
        return (now.steps_done < stop) & jnp.isfinite(now.cloud.log_likelihood)

    return lax.while_loop(unfinished, step, position)


class ParticleRun:
    """Runs the filter once, keeping the last cloud and two numbers for each step.

    It stops early at a collapse, whose step has a log-likelihood of -inf, or at a `fault`.
    """

    def __init__(
        self,
        space: StateSpace,
        settings: ParticleFilter,
        key: Array,
        parameters: Tree,
        steps: Tree,
        observations: Tree,
        refresh: Refresh | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.space, self._particles, self._refresh = space, settings.particles, refresh
        problem = Problem(
            key, parameters, padded(steps), padded(observations), settings.resample_below
        )
        self.problem, position = _begin(space, problem, self._particles)
        for _, stop in spans(len(jax.tree.leaves(observations)[0]), progress):
            position = _proceed(space, refresh, self.problem, position, stop)
            if not np.isfinite(np.asarray(position.cloud.log_likelihood)):
                break
        done = int(position.steps_done)
        self.last: Cloud = position.cloud
        self.log_likelihoods = np.asarray(position.log_likelihoods)[:done]
        self.ess = np.asarray(position.ess)[:done]
        self.collapsed = bool(self.log_likelihoods[-1] == -np.inf)
        self.fault = self._find_fault(done - 1) if np.isnan(self.log_likelihoods[-1]) else None

    def replay(self, steps: Iterable[int]) -> Iterator[Cloud]:
        """The cloud after each of some ascending steps, exactly as it was in the first pass.

        Each is valid until the next is asked for.
        """
        _, position = _begin(self.space, self.problem, self._particles)
        for step in steps:
            position = _proceed(self.space, self._refresh, self.problem, position, int(step) + 1)
            yield position.cloud

    def last_terms(self) -> Tree:
        """The last step's log density terms, for each particle that had any weight before it."""
        index = len(self.ess) - 1
        step, seen = member((self.problem.steps, self.problem.observations), index)
        terms = jax.jit(
            jax.vmap(lambda x: density_terms(self.space, seen, x, self.problem.parameters, step))
        )(self.last.particles)
        return jax.device_get(terms)

    def _find_fault(self, index: int) -> Fault:
        problem = self.problem
        faulty = holds_nan(self.last.particles)
        if not faulty.any():
            infinite = jax.tree.map(lambda x: np.where(x < np.inf, x, np.nan), self.last_terms())
            faulty = holds_nan(infinite)
        particle = int(faulty.argmax())
        (before,) = self.replay([index - 1])
        particles, parents, _ = jax.jit(select, static_argnums=4)(
            child(problem.key, index),
            before,
            problem.parameters,
            problem.resample_below,
            self._refresh,
        )
        key, state = (
            particle_key(problem.key, index, particle),
            member(particles, parents[particle]),
        )
        return Fault(
            index, self.space.explain(key, state, problem.parameters, member(problem.steps, index))
        )
