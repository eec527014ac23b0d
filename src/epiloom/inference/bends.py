"""Straightens the thin, curved ridges along which an epidemic's parameters trade off.

Each principal component loses a polynomial in the wider ones. That is a shear, so it keeps volumes
and can be undone exactly.
"""

import itertools
from dataclasses import dataclass

import numpy as np

_MOST_INPUTS, _DEGREE = 7, 3
_FURTHEST = 3.5  # sds, beyond which a polynomial is not believed
_WORTHWHILE = 0.8  # of the variance, that must be left at most


def _monomials(components: np.ndarray, factors: np.ndarray) -> np.ndarray:
    padded = np.column_stack([components.clip(-_FURTHEST, _FURTHEST), np.ones(len(components))])
    return padded[:, factors[0]] * padded[:, factors[1]] * padded[:, factors[2]]


@dataclass(frozen=True)
class Bend:
    mean: np.ndarray
    axes: np.ndarray  # a column for each principal component, which is then in its own sds
    factors: np.ndarray  # a column for each monomial: the components in it, with -1 for none
    shifts: np.ndarray  # of the coordinates, by each monomial

    def _shift(self, points: np.ndarray) -> np.ndarray:
        return _monomials((points - self.mean) @ self.axes, self.factors) @ self.shifts

    def straightened(self, points: np.ndarray) -> np.ndarray:
        return points - self._shift(points)

    def bent(self, straight: np.ndarray) -> np.ndarray:
        """Each turn settles one more component."""
        points = straight
        for _ in range(self.factors.max() + 1):
            points = straight + self._shift(points)
        return points


def _best_polynomial(
    terms: np.ndarray, degrees: np.ndarray, values: np.ndarray, effective: float
) -> np.ndarray:
    """The coefficients of the degree that would best predict new points, or none."""
    best, least = np.zeros(len(degrees)), _WORTHWHILE * values @ values
    for degree in range(2, _DEGREE + 1):
        used = degrees <= degree
        if (share := used.sum() / effective) < 1 / 3:
            own = terms[:, used]
            found = np.linalg.solve(own.T @ own + 1e-9 * np.eye(used.sum()), own.T @ values)
            if (error := np.square(values - own @ found).sum() / (1 - share) ** 4) < least:
                best[used], least = found, error
    return best


def bend_of(points: np.ndarray, weights: np.ndarray, covariance: np.ndarray) -> Bend | None:
    mean, size = weights @ points, len(covariance)
    variances, directions = (x[..., ::-1] for x in np.linalg.eigh(covariance))
    sds = np.sqrt(variances.clip(1e-24))
    components = (points - mean) @ (axes := directions / sds)
    inputs = range(-1, min(size - 1, _MOST_INPUTS))
    factors = np.array(list(itertools.combinations_with_replacement(inputs, _DEGREE))).T
    scale, degrees = np.sqrt(weights)[:, None], (factors >= 0).sum(axis=0)
    terms, wanted = scale * _monomials(components, factors), scale * components
    coefficients = np.zeros((len(degrees), size))
    for index in range(1, size):
        wider = factors.max(axis=0) < index
        coefficients[wider, index] = _best_polynomial(
            terms[:, wider], degrees[wider], wanted[:, index], 1 / (weights @ weights)
        )
    if not (used := coefficients.any(axis=1)).any():
        return None
    return Bend(mean, axes, factors[:, used], coefficients[used] * sds @ directions.T)
