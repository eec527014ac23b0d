"""A large particle filter whose cloud stays divided among the cores.

Each core chooses the parents of its own particles, fetches them from whichever core has them, takes
them on to the next observation and sums their weights, a tile at a time. The cores meet once for
each observation, and the cloud is joined only when somebody asks to see it.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.filtering.engine import is_observed
from epiloom.filtering.particle import Bootstrap, Cloud, advanced
from epiloom.filtering.problem import Position, Problem
from epiloom.filtering.sharing import Tiles
from epiloom.numerics.batch import holds_nan, member, width
from epiloom.numerics.loops import compile_loop, compile_wide
from epiloom.numerics.resampling import Sums, pooled, summed
from epiloom.numerics.threads import cores, side_by_side
from epiloom.state_space import Tree

_NUMBERS_BY_SQUARED_CORES = 20_000


class _Share(NamedTuple):
    """One core's particles. Copies of no weight fill up the last."""

    particles: Tree
    joint: Array  # log weights, not yet normalised
    reached: Array  # within each tile
    sums: Sums  # by tile
    steps_done: Array  # by tile: fewer than were asked for, after a fault
    predicted: Any = None  # log weights before the observation
    parents: Any = None  # in the cloud at which the cores last met


def _joined(shares: list[_Share]) -> _Share:
    """XLA copies only those of its arrays that are then read."""
    return jax.tree.map(lambda *x: jnp.concatenate(x), *shares)


def _cloud(
    engine: Bootstrap, tiles: Tiles, problem: Problem, shares: list[_Share], part: _Share
) -> tuple[Array, Cloud]:
    """The steps done, and some of the particles with their weights among all."""
    whole = _joined(shares)
    by_tile = whole.reached.reshape(-1, tiles.size), whole.sums, whole.steps_done
    reached, sums, done = member(by_tile, slice(tiles.number))
    observed = (done.min() > 0) & is_observed(problem.turn(done.min() - 1).seen)
    cloud = Cloud(part.particles, part.predicted, observed, part.parents)
    return done.min(), engine.weighted(cloud, part.joint, *pooled(reached, sums))


def _outcome(engine: Bootstrap, problem: Problem, done: Array, cloud: Cloud) -> Array:
    """Of a meeting, as one array, since each that a call gives costs time. `end` reads it."""
    ahead = jnp.where(engine.is_due(cloud, problem.tuning), engine.count, cloud.health)
    return jnp.array([done, cloud.log_likelihood, cloud.health, ahead])


@functools.partial(compile_wide, static_argnums=(0, 1))
def _last_outcome(engine: Bootstrap, tiles: Tiles, problem: Problem, shares: list[_Share]) -> Array:
    return _outcome(engine, problem, *_cloud(engine, tiles, problem, shares, shares[0]))


@functools.partial(compile_wide, static_argnums=(0, 1))
def _whole(engine: Bootstrap, tiles: Tiles, problem: Problem, shares: list[_Share]) -> Cloud:
    _, cloud = _cloud(engine, tiles, problem, shares, _joined(shares))
    return jax.tree.map(lambda x: x[: engine.count] if x.ndim else x, cloud)


@functools.partial(compile_loop, static_argnums=(0, 1))
def _first_share(engine: Bootstrap, tiles: Tiles, cloud: Cloud, first: Array) -> _Share:
    numbers = first * tiles.size + jnp.arange(tiles.each * tiles.size)
    own = cloud.particles, cloud.log_weights, cloud.parents
    particles, log_weights, parents = _taken(own, numbers)
    joint = jnp.where(numbers < engine.count, log_weights, -jnp.inf)
    reached, sums = jax.vmap(summed)(joint.reshape(-1, tiles.size))
    done = jnp.zeros(tiles.each, int)
    return _Share(particles, joint, reached.ravel(), sums, done, joint, parents)


def _taken(batch: Tree, places: Array) -> Tree:
    return jax.tree.map(lambda x: jnp.take(x, places, axis=0, mode="clip"), batch)


def _fetched(shares: list[_Share], parents: Array) -> Tree:
    """The states of one tile's parents, which ascend, and so are seldom in more than one share."""
    length = len(shares[0].joint)
    takers = [functools.partial(_taken, share.particles) for share in shares]

    def taken(share: Array) -> Tree:
        return lax.switch(share, takers, parents - share * length)

    def with_those_of(share: Array, states: Tree) -> Tree:
        either = jax.vmap(lambda own, *both: jax.tree.map(functools.partial(jnp.where, own), *both))
        return either(parents >= share * length, taken(share), states)

    lowest, highest = parents[0] // length, parents[-1] // length
    return lax.fori_loop(lowest + 1, highest + 1, with_those_of, taken(lowest))


