"""Equally weighted members, which each observation revises; and their fixed-lag smoother."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.filtering.engine import Sample, Smoothed, Turn
from epiloom.numerics.batch import map_in_tiles, member, width
from epiloom.numerics.loops import compile_loop, require_room, round_length
from epiloom.state_space import Blocks, StateSpace, Tree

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


class MemberFilter(ABC):
    """What the filters of such members have in common."""

    space: StateSpace
    lag: int

    @abstractmethod
    def move(self, belief: Members, choice: None, turn: Turn, particle: Array) -> Tree: ...

    @abstractmethod
    def correct(self, belief: Members, turn: Turn) -> Members: ...

    @abstractmethod
    def revised(self, states: Tree, revision: Any, turn: Turn) -> Tree:
        """Members from the time of an observation or earlier, updated by it."""

    def valid(self, states: Tree, parameters: Tree) -> Tree:
        """Members that have just moved, made fit to go on with."""
        return states

    def predict(self, belief: Members, turn: Turn) -> Members:
        move = functools.partial(self.move, belief, None, turn)
        states = map_in_tiles(move, belief.filtered, self.space.scratch)
        return Members.of(self.valid(states, turn.parameters))

    def choose(self, belief: Members, turn: Turn) -> tuple[Members, None]:
        return belief, None

    def gather(self, belief: Members, moved: Tree, turn: Turn) -> Members:
        return self.correct(Members.of(self.valid(moved, turn.parameters)), turn)

    def laws(self, belief: Members) -> tuple[Sample, Sample]:
        return Sample.of(belief.predicted), Sample.of(belief.filtered)

    def smooth(self, run: "Run", steps: np.ndarray) -> Iterator[Smoothed]:
        return _smoothed(run, steps, self.lag)


def flat_labels(blocks: Blocks, state: Tree, observation: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The block of each entry of a flattened state, and of a flattened observation."""

    def flat(labels: Tree, shapes: Tree) -> np.ndarray:
        whole = jax.tree.map(lambda x, own: np.broadcast_to(own, x.shape).ravel(), shapes, labels)
        return np.concatenate(jax.tree.leaves(whole)).astype(int)

    return flat(blocks.states, state), flat(blocks.observations, observation)


@functools.partial(compile_loop, static_argnums=0, donate_argnums=3)
def _revised(engine: MemberFilter, belief: Members, turn: Turn, past: Tree, rows: Array) -> Tree:
    """A ring of members by row. The newest of the `rows` revises the others, and joins them."""
    slots = len(jax.tree.leaves(past)[0])

    def put(past: Tree, row: Array, states: Tree) -> Tree:
        return jax.tree.map(lambda xs, x: xs.at[row % slots].set(x), past, states)

    def revise(row: Array, past: Tree) -> Tree:
        return put(past, row, engine.revised(member(past, row % slots), belief.revision, turn))

    first, newest = rows
    return put(lax.fori_loop(first, newest, revise, past), newest, belief.filtered)


_member = jax.jit(member)


def _smoothed(run: "Run", steps: np.ndarray, lag: int) -> Iterator[Smoothed]:
    """Each row's members, revised by the next `lag` rows that have data."""
    met = np.cumsum(run.observed[steps])
    waits = np.searchsorted(met, met + lag) - np.arange(len(met))
    usual = min(lag, round_length(len(met), 1))  # so that series of about one length compile once
    slots = 1 + int(waits.max(initial=usual))
    require_room("filter.lag", slots * width(run.last.filtered), "Shorten it.")
    past = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype), run.last.filtered)
    oldest = 0
    for row, (step, belief) in enumerate(zip(steps, run.replay(steps), strict=True)):
        rows = np.array([oldest if run.observed[step] else row, row])
        past = _revised(run.engine, belief, run.turn(step), past, rows)
        while oldest <= row and met[row] >= min(met[oldest] + lag, met[-1]):
            until = len(steps) - 1 if met[row] == met[-1] else row
            yield Smoothed(oldest, Sample.of(_member(past, oldest % slots)), until)
            oldest += 1
