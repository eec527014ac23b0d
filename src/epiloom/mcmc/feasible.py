"""`feasible_events`: a first history for a user's own chains."""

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
from epiloom.mcmc.guessing import Reading
from epiloom.mcmc.ledger import Ledger
from epiloom.mcmc.ledgers import ledger_of
from epiloom.mcmc.moves import Move
from epiloom.mcmc.rounding import Constraints, Impossible
from epiloom.mcmc.routes import AddDelete
from epiloom.mcmc.sampling import checked_history
from epiloom.mcmc.starting import FLOOR, MOST_REPAIRS, NAME, first_history, impossible_cells
from epiloom.numerics.keys import seed_key, uniform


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
    initial, offsets = jax.device_get((ledger.initial, uniform(key, ledger.shape[2:])))
    constraints = Constraints(ledger.incidence, readings, ledger.shape, None)
    try:
        found = first_history(lenient, {}, constraints, initial, offsets, hidden[:, None, None])
    except Impossible as error:
        flow, step, unit = cells[error.first()[1] - 1]
        place = f"events, {ledger.network.place(flow, unit, ledger.edges[step])}"
        raise InputError(place, "are more than there can be people to move by then.") from None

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
