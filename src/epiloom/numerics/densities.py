"""Log densities, with finite gradients wherever the value is finite."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc, gammaln
from jax.typing import ArrayLike

from epiloom.numerics.elementary import log, log1p, polynomial

_TAIL_FROM, _TAIL_SERIES = -30.0, (1, -1, 3, -15, 105, -945, 10395)
_STIRLING_FROM = 1e3
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
# log Γ(x) less (x - 1/2) log x - x, for the whole numbers at which that series is not exact.
_STIRLING_TABLE = {x: math.lgamma(x) - (x - 0.5) * math.log(x) + x for x in range(1, 11)}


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
    for whole, value in _STIRLING_TABLE.items():  # unlike a look-up, this is vectorised
        series = jnp.where(x == whole, value, series)
    return series


def log_factorial_ratio(larger: Array, smaller: ArrayLike = 0.0) -> Array:
    """log(larger! / smaller!) for whole numbers, without the cancellation of two log-gammas."""
    a, b = larger + 1, jnp.asarray(smaller) + 1
    leading = (b - 0.5) * log1p((a - b) / b) + (a - b) * (log(a) - 1)
    return leading + (_stirling_rest(a) - _stirling_rest(b))


def _whole_binomial(count: Array, trials: Array, chance: Array, dispersion: Array | None) -> Array:
    misses = jnp.maximum(trials - count, 0)
    ways = _log_rising_excess(count, misses + 1) + count * log(misses + 1) - gammaln(count + 1)
    missed = misses * log1p(-jnp.where(misses == 0, 0 * chance, chance))
    total = ways + count_log_mean(count, chance) + missed
    if dispersion is not None:
        shapes = (dispersion * jnp.where(share == 0, 1, share) for share in (chance, 1 - chance))
        total += sum(map(_log_rising_excess, (count, misses), shapes))
        total -= _log_rising_excess(trials, dispersion)
    return total + jnp.where(count > trials, -jnp.inf, 0)


def binomial_log_prob(
    count: Array, trials: Array, chance: Array, dispersion: Array | None = None
) -> Array:
    """log P(count) under a binomial or, with the sum of a beta chance's shapes, a beta-binomial.

    An ODE's 7.3 trials are 7 or 8, with the chances that keep the mean.
    """
    fewer = jnp.floor(trials)
    low, high = (_whole_binomial(count, n, chance, dispersion) for n in (fewer, fewer + 1))
    return mixture(low, high, trials - fewer)


def exact_log_prob(value: Array, mean: Array) -> Array:
    """0 where a value is the mean, and -inf elsewhere."""
    # As close as an ODE is solved, but never so loose that a neighbouring count would match.
    matches = jnp.abs(value - mean) <= jnp.minimum(1e-6 * jnp.maximum(value, 1), 0.25)
    return jnp.where(jnp.isnan(mean), jnp.nan, jnp.where(matches, 0.0, -jnp.inf))


def normal_log_prob(value: Array, mean: Array, sd: Array) -> Array:
    """The normal log density or, with an sd of 0, `exact_log_prob`."""
    safe = jnp.where(sd == 0, 1.0, sd)
    density = -(((value - mean) / safe) ** 2) / 2 - log(safe * math.sqrt(2 * math.pi))
    return jnp.where(sd == 0, exact_log_prob(value, mean), density)


def lognormal_log_prob(value: Array, mean: Array, sigma: Array) -> Array:
    """The log density of a value with this mean, whose logarithm is normal with the sd `sigma`."""
    impossible = (value == 0) | (mean == 0)
    value, mean = (jnp.where(x == 0, 1.0, x) for x in (value, mean))
    density = normal_log_prob(log(value / mean), -(sigma**2) / 2, sigma) - log(value)
    return jnp.where(impossible, -jnp.inf, density)


def _log_normal_cdf(z: Array) -> Array:
    """As JAX's `log_ndtr`, whose logarithms are not vectorised."""
    in_tail = z < _TAIL_FROM
    far, near = jnp.where(in_tail, z, _TAIL_FROM), jnp.where(in_tail, _TAIL_FROM, z)
    tail = polynomial(_TAIL_SERIES, 1 / far**2) / (-far * math.sqrt(2 * math.pi))
    body = erfc(near * -math.sqrt(0.5)) / 2
    return log(jnp.where(in_tail, tail, body)) - jnp.where(in_tail, far**2 / 2, 0)


def rounded_normal_log_prob(count: Array, mean: Array, sd: Array) -> Array:
    """log P(count) for a normal that is rounded, with all below 0 counted as 0."""
    safe = jnp.where(sd == 0, 1.0, sd)
    gap = jnp.where(count == 0, -mean, -jnp.abs(count - mean))  # the lower tail keeps its digits
    near, far = (_log_normal_cdf((gap + half) / safe) for half in (0.5, -0.5))
    spread = near + jnp.where(count == 0, 0.0, log(-jnp.expm1(far - near)))
    return jnp.where(sd == 0, exact_log_prob(count, jnp.floor(mean + 0.5)), spread)


def mixture(first: Array, second: Array, share: Array) -> Array:
    """The log density of a mixture with this share of the second law, from those of its parts."""
    first, second = jnp.where(share == 1, -jnp.inf, first), jnp.where(share == 0, -jnp.inf, second)
    top = lax.stop_gradient(jnp.maximum(first, second))
    shift = jnp.where(top == -jnp.inf, 0.0, top)
    total = (1 - share) * jnp.exp(first - shift) + share * jnp.exp(second - shift)
    return top + log(jnp.where(top == -jnp.inf, 1.0, total))
