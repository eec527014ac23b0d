"""Logarithms and the normal quantile in plain arithmetic, which XLA vectorises.

On a CPU, JAX 0.10 calls the C library once per element for `log`, at seven times the cost.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.numerics.batch import in_one_loop

_MANTISSA_BITS = 52
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_SERIES = [2 / (2 * power + 1) for power in range(10)]

# A minimax fit of ndtri(u) / (2u - 1) in sqrt(4 - log(4u(1 - u))) - 2, for 2^-53 <= u <= 1/2.
_QUANTILE_NUMERATOR = (
    1.253314132877337,
    0.8792756837574597,
    1.1576585572998574,
    0.6971522512872297,
    0.4693555886359975,
    0.20259964447478615,
    0.07482664270138943,
    0.037326444792505416,
)
_QUANTILE_DENOMINATOR = (
    1.0,
    -0.3456377029195452,
    0.8153359457698263,
    -0.07085392415336875,
    0.19464560726887165,
    0.0023473263563522214,
    0.02641283270359316,
    -4.857120533730876e-06,
)


def polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    """Horner's rule, with the constant term first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def log_of_positive(total: Array, excess: Array | None = None) -> Array:
    """That of a finite positive number, perhaps given `excess` = total - 1 to full precision."""
    bits = lax.bitcast_convert_type(total, jnp.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), jnp.float64)
    fraction = mantissa - 1 if excess is None else jnp.where(exponent == 0, excess, mantissa - 1)
    ratio = fraction / (2 + fraction)
    return exponent.astype(jnp.int32) * math.log(2) + ratio * polynomial(_ATANH_SERIES, ratio**2)


@jax.jit  # so that it is traced once
def _log_of_sum(total: Array, excess: Array | None = None) -> Array:
    edge = jnp.where(total == 0, -jnp.inf, jnp.where(total > 0, jnp.inf, jnp.nan))
    return jnp.where((total > 0) & (total < jnp.inf), log_of_positive(total, excess), edge)


@jax.custom_jvp
def log(x: Array) -> Array:
    """The natural logarithm of a float64 array, to a few units in the last place."""
    return _log_of_sum(x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    """log(1 + x), accurate for small x."""
    return _log_of_sum(1 + x, x)


log.defjvps(lambda tangent, _, x: tangent / x)
log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def normal_quantile(u: Array) -> Array:
    """The standard normal's inverse CDF, within 4e-9 relative for 2^-53 <= u <= 1 - 2^-53."""
    centred, tails = in_one_loop((2 * u - 1, 4 * u * (1 - u)))
    depth = jnp.sqrt(4 - log(tails)) - 2
    numerator = centred * polynomial(_QUANTILE_NUMERATOR, depth)
    return numerator / polynomial(_QUANTILE_DENOMINATOR, depth)
