"""What every filter offers, and the two forms in which they hold what they believe."""

import functools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.numerics.stand_in import Key
from epiloom.state_space import StateSpace, Tree

if TYPE_CHECKING:
    from epiloom.filtering.run import Run

Belief = Any
"""A filter's own pytree. After `correct` it has that step's `log_likelihood` and `health`.

It is a named tuple, whose last field may be None until then.
"""


class Turn(NamedTuple):
    """All that one step is given."""

    key: Array
    number: Any  # of the step
    parameters: Tree
    step: Tree
    seen: Tree
    tuning: Tree  # the filter's own numbers


class Sample(NamedTuple):
    particles: Tree
    weights: np.ndarray

    @classmethod
    def of(cls, particles: Tree, log_weights: Array | None = None) -> "Sample":
        count = len(jax.tree.leaves(particles)[0])
        weights = np.ones(count) if log_weights is None else np.exp(np.asarray(log_weights))
        return cls(particles, weights / weights.sum())


class Normal(NamedTuple):
    mean: Tree
    root: Array  # times its transpose, the covariance of the flattened state


Law = Sample | Normal


class Smoothed(NamedTuple):
    row: int
    law: Law
    horizon: int  # the last row whose data it is given


class Engine(Protocol):
    """A filter on one state space. It is hashable, and its first three methods are pure JAX."""

    @property
    def space(self) -> StateSpace: ...

    def begin(self, key: Array, parameters: Tree) -> Belief: ...

    def predict(self, belief: Belief, turn: Turn) -> Belief: ...

    def correct(self, belief: Belief, turn: Turn) -> Belief: ...

    def laws(self, belief: Belief) -> tuple[Law, Law]:
        """Those of the state before and after the step's observation."""

    def terms(self, belief: Belief, turn: Turn) -> Tree:
        """The observation's log density terms, with a row for each particle that had any weight."""

    def culprit(self, before: Belief, after: Belief, turn: Turn) -> tuple[Key, Tree] | None:
        """A key and a state from which the step gives NaN."""

    def smooth(self, run: "Run", steps: np.ndarray) -> Iterator[Smoothed]:
        """The state at each of some ascending steps given later data too, in any order."""


@runtime_checkable
class Divisible(Protocol):
    """A filter whose step is mostly work on each particle apart, which cores can share.

    Its three methods in turn do what `predict` and `correct` do.
    """

    @property
    def space(self) -> StateSpace: ...

    def choose(self, belief: Belief, turn: Turn) -> tuple[Belief, Any]:
        """The belief, whose first field has the particles to move, and which each new one takes."""

    def move(self, belief: Belief, choice: Any, turn: Turn, particle: Array) -> Tree: ...

    def gather(self, belief: Belief, moved: Tree, turn: Turn) -> Belief: ...


def is_observed(seen: Tree) -> Array:
    """Whether any of an observation is present."""
    return functools.reduce(operator.or_, [~jnp.isnan(x).all() for x in jax.tree.leaves(seen)])


def as_rows(batch: Tree) -> Array:
    """A batch of pytrees as a matrix, with a row for each."""
    return jnp.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(batch)])


def like(batch: Tree, rows: Array) -> Tree:
    """The inverse of `as_rows`."""
    leaves, structure = jax.tree.flatten(batch)
    parts = jnp.split(rows, np.cumsum([leaf.size // len(leaf) for leaf in leaves])[:-1], axis=1)
    shaped = [part.reshape(-1, *leaf.shape[1:]) for part, leaf in zip(parts, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)
