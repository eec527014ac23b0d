"""The ensemble Kalman filter with perturbed observations (Burgers, van Leeuwen and Evensen 1998).

When it is localised, each block has an analysis of its own, from the observations near it. What all
blocks share is updated by every observation.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from epiloom.filtering import gaussian
from epiloom.filtering.engine import Sample, Smoothed, Turn, as_rows, like
from epiloom.filtering.gaussian import Innovation, at_random, smoothly
from epiloom.filtering.members import Members, smooth_with_lag
from epiloom.numerics import draws
from epiloom.numerics.batch import map_in_tiles, member, width
from epiloom.numerics.keys import child
from epiloom.numerics.loops import require_room
from epiloom.numerics.roots import whitened
from epiloom.numerics.stand_in import Key, root
from epiloom.state_space import SHARED, StateSpace, Tree, particle_key

if TYPE_CHECKING:
    from epiloom.filtering.run import Run

_MEMBERS_FOR_EACH_VALUE = 20  # that revises the past; chance then narrows it by under 3% in sd
_SHORTEST_LAG = 3


class Neighbourhoods(NamedTuple):
    """Which observations each block's analysis takes."""

    near: np.ndarray  # by block: their positions, ascending
    tapers: np.ndarray  # the square roots of their weights; 0 pads a short list
    of_states: np.ndarray  # each number's block
    of_observations: np.ndarray
    places: np.ndarray  # of each observation, in its own block's list

    @classmethod
    def of(cls, states: np.ndarray, seen: np.ndarray, closeness: np.ndarray) -> "Neighbourhoods":
        tapers = np.where(seen == SHARED, 1.0, closeness[:, seen])
        near = np.argsort(tapers == 0, axis=1, kind="stable")[
            :, : max((tapers > 0).sum(1).max(), 1)
        ]
        places = (near[seen] == np.arange(len(seen))[:, None]).argmax(axis=1)
        return cls(near, np.take_along_axis(tapers, near, 1), states, seen, places)


class _Revision(NamedTuple):
    deviations: Array  # of the members' expected observations, scaled to give their covariance
    errors: Array  # of their perturbed ones
    precision: Array | None  # of the whole observation
    local_precisions: Array | None
    terms: Tree
    surprise: Array  # the largest standardised error


def _deviations(rows: Array) -> Array:
    """From the mean, and exactly 0 where all members agree."""
    apart = rows - rows[0]
    return apart - apart.mean(axis=0)


def _analysis(error: Array, mean: Array, deviations: Array, sd: Array) -> tuple[Innovation, Array]:
    new = Innovation.of(error, mean, jnp.concatenate([deviations, jnp.diag(sd)]))
    inverse = whitened(new.root, jnp.eye(len(error)))
    return new, inverse.T @ inverse


