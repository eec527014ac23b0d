"""Proposals: mixtures of Student's t laws, fitted to draws, and moves that leave them invariant."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from epiloom.inference.bends import Bend, bend_of

_SIZES, _ROUNDS = (1, 2, 4, 8), 20
_BROAD_SHARE, _BROAD_VARIANCE = 0.1, 5.0
_NEARLY_NORMAL, _FREEDOM = 1e6, 5.0  # the latter, plus one for each coordinate
_LEAST_REACH, _MARGIN = 6.0, 3.0  # prior sds


def _log_total(terms: np.ndarray) -> np.ndarray:
    """Along the first dimension. SciPy's checks take longer than a chain's whole step."""
    top = terms.max(axis=0)
    return top + np.log(np.exp(terms - top).sum(axis=0))


@dataclass(frozen=True)
class Mixture:
    """Each array has a row for each component.

    Attributes:
        reach: No coordinate beyond it is worth a run of the model, which may be very stiff there.
        bend: The components describe points that this has straightened.
    """

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray  # lower triangular
    freedoms: np.ndarray
    reach: float = _LEAST_REACH
    bend: Bend | None = None

    @classmethod
    def prior(cls, size: int) -> "Mixture":
        return cls(np.ones(1), np.zeros((1, size)), np.eye(size)[None], np.full(1, _NEARLY_NORMAL))

    def blended(self, other: "Mixture", share: float) -> "Mixture":
        return Mixture(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.roots, other.roots]),
            np.concatenate([self.freedoms, other.freedoms]),
            max(self.reach, other.reach),
            self.bend,
        )

    def widened(self, factor: float) -> "Mixture":
        return replace(self, roots=factor * self.roots)

    @cached_property
    def _whiteners(self) -> np.ndarray:
        return np.linalg.inv(self.roots).mT

    @cached_property
    def _log_heights(self) -> np.ndarray:
        size, free = self.means.shape[1], self.freedoms
        volumes = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        heights = gammaln((free + size) / 2) - gammaln(free / 2) - size / 2 * np.log(np.pi * free)
        return np.log(self.weights) + heights - volumes

    def _squares(self, points: np.ndarray) -> np.ndarray:
        return np.square((points - self.means[:, None]) @ self._whiteners).sum(axis=2)

    def _terms(self, squares: np.ndarray) -> np.ndarray:
        free, size = self.freedoms[:, None], self.means.shape[1]
        return self._log_heights[:, None] - (free + size) / 2 * np.log1p(squares / free)

    def _straightened(self, points: np.ndarray) -> np.ndarray:
        return self.bend.straightened(points) if self.bend else points

    def _bent(self, points: np.ndarray) -> np.ndarray:
        return self.bend.bent(points) if self.bend else points

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return _log_total(self._terms(self._squares(self._straightened(points))))

    def _noise(
        self, random: Generator, parts: np.ndarray, squares: np.ndarray | float, seen: int
    ) -> np.ndarray:
        """Normal noise of each part, at a scale drawn given `seen` coordinates' sum of squares."""
        free = self.freedoms[parts]
        scales = np.sqrt((free + squares) / random.chisquare(free + seen))
        normal = random.standard_normal((len(parts), self.means.shape[1], 1))
        return scales[:, None] * (self.roots[parts] @ normal)[..., 0]

    def draw(self, random: Generator, count: int) -> np.ndarray:
        return self._bent(self._straight_draw(random, count))

    def _straight_draw(self, random: Generator, count: int) -> np.ndarray:
        parts = np.searchsorted(np.cumsum(self.weights[:-1]), random.random(count))
        return self.means[parts] + self._noise(random, parts, 0.0, 0)

    def moved(self, random: Generator, points: np.ndarray, strides: np.ndarray) -> np.ndarray:
        """A Crank-Nicolson step within each point's own component, reversible under the mixture.

        It is a random walk when the stride is small, and an independent draw when that is 1.
        """
        points = self._straightened(points)
        squares, count = self._squares(points), len(points)
        parts = (self._terms(squares) + random.gumbel(size=squares.shape)).argmax(axis=0)
        noise = self._noise(random, parts, squares[parts, np.arange(count)], points.shape[1])
        means, strides = self.means[parts], strides[:, None]
        near = means + np.sqrt(1 - strides**2) * (points - means) + strides * noise
        return self._bent(np.where(strides < 1, near, self._straight_draw(random, count)))


