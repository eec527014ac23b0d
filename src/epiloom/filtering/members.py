"""Equally weighted members, which each observation revises; and their fixed-lag smoother."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.filtering.engine import Sample, Smoothed, Turn
from epiloom.numerics.batch import width
from epiloom.numerics.loops import compile_wide, require_room
from epiloom.state_space import Blocks, Tree

if TYPE_CHECKING:
    from epiloom.filtering.run import Run


class Members(NamedTuple):
    predicted: Tree
    filtered: Tree
    log_likelihood: Array
    revision: Any = None  # what the observation did, which it can do to earlier members too

    @classmethod
    def of(cls, states: Tree) -> "Members":
        return cls(states, states, jnp.zeros(()))

    @property
    def health(self) -> Array:
        return self.revision.health

    @property
    def laws(self) -> tuple[Sample, Sample]:
        return Sample.of(self.predicted), Sample.of(self.filtered)


def flat_labels(blocks: Blocks, state: Tree, observation: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The block of each entry of a flattened state, and of a flattened observation."""

    def flat(labels: Tree, shapes: Tree) -> np.ndarray:
        whole = jax.tree.map(lambda x, own: np.broadcast_to(own, x.shape).ravel(), shapes, labels)
        return np.concatenate(jax.tree.leaves(whole)).astype(int)

    return flat(blocks.states, state), flat(blocks.observations, observation)


@functools.partial(compile_wide, static_argnums=0)
def _revised(engine: Any, revision: Tree, turn: Turn, past: Tree) -> Tree:
    return engine.revised(past, revision, turn)


def smooth_with_lag(run: "Run", steps: np.ndarray, lag: int) -> Iterator[Smoothed]:
    """Each row's members, revised by the next `lag` rows that have data."""
    met = np.cumsum(run.observed[steps])
    most = np.max(np.searchsorted(met, met + lag) - np.arange(len(met)), initial=1)
    require_room("filter.lag", int(most) * width(run.last.filtered), "Shorten it.")
    waiting: dict[int, Tree] = {}
    for row, (step, belief) in enumerate(zip(steps, run.replay(steps), strict=True)):
        if run.observed[step]:
            revised = functools.partial(_revised, run.engine, belief.revision, run.turn(step))
            waiting = {earlier: revised(states) for earlier, states in waiting.items()}
        waiting[row] = jax.tree.map(jnp.copy, belief.filtered)
        for done in [x for x in waiting if met[row] >= min(met[x] + lag, met[-1])]:
            until = len(steps) - 1 if met[row] == met[-1] else row
            yield Smoothed(done, Sample.of(waiting.pop(done)), until)
