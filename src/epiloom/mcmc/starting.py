"""A history to start from, which agrees with the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.guessing import Reading, guess, step_chances
from epiloom.mcmc.ledger import combined
from epiloom.mcmc.rounding import Constraints

FLOOR = 1e-100  # of every rate, while a search looks for someone to cause each infection
MOST_REPAIRS = 40  # batches of that search
NAME = "events"


@jax.jit
def _guessed(density: Target, position: Position, readings: Sequence[Reading]) -> Array:
    return guess(density.ledger(NAME, position), readings)


@jax.jit
def openings(density: Target, position: Position, events: Array) -> tuple[Array, Array, Array]:
    """By cell: whether its rate is positive, whether it is free, and who is left in its source."""
    ledger = replace(density.ledger(NAME, position), floor=None)
    counts = ledger.history_of(events).counts
    left = counts[:, :-1] - combined(ledger.exits, events)
    left = jnp.concatenate([left, jnp.ones_like(left[:1])])  # the outside is never empty
    possible = step_chances(ledger, counts)[0].swapaxes(0, 1) > 0
    return possible, ledger.ties_in(None) == 0, left[ledger.ends[0]]


def _caused(density: Target, position: Position, events: np.ndarray, hidden: Any) -> np.ndarray:
    """The events, with infections that nobody could have caused moved back to when someone could.

    A smooth guess bridges a silence in the data with a fraction of a person, whom rounding loses.
    """
    events = events.copy()
    for _ in range(events.shape[1]):
        possible, free, left = jax.device_get(openings(density, position, events))
        free, left, before = free & hidden, left.copy(), events.copy()
        orphans = (events > 0) & ~possible & free
        for flow, unit in np.argwhere(orphans.any(axis=1)):
            step = orphans[flow, :, unit].argmax()
            spare = np.minimum.accumulate(left[flow, :step, unit][::-1])[::-1] > 0
            open_ = spare & possible[flow, :step, unit] & free[flow, :step, unit]
            for earlier in np.flatnonzero(open_)[-1:]:
                events[flow, [earlier, step], unit] += 1, -1
                left[:, :, unit] = 0  # stale until the next round
        if (events == before).all():
            break
    return events


def first_history(
    density: Target,
    position: Position,
    constraints: Constraints,
    initial: np.ndarray,
    offsets: np.ndarray,
    hidden: Any = True,
) -> np.ndarray:
    """Counts that meet the constraints, or else `Impossible`. Some may yet have a rate of 0."""
    expected = np.asarray(_guessed(density, position, constraints.readings))
    return _caused(density, position, constraints.nearest(expected, initial, offsets), hidden)


@jax.jit
def impossible_cells(density: Target, position: Position) -> Array:
    """[step, unit]: where the rates give the history no chance."""
    ledger = density.ledger(NAME, position)
    return ~jnp.isfinite(ledger.of_rates(ledger.open(position[NAME]), by_unit=True))
