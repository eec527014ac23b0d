"""Profile intervals: how far each coordinate can go while the others follow."""

import functools

import numpy as np
from scipy import optimize, special

from epiloom.inference.climbing import FINE_SPACING, climb
from epiloom.inference.curvature import Heights, Normal

_OPEN_END = 6.0  # prior sds, beyond which an interval has no end


def _end(heights: Heights, law: Normal, top: float, index: int, score: float) -> float:
    """Where the best fit with one coordinate held has fallen by half the square of `score`."""
    mean, root = law
    direction = root[index] / np.linalg.norm(root[index])
    along = np.sign(score) * root @ direction  # one sd of it, with the others following
    alone = along * (np.arange(len(mean)) == index)
    across = root @ np.linalg.svd(direction[None])[2][1:].T
    ridge, well_inside = {0.0: mean}, top - score**2 / 8

    @functools.cache  # a second climb could end higher, and change the sign
    def excess(sds: float) -> float:
        if not sds:
            return -abs(score)
        nearest = min(ridge, key=lambda known: abs(known - sds))
        starts = ridge[nearest] + (sds - nearest) * np.array([along, alone])
        found = climb(heights, starts[heights(starts).argmax()], across, FINE_SPACING, well_inside)
        ridge[sds] = found.point
        return float(np.sqrt(2 * np.clip(top - found.height, 0, 1e4))) - abs(score)

    furthest = max(_OPEN_END - np.sign(score) * mean[index], 2) / abs(along[index])
    inner, outer = 0.0, min(abs(score) / 2, furthest)
    while excess(outer) < 0:
        if outer == furthest:
            return np.sign(score) * np.inf
        inner, outer = outer, min(1.5 * outer, furthest)
    return float(mean[index] + along[index] * optimize.brentq(excess, inner, outer, xtol=2e-3))


def profile_intervals(heights: Heights, law: Normal, top: float, level: float) -> np.ndarray:
    """The lower ends above the upper ones, for the peak of height `top` that `law` describes."""
    score, every = special.ndtri(0.5 + level / 2), range(len(law.mean))
    return np.array([[_end(heights, law, top, i, z) for i in every] for z in (-score, score)])
