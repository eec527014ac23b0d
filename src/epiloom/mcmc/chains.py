"""Running a kernel: several chains side by side, a batch of draws at a time."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from epiloom.distributions.events import NO_UNIT, EventList
from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.kernel import Kernel, Tuning, tallies
from epiloom.numerics.keys import child
from epiloom.numerics.loops import compile_loop, require_room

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


def with_enough_rows(
    run: Callable[[list[Chain]], tuple[list[Chain], Any]],
    chains: list[Chain],
    flows: Mapping[str, int],
) -> tuple[list[Chain], Any]:
    """What a run gives with lists of any length: while one is crowded, it is repeated with longer.

    `flows` has the number of transitions of each part that is a list.
    """
    while True:
        later, found = run(chains)
        if not any(tally.crowded for chain in later for tally in tallies(chain.tuning)):
            return later, found
        chains = [chain._replace(position=_lengthened(chain.position, flows)) for chain in chains]


def _lengthened(position: Position, flows: Mapping[str, int]) -> Position:
    rows = {name: room_for(1.3 * position[name].shape[0]) for name in flows}
    require_room("events", 3 * sum(rows.values()), "Narrow the priors, or use discrete time.")
    return position | {name: with_rows(position[name], rows[name], x) for name, x in flows.items()}
