"""What a run of a filter is given, and how far it has come."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from epiloom.filtering.engine import Belief, Turn
from epiloom.numerics.batch import member
from epiloom.numerics.loops import padded
from epiloom.state_space import Tree


class Problem(NamedTuple):
    """The arrays of a whole run. `steps` and `observations` have a row for each step."""

    key: Array
    parameters: Tree
    steps: Tree
    observations: Tree
    tuning: Tree
    length: Any = None  # how many of those rows are steps, if the rest are padding

    def padded(self, least: int = 32) -> "Problem":
        """The same run, in arrays whose shapes it shares with others of about its length."""
        length = np.int64(len(jax.tree.leaves(self.observations)[0]))
        steps, observations = padded((self.steps, self.observations), least)
        length = length if self.length is None else np.int64(self.length)
        return self._replace(steps=steps, observations=observations, length=length)

    @property
    def observed(self) -> np.ndarray:
        """Whether each step has any observation."""
        seen = [np.asarray(x)[: self.length] for x in jax.tree.leaves(self.observations)]
        return np.any([~np.isnan(x).reshape(len(x), -1).all(axis=1) for x in seen], axis=0)

    def turn(self, index: Any) -> Turn:
        step, seen = member((self.steps, self.observations), index)
        return Turn(self.key, index, self.parameters, step, seen, self.tuning)


class Position(NamedTuple):
    steps_done: Array
    belief: Belief
    log_likelihoods: Array  # by step
    records: Tree

    def after(self, belief: Belief, record: Tree) -> "Position":
        """One step on."""
        kept, new = (self.log_likelihoods, self.records), (belief.log_likelihood, record)
        kept = jax.tree.map(lambda x, y: x.at[self.steps_done].set(y), kept, new)
        return Position(self.steps_done + 1, belief, *kept)
