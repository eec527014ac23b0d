"""Metropolis-Hastings chains side by side, with a proposal that adapts between rounds.

In a sweep, each chain takes one local step and then several independent ones. Those do not depend
on where the chain stands, so the whole sweep is scored in one batch.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp

from epiloom.inference.diagnostics import GOOD_RHAT, least_ess_and_most_rhat
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.mixtures import Mixture, fitted
from epiloom.inference.tempering import effective_size
from epiloom.inference.walkers import Strides, Walkers
from epiloom.methods import Chains
from epiloom.numerics.batch import joined, member

_WARM_UP, _WARM_UP_SHARE = 100, 0.15  # iterations of each chain, whichever is more
_TRAINING_DRAWS, _MOST_SHORTFALL = 4000, 2.0
_MOST_NUMBERS = 20_000_000  # in the chains' history
_HOST_SECONDS = 4e-5  # for each iteration, besides its run
_SECONDS_FOR_TAILS = 0.25  # at least, for each further coordinate: cheap runs might as well be many
_FEWEST_FOR_EVIDENCE = 50


class Sampled(NamedTuple):
    draws: Walkers  # shaped (chain, draw)
    iterations: int  # of each chain
    acceptance: float
    log_evidence: float | None
    converged: bool
    ess: float  # the least, of ranks or of spreads
    broken: float  # the share of proposals at which the filter broke down


class _Sampler:
    def __init__(self, likelihood: Likelihood, first: Walkers) -> None:
        self.likelihood, self.random, self.strides = likelihood, likelihood.target.random, Strides()
        self.history = [member(first, np.newaxis)]  # each part shaped (iteration, chain)
        self.importance: list[np.ndarray] = []  # the log weights of independent proposals
        self.length = 0

    def _sweep(self, proposal: Mixture, steps: int) -> None:
        now, random = member(self.history[-1], -1), self.random
        chains = len(now.scores)
        strides = np.ones((steps, chains))
        strides[0] = self.strides.draw(random, chains, local=True)
        points = proposal.moved(random, np.tile(now.coordinates, (steps, 1)), strides.ravel())
        everyone = joined([now, Walkers.at(self.likelihood, points, proposal.reach)])
        weights = everyone.log_weights(proposal)
        bars = weights.reshape(-1, chains)[1:] + random.exponential(size=strides.shape)
        own = np.arange(len(weights)).reshape(-1, chains)
        held = own.copy()
        for step in range(steps):
            held[step + 1] = np.where(bars[step] > weights[held[step]], own[step + 1], held[step])
        self.strides.note(strides, (held == own)[1:])
        self.history.append(member(everyone, held[1:]))
        self.importance.append(weights[2 * chains :])
        self.length += steps

    def run(self, proposal: Mixture, until: int, goal: int) -> Walkers:
        """All the iterations so far, once each chain has made `until`."""
        gains, chains = self.strides.gains, self.history[0].scores.shape[1]
        # Independent steps fill two batches, unless they are all but useless.
        steps = max(2 * self.likelihood.lanes // chains, 4) if gains[0] > gains[1:].max() / 2 else 2
        while self.length < until:
            self._sweep(proposal, min(steps, until - self.length))
            self.likelihood.target.report(self.length, goal)
        self.strides.adapt()
        self.history = [joined(self.history)]
        return self.history[0]

    @property
    def log_evidence(self) -> float | None:
        weights = np.concatenate(self.importance[len(self.importance) // 4 :])
        if not np.isfinite(weights).any() or effective_size(weights) < _FEWEST_FOR_EVIDENCE:
            return None
        return float(logsumexp(weights) - np.log(len(weights)))


def _warm_up(length: int) -> int:
    return min(max(_WARM_UP, int(_WARM_UP_SHARE * length)), length // 2)


def _thinned(history: Walkers, count: int) -> Walkers:
    """Shaped (chain, draw), without the warm-up."""
    length = len(history.scores)
    first = _warm_up(length)
    kept = np.linspace(first, length - 1, min(count, length - first)).round().astype(int)
    return Walkers(*(x[kept].swapaxes(0, 1) for x in history))


def _refitted(random: Generator, proposal: Mixture, first: Walkers, history: Walkers) -> Mixture:
    """To all the draws so far, with more weight on those that the proposal was short of."""
    later = _thinned(history, _TRAINING_DRAWS // history.scores.shape[1])
    everyone = joined([first, Walkers(*map(np.concatenate, later))])
    _, distinct = np.unique(everyone.coordinates, axis=0, return_index=True)
    everyone = member(everyone, distinct)
    shortfalls = everyone.log_weights(proposal)
    shortfalls = (shortfalls - np.median(shortfalls)).clip(0, _MOST_SHORTFALL)
    return fitted(random, everyone.coordinates, np.exp(shortfalls))


def sample(
    likelihood: Likelihood, walkers: Walkers, settings: Chains, iterations: int | None = None
) -> Sampled:
    """From rough draws, for `iterations` or until the settings are met or the time is spent."""
    random, chains = likelihood.target.random, settings.chains
    sampler = _Sampler(likelihood, member(walkers, np.arange(chains) % len(walkers.scores)))
    each = chains * (likelihood.seconds + _HOST_SECONDS)
    needed = max(settings.kept + _WARM_UP, settings.kept / (1 - _WARM_UP_SHARE))
    goal = iterations or int(max(needed, _SECONDS_FOR_TAILS * (likelihood.atlas.size - 1) / each))
    room = _MOST_NUMBERS / (chains * (likelihood.atlas.size + 2))
    most = iterations or max(int(min(60 * settings.minutes / each, room)), goal)
    breakdowns = likelihood.breakdowns
    proposal = fitted(random, walkers.coordinates)
    history = sampler.run(proposal, _warm_up(goal), goal)
    while True:
        proposal = _refitted(random, proposal, walkers, history)
        draws = _thinned(history := sampler.run(proposal, goal, goal), settings.kept)
        ess, rhat = least_ess_and_most_rhat(draws.coordinates)
        converged = ess >= settings.ess and rhat < GOOD_RHAT
        if converged or goal >= most:
            break
        goal = min(int(goal * np.clip(1.1 * settings.ess / ess, 1.25, 2)), most)
    changes = np.diff(sampler.history[0].coordinates, axis=0).any(axis=2)
    broken = (likelihood.breakdowns - breakdowns) / changes.size
    return Sampled(draws, goal, changes.mean(), sampler.log_evidence, bool(converged), ess, broken)
