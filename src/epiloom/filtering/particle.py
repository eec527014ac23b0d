"""The bootstrap particle filter (Gordon, Salmond and Smith 1993), as pure JAX functions.

Each step resamples if the last observation left too few effective particles, advances every
particle, and weights it by the density of the step's observation. The mean of those densities
estimates the observation's conditional likelihood, and their product is unbiased for the whole.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.filtering import ancestry
from epiloom.filtering.engine import Sample, Smoothed, Turn, is_observed
from epiloom.numerics.batch import any_in_batch, holds_nan, map_in_tiles, member, width
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.loops import require_room
from epiloom.numerics.resampling import Sums, summed, systematic
from epiloom.state_space import StateSpace, Tree, initial_states, kept_in_form, particle_key

if TYPE_CHECKING:
    from epiloom.filtering.run import Run


class Cloud(NamedTuple):
    """Weighted particles after a step. Both sets of log weights are normalised."""

    particles: Tree
    log_weights: Array
    observed: Array  # whether the step had an observation
    parents: Array  # in the cloud of the step before, if that had an observation
    predicted_log_weights: Any = None  # before the observation
    reached: Any = None  # the running total of the weights, on any scale
    health: Any = None  # the effective sample size
    log_likelihood: Any = None  # of the observation given the earlier ones; NaN after a fault


Refresh = Callable[[Array, Cloud, Array, Turn], Tree]
"""(key, cloud, whether it was just resampled, turn) -> particles: a move between steps."""


def first_particles(space: StateSpace, key: Array, parameters: Tree, count: int) -> Tree:
    state = jax.eval_shape(space.initial, key, parameters)
    require_room("particles", count * (width(state) + 4), "Use fewer particles.")
    return initial_states(space, key, parameters, count)


def advanced(space: StateSpace, state: Tree, turn: Turn, particle: Array) -> Tree:
    """A particle, one step on from its parent's state."""
    key = particle_key(turn.key, turn.number, particle)
    after = space.advance(key, state, turn.parameters, turn.step)
    return jax.tree.map(jnp.asarray, kept_in_form(state, after, types_too=True))


def _terms(space: StateSpace, state: Tree, turn: Turn) -> Tree:
    terms, seen = space.log_density(turn.seen, state, turn.parameters, turn.step), turn.seen
    if jax.tree.map(jnp.shape, terms) != jax.tree.map(jnp.shape, seen):
        return terms
    return jax.tree.map(lambda term, value: jnp.where(jnp.isnan(value), 0.0, term), terms, seen)


@functools.partial(jax.jit, static_argnums=0)
def terms_of(space: StateSpace, particles: Tree, turn: Turn) -> Tree:
    """Each particle's log density terms, with 0 for each missing entry of the observation."""
    return jax.vmap(lambda state: _terms(space, state, turn))(particles)


def first_faulty(space: StateSpace, particles: Tree, turn: Turn) -> int:
    """A particle that holds NaN or, failing that, whose density is NaN or infinite."""
    faulty = holds_nan(particles)
    if not faulty.any():
        terms = terms_of(space, particles, turn)
        faulty = holds_nan(jax.tree.map(lambda x: np.where(x < np.inf, x, np.nan), terms))
    return int(faulty.argmax())