def _carried(
    engine: Bootstrap, problem: Problem, states: Tree, numbers: Array, start: Array, stop: Array
) -> tuple[Array, Tree]:
    """The steps done, and the states after them: at `stop`, or as soon as one holds NaN."""
    move = jax.vmap(functools.partial(advanced, engine.space), (0, None, 0))

    def advance(now: tuple[Array, Array, Tree]) -> tuple[Array, Array, Tree]:
        _, step, states = now
        states = move(states, problem.turn(step), numbers)
        going = lax.cond(step + 1 < stop, lambda: ~holds_nan(states).any(), lambda: False)
        return going, step + 1, states

    return lax.while_loop(lambda now: now[0], advance, (jnp.array(True), start, states))[1:]


@functools.partial(compile_loop, static_argnums=(0, 1), donate_argnums=6, keep_unused=True)
def _moved(
    engine: Bootstrap,
    tiles: Tiles,
    problem: Problem,
    shares: list[_Share],
    stop: Array,
    own: _Share,
    room: _Share,
    first: Array,
) -> tuple[_Share, Array]:
    """A core's share at step `stop`, with no observation on the way; and the earlier outcome."""
    start, before = _cloud(engine, tiles, problem, shares, own)
    cloud, _ = engine.choose(before, problem.turn(start), first * tiles.size)
    last = engine.count - 1 - first * tiles.size  # the place of the particle that is copied

    def fill(tile: Array, room: _Share) -> _Share:
        places = tile * tiles.size + jnp.arange(tiles.size)
        parents, predicted = (
            lax.dynamic_slice_in_dim(x, places[0], tiles.size)
            for x in (cloud.parents, cloud.log_weights)
        )
        # A copy takes the parent, and the random numbers, of the particle that it copies.
        parents = jnp.minimum(parents, cloud.parents[jnp.minimum(places[-1], last)])
        numbers = first * tiles.size + jnp.minimum(places, last)
        done, states = _carried(engine, problem, _fetched(shares, parents), numbers, start, stop)
        gains = jax.vmap(engine.gain, (0, None))(states, problem.turn(done - 1))
        joint = jnp.where(places <= last, predicted + gains, -jnp.inf)
        reached, sums = summed(joint)
        new = _Share(states, joint, reached, *member((sums, done), None))
        return jax.tree.map(
            lambda xs, x: lax.dynamic_update_slice_in_dim(xs, x, tile * len(x), 0), room, new
        )

    room = room._replace(predicted=None, parents=None)
    room = lax.fori_loop(0, jnp.minimum(tiles.each, tiles.number - first), fill, room)
    share = room._replace(predicted=cloud.log_weights, parents=cloud.parents)
    return share, _outcome(engine, problem, start, before)


def _with_top(moved: tuple[_Share, Array]) -> tuple[_Share, Array, float]:
    """Waits for a share, and adds its largest log weight."""
    return *moved, np.asarray(moved[0].sums.top).max()


class DividedPass:
    """It offers what a `Pass` does."""

    def __init__(self, engine: Bootstrap, problem: Problem, position: Position) -> None:
        # Each core is handed every share, so the cost of a meeting grows as their square.
        most_cores = math.isqrt(width(position.belief.particles) // _NUMBERS_BY_SQUARED_CORES)
        tiles = Tiles.of(position.belief, engine.space.scratch, min(cores(), max(most_cores, 2)))
        self.problem, self._given = problem, (engine, tiles, problem)
        self._firsts = jax.device_put(list(tiles.firsts))
        share = functools.partial(_first_share, engine, tiles, position.belief)
        self._shares = side_by_side(share, self._firsts, fetch=jax.block_until_ready)
        self._rooms = side_by_side(share, self._firsts, fetch=jax.block_until_ready)
        self._observed, self._steps_done, self.is_sound = problem.observed, np.int64(0), True
        self._outcomes: list[Array] = []

    def proceed(self, stop: int) -> None:
        while self._steps_done < stop and self.is_sound:
            meetings = np.append(self._observed[self._steps_done : stop - 1], True)
            self._steps_done += 1 + meetings.argmax()
            move = functools.partial(_moved, *self._given, self._shares, self._steps_done)
            found = side_by_side(move, self._shares, self._rooms, self._firsts, fetch=_with_top)
            shares, outcomes, tops = zip(*found, strict=True)
            self._shares, self._rooms = list(shares), self._shares
            self._outcomes.append(outcomes[0])
            self.is_sound = np.isfinite(np.max(tops))

    @property
    def belief(self) -> Cloud:
        return _whole(*self._given, self._shares)

    def end(self) -> tuple[np.ndarray, np.ndarray]:
        self._rooms.clear()
        # Each call gave the outcome of the meeting before it, and the first that of the start.
        outcomes = np.array([*self._outcomes[1:], _last_outcome(*self._given, self._shares)])
        done, log_likelihoods, health, health_after = outcomes.T
        ends = done.astype(int) - 1
        observed, with_data = self._observed[: ends[-1] + 1], self._observed[ends]
        terms = np.zeros(len(observed))
        terms[ends] = log_likelihoods
        # A step with no data keeps the health that the latest with data, or the start, left it.
        by_step = np.append(self._given[0].count, health_after[with_data])[observed.cumsum()]
        by_step[observed] = health[with_data]
        return terms, by_step
