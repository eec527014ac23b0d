"""Laplace's approximation, from differences of a function that takes many points at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

Heights = Callable[[np.ndarray], np.ndarray]
"""A log density of each row, or -inf."""

_MOST_ROUNDS, _MOST_CHANGE = 12, 2.5  # of an sd in one round, that can be believed
_WIDEST = 1.5  # prior sds; the function says next to nothing along a wider direction


class Normal(NamedTuple):
    mean: np.ndarray
    root: np.ndarray  # times its transpose, the covariance

    def draw(self, random: Generator, count: int) -> np.ndarray:
        return self.mean + random.standard_normal((count, len(self.mean))) @ self.root.T


class Peak(NamedTuple):
    law: Normal
    flat: np.ndarray  # whether the function fails to hold each coordinate in
    step: np.ndarray  # Newton's, in the law's own sds
    is_settled: bool


def _differences(heights: Heights, law: Normal, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The slope and the negative Hessian along the law's root."""
    size = len(law.mean)
    first, second = np.triu_indices(size, 1)
    axes = np.eye(size)
    offsets = spacing * np.vstack([axes, (axes[first] + axes[second]) / 2**0.5])
    found = heights(law.mean + np.vstack([np.zeros(size), offsets, -offsets]) @ law.root.T)
    if not np.isfinite(found).all():
        return np.full(size, np.nan), axes * np.nan
    ahead, behind = found[1:].reshape(2, -1)
    bends = (2 * found[0] - ahead - behind) / spacing**2
    hessian = np.diag(bends[:size])
    hessian[first, second] = bends[size:] - (bends[first] + bends[second]) / 2
    return (ahead - behind)[:size] / (2 * spacing), hessian + np.triu(hessian, 1).T


def peak_of(heights: Heights, guess: Normal, spacing: float, tolerance: float) -> Peak:
    """The curvature at the guess's mean, over `spacing` of the sds that it implies.

    Those are not known beforehand, so it is measured until it agrees with them within `tolerance`.
    """
    law, size = guess, len(guess.mean)
    peak = Peak(law, np.zeros(size, bool), np.zeros(size), False)
    for _ in range(_MOST_ROUNDS):
        slope, hessian = _differences(heights, law, spacing)
        if not (np.diag(hessian) < _MOST_CHANGE**2).all():  # too far out for the cross terms
            law = law._replace(
                root=law.root / np.sqrt(np.nan_to_num(np.diag(hessian), nan=16).clip(1, 1e4))
            )
            continue
        bends, directions = np.linalg.eigh(hessian)
        root = law.root @ directions / np.sqrt(np.maximum(bends, _MOST_CHANGE**-2))
        directions, sds, _ = np.linalg.svd(root)
        root = directions * np.minimum(sds, _WIDEST)
        change = np.linalg.solve(law.root, root)
        settled = bool(np.abs(np.log(np.linalg.svd(change, compute_uv=False))).max() < tolerance)
        loadings = np.square(directions[:, sds > _WIDEST]).sum(axis=1)
        flat = loadings > 0.1 * loadings.max()
        peak = Peak(law := law._replace(root=root), flat, change.T @ slope, settled)
        if settled:
            break
    return peak
