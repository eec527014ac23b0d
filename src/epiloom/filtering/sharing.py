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
from epiloom.filtering.passes import Pass
from epiloom.filtering.problem import Position, Problem
from epiloom.numerics.batch import SMALLEST_TILE, divided_up, tile_size, tiled, tiles_in
from epiloom.numerics.loops import compile_loop, compile_wide
from epiloom.numerics.threads import cores, even_shares, side_by_side
from epiloom.state_space import Tree

_FEWEST_SHARES = 4  # with less work, waking the threads at every step costs what they save


def _count(belief: Belief) -> int:
    return len(jax.tree.leaves(belief[0])[0])


def is_worthwhile(belief: Belief) -> bool:
    return even_shares(belief[0]) >= _FEWEST_SHARES and _count(belief) >= 2 * SMALLEST_TILE


class Tiles(NamedTuple):
    size: int  # of a tile
    number: int
    each: int  # the most tiles that one core takes

    @classmethod
    def of(cls, belief: Belief, scratch: int, takers: int) -> "Tiles":
        count, even = _count(belief), even_shares(belief[0], SMALLEST_TILE)
        size = tile_size(count, even * divided_up(tiles_in(belief[0], scratch), even))
        tiles = divided_up(count, size)
        return cls(size, tiles, divided_up(tiles, takers))

    @property
    def firsts(self) -> np.ndarray:
        """Each core's first tile."""
        return np.arange(0, self.number, self.each)


@functools.partial(compile_wide, static_argnums=0, donate_argnums=2)
def _chosen(engine: Divisible, problem: Problem, now: Position) -> tuple[Position, Any]:
    belief, choice = engine.choose(now.belief, problem.turn(now.steps_done))
    return now._replace(belief=belief), choice


@functools.partial(compile_wide, static_argnums=(0, 1))
def _room(engine: Divisible, tiles: Tiles, problem: Problem, now: Position) -> Tree:
    """For one core's results. It is used again and again, since fresh memory is slow to touch."""
    turn = problem.turn(0)
    one = jax.eval_shape(lambda: engine.move(*engine.choose(now.belief, turn), turn, jnp.array(0)))
    return jax.tree.map(lambda x: jnp.zeros((tiles.each * tiles.size, *x.shape), x.dtype), one)


@functools.partial(compile_loop, static_argnums=(0, 1), donate_argnums=5)
def _moved(
    engine: Divisible,
    tiles: Tiles,
    problem: Problem,
    now: Position,
    choice: Any,
    room: Tree,
    tile: Array,
) -> Tree:
    """One core's particles, from this tile on. The last tile may have spare copies."""

    def move(index: Array) -> Tree:
        particle = jnp.minimum(tile * tiles.size + index, _count(now.belief) - 1)
        return engine.move(now.belief, choice, problem.turn(now.steps_done), particle)

    return tiled(move, room, tiles.size, jnp.minimum(tiles.each, tiles.number - tile))


@functools.partial(compile_wide, static_argnums=0, donate_argnums=2, keep_unused=True)
def _gathered(engine: Divisible, problem: Problem, now: Position, parts: list[Tree]) -> Position:
    moved = jax.tree.map(lambda *x: jnp.concatenate(x)[: _count(now.belief)], *parts)
    belief = engine.gather(now.belief, moved, problem.turn(now.steps_done))
    return now.after(belief, belief.health)


class SharedPass(Pass):
    def __init__(self, engine: Divisible, problem: Problem, position: Position) -> None:
        super().__init__(engine, problem, position)
        self._tiles = Tiles.of(position.belief, engine.space.scratch, cores())
        self._parts = [_room(engine, self._tiles, problem, position) for _ in self._tiles.firsts]

    def proceed(self, stop: int) -> None:
        engine, problem, tiles = self.engine, self.problem, self._tiles
        while int(self.position.steps_done) < stop and self.is_sound:
            now, choice = _chosen(engine, problem, self.position)
            move = functools.partial(_moved, engine, tiles, problem, now, choice)
            self._parts = side_by_side(move, self._parts, tiles.firsts, fetch=jax.block_until_ready)
            self.position = _gathered(engine, problem, now, self._parts)

    def end(self) -> tuple[np.ndarray, np.ndarray]:
        self._parts.clear()
        return super().end()
