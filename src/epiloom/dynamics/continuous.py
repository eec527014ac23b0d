"""Transitions as single events in continuous time, by Gillespie's direct method.

Time is cut at every switch in the rates. Where they also drift between events, candidates come
at a rate that bounds the total hazard over a short window, and each is kept with the probability
hazard / bound (Lewis and Shedler 1979). That is exact whenever the bound holds.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from epiloom.dynamics.hazards import Afresh, Book, Event, keeper
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.numerics.batch import any_in_batch, in_one_loop, still
from epiloom.numerics.elementary import log_of_positive
from epiloom.numerics.keys import child, uniform

LOOK_AHEAD = 3650.0  # with no end time, a run stops when no hazard has been positive for so long
MOST_EVENTS_A_DAY = 2e8
_PATIENCE = 100_000  # draws in one stretch, before its pace is judged
_MOST_STRETCHES = 10_000_000
_FEWEST_UNITS = 32  # below this, the whole product costs less than keeping track of columns
_PROBES = (0, 0.31, 0.68, 1)  # uneven, so that no period hides between them
_NEGLIGIBLE = 1e-7  # expected events in a window


class Log(NamedTuple):
    """Rows of events. It takes one more than it was asked for, to show whether any were left."""

    time: Array
    flow: Array
    cell: Array


class Walk(NamedTuple):
    time: Array  # once the log is full, that of an event which was not entered
    book: Book
    window: Array  # the next one's length
    sound: Array  # false once a hazard was invalid, or the run too busy to finish
    events: Array
    alive_at: Array  # when a hazard was last seen to be positive
    log: Log | None


class _Stretch(NamedTuple):
    """A stretch of time with no switch."""

    first: Any
    last: Any  # the last instant before the switch
    until: Any  # the first after it


class _Turn(NamedTuple):
    """Each turn first enters the last one's event, so that XLA can write before it reads.

    That event happens only if the walk is still going, so its choice need not wait for its time.
    """

    draws: Array
    due: Event
    kept: Array  # false for a candidate that was thinned out
    walk: Walk


def _has_room(walk: Walk) -> Array:
    return jnp.array(True) if walk.log is None else walk.events < len(walk.log.time) - 1


def _going(walk: Walk, until: Any) -> Array:
    return walk.sound & (walk.time < until) & _has_room(walk)


def _bound(hazards: Afresh, walk: Walk, last: Array) -> tuple[Array, Array]:
    """A bound on the total hazard from now to `last`, and whether it is too loose to trust."""
    times = [walk.time + share * (last - walk.time) for share in _PROBES]
    totals = in_one_loop([hazards.total(walk.book, time) for time in times])
    highest = functools.reduce(jnp.maximum, totals)
    spread = highest - functools.reduce(jnp.minimum, totals)
    tight = (spread <= 0.3 * highest) | (highest * (last - walk.time) <= _NEGLIGIBLE)
    return 1.02 * highest + spread, ~tight


def _can_finish(draws: Array, draws_a_day: Array, days: Array) -> Array:
    return (draws < _PATIENCE) | ~(draws_a_day * jnp.minimum(days, 1) > MOST_EVENTS_A_DAY)


def _written(walk: Walk, row: Log) -> Log | None:
    """The log, with this row after its events."""
    place = walk.events.astype(jnp.uint32)  # so that it need not be tested for a negative
    put = functools.partial(lax.dynamic_update_index_in_dim, index=place, axis=0)
    return walk.log and jax.tree.map(put, walk.log, row)


def _blank(hazards: Afresh) -> Log:
    return Log(jnp.array(jnp.inf, float), *hazards.no_event)


def _draw(hazards: Afresh, key: Array, stretch: _Stretch, turn: _Turn) -> _Turn:
    """Move to the next event or candidate, or to the end of the window or the stretch."""
    (draws, due, kept, walk), (first, last, until) = turn, stretch
    key, going, window = child(key, draws), still(_going(walk, until)), walk.window
    due = due._replace(flow=jnp.where(going & kept, due.flow, hazards.no_event.flow))
    walk = walk._replace(book=hazards.after(due, walk.book), events=walk.events + (going & kept))
    effort = -log_of_positive(uniform(child(key, "wait")))
    if hazards.switches.drifts:
        stop = jnp.minimum(walk.time + window, until)
        pace, loose = _bound(hazards, walk, jnp.minimum(stop, last))
        time = jnp.minimum(walk.time + effort / pace, stop)
        total, event = hazards.choose(key, walk.book, jnp.where(time < stop, time, walk.time))
        # An invalid rate further on may never be met, so it too only shortens the window.
        retry = loose | ~(total <= pace)
        kept = ~retry & (time < stop) & (uniform(child(key, "keep")) * pace < total)
        time = jnp.where(retry, walk.time, time)
        longer = jnp.minimum(1.5 * window, jnp.maximum(4 / pace, window / 2))
        window = jnp.where(retry, (stop - walk.time) / 2, jnp.minimum(longer, 1e300))
        sound = (walk.time + window > walk.time) & (window > 1e-300)
        sound &= _can_finish(draws, 1 / window, until - walk.time)
    else:
        total, event = hazards.choose(key, walk.book, first)
        time = jnp.where(total > 0, jnp.minimum(walk.time + effort / total, until), until)
        kept, sound, pace = jnp.array(True), total < jnp.inf, total
    if not walk.log:  # a log limits the events by itself
        sound &= _can_finish(draws, pace, until - walk.time)
    walk = walk._replace(
        time=jnp.where(going & sound, time, walk.time),
        window=jnp.where(going, window, walk.window),
        sound=jnp.where(going & _has_room(walk), sound, walk.sound),
        alive_at=jnp.where(going & (total > 0), time, walk.alive_at),
        log=_written(walk, Log(time, *event)),
    )
    return _Turn(draws + 1, event, kept, walk)


def _run_through(hazards: Afresh, key: Array, walk: Walk, stretch: _Stretch) -> Walk:
    def unfinished(turn: _Turn) -> Array:
        return any_in_batch(_going(turn.walk, stretch.until))

    walk = walk._replace(book=hazards.hold(walk.book, stretch.first))
    draw = functools.partial(_draw, hazards, key, stretch)
    first = _Turn(jnp.zeros((), int), hazards.no_event, jnp.array(False), walk)
    walk = lax.while_loop(unfinished, draw, first).walk
    return walk._replace(log=_written(walk, _blank(hazards)))  # over the draw that came too late


def run(
    transitions: Transitions,
    key: Array,
    counts: Counts,
    parameters: Any,
    start: Array,
    end: Array | None,
    most_events: int | None = None,
) -> Walk:
    """Simulate until `end`, or else extinction. `most_events` logs them, and sets a limit."""
    if not transitions.flows:
        return Walk(start, Book(counts), start, jnp.array(True), jnp.array(0), start, None)
    hazards, blank = keeper(transitions, parameters, counts, _FEWEST_UNITS), None
    if most_events is not None:
        blank = Log._make(jnp.full(most_events + 2, value) for value in _blank(hazards))
    book, last = hazards.hold(hazards.open(counts), start), jnp.inf if end is None else end
    walk = Walk(start, book, jnp.ones(()), jnp.array(True), jnp.zeros((), int), start, blank)
    if not hazards.vary_in_time:
        return _run_through(hazards, key, walk, _Stretch(start, last, last))

    def unfinished(carry: tuple[Array, Array, Array, Walk]) -> Array:
        count, _, _, walk = carry
        limit = walk.alive_at + LOOK_AHEAD if end is None else end
        return any_in_batch(_going(walk, limit)) & (count < _MOST_STRETCHES)

    def next_stretch(carry: tuple[Array, Array, Array, Walk]) -> tuple[Array, Array, Array, Walk]:
        count, now, busy_at, walk = carry
        if end is None:  # the longer nothing happens, the longer the strides
            furthest = now + jnp.maximum(1, (now - busy_at) / 16)
        else:
            furthest = jnp.minimum(now + jnp.maximum(1, (end - start) / 10_000), end)
        before, after = hazards.switches.bracket(now, furthest)
        later = _run_through(hazards, child(key, count), walk, _Stretch(now, before, after))
        busy = any_in_batch(later.events > walk.events)  # so that a batch shares its stretches
        return count + 1, after, jnp.where(busy, after, busy_at), later

    count, _, _, walk = lax.while_loop(unfinished, next_stretch, (walk.events, start, start, walk))
    return walk._replace(sound=walk.sound & (count < _MOST_STRETCHES))
