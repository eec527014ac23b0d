"""The law that a Gaussian filter gives an observation, from its predicted mean and variance.

A count is negative binomial, or binomial if its variance is below its mean. A positive value is
log-normal, and a real one normal.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.errors import require_known
from epiloom.numerics import densities
from epiloom.numerics.elementary import log1p
from epiloom.numerics.stand_in import root
from epiloom.state_space import StateSpace, Tree

_POISSON = 1e-12  # a variance this near to its mean, relatively, is taken for it
_BEYOND_TRIALS = 1e-4  # matched moments prove no upper limit, so a little weight lies past it


def supports(space: StateSpace, observation: Tree) -> Tree:
    """The support of each array of an observation."""
    stated = space.support if isinstance(space.support, str) else dict(space.support)
    require_known("support", "choice", jax.tree.leaves(stated), ["real", "positive", "count"])
    return jax.tree.broadcast(stated, observation)


def _count(count: Array, mean: Array, variance: Array) -> Array:
    unit = jnp.where(mean > 0, mean, 1.0)
    excess = variance / unit - 1
    size = jnp.maximum(unit / jnp.maximum(jnp.abs(excess), _POISSON), 1e-100)
    wide = densities.negative_binomial_log_prob(count, mean, size)
    chance = jnp.clip(-excess, _POISSON, 1)
    binomial = densities.binomial_log_prob(count, size, chance)
    rounded = densities.rounded_normal_log_prob(count, mean, root(variance))
    narrow = densities.mixture(binomial, rounded, _BEYOND_TRIALS * chance)
    return jnp.where((excess >= -_POISSON) | (mean == 0), wide, narrow)


def log_density(support: str, value: Array, mean: Array, variance: Array) -> Array:
    if support == "count":
        return _count(value, mean, variance)
    if support == "positive":
        sigma = root(log1p(variance / jnp.where(mean > 0, mean, 1) ** 2))
        return densities.lognormal_log_prob(value, mean, sigma)
    return densities.normal_log_prob(value, mean, root(variance))


def statistics(
    support: str, mean: np.ndarray, variance: np.ndarray, levels: Sequence[float]
) -> np.ndarray:
    """The mean, the sd and each quantile."""
    from scipy import stats  # slow to import

    sd, levels_ = np.sqrt(variance), np.reshape(levels, (-1, *[1] * np.ndim(mean)))
    unit, z = np.where(mean > 0, mean, 1), stats.norm.ppf(np.clip(levels_, 1e-16, 1 - 1e-16))
    if support == "count":
        chance = np.minimum(unit / np.maximum(variance, unit), 1 - 1e-9)
        wide = stats.nbinom.ppf(levels_, np.maximum(unit * chance / (1 - chance), 1e-100), chance)
        narrow = np.floor(mean + sd * z + 0.5)
        quantiles = np.maximum(np.where(variance > 0.9 * mean, wide, narrow), 0) * (mean > 0)
    elif support == "positive":
        sigma = np.sqrt(np.log1p((sd / unit) ** 2))
        quantiles = mean * np.exp(sigma * z - sigma**2 / 2)
    else:
        quantiles = mean + sd * z
    return np.concatenate([[mean, sd], quantiles])
