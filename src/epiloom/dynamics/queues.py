"""Events on their way through a delay in whole days. Entry k of a queue is k days old."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.dynamics import wiring
from epiloom.dynamics.ode import vector_field
from epiloom.dynamics.transitions import Counts
from epiloom.model.delays import still_waiting
from epiloom.model.scope import Scope
from epiloom.model.structure import Gauge
from epiloom.numerics.stand_in import Key

Thin = Callable[[Key, Array, Array], Array]
"""(key, count, chance) -> how many of them are taken."""

_FASTEST_GROWTH = 1.0  # per day, for going back in time from a flow that is only setting off


def queue(gauge: Gauge) -> str:
    return f"{gauge.name}.queue"


def empty(scope: Scope) -> Counts:
    daily = [(gauge, gauge.daily.longest) for gauge in scope.structure.gauges if gauge.daily]
    return {queue(gauge): jnp.zeros((days, *scope.shape(gauge.axes))) for gauge, days in daily}


def after_a_day(gauge: Gauge, thin: Thin, key: Key, state: Counts, scope: Scope) -> Counts:
    """The day's events join the queue, and those that are due pass from it into the tally."""
    today, tally = wiring.chain(gauge)[0], wiring.tally(gauge.name)
    waiting = still_waiting(scope, gauge)
    before = jnp.concatenate([jnp.ones_like(waiting[:1]), waiting])
    after = jnp.concatenate([waiting, jnp.zeros_like(waiting[:1])])  # the oldest are all due
    events = jnp.concatenate([state[today][None], state[queue(gauge)]])
    chance = jnp.clip(1 - after / jnp.where(before > 0, before, 1), 0, 1)
    due = thin(key, events, chance)
    return {
        today: jnp.zeros_like(state[today]),
        queue(gauge): (events - due)[:-1],
        tally: state[tally] + due.sum(axis=0),
    }


def _past_events(gauge: Gauge, growth: Array) -> Array:
    """Those of each day that the queue holds, for each one a day now."""
    assert gauge.daily is not None
    days = jnp.arange(gauge.daily.longest).reshape(-1, *[1] * len(gauge.axes)) + 0.5
    return jnp.exp(-growth * days) * (1 + growth**2 / 24)


def reported_share(gauge: Gauge, growth: Array, scope: Scope) -> Array:
    """Reports over events, while both grow at one rate."""
    return 1 - growth * (_past_events(gauge, growth) * still_waiting(scope, gauge)).sum(axis=0)


def filled(known: Scope, time: Any, counts: Counts) -> Counts:
    """The queues, had each signal always grown as it does at these counts."""
    if not (daily := [gauge for gauge in known.structure.gauges if gauge.daily]):
        return {}
    field = vector_field(wiring.transitions_of(known.structure), known, counts)

    def slopes(counts: Counts) -> Counts:
        return field(jnp.asarray(time, float), counts)

    fluxes, changes = jax.jvp(slopes, [counts], [slopes(counts)])
    queues = {}
    for gauge in daily:
        flux, change = (x[wiring.chain(gauge)[0]] for x in (fluxes, changes))
        growth = jnp.clip(change / jnp.where(flux > 0, flux, 1), -_FASTEST_GROWTH, _FASTEST_GROWTH)
        queues[queue(gauge)] = flux * _past_events(gauge, growth) * still_waiting(known, gauge)
    return queues
