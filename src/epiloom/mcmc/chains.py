"""Running a kernel: several chains side by side, a batch of draws at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from epiloom.distributions.events import NO_UNIT, EventList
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


def room_for(events: float) -> int:
    """How many rows leave a list of so many events free to grow."""
    return int(1.1 * events + 6 * np.sqrt(events) + 16)


def with_rows(events: EventList, rows: int, flows: int) -> EventList:
    """Lists with so many rows, of which those added or dropped are unused."""
    widths = [(0, 0)] * (events.ndim - 1) + [(0, max(rows - events.shape[-1], 0))]
    columns = zip(events, (np.inf, flows, NO_UNIT), (float, np.int32, np.int32), strict=True)
    return EventList(
        *(
            np.pad(np.asarray(x, kind), widths, constant_values=blank)[..., :rows]
            for x, blank, kind in columns
        )
    )


def with_room(chains: list[Chain], name: str, flows: int) -> list[Chain]:
    """With longer lists of events, well before any is so full that it would refuse a proposal."""
    lists = [chain.position[name] for chain in chains]
    most, rows = max((x.time < np.inf).sum() for x in lists), min(x.shape[0] for x in lists)
    if rows > (most + room_for(most)) / 2 and len({x.shape for x in lists}) == 1:
        return chains
    return [
        chain._replace(position=chain.position | {name: with_rows(x, room_for(most), flows)})
        for chain, x in zip(chains, lists, strict=True)
    ]
