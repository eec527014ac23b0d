"""The ensemble Kalman filter with perturbed observations (Burgers et al. 1998)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from epiloom.filtering import gaussian, logarithms, moment_laws
from epiloom.filtering.discounting import Outliers
from epiloom.filtering.engine import Turn, as_rows, like
from epiloom.filtering.gaussian import Prediction, at_random, smoothly
from epiloom.filtering.localisation import local_part
from epiloom.filtering.members import MemberFilter, Members
from epiloom.numerics import draws
from epiloom.numerics.batch import member, width
from epiloom.numerics.keys import child
from epiloom.numerics.loops import require_room
from epiloom.numerics.roots import cross_product, whitened
from epiloom.numerics.stand_in import Key, root
from epiloom.state_space import StateSpace, Tree, initial_key, kept_in_form, particle_key


class _Revision(NamedTuple):
    deviations: Array  # of the members' expected observations
    local: Array | None  # the part of those that blocks do not share
    pulls: Array  # the errors of their perturbed observations, over its covariance
    terms: Tree
    health: Array
    errors: Array


def _deviations(rows: Array) -> Array:
    """From the mean, and exactly 0 where all members agree."""
    apart = rows - rows[0]
    return apart - apart.mean(axis=0)


@dataclass(frozen=True)
class Ensemble(MemberFilter):
    """Its tuning is the `Areas` that localise it, if any."""

    space: StateSpace
    count: int
    inflation: float
    lag: int
    in_logs: bool

    def valid(self, states: Tree, parameters: Tree) -> Tree:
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
            own = at_random(initial_key(key, index))
            return smoothly("initial", self.space.initial, own, parameters)

        states = jax.vmap(initial)(jnp.arange(self.count))
        require_room("members", 4 * width(states), "Use fewer members.")
        return Members.of(self.valid(states, parameters))

    def move(self, belief: Members, choice: None, turn: Turn, particle: Array) -> Tree:
        key = at_random(particle_key(turn.key, turn.number, particle))
        state = member(belief.filtered, particle)
        after = smoothly("advance", self.space.advance, key, state, turn.parameters, turn.step)
        return kept_in_form(state, after)

    def _shifted(self, states: Tree, linear: Callable[[Array], Array], parameters: Tree) -> Tree:
        """Members moved by a function of their deviations."""

        def change_of(values: Tree) -> Tree:
            return like(states, linear(_deviations(as_rows(values))))

        if self.in_logs:
            return logarithms.shifted(self.space, states, change_of, parameters)
        return jax.tree.map(jnp.add, states, change_of(states))

    def _measured(self, key: Array, state: Tree, turn: Turn) -> tuple[Tree, Tree]:
        moments = gaussian.measured(self.space, turn, at_random(key), state)
        if not self.in_logs:
            return moments
        supports = moment_laws.supports(self.space, turn.seen)
        pairs = jax.tree.map(logarithms.of_moments, supports, *moments)
        return jax.tree.transpose(jax.tree.structure(turn.seen), None, pairs)

    def _outliers(self, states: Tree, turn: Turn) -> Outliers | None:
        if not self.space.outliers:
            return None
        each = jax.vmap(self.space.outliers, (None, 0, None, None))
        chances, terms = map(as_rows, each(turn.seen, states, turn.parameters, turn.step))
        return Outliers(chances.mean(axis=0), jnp.exp(terms).mean(axis=0))

    def _local(self, states: Tree, apart: Array, turn: Turn) -> Array:
        """The part of the expected observations' deviations that blocks do not share."""
        sizes = [x.size for x in jax.tree.leaves((turn.seen, member(states, 0)))]
        if self.in_logs:
            states = logarithms.of_states(self.space, states, turn.parameters)
        both = jnp.hstack([apart, _deviations(as_rows(states))])
        return local_part(turn.tuning, both, sizes, apart.shape[1])

    def _revision(self, states: Tree, turn: Turn) -> _Revision:
        key, seen = child(child(turn.key, turn.number), "seen"), ravel_pytree(turn.seen)[0]
        keys = jax.vmap(child, (None, 0))(key, jnp.arange(self.count))
        means, variances = map(as_rows, jax.vmap(self._measured, (0, 0, None))(keys, states, turn))
        mean, apart, noise = means.mean(axis=0), _deviations(means), variances.mean(axis=0)
        local = self._local(states, apart, turn) if turn.tuning else None
        covariance = self._covariance(apart, apart, local, turn, slice(len(seen)))
        predicted = Prediction(mean, covariance, noise, mean)
        outliers = self._outliers(states, turn)
        new = gaussian.innovation(self.space, turn.seen, predicted, self.in_logs, outliers)
        shocks = _deviations(draws.normal(child(key, "perturbations"), means.shape))
        spread = jnp.where(jnp.isnan(seen), 0.0, apart + root(new.perturbations) * shocks)
        inverse = whitened(new.root, jnp.eye(len(seen)))
        pulls = (new.z - spread @ inverse.T) @ inverse
        return _Revision(apart, local, pulls, new.terms, new.health, new.errors)

    def _covariance(
        self, rows: Array, seen: Array, local: Array | None, turn: Turn, entries: slice
    ) -> Array:
        """That of some entries with the observation, from the deviations of both."""
        total = cross_product(rows, seen)
        if local is not None:
            total -= turn.tuning.dropped(entries, seen.shape[1]) * cross_product(rows, local)
        return total / (self.count - 1)

    def revised(self, states: Tree, revision: _Revision, turn: Turn) -> Tree:
        entries = slice(revision.pulls.shape[1], None)

        def pulled(rows: Array) -> Array:
            covariance = self._covariance(rows, revision.deviations, revision.local, turn, entries)
            return revision.pulls @ covariance.T

        moved = self._shifted(states, pulled, turn.parameters)
        kept = functools.partial(gaussian.short_of_the_edge, self.space)
        return jax.vmap(kept, (0, 0, None))(states, moved, turn.parameters)

    def correct(self, belief: Members, turn: Turn) -> Members:
        def update() -> tuple[tuple[Tree, Tree], _Revision]:
            states = belief.filtered
            if self.inflation > 1:
                wider = self._shifted(states, lambda x: (self.inflation - 1) * x, turn.parameters)
                states = self.valid(wider, turn.parameters)
            revision = self._revision(states, turn)
            return (states, self.revised(states, revision, turn)), revision

        (before, after), revision = gaussian.if_observed(turn.seen, update, (belief.filtered,) * 2)
        total = gaussian.total(revision.terms, after)
        return Members(before, after, total, revision)

    def terms(self, belief: Members, turn: Turn) -> Tree:
        return jax.tree.map(lambda x: x[None], belief.revision.terms)

    def culprit(self, before: Members, after: Members, turn: Turn) -> tuple[Key, Tree] | None:
        return gaussian.culprit_among(self.space, before.filtered, turn)
