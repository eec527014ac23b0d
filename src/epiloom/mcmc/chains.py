"""Running a kernel: several chains side by side, a batch of draws at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array, lax

from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.kernel import Kernel, Tuning
from epiloom.numerics.keys import child
from epiloom.numerics.loops import compile_loop

BATCH = 25
Record = Callable[[Any, Position], Any]
"""(density, position) -> what to keep of a draw."""


class Chain(NamedTuple):
    key: Array  # its data, so that the whole chain is plain arrays
    position: Position
    tuning: Tuning


@functools.partial(jax.jit, static_argnums=0)
def begun(kernel: Kernel, density: Target, key: Array, position: Position) -> Chain:
    return Chain(jax.random.key_data(key), position, kernel.start(density, position))


@jax.jit
def score(density: Target, position: Position) -> Array:
    return density(position)


def everything(density: Target, position: Position) -> Position:
    return position


@functools.partial(compile_loop, static_argnums=(0, 1))
def advanced(
    kernel: Kernel, record: Record, density: Target, thin: int, adapting: Any, chain: Chain
) -> tuple[Chain, Any]:
    """After `BATCH` draws, which are `thin` steps apart."""

    def step(_: Array, chain: Chain) -> Chain:
        key = jax.random.wrap_key_data(chain.key, impl="threefry2x32")
        later = kernel.step(density, child(key, 0), chain.position, chain.tuning, adapting)
        return Chain(jax.random.key_data(jax.random.fold_in(key, 1)), *later)

    def draw(chain: Chain, _: None) -> tuple[Chain, Any]:
        chain = lax.fori_loop(0, thin, step, chain)
        return chain, record(density, chain.position)

    return lax.scan(draw, chain, length=BATCH)
