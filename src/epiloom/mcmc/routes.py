"""Adding and deleting events, together with what follows from them for the people concerned.

A lone new infection would leave someone infectious for ever, which later data all but rule out.
So the surplus goes on along a random route, and likewise a missing person's events are removed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.events import Learned, intensity
from epiloom.mcmc.kernel import any_below
from epiloom.mcmc.ledger import Change, History, Ledger, combined
from epiloom.mcmc.windows import InWindows, Proposal
from epiloom.numerics.choice import pick
from epiloom.numerics.densities import log_factorial_ratio
from epiloom.numerics.elementary import log
from epiloom.numerics.keys import child, uniform

_WANTED, _MOST_LEAVING = 0.3, 0.95


class _Route(NamedTuple):
    """One person's way through the steps."""

    states: Array  # before each step; one past the last is outside, where nothing happens
    events: Array  # [transition, step]


class _Walker:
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

    def route(self, key: Array, chances: Array, state: Array, after: Array) -> _Route:
        """From a state, in the steps after some one."""
        steps = jnp.arange(chances.shape[1])
        earlier = np.tril(self.exits.T @ self.exits, -1)
        left = uniform(key, steps.shape) - combined(earlier, chances)
        taken = (left > 0) & (left <= chances) & (steps > after)
        taken &= (self.sources != self.outside)[:, None]
        leaps = combined(self.exits * (self.targets - self.sources), taken * 1.0)
        leaps = jnp.pad(leaps, [(0, 1), (0, 0)]).astype(jnp.int32).T
        states = lax.scan(lambda now, leap: (now + leap[now], now), state.astype(jnp.int32), leaps)[
            1
        ]
        return _Route(states, taken & (self.sources[:, None] == states))

    def log_chance(self, route: _Route, chances: Array, during: Array) -> Array:
        open_ = (self.sources[:, None] == route.states) & (route.states != self.outside)
        staying = jnp.maximum(1 - (chances * open_).sum(axis=0), 0)
        each = jnp.where(route.events.any(axis=0), (chances * route.events).sum(axis=0), staying)
        return log(jnp.where(during, each, 1)).sum()


def _cell(key: Array, weights: Array) -> tuple[Array, ...]:
    return jnp.unravel_index(pick(key, weights.ravel()), weights.shape)


@dataclass(frozen=True)
class _Rerouting(InWindows):
    """One proposal for the whole history, which moves as many people alike as its counts bear."""

    _highest = math.log(4)

    def start(self, density: Target, position: Position) -> Learned:
        return self._learned(density, position, jnp.full(1, math.log(0.5)))

    def _errors(self, proposal: Proposal, chances: Array) -> Array:
        return jnp.where(jnp.abs(proposal.change.events).max() > 1, chances - _WANTED, 0.02)

    def _people(self, key: Array, learned: Learned, usual: Array) -> Array:
        scale = jnp.exp(learned.log_scales[0])
        return 1 + jnp.floor(-log(uniform(child(key, "people"))) * scale * jnp.sqrt(usual))

    def _proposal(
        self, ledger: Ledger, units: Array, before: Array, gain: Array, log_ratio: Array
    ) -> Proposal:
        steps = gain.shape[1]
        factorials = log_factorial_ratio(jnp.maximum(before + gain, 0)) - log_factorial_ratio(
            before
        )
        total = jnp.where((before + gain >= 0).all(), log_ratio - factorials.sum(), -jnp.inf)
        change = Change(
            jnp.broadcast_to(units, (steps, len(units))), gain, ledger.gains(gain), gain != 0
        )
        nothing = jnp.zeros(steps, jnp.int32)
        return Proposal(change, nothing, jnp.zeros(gain.shape[1:]).at[0, 0].set(total), nothing)


