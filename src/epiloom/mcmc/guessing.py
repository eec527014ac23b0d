"""A smooth history that agrees with the data, from which to round a start.

People are taken to move independently, at the rates of the last guess. Each observed transition's
chance is then tilted until its expected counts are those seen (iterative proportional fitting).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.dynamics import discrete
from epiloom.mcmc.ledger import Ledger, combined

_ROUNDS, _ROUNDS_AT_FIXED_RATES = 200, 60
_TINY, _STEEPEST = 1e-12, 40.0


class Reading(NamedTuple):
    """Some sums of events, of which no two share a cell."""

    labels: Any  # [transition, step, unit]: the number of each cell's sum from 1, or 0 for none
    totals: Any  # with an unused first entry
    exact: Any

    def of(self, events: Array) -> Array:
        return jnp.zeros(len(self.totals)).at[self.labels].add(events)


def step_chances(ledger: Ledger, counts: Array) -> tuple[Array, Array]:
    """[step, name, unit]: of each transition, and of staying in each state."""
    (transitions, parameters), network = ledger.bound, ledger.network

    def at(time: Array, h: Array, counts: Array) -> tuple[Array, Array]:
        rates = transitions.rates(time, ledger.named(counts, network.states), parameters)
        leaving, staying = discrete.chances(transitions, rates, h)
        leaving = {name: h * rate for name, rate in rates.items()} | leaving
        staying = dict.fromkeys(network.states, jnp.ones(())) | staying
        return network.joined(leaving, network.flows).T, network.joined(staying, network.states).T

    return jax.vmap(at, (0, 0, 1))(ledger.edges[:-1], jnp.diff(ledger.edges), counts[:, :-1])


def _expected(ledger: Ledger, moving: Array, staying: Array) -> Array:
    """The mean events, if each person's route has a weight that is the product along it."""
    sources, targets = ledger.ends

    def backward(worth: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        outside = [(0, 1), (0, 0)]
        moves, stays = step[0] + jnp.pad(worth, outside)[targets], step[1] + worth
        exits = [moves[sources == state] for state in range(len(worth))]
        worth = jnp.stack(
            [jax.nn.logsumexp(jnp.vstack(x), 0) for x in zip(stays, exits, strict=True)]
        )
        return worth, jnp.exp(jnp.minimum(moves - jnp.pad(worth, outside)[sources], _STEEPEST))

    def forward(counts: Array, chances: Array) -> tuple[Array, Array]:
        events = chances * jnp.pad(counts, [(0, 1), (0, 0)], constant_values=1)[sources]
        return jnp.maximum(counts + combined(ledger.incidence, events), 0), events

    chances = lax.scan(backward, 0 * staying[0], (moving, staying), reverse=True)[1]
    return jnp.moveaxis(lax.scan(forward, ledger.initial.T, chances)[1], 0, 1)


def guess(ledger: Ledger, readings: Sequence[Reading]) -> Array:
    """Expected events, [transition, step, unit]."""

    def improved(turn: Array, now: Any) -> Any:
        counts, tilts, _ = now
        moving, staying = (jnp.log(jnp.nan_to_num(x) + _TINY) for x in step_chances(ledger, counts))
        tilt = sum(
            (x[one.labels] for x, one in zip(tilts, readings, strict=True)), np.zeros(ledger.shape)
        )
        events = _expected(ledger, moving + jnp.moveaxis(tilt, 0, 1), staying)

        def tilted(tilt: Array, one: Reading) -> Array:
            slack, memory = jnp.where(one.exact, _TINY, 0.5), jnp.where(one.exact, 1, 0.9)
            gap = jnp.log((one.totals + slack) / (one.of(events) + slack)).clip(-2, 2)
            return (memory * tilt + gap / len(readings)).clip(-_STEEPEST, _STEEPEST).at[0].set(0)

        later = jnp.maximum(ledger.history_of(events).counts, 0)
        counts += (later - counts) * jnp.where(turn < _ROUNDS - _ROUNDS_AT_FIXED_RATES, 0.2, 0)
        return counts, list(map(tilted, tilts, readings)), events

    nothing = jnp.zeros(ledger.shape)
    idle = ledger.history_of(nothing).counts
    # A few in every state, so that no rate begins at 0.
    first = 0.9 * idle + 0.1 * idle.mean(axis=0), [0.0 * one.totals for one in readings], nothing
    events = lax.fori_loop(0, _ROUNDS, improved, first)[2]
    for one in readings:
        scale = (one.totals / jnp.maximum(one.of(events), _TINY)).at[0].set(1)
        events *= jnp.where(one.exact, scale[one.labels], 1)
    return jnp.nan_to_num(events)
