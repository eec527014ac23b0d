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
from epiloom.mcmc.ledger import Change, History, Ledger
from epiloom.mcmc.walker import Walker
from epiloom.mcmc.windows import InWindows, Proposal
from epiloom.numerics.choice import pick
from epiloom.numerics.densities import log_factorial_ratio
from epiloom.numerics.elementary import log
from epiloom.numerics.keys import child, uniform

_WANTED = 0.3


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
        steps, after = gain.shape[1], before + gain
        factorials = log_factorial_ratio(jnp.maximum(after, 0)) - log_factorial_ratio(before)
        total = jnp.where((after >= 0).all(), log_ratio - factorials.sum(), -jnp.inf)
        change = Change(
            jnp.broadcast_to(units, (steps, len(units))), gain, ledger.gains(gain), gain != 0
        )
        nothing = jnp.zeros(steps, jnp.int32)
        return Proposal(change, nothing, jnp.zeros(gain.shape[1:]).at[0, 0].set(total), nothing)


class _Usual(NamedTuple):
    """Each is by cell, and 0 where events are not free."""

    free: Array
    weights: Array
    chances: Array  # for one person


@dataclass(frozen=True)
class AddDelete(_Rerouting):
    """Adds a hidden event or deletes one, with equal chance, whether or not there is any.

    Where hidden transitions share a source, it may instead put one in the place of another. Each
    leaves a state with a person too many and another with one too few. The first takes a new route
    and the second gives up an old one, until they meet or time ends.
    """

    def _guide(self, ledger: Ledger, usual: History) -> _Usual:
        free = self.hidden_in(ledger)[:, None, None] & (ledger.ties_in(None) == 0)
        return _Usual(free, intensity(usual.events) * free, Walker(ledger).as_usual(usual) * free)

    def _propose(
        self, key: Array, ledger: Ledger, history: History, guide: _Usual, learned: Learned
    ) -> Proposal:
        walker, hidden, (flows, steps, _) = Walker(ledger), self.hidden_in(ledger), ledger.shape
        rivals = (
            np.equal.outer(*[walker.sources] * 2)
            & np.outer(hidden, hidden)
            & ~np.eye(flows, dtype=bool)
        )
        kind = any_below(child(key, "kind"), 2 + rivals.any())
        adding, swapping, held = kind == 0, kind == 2, history.events * guide.free
        flow, step, unit = _cell(child(key, "cell"), jnp.where(adding, guide.weights, held))
        events, counts, free, weights, usual = (x[..., unit] for x in (*history[:2], *guide))
        instead = rivals * weights[:, step]  # by what is replaced, and what replaces it
        other = jnp.where(swapping, pick(child(key, "other"), instead[flow]), flow)

        source, target = (jnp.take(x, flow) for x in (walker.sources, walker.targets))
        surplus = jnp.where(adding | swapping, jnp.take(walker.targets, other), source)
        found = walker.as_found(events, counts, free)
        new = walker.route(child(key, "new"), usual, surplus, step)
        old = walker.route(child(key, "old"), found, jnp.where(adding, source, target), step)
        met = jnp.where(new.states == old.states, jnp.arange(steps), steps).min()
        during = (jnp.arange(steps) > step) & (jnp.arange(steps) < met)
        gain = ((new.events * 1.0 - old.events) * during).at[other, step].set(1)
        gain = gain.at[flow, step].set(jnp.where(adding, 1, -1))
        exists = free[flow, step] & (adding | (events[flow, step] > 0))
        exists &= ~swapping | (instead[flow, other] > 0)
        gain *= exists * self._people(
            key, learned, weights[flow, step] / 2 + weights[other, step] / 2
        )

        found_later = walker.as_found(events + gain, counts.at[:, 1:].add(ledger.gains(gain)), free)
        onward = walker.log_chance(new, usual, during) + walker.log_chance(old, found, during)
        back = walker.log_chance(old, usual, during) + walker.log_chance(new, found_later, during)
        to_add = weights[flow, step] / guide.weights.sum()
        to_delete = events[flow, step] / held.sum()
        to_undo = (events + gain)[other, step] / (held.sum() + gain.sum())
        shares = instead / instead.sum(axis=1, keepdims=True)
        to_swap_back = to_undo * shares[other, flow] / shares[flow, other]
        origin = lax.select_n(kind, to_undo / to_add, to_add / to_delete, to_swap_back / to_delete)
        return self._proposal(
            ledger, unit[None], events[..., None], gain[..., None], back - onward + log(origin)
        )


@dataclass(frozen=True)
class Transfer(_Rerouting):
    """Gives one person's events, from a random one on, to someone in another unit.

    Half the time that unit gives one person's back, from an event of the same transition on. Every
    total over the units stays as it is, so this serves where only such totals are seen.
    """

    def _guide(self, ledger: Ledger, usual: History) -> Array:
        return usual.events.mean(axis=2)

    def _propose(
        self, key: Array, ledger: Ledger, history: History, guide: Array, learned: Learned
    ) -> Proposal:
        walker, hidden, (_, steps, count) = Walker(ledger), self.hidden_in(ledger), ledger.shape
        flow, step, giver = _cell(child(key, "cell"), history.events * hidden[:, None, None])
        units = jnp.stack([giver, (giver + 1 + any_below(child(key, "taker"), count - 1)) % count])
        events, counts, ties = (x[..., units] for x in (*history[:2], ledger.ties_in(None)))
        allowed = hidden[:, None] & (ties[..., 0] == ties[..., 1])
        mutual = uniform(child(key, "mutual")) < 0.5
        starts = step, jnp.where(mutual, pick(child(key, "return"), events[flow, :, 1]), step)

        def found(events: Array, counts: Array, side: int) -> Array:
            return walker.as_found(events[..., side], counts[..., side], allowed)

        routes = [
            walker.route(
                child(key, side), found(events, counts, side), jnp.take(walker.targets, flow), start
            )
            for side, start in enumerate(starts)
        ]

        def log_chance(events: Array, counts: Array, sides: tuple[int, int]) -> Array:
            """Of choosing the two routes, when each lies on one of these sides."""
            given, returned = (
                log(events[flow, start, side])
                + walker.log_chance(route, found(events, counts, side), jnp.arange(steps) > start)
                for route, start, side in zip(routes, starts, sides, strict=True)
            )
            return given + jnp.where(mutual, returned - log(events[flow, :, 1].sum()), 0)

        given, returned = (
            (x.events * 1.0).at[flow, at].set(1) for x, at in zip(routes, starts, strict=True)
        )
        exists = allowed[flow, step] & allowed[flow, starts[1]] & (count > 1)
        people = self._people(key, learned, guide[flow, step] / 2 + guide[flow, starts[1]] / 2)
        onward = log_chance(events, counts, (0, 1))
        moved = (given - mutual * returned) * people * (exists & (onward > -jnp.inf))
        gain = jnp.stack([-moved, moved], axis=2)
        back = log_chance(events + gain, counts.at[:, 1:].add(ledger.gains(gain)), (1, 0))
        return self._proposal(ledger, units, events, gain, back - onward)
