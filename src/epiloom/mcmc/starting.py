"""A history to start from, which agrees with the data."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.distributions.discrete import DiscreteTimeStateTransitionModel
from epiloom.errors import InputError
from epiloom.mcmc import chains
from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.guessing import Reading, guess, step_chances
from epiloom.mcmc.ledger import Ledger, combined
from epiloom.mcmc.ledgers import ledger_of
from epiloom.mcmc.moves import Move
from epiloom.mcmc.rounding import Constraints, Impossible
from epiloom.mcmc.routes import AddDelete
from epiloom.mcmc.sampling import checked_history
from epiloom.numerics.keys import seed_key, uniform

FLOOR = 1e-100  # of every rate, while a search looks for someone to cause each infection
MOST_REPAIRS = 40  # batches of that search
NAME = "events"


@jax.jit
def guessed(density: Target, position: Position, readings: Sequence[Reading]) -> Array:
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


def caused(
    density: Target, position: Position, events: np.ndarray, hidden: Any = True
) -> np.ndarray:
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


@jax.jit
def impossible_cells(density: Target, position: Position) -> Array:
    """[step, unit]: where the rates give the history no chance."""
    ledger = density.ledger(NAME, position)
    return ~jnp.isfinite(ledger.of_rates(ledger.open(position[NAME]), by_unit=True))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Lenient(Target):
    law: DiscreteTimeStateTransitionModel
    floor: float

    def rest(self, position: Position) -> Array:
        return jnp.zeros(())

    def ledgers(self, position: Position) -> dict[str, Ledger]:
        return {NAME: replace(ledger_of(NAME, self.law), floor=jnp.asarray(self.floor))}


def feasible_events(
    law: DiscreteTimeStateTransitionModel, events: Any, transitions: Sequence[int], seed: int = 0
) -> np.ndarray:
    """`events`, [step, unit, transition], with those of the hidden `transitions` made up.

    The history that it gives has a positive chance under the law.
    """
    if not isinstance(law, DiscreteTimeStateTransitionModel):
        raise InputError("law", f"should be a model in discrete time, but is {law!r:.60}.")
    ledger, move = ledger_of(NAME, law), Move(NAME, tuple(np.ravel(transitions)), open_end=True)
    hidden, events = move.hidden_in(ledger), np.array(events, float)
    if events.shape[-1:] == hidden.shape:
        events[..., hidden] = 0
    seen = np.moveaxis(checked_history(NAME, ledger, events), 2, 0)
    cells = np.argwhere(np.broadcast_to(~hidden[:, None, None], seen.shape))
    labels = np.zeros(seen.shape, int)
    labels[*cells.T] = 1 + np.arange(len(cells))
    readings = [Reading(labels, np.append(0, seen[*cells.T]), True)]
    lenient, strict, key = _Lenient(law, FLOOR), _Lenient(law, 0.0), seed_key(seed, "start")
    expected, offsets = guessed(lenient, {}, readings), uniform(key, ledger.shape[2:])
    constraints = Constraints(ledger.incidence, readings, ledger.shape, None)
    try:
        found = constraints.nearest(*jax.device_get((expected, ledger.initial, offsets)))
    except Impossible as error:
        flow, step, unit = cells[error.first()[1] - 1]
        place = f"events, {ledger.network.place(flow, unit, ledger.edges[step])}"
        raise InputError(place, "are more than there can be people to move by then.") from None

    found = caused(strict, {}, found, hidden[:, None, None])
    kernel = ledger.shape[2] * move >> AddDelete(NAME, move.transitions)
    chain = jax.device_get(chains.begun(kernel, lenient, key, {NAME: np.moveaxis(found, 0, 2)}))
    onward = functools.partial(chains.advanced, kernel, chains.everything, lenient, 4, True)
    for _ in range(MOST_REPAIRS):
        if not (faults := np.argwhere(impossible_cells(strict, chain.position))).size:
            return chain.position[NAME]
        chain = jax.device_get(onward(chain)[0])
    step, unit = faults[0]
    place = f"events, {ledger.network.name_unit(unit)}, t = {ledger.edges[step]:.6g}"
    raise InputError(place, "need an event whose rate was 0 or invalid in every history tried.")
