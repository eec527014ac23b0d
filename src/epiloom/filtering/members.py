"""Equally weighted members, which each observation revises; and their fixed-lag smoother."""

import functools
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.filtering.engine import Sample, Smoothed, Turn
from epiloom.numerics.batch import width
from epiloom.numerics.loops import require_room
from epiloom.state_space import Blocks, Tree

if TYPE_CHECKING:
    from epiloom.filtering.run import Run


class Members(NamedTuple):
    predicted: Tree
    filtered: Tree
    log_likelihood: Array
    health: Array
    revision: Any = None  # what the observation did, which it can do to earlier members too

    @classmethod
    def of(cls, states: Tree) -> "Members":
        return cls(states, states, jnp.zeros(()), jnp.zeros(()))

    @property
    def laws(self) -> tuple[Sample, Sample]:
        return Sample.of(self.predicted), Sample.of(self.filtered)


def flat_labels(blocks: Blocks, state: Tree, observation: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The block of each entry of a flattened state, and of a flattened observation."""

    def flat(labels: Tree, shapes: Tree) -> np.ndarray:
        whole = jax.tree.map(lambda x, own: np.broadcast_to(own, x.shape).ravel(), shapes, labels)
        return np.concatenate(jax.tree.leaves(whole)).astype(int)

    return flat(blocks.states, state), flat(blocks.observations, observation)


@functools.partial(jax.jit, static_argnums=0)
def _revised(engine: Any, past: Tree, revision: Tree, turn: Turn, age: int) -> Tree:
    return engine.revised(past, revision, turn, age)


def smooth_with_lag(run: "Run", steps: np.ndarray, lag: int, sure: int) -> Iterator[Smoothed]:
    """Each row's members, revised by the next `lag` rows. All of the state feels `sure` of them."""
    lag, last = min(lag, len(steps) - 1), len(steps) - 1
    require_room("filter.lag", (lag + 1) * width(run.last.filtered), "Shorten it.")
    waiting: deque[Tree] = deque()  # the newest first
    for row, (step, belief) in enumerate(zip(steps, run.replay(steps), strict=True)):
        turn = run.turn(step)
        if run.observed[step]:
            ages = enumerate(waiting, 1)
            waiting = deque(_revised(run.engine, x, belief.revision, turn, age) for age, x in ages)
        waiting.appendleft(jax.tree.map(jnp.copy, belief.filtered))
        while len(waiting) > (0 if row == last else lag):
            done = row + 1 - len(waiting)
            yield Smoothed(done, Sample.of(waiting.pop()), min(done + sure, row))
