"""Points that keep the score and the ticket they were accepted with, and how far they stride."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from epiloom.inference.charts import log_prior
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.mixtures import Mixture

_STRIDES = np.array([1, 0.6, 0.3, 0.15, 0.06])
_LEAST_CHANCE = 0.05


class Walkers(NamedTuple):
    coordinates: np.ndarray
    scores: np.ndarray  # log-likelihoods, never estimated again: that is what makes noise harmless
    tickets: np.ndarray

    @classmethod
    def at(cls, likelihood: Likelihood, coordinates: np.ndarray, reach: float) -> "Walkers":
        tickets, scores = likelihood.tickets(len(coordinates)), np.full(len(coordinates), -np.inf)
        if (near := np.abs(coordinates).max(axis=1) < reach).any():
            scores[near] = likelihood(coordinates[near], tickets[near])
        return cls(coordinates, scores, tickets)

    def log_weights(self, proposal: Mixture) -> np.ndarray:
        """The prior times the likelihood, over a proposal."""
        return log_prior(self.coordinates) + self.scores - proposal.log_density(self.coordinates)


class Strides:
    """Favours the strides that have carried walkers furthest, which noise does not mislead."""

    def __init__(self) -> None:
        self._tried, self._accepted = np.ones(len(_STRIDES)), np.full(len(_STRIDES), 0.3)
        self.adapt()

    def adapt(self) -> None:
        self.gains = self._accepted / self._tried * _STRIDES**2
        self._chances = (self.gains / self.gains.max()) ** 2 + _LEAST_CHANCE
        self._tried, self._accepted = self._tried / 2, self._accepted / 2

    def draw(self, random: Generator, count: int, local: bool = False) -> np.ndarray:
        reached = np.cumsum(self._chances * (_STRIDES < 1 if local else 1))
        return _STRIDES[np.searchsorted(reached, random.random(count) * reached[-1], "right")]

    def note(self, strides: np.ndarray, accepted: np.ndarray) -> None:
        kinds = strides.reshape(-1, 1) == _STRIDES
        self._tried += kinds.sum(axis=0)
        self._accepted += accepted.ravel().astype(float) @ kinds
