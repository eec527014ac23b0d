"""Inverse CDFs of the binomial and Poisson laws, within 1e-6 in total variation.

Below a mean of 20 they add up the probabilities until the sum passes u, which is exact. Above,
they use the Cornish-Fisher expansion. The Poisson law is the binomial's limit p = 0 in both.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.elementary import log1p, normal_quantile, polynomial

EXPANSION_FROM_MEAN = 20.0
_STRIDE = 8  # terms added between two looks at whether the whole batch has finished
_LONGEST_WALK = 96  # a count with a mean under 20 passes this with a probability below 1e-30

# With w a normal quantile, s the sd and d = 1 - 2p, the count is the nearest integer to
#     mean + s w + sum over j = 1..6 of P_j(w, d) / s^(j - 1).
# The P_j are the Cornish-Fisher terms for the binomial's cumulants less Sheppard's corrections
# for rounding. Entry j is a denominator and numerators, with a row for each power of w^2 and a
# column for each power of d^2. Odd terms have a further factor d, and even terms a factor w.
_TERMS = (
    (6, ((-1,), (1,))),
    (144, ((3, -7), (-3, 1))),
    (6480, ((-144, 16), (63, -7), (27, -3))),
    (622080, ((4887, 6282, -433), (-324, -2124, 256), (-351, -486, 9))),
    (6531840, ((8640, -14208, 1472), (-66555, -15546, -923), (5805, 5238, -243), (2700, 936, 12))),
    (
        9405849600,
        (
            (-5480865, 12811527, 9971109, 289717),
            (14100885, 64863747, 5478939, 289517),
            (-519615, -5859783, -1573641, -4353),
            (-353565, -1827603, -242271, -3753),
        ),
    ),
)


def _expand(u: Array, mean: Array, p: Array) -> Array:
    w, d, variance = normal_quantile(u), 1 - 2 * p, mean * (1 - p)
    inverse_sd = lax.rsqrt(variance)
    terms = [
        polynomial([polynomial([c / scale for c in row], d * d) for row in rows], w * w)
        for scale, rows in _TERMS
    ]
    odd, even = (polynomial(part, inverse_sd**2) for part in (terms[::2], terms[1::2]))
    offset = d * odd + w * inverse_sd * (variance + even)
    whole = jnp.floor(mean)  # kept apart, so that a huge mean costs the offset no digits
    return jnp.maximum(whole + jnp.floor(mean - whole + 0.5 + offset), 0)


def _walk(u: Array, mean: Array, p: Array, log_mass_at_zero: Array) -> Array:
    odds = p / (1 - p)
    lead = mean + (mean + 1) * odds  # mass(k) / mass(k - 1) = lead / k - odds

    # `rest` is u less the mass so far while that is positive, and from then on minus the count:
    # XLA runs a loop for each array that it updates, so one array serves as both.
    def stride(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        first, mass, rest = carry
        count = first
        left = rest
        for k in range(_STRIDE):
            left = left - mass
            count = count + (left > 0)
            mass = mass * (lead * (1 / (first + k + 1)) - odds)
        return first + _STRIDE, mass, jnp.where(rest > 0, jnp.where(left > 0, left, -count), rest)

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        first, _, rest = carry
        return any_in_batch(rest > 0) & (first < _LONGEST_WALK)

    # The masses add up to 1 only within rounding, so u must stay clear of it.
    start = (jnp.zeros(()), jnp.exp(log_mass_at_zero), jnp.minimum(u, 1 - 1e-13))
    return jnp.abs(lax.while_loop(unfinished, stride, start)[2])


def _invert(u: Array, mean: Array, p: Array, trials: Array | None) -> Array:
    """The quantile for p <= 1/2. Each method runs only if some member of the batch needs it."""
    small = mean < EXPANSION_FROM_MEAN

    def walk() -> Array:
        log_mass_at_zero = -mean if trials is None else trials * log1p(-p)
        return _walk(jnp.where(small, u, 0), mean, p, log_mass_at_zero)

    counts = lax.cond(any_in_batch(small), walk, lambda: jnp.zeros_like(u))
    return lax.cond(
        any_in_batch(~small), lambda: jnp.where(small, counts, _expand(u, mean, p)), lambda: counts
    )


def _as_floats(u: ArrayLike, *parameters: ArrayLike) -> list[Array]:
    """Only u takes the full shape, so that work on a shared parameter is done once."""
    arrays = [lax.stop_gradient(jnp.asarray(value, float)) for value in (u, *parameters)]
    return [jnp.broadcast_arrays(*arrays)[0], *arrays[1:]]


@jax.jit
def binomial_quantile(u: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The least k with P(Binomial(n, p) <= k) >= u, as a float; NaN for an invalid n or p."""
    u, n, p = _as_floats(u, n, p)
    flipped = p > 0.5
    rarer = jnp.minimum(p, 1 - p)
    count = jnp.minimum(_invert(jnp.where(flipped, 1 - u, u), n * rarer, rarer, n), n)
    valid = (rarer >= 0) & (n >= 0) & (n == jnp.floor(n))
    return jnp.where(valid, jnp.where(flipped, n - count, count), jnp.nan)


@jax.jit
def poisson_quantile(u: ArrayLike, rate: ArrayLike) -> Array:
    """The least k with P(Poisson(rate) <= k) >= u, as a float; NaN for an invalid rate."""
    u, rate = _as_floats(u, rate)
    return jnp.where(rate >= 0, _invert(u, rate, jnp.zeros(()), None), jnp.nan)
