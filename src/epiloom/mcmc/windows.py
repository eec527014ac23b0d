"""Accepting or refusing changes of a history, in many windows of time at once.

A change that leaves the counts at the end of its window as they were alters only that window's
terms. So one pass over the steps judges a proposal in every window, each by what it changes.
"""

import functools
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.events import Learned, OnEvents
from epiloom.mcmc.kernel import averaged, chance_of, chosen, tuned
from epiloom.mcmc.ledger import Change, History, Ledger, summed
from epiloom.numerics.elementary import log
from epiloom.numerics.keys import child, uniform

_LOWEST_SCALE = -20.0
_WANTED_TOGETHER = 0.4  # of the checks on changes that passed one by one


class Proposal(NamedTuple):
    """A change in each of some windows.

    Attributes:
        windows: The first step of each step's window. Only the last may change its end counts.
        log_ratios: By step and lane: the log of reverse over forward chances, less that of the new
            events' factorials over the old.
        kinds: Which scale each step's window used.
    """

    change: Change
    windows: Array
    log_ratios: Array
    kinds: Array

    def totals(self, by_step: Array) -> Array:
        """Each window's sum, at its first step."""
        return jnp.zeros(by_step.shape).at[self.windows].add(by_step, indices_are_sorted=True)


class _Scored(NamedTuple):
    history: History
    terms: Array  # the shared ones


class _Judged(NamedTuple):
    """Each array has an entry for each window, and for each unit if those are judged apart."""

    made: Array  # whether anything was proposed
    chances: Array
    passed: Array
    terms: Array  # by step, once those that passed are made
    crowded: Any  # whether some of them might not fit in the history
    together: Any = 1.0  # the chance of any further check on a window


@dataclass(frozen=True)
class _Trial:
    ledger: Ledger
    key: Array
    now: _Scored
    proposal: Proposal
    by_unit: bool

    def after(self, kept: Array) -> History:
        change = self.proposal.change.only(kept[self.proposal.windows])
        return self.ledger.after(child(self.key, "times"), self.now.history, change)

    def _terms(self, kept: Array) -> Array:
        return self.ledger.shared(self.after(kept), self.by_unit)

    def judged(self, interact: bool) -> _Judged:
        """If units `interact`, a unit's own terms only sift, and the window is then judged whole.

        That step's ratio has the chance of the same sifting from where it led, and so is exact.
        """
        (change, windows, log_ratios, _), totals = self.proposal, self.proposal.totals
        own = self.ledger.own_change(self.now.history, change) + log_ratios
        by_lane = own, summed(change.touched), summed(change.events)
        own, touched, more = (
            totals(x if self.by_unit else x.sum(1, keepdims=True)) for x in by_lane
        )
        made = touched > 0
        valid = made & (own > -jnp.inf)  # a negative count would spoil other units' terms
        crowded = self.ledger.is_crowded(self.now.history, jnp.maximum(more * valid, 0).sum())
        terms = self._terms(valid)
        chances = valid * chance_of(own + totals(terms - self.now.terms))
        passed = uniform(child(self.key, "passed"), made.shape) < chances
        if not interact:
            terms = jnp.where(passed[windows], terms, self.now.terms)
            return _Judged(made, chances, passed, terms, crowded)
        terms, mirrored = self._terms(passed), self._terms(valid & ~passed)
        back = chance_of(jnp.where(passed, -own, own) + totals(mirrored - terms))
        sifting = jnp.where(passed, back / chances, jnp.where(valid, (1 - back) / (1 - chances), 1))
        gains = jnp.where(passed, own, 0) + totals(terms - self.now.terms) + log(sifting)
        together = chance_of(gains.sum(axis=1, keepdims=True))
        kept = uniform(child(self.key, "together"), together.shape) < together
        terms = jnp.where(kept[windows], terms, self.now.terms)
        return _Judged(made, chances, passed & kept, terms, crowded, together)


@dataclass(frozen=True)
class InWindows(OnEvents):
    """Windows are judged by the history's own law, and all that pass by the rest of the density.

    The first stage is reversible for that law, so the second makes it exact for any density.
    """

    _highest = 0.0  # log scale

    @abstractmethod
    def _guide(self, ledger: Ledger, usual: History) -> Any:
        """What proposals need of the mean history."""

    @abstractmethod
    def _propose(
        self, key: Array, ledger: Ledger, history: History, guide: Any, learned: Learned
    ) -> Proposal: ...

    @abstractmethod
    def _errors(self, proposal: Proposal, chances: Array) -> Array:
        """For each window, whether its scale should grow (above 0) or shrink."""

    def _by_unit(self, ledger: Ledger) -> bool:
        """Whether each unit of a window has a proposal of its own."""
        return False

    def _is_quiet(self, ledger: Ledger) -> bool:
        return set(self.transitions) <= set(ledger.quiet)

    def _retuned(
        self, learned: Learned, proposal: Proposal, judged: _Judged, of_rest: Array
    ) -> Learned:
        errors = self._errors(proposal, judged.chances)
        errors += 2 * jnp.minimum(jnp.minimum(judged.together, of_rest) - _WANTED_TOGETHER, 0)
        used = jnp.arange(len(learned.turns))[:, None] == proposal.kinds
        made, sums = (used @ jnp.where(judged.made, x, 0).sum(axis=1) for x in (1.0, errors))
        # A scale that proposes nothing grows.
        error = jnp.where(made > 0, sums / jnp.maximum(made, 1), 0.1 * used.any(axis=1))
        log_scales = tuned(learned.log_scales, 2 * error, learned.turns, True)
        moved = summed(proposal.change.only(judged.passed[proposal.windows]).counts ** 2).sum()
        return learned._replace(
            jumps=averaged(learned.jumps, of_rest * moved, learned.turns, used.any(axis=1)),
            log_scales=log_scales.clip(_LOWEST_SCALE, self._highest),
            turns=learned.turns + used.any(axis=1),
        )

    def step(
        self, density: Target, key: Array, position: Position, tuning: Learned, adapting: Array
    ) -> tuple[Position, Learned]:
        ledger = density.ledger(self.name, position)
        by_unit, guide = self._by_unit(ledger), self._guide(ledger, tuning.usual)

        def rest(history: History) -> Array:
            return density.without([self.name], position | {self.name: ledger.value(history)})

        def attempt(turn: Array, carry: Any) -> Any:
            (now, others), learned = carry
            own = child(key, turn)
            proposal = self._propose(own, ledger, now.history, guide, learned)
            trial = _Trial(ledger, child(own, "trial"), now, proposal, by_unit)
            judged = trial.judged(interact=by_unit and not self._is_quiet(ledger))
            later = trial.after(judged.passed)
            chance = chance_of((new_others := rest(later)) - others)
            accepted = (uniform(child(own, "rest")) < chance) & jnp.logical_not(judged.crowded)
            made, passed = judged.made.sum(), accepted * judged.passed.sum()
            tally = learned.tally.plus(made, passed, adapting, judged.crowded)
            retuned = functools.partial(self._retuned, learned, proposal, judged, chance)
            learned = lax.cond(adapting, retuned, lambda: learned)
            outcome = chosen(accepted, (_Scored(later, judged.terms), new_others), (now, others))
            return outcome, learned._replace(tally=tally)

        history = ledger.open(position[self.name])
        first = _Scored(history, ledger.shared(history, by_unit)), rest(history)
        (now, _), tuning = lax.fori_loop(0, self.times, attempt, (first, tuning))
        tuning = self._taught(tuning, now.history, adapting)
        return position | {self.name: ledger.value(now.history)}, tuning