def _maximised(points: np.ndarray, shares: np.ndarray, effective: float) -> Mixture:
    """Normal components, among which whitened points divide their weights by these shares."""
    shares = shares[shares.sum(axis=1) * effective > 1] if len(shares) > 1 else shares
    weights, size = shares.sum(axis=1), points.shape[1]
    means = shares @ points / weights[:, None]
    apart = points - means[:, None]
    scatter = (apart * shares[..., None]).mT @ apart / weights[:, None, None]
    # A few imagined points in every direction keep a small component from going flat.
    imagined = (size + 1) / (size + 1 + effective * weights[:, None, None])
    log_volumes = np.linalg.slogdet(scatter + 1e-4 * np.eye(size))[1]
    spherical = np.eye(size) * np.exp(log_volumes / size)[:, None, None]
    roots = np.linalg.cholesky((1 - imagined) * scatter + imagined * spherical)
    return Mixture(weights / weights.sum(), means, roots, np.full(len(means), _NEARLY_NORMAL))


def _best_of_size(
    random: Generator, points: np.ndarray, weights: np.ndarray, count: int, effective: float
) -> tuple[float, Mixture]:
    """By expectation-maximisation, with its worth by an information criterion."""
    centres = points[random.choice(len(points), count, replace=False, p=weights)]
    terms = -np.square(points - centres[:, None]).sum(axis=2)
    for _ in range(_ROUNDS if count > 1 else 1):
        mixture = _maximised(points, np.exp(terms - _log_total(terms)) * weights, effective)
        terms = mixture._terms(mixture._squares(points))
    unknowns = len(mixture.weights) * math.comb(points.shape[1] + 2, 2)
    return effective * weights @ _log_total(terms) - 1.5 * unknowns, mixture


def _single(points: np.ndarray, weights: np.ndarray) -> Mixture:
    mean, size = weights @ points, points.shape[1]
    covariance = (points - mean).T * weights @ (points - mean)
    # Too few draws span too few directions, and a single one spans none.
    share = 0.5 if 1 / (weights @ weights) < 2 * size else 1e-9
    variances = np.where(np.diag(covariance) > 0, np.diag(covariance), 1e-2)
    root = np.linalg.cholesky((1 - share) * covariance + share * np.diag(variances))
    return Mixture(np.ones(1), mean[None], root[None], np.full(1, _FREEDOM + size))


def _several(random: Generator, points: np.ndarray, weights: np.ndarray, whole: Mixture) -> Mixture:
    (mean,), (root,), (freedom,) = whole.means, whole.roots, whole.freedoms
    effective = float(1 / (weights @ weights))
    if not (counts := [x for x in _SIZES if x * (len(mean) + 2) * 4 < effective]):
        return whole
    white = np.linalg.solve(root, (points - mean).T).T
    fits = [_best_of_size(random, white, weights, count, effective) for count in counts]
    best = max(fits, key=lambda fit: fit[0])[1]
    freedoms = np.full(len(best.weights), freedom)
    return Mixture(best.weights, mean + best.means @ root.T, root @ best.roots, freedoms)


def fitted(random: Generator, points: np.ndarray, weights: np.ndarray | None = None) -> Mixture:
    """A mixture like these draws, with heavier tails."""
    if weights is None:
        points, weights = np.unique(points, axis=0, return_counts=True)
    weights, size = weights / weights.sum(), points.shape[1]
    plain = _single(points, weights)
    bend = bend_of(points, weights, plain.roots[0] @ plain.roots[0].T)
    straight = bend.straightened(points) if bend else points
    whole = _single(straight, weights)
    best = _several(random, straight, weights, whole)
    wider = whole.widened(_BROAD_VARIANCE ** (1 / max(2, size**0.5)))
    broad = replace(wider, freedoms=np.full(1, 4.0)).blended(plain, 1 / 4)
    reach = max(_LEAST_REACH, np.abs(points).max() + _MARGIN)
    return replace(best.blended(broad, _BROAD_SHARE), reach=reach, bend=bend)
