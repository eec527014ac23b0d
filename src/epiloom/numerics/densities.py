"""Log-probabilities of counts, with finite gradients wherever the value is finite."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from epiloom.numerics.elementary import log, log1p, polynomial

_STIRLING_FROM = 1e3
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
# log Γ(x) less (x - 1/2) log x - x, for the whole numbers at which that series is not exact.
_STIRLING_TABLE = np.array([math.lgamma(x) - (x - 0.5) * math.log(x) + x for x in range(1, 17)])


def count_log_mean(count: Array, mean: Array) -> Array:
    """count × log(mean), which is 0 for a count of 0 even at a mean of 0."""
    return count * log(jnp.where((count == 0) & (mean >= 0), 1.0, mean))


def _log_rising_excess(count: Array, size: Array) -> Array:
    """log(Γ(size + count) / (Γ(size) size^count)), which tends to 0 as the size grows."""
    direct = gammaln(size + count) - gammaln(size) - count * log(size)
    # At a large size that difference cancels to noise; Stirling's series does not.
    total = size + count
    series = (total - 0.5) * log1p(count / size) - count - count / (12 * size * total)
    return jnp.where(size < _STIRLING_FROM, direct, series)


def poisson_log_prob(count: ArrayLike, mean: ArrayLike) -> Array:
    """log P(count) under a Poisson law."""
    count, mean = jnp.asarray(count, float), jnp.asarray(mean, float)
    return count_log_mean(count, mean) - mean - gammaln(count + 1)


def negative_binomial_log_prob(count: ArrayLike, mean: ArrayLike, dispersion: ArrayLike) -> Array:
    """log P(count) under a negative binomial with variance mean + mean^2 / dispersion."""
    count, mean, size = (jnp.asarray(value, float) for value in (count, mean, dispersion))
    without_mean = _log_rising_excess(count, size) - gammaln(count + 1)
    return without_mean + count_log_mean(count, mean) - (count + size) * log1p(mean * (1 / size))


def _stirling_rest(x: Array) -> Array:
    inverse = 1 / x
    series = math.log(2 * math.pi) / 2 + inverse * polynomial(_STIRLING_SERIES, inverse * inverse)
    return jnp.where(
        x > 16, series, jnp.take(_STIRLING_TABLE, x.astype(jnp.int32) - 1, mode="clip")
    )


def log_factorial_ratio(larger: Array, smaller: ArrayLike = 0.0) -> Array:
    """log(larger! / smaller!) for whole numbers, without the cancellation of two log-gammas."""
    a, b = larger + 1, jnp.asarray(smaller) + 1
    leading = (b - 0.5) * log1p((a - b) / b) + (a - b) * (log(a) - 1)
    return leading + (_stirling_rest(a) - _stirling_rest(b))