@dataclass(frozen=True)
class Bootstrap:
    """Its tuning is the share of effective particles at or below which it resamples."""

    space: StateSpace
    count: int
    refresh: Refresh | None = None

    def begin(self, key: Array, parameters: Tree) -> Cloud:
        equal = jnp.full(self.count, -jnp.log(self.count), float)
        return Cloud(
            particles=first_particles(self.space, key, parameters, self.count),
            log_weights=equal,
            predicted_log_weights=equal,
            reached=jnp.arange(1.0, self.count + 1),
            observed=jnp.array(False),
            parents=jnp.arange(self.count, dtype=jnp.uint32),
            health=jnp.array(self.count, float),
            log_likelihood=jnp.zeros(()),
        )

    def is_due(self, cloud: Cloud, tuning: Any) -> Array:
        """Whether the next step begins by resampling."""
        return cloud.observed & (cloud.health <= tuning * self.count)

    def choose(self, cloud: Cloud, turn: Turn, first: Any = 0) -> tuple[Cloud, Array]:
        """The cloud with new weights and parents, and where each parent is among its particles.

        It may be part of a whole, from the `first` particle on, but `reached` is the whole's.
        """
        key, size = child(turn.key, turn.number), len(cloud.log_weights)
        own, due = (first + jnp.arange(size)).astype(jnp.uint32), self.is_due(cloud, turn.tuning)

        def resampled() -> Array:
            offset = uniform(child(key, "resample"))
            return jnp.where(due, systematic(offset, cloud.reached, self.count, first, size), own)

        parents = lax.cond(any_in_batch(due), resampled, lambda: own)
        log_weights = jnp.where(due, -jnp.log(self.count), cloud.log_weights)
        cloud = cloud._replace(log_weights=log_weights, parents=parents)
        if self.refresh is None:
            return cloud, parents
        chosen = cloud._replace(particles=member(cloud.particles, parents))
        moved = self.refresh(child(key, "refresh"), chosen, due, turn)
        return cloud._replace(particles=moved), own

    def _advanced(self, cloud: Cloud, places: Array, turn: Turn, particle: Array) -> Tree:
        return advanced(self.space, member(cloud.particles, places[particle]), turn, particle)

    def predict(self, cloud: Cloud, turn: Turn) -> Cloud:
        cloud, places = self.choose(cloud, turn)
        advance = functools.partial(self._advanced, cloud, places, turn)
        moved = map_in_tiles(advance, cloud.particles, self.space.scratch)
        return cloud._replace(particles=moved, observed=jnp.array(False))

    def gain(self, state: Tree, turn: Turn) -> Array:
        """In log weight: 0 if all of the observation is missing, and NaN if the state holds it."""

        def total() -> Array:
            terms = jax.tree.leaves(_terms(self.space, state, turn))
            return functools.reduce(operator.add, map(jnp.sum, terms)).astype(float)

        faulty = holds_nan(member(state, None))[0]
        return jnp.where(faulty, jnp.nan, lax.cond(is_observed(turn.seen), total, lambda: 0.0))

    def move(self, cloud: Cloud, places: Array, turn: Turn, particle: Array) -> tuple[Tree, Array]:
        state = self._advanced(cloud, places, turn, particle)
        return state, self.gain(state, turn)

    def correct(self, cloud: Cloud, turn: Turn) -> Cloud:
        gains = jax.vmap(self.gain, (0, None))(cloud.particles, turn)
        return self.gather(cloud, (cloud.particles, gains), turn)

    def gather(self, cloud: Cloud, moved: tuple[Tree, Array], turn: Turn) -> Cloud:
        """The cloud of some particles, given what the observation adds to their log weights."""
        particles, joint = moved[0], cloud.log_weights + moved[1]
        cloud = cloud._replace(particles=particles, observed=is_observed(turn.seen))
        return self.weighted(cloud, joint, *summed(joint))

    def weighted(self, cloud: Cloud, joint: Array, reached: Array, sums: Sums) -> Cloud:
        """The cloud with these log weights, which are not yet normalised."""
        top, total, squares = sums
        collapsed = top == -jnp.inf
        log_likelihood = jnp.where(cloud.observed | jnp.isnan(total), top + jnp.log(total), 0.0)
        return cloud._replace(
            log_weights=jnp.where(collapsed, cloud.log_weights, joint - log_likelihood),
            predicted_log_weights=cloud.log_weights,
            reached=reached,
            health=jnp.where(collapsed, 0.0, jnp.minimum(total**2 / squares, self.count)),
            log_likelihood=log_likelihood,
        )

    def laws(self, cloud: Cloud) -> tuple[Sample, Sample]:
        before = Sample.of(cloud.particles, cloud.predicted_log_weights)
        return before, Sample.of(cloud.particles, cloud.log_weights)

    def terms(self, cloud: Cloud, turn: Turn) -> Tree:
        alive = np.asarray(cloud.predicted_log_weights) > -np.inf
        return member(jax.device_get(terms_of(self.space, cloud.particles, turn)), alive)

    def culprit(self, before: Cloud, after: Cloud, turn: Turn) -> tuple[Array, Tree]:
        index = first_faulty(self.space, after.particles, turn)
        chosen, places = jax.jit(self.choose)(before, turn)
        return particle_key(turn.key, turn.number, index), member(chosen.particles, places[index])

    def smooth(self, run: "Run", steps: np.ndarray) -> Iterator[Smoothed]:
        return ancestry.smooth(run, steps)
