"""One person's route through a unit's history: drawing one, and its chance."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.mcmc.ledger import History, Ledger, combined
from epiloom.numerics.elementary import log
from epiloom.numerics.keys import uniform

_MOST_LEAVING = 0.95


class Route(NamedTuple):
    """One person's way through the steps."""

    states: Array  # before each step; one past the last is outside, where nothing happens
    events: Array  # [transition, step]


class Walker:
    """Follows people of one unit, by their chances of each transition in each step."""

    def __init__(self, ledger: Ledger) -> None:
        self.exits, self.outside = ledger.exits, len(ledger.exits)
        self.sources, self.targets = ledger.ends

    def by_source(self, by_state: Array) -> Array:
        return jnp.pad(by_state, [(0, 1)] + [(0, 0)] * (by_state.ndim - 1))[self.sources]

    def as_found(self, events: Array, counts: Array, allowed: Array) -> Array:
        """The chances of a person picked at random from a history, who takes no other exit."""
        taken, others = (combined(self.exits, events * flags) for flags in (allowed, ~allowed))
        people = jnp.maximum(counts[:, :-1] - others, taken)
        return events * allowed / jnp.maximum(self.by_source(people), 1)

    def as_usual(self, usual: History) -> Array:
        """Those of the mean history, drawn to their overall value where it has nobody."""
        people = self.by_source(usual.counts[:, :-1])
        overall = (usual.events.sum((1, 2)) + 0.1) / (people.sum((1, 2)) + 1)
        chances = (usual.events + 0.3 * overall[:, None, None]) / (people + 0.3)
        return chances / jnp.maximum(
            self.by_source(combined(self.exits, chances)) / _MOST_LEAVING, 1
        )

    def route(self, key: Array, chances: Array, state: Array, after: Array) -> Route:
        """From a state, in the steps after some one."""
        steps = jnp.arange(chances.shape[1])
        earlier = np.tril(self.exits.T @ self.exits, -1)
        left = uniform(key, steps.shape) - combined(earlier, chances)
        taken = (left > 0) & (left <= chances) & (steps > after)
        taken &= (self.sources != self.outside)[:, None]
        leaps = combined(self.exits * (self.targets - self.sources), taken * 1.0)
        leaps = jnp.pad(leaps, [(0, 1), (0, 0)]).astype(jnp.int32).T
        first = state.astype(jnp.int32)
        _, states = lax.scan(lambda now, leap: (now + leap[now], now), first, leaps)
        return Route(states, taken & (self.sources[:, None] == states))

    def log_chance(self, route: Route, chances: Array, during: Array) -> Array:
        open_ = (self.sources[:, None] == route.states) & (route.states != self.outside)
        staying = jnp.maximum(1 - (chances * open_).sum(axis=0), 0)
        each = jnp.where(route.events.any(axis=0), (chances * route.events).sum(axis=0), staying)
        return log(jnp.where(during, each, 1)).sum()
