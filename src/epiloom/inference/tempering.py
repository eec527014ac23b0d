"""Sequential Monte Carlo from any proposal to the posterior (Del Moral, Doucet and Jasra 2006).

At each stage the walkers follow the proposal times a power of their importance weight. From a good
proposal, one stage is enough, and that is plain importance sampling.
"""

import numpy as np
from numpy.random import Generator

from epiloom.inference.likelihood import Likelihood
from epiloom.inference.mixtures import Mixture, fitted
from epiloom.inference.walkers import Strides, Walkers
from epiloom.numerics.batch import joined, member

_KEPT, _ENOUGH = 0.5, 0.25  # effective shares of the walkers: in a stage, and in the last one
_MOST_STAGES, _MOST_MOVES, _MOST_DRAWS = 100, 10, 16
_FAR_ENOUGH, _STUCK = 0.7, 0.002  # the sum of a walker's squared strides


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: np.ndarray) -> float:
    return float(1 / np.square(normalised(log_weights)).sum())


def resampled(random: Generator, log_weights: np.ndarray, count: int) -> np.ndarray:
    """Indices by systematic resampling, in random order."""
    reached = np.cumsum(normalised(log_weights))
    levels = (random.random() + random.permutation(count)) / count
    return np.searchsorted(reached, levels * reached[-1], "right")


def _next_power(log_weights: np.ndarray, left: float) -> float:
    finite = log_weights[np.isfinite(log_weights)]
    if effective_size(left * finite) >= _ENOUGH * len(finite):
        return left
    step = left
    while effective_size(step * finite) < _KEPT * len(finite):
        step *= 0.8
    return step


def _first_walkers(likelihood: Likelihood, start: Mixture, count: int) -> Walkers:
    """Draws from `start`: so many with a likelihood above zero, if they can be found."""
    target, parts = likelihood.target, list[Walkers]()
    while len(parts) < _MOST_DRAWS and sum(np.isfinite(x.scores).sum() for x in parts) < count / 2:
        parts.append(Walkers.at(likelihood, start.draw(target.random, count), start.reach))
    if not np.isfinite((walkers := joined(parts)).scores).any():
        raise likelihood.failure(target.stated)
    return walkers


def _moved(
    likelihood: Likelihood, walkers: Walkers, start: Mixture, power: float, strides: Strides
) -> tuple[Walkers, float]:
    """With how far they went."""
    random, count = likelihood.target.random, len(walkers.scores)
    proposal, travelled = fitted(random, walkers.coordinates), 0.0

    def log_weights(these: Walkers) -> np.ndarray:
        base = start.log_density(these.coordinates) - proposal.log_density(these.coordinates)
        return base + power * these.log_weights(start)

    for _ in range(_MOST_MOVES):
        lengths = strides.draw(random, count)
        new = Walkers.at(
            likelihood, proposal.moved(random, walkers.coordinates, lengths), proposal.reach
        )
        accepted = -random.exponential(size=count) < log_weights(new) - log_weights(walkers)
        walkers = member(joined([walkers, new]), np.arange(count) + count * accepted)
        strides.note(lengths, accepted)
        strides.adapt()
        if (travelled := travelled + np.mean(accepted * lengths**2)) > _FAR_ENOUGH:
            break
    return walkers, travelled


def tempered(likelihood: Likelihood, start: Mixture, count: int) -> Walkers:
    """So many rough draws from the posterior, in random order."""
    target, strides = likelihood.target, Strides()
    walkers, power, travelled = _first_walkers(likelihood, start, count), 0.0, np.inf
    for _ in range(_MOST_STAGES):
        log_weights = walkers.log_weights(start)
        step = _next_power(log_weights, 1 - power) if travelled > _STUCK else 1 - power
        walkers = member(walkers, resampled(target.random, step * log_weights, count))
        if step == 1 - power:
            break
        power += step
        walkers, travelled = _moved(likelihood, walkers, start, power, strides)
        target.report(100 * power, 100)
    return walkers
