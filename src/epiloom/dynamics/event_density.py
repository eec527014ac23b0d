"""The density of a list of events in continuous time."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epiloom.dynamics.hazards import Afresh, Book, Event, keeper
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.numerics.batch import divided_up, width
from epiloom.numerics.integrators import adaptive, piecewise
from epiloom.numerics.traced import traced

_FEWEST_UNITS = 300  # below this, one matrix product for many events is faster than their columns
_BLOCK_NUMBERS = 400_000  # of state held at once
_FEWEST_IN_BLOCK = 64


class _Row(NamedTuple):
    since: Array
    previous: Event
    until: Array
    event: Event


def _exposure(hazards: Afresh, book: Book, since: Array, until: Array, by_cell: bool) -> Array:
    """The total hazard, integrated between two events."""

    def total(time: Array) -> Array:
        if by_cell:
            return functools.reduce(jnp.add, hazards.table(book, time).values())
        return hazards.total(book, time)

    if not hazards.vary_in_time:
        return total(since) * (until - since)
    nothing, span = jnp.zeros(jax.eval_shape(total, since).shape), until - since
    field = traced(lambda time, _: total(time), np.float64(0), nothing).folded()
    integrate, longest = Partial(adaptive, rtol=1e-10, atol=1e-13), jnp.maximum(1, span / 1000)
    return piecewise(integrate, field, since, nothing, span, longest, even_if_smooth=True)


def hazards_and_exposures(
    transitions: Transitions,
    counts: Counts,
    parameters: Any,
    start: Array,
    times: Array,
    events: Event,
    by_cell: bool = False,
) -> tuple[Array, Array]:
    """For each row: its event's hazard, and the total hazard integrated since the row before.

    That is kept apart `by_cell` if asked, for flows that all have one shape. Only a block of rows'
    states is held at once, also when differentiating.
    """
    hazards = keeper(transitions, parameters, counts, _FEWEST_UNITS, holds=False)
    rows = len(times)
    blocks = divided_up(rows, max(_BLOCK_NUMBERS // width(counts), _FEWEST_IN_BLOCK))
    size = divided_up(rows, blocks)

    def in_blocks(column: Array, filler: Any) -> Array:
        filled = jnp.append(column, jnp.full(blocks * size - rows, filler, column.dtype))
        return filled.reshape(blocks, size)

    def terms(book: Book, row: _Row) -> tuple[Array, Array]:
        exposure = _exposure(hazards, book, row.since, row.until, by_cell)
        return hazards.of(row.event, book, row.until), exposure

    # Where every rate is worked out afresh anyway, one batch serves a whole block of states.
    one_by_one = type(hazards) is not Afresh

    def step(book: Book, row: _Row) -> tuple[Book, Any]:
        book = hazards.after(row.previous, book)
        return book, terms(book, row) if one_by_one else book

    def block(book: Book, rows: _Row) -> tuple[Book, tuple[Array, Array]]:
        book, results = lax.scan(jax.checkpoint(step), book, rows)
        return book, results if one_by_one else jax.vmap(terms)(results, rows)

    nothing = hazards.no_event
    previous = jax.tree.map(lambda first, x: jnp.append(first, x[:-1]), nothing, events)
    table = _Row(jnp.append(start, times[:-1]), previous, times, events)
    table = jax.tree.map(in_blocks, table, _Row(times[-1], nothing, times[-1], nothing))
    book = hazards.hold(hazards.open(counts), start)
    own, exposures = lax.scan(jax.checkpoint(block) if blocks > 1 else block, book, table)[1]
    return own.ravel()[:rows], exposures.reshape(blocks * size, *exposures.shape[2:])[:rows]