@dataclass(frozen=True)
class AddDelete(_Rerouting):
    """Adds a hidden event or deletes one, each half the time, whether or not there is any.

    That leaves one state with a person too many and another with one too few. The first takes a
    new route and the second gives up an old one, until they meet or time ends.
    """

    def _guide(self, ledger: Ledger, usual: History) -> tuple[Array, Array, Array]:
        free = self.hidden_in(ledger)[:, None, None] & (ledger.ties_in(None) == 0)
        return free, intensity(usual.events) * free, _Walker(ledger).as_usual(usual) * free

    def _propose(
        self,
        key: Array,
        ledger: Ledger,
        history: History,
        guide: tuple[Array, ...],
        learned: Learned,
    ) -> Proposal:
        (free, weights, usual), walker = guide, _Walker(ledger)
        adding, held = uniform(child(key, "adding")) < 0.5, history.events * free
        flow, step, unit = cell = _cell(child(key, "cell"), jnp.where(adding, weights, held))
        events, counts, free, usual = (x[..., unit] for x in (*history[:2], free, usual))
        source, target = (jnp.take(x, flow) for x in (walker.sources, walker.targets))

        found = walker.as_found(events, counts, free)
        new = walker.route(child(key, "new"), usual, jnp.where(adding, target, source), step)
        old = walker.route(child(key, "old"), found, jnp.where(adding, source, target), step)
        steps = jnp.arange(events.shape[1])
        met = jnp.where(new.states == old.states, steps, len(steps)).min()
        during = (steps > step) & (steps < met)
        gain = (new.events * 1.0 - old.events) * during
        gain = gain.at[flow, step].set(jnp.where(adding, 1, -1))
        total, exists = held.sum(), jnp.where(adding, weights[cell], held[cell]) > 0
        gain *= exists * self._people(key, learned, weights[cell])

        later = counts.at[:, 1:].add(ledger.gains(gain))
        found_later = walker.as_found(events + gain, later, free)
        onward = walker.log_chance(new, usual, during) + walker.log_chance(old, found, during)
        back = walker.log_chance(old, usual, during) + walker.log_chance(new, found_later, during)
        added = log(weights[cell] / weights.sum())
        deleted = (
            log(held[cell] / total),
            log((held[cell] + gain[flow, step]) / (total + gain.sum())),
        )
        origin = jnp.where(adding, deleted[1] - added, added - deleted[0])
        return self._proposal(
            ledger, unit[None], events[..., None], gain[..., None], back - onward + origin
        )


@dataclass(frozen=True)
class Transfer(_Rerouting):
    """Gives one person's events, from a random one on, to someone in another unit.

    Every total over the units stays as it is, so it serves where only such totals are seen.
    """

    def _guide(self, ledger: Ledger, usual: History) -> Array:
        return usual.events.mean(axis=2)

    def _propose(
        self, key: Array, ledger: Ledger, history: History, guide: Array, learned: Learned
    ) -> Proposal:
        walker, hidden, (_, steps, count) = _Walker(ledger), self.hidden_in(ledger), ledger.shape
        flow, step, giver = _cell(child(key, "cell"), history.events * hidden[:, None, None])
        units = jnp.stack([giver, (giver + 1 + any_below(child(key, "taker"), count - 1)) % count])
        events, counts, ties = (x[..., units] for x in (*history[:2], ledger.ties_in(None)))
        allowed = hidden[:, None] & (ties[..., 0] == ties[..., 1])

        found = walker.as_found(events[..., 0], counts[..., 0], allowed)
        route = walker.route(child(key, "route"), found, jnp.take(walker.targets, flow), step)
        exists = allowed[flow, step] & (events[flow, step, 0] > 0) & (count > 1)
        moved = (route.events * 1.0).at[flow, step].set(1)
        moved *= exists * self._people(key, learned, guide[flow, step])

        taken, during = events[..., 1] + moved, jnp.arange(steps) > step
        later = walker.as_found(taken, counts[..., 1].at[:, 1:].add(ledger.gains(moved)), allowed)
        log_ratio = walker.log_chance(route, later, during) - walker.log_chance(
            route, found, during
        )
        log_ratio += log(taken[flow, step] / events[flow, step, 0])
        return self._proposal(ledger, units, events, jnp.stack([-moved, moved], axis=2), log_ratio)
