"""A local search for a maximum.

Slopes are central differences. They come as one batch from the program that gives the values, so
nothing more is compiled.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from epiloom.inference.charts import log_prior
from epiloom.inference.curvature import Heights
from epiloom.inference.likelihood import Likelihood

SPACING, FINE_SPACING = 1e-4, 2e-3  # for slopes: in prior sds, and in a peak's own
IDLE_GAIN, _IDLE_STEPS = 1e-3, 6
_FURTHEST = 30.0  # prior sds, beyond which nothing is run


class Climbed(NamedTuple):
    point: np.ndarray
    height: float


def heights_of(likelihood: Likelihood, with_prior: bool) -> Heights:
    def heights(points: np.ndarray) -> np.ndarray:
        found = likelihood(np.clip(points, -_FURTHEST, _FURTHEST))
        return found + log_prior(points) if with_prior else found

    return heights


def climb(
    heights: Heights, start: np.ndarray, basis: np.ndarray, spacing: float, enough: float = np.inf
) -> Climbed:
    """By L-BFGS, along the columns of `basis`, until it gains nothing or is high `enough`."""
    size = basis.shape[1]
    offsets = spacing * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    best = Climbed(start, float(heights(start[None])[0]))
    first = best.height

    def descent(along: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        points = start + (along + offsets) @ basis.T
        found = heights(points)
        if found[0] > best.height:
            best = Climbed(points[0], float(found[0]))
        if not np.isfinite(found).all():  # worse than the start, so that the line search retreats
            return 1.0, np.zeros(size)
        ahead, behind = found[1:].reshape(2, -1)
        # A cliff would make it retreat all the way, so a fall counts by its logarithm.
        fall, slope = first - found[0], (behind - ahead) / (2 * spacing)
        return (np.log1p(fall), slope / (1 + fall)) if fall > 0 else (fall, slope)

    reached = [first]

    def stop_if_idle(along: np.ndarray) -> None:
        # Along a flat ridge it would creep on for ever, to where the model is stiff and slow.
        reached.append(best.height)
        is_idle = len(reached) > _IDLE_STEPS and best.height < reached[-_IDLE_STEPS] + IDLE_GAIN
        if is_idle or best.height > enough:
            raise StopIteration

    if size and -np.inf < first < enough:
        options = {"maxiter": 100 + 10 * size, "ftol": 1e-12, "gtol": 1e-3, "maxls": 12}
        optimize.minimize(
            descent,
            np.zeros(size),
            jac=True,
            method="L-BFGS-B",
            callback=stop_if_idle,
            options=options,
        )
    return best
