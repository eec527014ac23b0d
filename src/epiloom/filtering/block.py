"""The block particle filter (Rebeschini and van Handel 2015).

Whole particles are advanced, so blocks still infect each other. Each block is then weighted by its
own observations and resampled on its own, which forgets how it was correlated with the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.errors import InputError
from epiloom.filtering.engine import Turn, as_rows, is_observed
from epiloom.filtering.members import MemberFilter, Members
from epiloom.filtering.particle import advanced, first_faulty, first_particles, terms_of
from epiloom.numerics.batch import holds_nan, member, width
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.resampling import relative_weights, running_total, systematic
from epiloom.state_space import StateSpace, Tree, particle_key


class _Revision(NamedTuple):
    parents: Array  # by particle and block
    health: Array  # the least effective sample size of any block


@dataclass(frozen=True)
class Blockwise(MemberFilter):
    """Its tuning is the block of each entry of the flattened state, and of the observation."""

    space: StateSpace
    count: int
    blocks: int
    lag: int

    def begin(self, key: Array, parameters: Tree) -> Members:
        return Members.of(first_particles(self.space, key, parameters, self.count))

    def move(self, belief: Members, choice: None, turn: Turn, particle: Array) -> Tree:
        return advanced(self.space, member(belief.filtered, particle), turn, particle)

    def revised(self, states: Tree, revision: _Revision, turn: Turn) -> Tree:
        """Particles, with each block taken from its own parent."""

        def taken(leaf: Array, blocks: Array) -> Array:
            rows = leaf.reshape(self.count, -1)
            return jnp.take_along_axis(rows, revision.parents[:, blocks], 0).reshape(leaf.shape)

        leaves, structure = jax.tree.flatten(states)
        labels = jnp.split(turn.tuning[0], np.cumsum([x.size // self.count for x in leaves])[:-1])
        return jax.tree.unflatten(structure, map(taken, leaves, labels))

    def correct(self, belief: Members, turn: Turn) -> Members:
        states, own = belief.filtered, jnp.arange(self.count, dtype=jnp.uint32)

        def resampled() -> tuple[Tree, Array, _Revision]:
            terms = as_rows(self.terms(belief, turn))
            if terms.shape[1] != width(turn.seen):
                raise InputError("log_density", "must give a term for each entry, to be in blocks.")
            by_block = jnp.zeros((self.count, self.blocks)).at[:, turn.tuning[1]].add(terms)
            top = by_block.max(axis=0)
            weights = relative_weights(by_block, top)
            reached = running_total(weights)
            offsets = uniform(child(child(turn.key, turn.number), "resample"), (self.blocks,))
            parents = jax.vmap(systematic, (0, 1), 1)(offsets, reached)
            ess = jnp.nan_to_num(reached[-1] ** 2 / jnp.square(weights).sum(axis=0)).min()
            total = (top + jnp.log(reached[-1] / self.count)).sum()
            revision = _Revision(parents, ess)
            return self.revised(states, revision, turn), total, revision

        nothing = _Revision(jnp.tile(own[:, None], self.blocks), jnp.array(self.count, float))
        unchanged = states, jnp.zeros(()), nothing
        after, total, revision = lax.cond(is_observed(turn.seen), resampled, lambda: unchanged)
        return Members(states, after, jnp.where(holds_nan(states).any(), jnp.nan, total), revision)

    def terms(self, belief: Members, turn: Turn) -> Tree:
        return terms_of(self.space, belief.predicted, turn)

    def culprit(self, before: Members, after: Members, turn: Turn) -> tuple[Array, Tree]:
        index = first_faulty(self.space, after.predicted, turn)
        return particle_key(turn.key, turn.number, index), member(before.filtered, index)