@dataclass(frozen=True)
class Ensemble:
    space: StateSpace
    count: int
    inflation: float
    lag: int | None
    shares: bool  # whether anything belongs to no single block

    def _valid(self, states: Tree, parameters: Tree) -> Tree:
        """Members projected onto valid states, and scaled back to the mean that they had."""
        if not (project := self.space.project):
            return states
        projected = jax.vmap(project, (0, None))(states, parameters)

        def restored() -> Tree:
            target = project(jax.tree.map(lambda x: x.mean(axis=0), states), parameters)

            def scaled(before: Array, after: Array, mean: Array) -> Array:
                own = (before != after).any(axis=0) & (after >= 0).all(axis=0) & after.any(axis=0)
                return after * jnp.where(own, mean / jnp.where(own, after.mean(axis=0), 1), 1)

            rescaled = jax.tree.map(scaled, states, projected, target)
            return jax.vmap(project, (0, None))(rescaled, parameters)

        changed = jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), states, projected))
        return lax.cond(jnp.stack(changed).any(), restored, lambda: states)

    def begin(self, key: Array, parameters: Tree) -> Members:
        def initial(index: Array) -> Tree:
            own = at_random(child(child(key, "initial"), index))
            return smoothly("initial", self.space.initial, own, parameters)

        states = jax.vmap(initial)(jnp.arange(self.count))
        require_room("members", 4 * width(states), "Use fewer members.")
        return Members.of(self._valid(states, parameters))

    def predict(self, belief: Members, turn: Turn) -> Members:
        def advance(index: Array) -> Tree:
            key, state = (
                at_random(particle_key(turn.key, turn.number, index)),
                member(states, index),
            )
            return smoothly("advance", self.space.advance, key, state, turn.parameters, turn.step)

        states = belief.filtered
        return Members.of(
            self._valid(map_in_tiles(advance, states, self.space.scratch), turn.parameters)
        )

    def _revision(self, states: Tree, turn: Turn) -> _Revision:
        key, seen = child(child(turn.key, turn.number), "seen"), ravel_pytree(turn.seen)[0]

        def measure(index: Array, state: Tree) -> tuple[Tree, Tree]:
            return gaussian.measured(self.space, turn, at_random(child(key, index)), state)

        means, variances = map(as_rows, jax.vmap(measure)(jnp.arange(self.count), states))
        present, mean = ~jnp.isnan(seen), means.mean(axis=0)
        error, apart = jnp.where(present, seen - mean, 0), present * _deviations(means)
        sd, deviations = present * root(variances.mean(axis=0)), apart / math.sqrt(self.count - 1)
        noise = _deviations(draws.normal(child(key, "perturbations"), means.shape))
        precision = local_precisions = None
        if areas := turn.tuning:

            def local(near: Array, taper: Array) -> tuple[Innovation, Array]:
                own = (
                    taper * error[near],
                    mean[near],
                    taper * deviations[:, near],
                    sd[near] * (taper > 0),
                )
                new, precision = _analysis(*own)
                return new, taper[:, None] * precision * taper

            each, local_precisions = jax.vmap(local)(areas.near, areas.tapers)
            new = member(each, (areas.of_observations, areas.places))
        if self.shares:
            new, precision = _analysis(error, mean, deviations, sd)
        terms = gaussian.scored(self.space, turn.seen, new.mean, new.variance, mean)
        errors = error - apart - sd * noise
        return _Revision(
            deviations, errors, precision, local_precisions, terms, jnp.abs(new.z).max()
        )

    def _lag(self, values: int) -> int:
        bearable = max(self.count // (_MEMBERS_FOR_EACH_VALUE * values), _SHORTEST_LAG)
        return bearable if self.lag is None else self.lag

    def revised(self, states: Tree, revision: _Revision, turn: Turn, age: Array | int = 0) -> Tree:
        """Members from `age` rows before an observation, updated by it."""
        rows, areas = as_rows(states), turn.tuning
        covariance = _deviations(rows).T @ revision.deviations / math.sqrt(self.count - 1)
        gain = jnp.zeros_like(covariance)
        if revision.precision is not None:
            gain = covariance @ revision.precision * (age <= self._lag(len(revision.precision)))
        if revision.local_precisions is not None:
            own = jnp.arange(len(gain))[:, None], areas.near[areas.of_states]
            near = jnp.einsum(
                "sa,sab->sb", covariance[own], revision.local_precisions[areas.of_states]
            )
            gain = jnp.where(areas.of_states[:, None] == SHARED, gain, (0 * gain).at[own].add(near))
        moved = like(states, rows + revision.errors @ gain.T)
        kept = functools.partial(gaussian.short_of_the_edge, self.space)
        return jax.vmap(kept, (0, 0, None))(states, moved, turn.parameters)

    def correct(self, belief: Members, turn: Turn) -> Members:
        def update() -> tuple[tuple[Tree, Tree], _Revision]:
            states = belief.filtered
            if self.inflation > 1:
                wider = jax.tree.map(lambda x: x + (self.inflation - 1) * _deviations(x), states)
                states = self._valid(wider, turn.parameters)
            revision = self._revision(states, turn)
            return (states, self.revised(states, revision, turn)), revision

        (before, after), revision = gaussian.if_observed(turn.seen, update, (belief.filtered,) * 2)
        total = gaussian.total(revision.terms, after)
        return Members(before, after, total, revision.surprise, revision)

    def laws(self, belief: Members) -> tuple[Sample, Sample]:
        return belief.laws

    def terms(self, belief: Members, turn: Turn) -> Tree:
        return jax.tree.map(lambda x: x[None], belief.revision.terms)

    def culprit(self, before: Members, after: Members, turn: Turn) -> tuple[Key, Tree] | None:
        return gaussian.culprit_among(self.space, before.filtered, turn)

    def smooth(self, run: "Run", steps: np.ndarray) -> Iterator[Smoothed]:
        revision = run.last.revision
        precisions = (revision.precision, revision.local_precisions)
        lags = [self._lag(x.shape[-1]) for x in precisions if x is not None]
        return smooth_with_lag(run, steps, max(lags), min(lags))
