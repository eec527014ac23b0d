"""One large filter on all the cores of a CPU, each of which moves some tiles of its particles.

Whether a filter runs so, and the size of its tiles, follow from the cloud alone. So each particle
meets the same instructions, and gets the same bits, whatever the number of cores.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.filtering.engine import Belief, Divisible
from epiloom.filtering.problem import Position, Problem
from epiloom.numerics.batch import SMALLEST_TILE, divided_up, tile_size, tiled, tiles_in
from epiloom.numerics.loops import compile_loop
from epiloom.numerics.threads import cores, even_shares, side_by_side
from epiloom.state_space import Tree

_FEWEST_SHARES = 4  # with fewer, waking the threads at every step costs what they save


def _count(belief: Belief) -> int:
    return len(jax.tree.leaves(belief[0])[0])


def is_worthwhile(belief: Belief) -> bool:
    return even_shares(belief[0], SMALLEST_TILE) >= _FEWEST_SHARES


class _Shares(NamedTuple):
    size: int  # of a tile
    tiles: int
    each: int  # the most tiles that one core takes

    @classmethod
    def of(cls, belief: Belief, scratch: int) -> "_Shares":
        count, even = _count(belief), even_shares(belief[0], SMALLEST_TILE)
        size = tile_size(count, even * divided_up(tiles_in(belief[0], scratch), even))
        tiles = divided_up(count, size)
        return cls(size, tiles, divided_up(tiles, cores()))


@functools.partial(compile_loop, static_argnums=0, donate_argnums=2)
def _chosen(engine: Divisible, problem: Problem, now: Position) -> tuple[Position, Any]:
    belief, choice = engine.choose(now.belief, problem.turn(now.steps_done))
    return now._replace(belief=belief), choice


@functools.partial(compile_loop, static_argnums=(0, 1))
def _room(engine: Divisible, shares: _Shares, problem: Problem, now: Position) -> Tree:
    """For one core's results. It is used again and again, since fresh memory is slow to touch."""
    turn = problem.turn(0)
    one = jax.eval_shape(lambda: engine.move(*engine.choose(now.belief, turn), turn, jnp.array(0)))
    return jax.tree.map(lambda x: jnp.zeros((shares.each * shares.size, *x.shape), x.dtype), one)


@functools.partial(compile_loop, static_argnums=(0, 1), donate_argnums=5)
def _moved(
    engine: Divisible,
    shares: _Shares,
    problem: Problem,
    now: Position,
    choice: Any,
    room: Tree,
    tile: Array,
) -> Tree:
    """One core's particles, from this tile on. The last tile may have spare copies."""

    def move(index: Array) -> Tree:
        particle = jnp.minimum(tile * shares.size + index, _count(now.belief) - 1)
        return engine.move(now.belief, choice, problem.turn(now.steps_done), particle)

    return tiled(move, room, shares.size, jnp.minimum(shares.each, shares.tiles - tile))


@functools.partial(compile_loop, static_argnums=0, donate_argnums=2, keep_unused=True)
def _gathered(engine: Divisible, problem: Problem, now: Position, parts: list[Tree]) -> Position:
    moved = jax.tree.map(lambda *x: jnp.concatenate(x)[: _count(now.belief)], *parts)
    belief = engine.gather(now.belief, moved, problem.turn(now.steps_done))
    return now.after(belief, belief.health)


def filtered(engine: Divisible, problem: Problem, now: Position, stop: int) -> Position:
    """Up to step `stop`, or to a collapse or a fault."""
    shares = _Shares.of(now.belief, engine.space.scratch)
    firsts = np.arange(0, shares.tiles, shares.each)
    parts = [_room(engine, shares, problem, now) for _ in firsts]
    for _ in range(int(now.steps_done), stop):
        if not np.isfinite(np.asarray(now.belief.log_likelihood)):
            break
        now, choice = _chosen(engine, problem, now)
        move = functools.partial(_moved, engine, shares, problem, now, choice)
        parts = side_by_side(move, parts, firsts, fetch=jax.block_until_ready)
        now = _gathered(engine, problem, now, parts)
    return now
