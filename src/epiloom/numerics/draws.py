"""Random draws that keep their speed under `vmap`.

Counts come back as floats, which hold every whole number up to 9e15. An invalid parameter gives
NaN. All but the gamma invert one uniform, so a small change of parameter on the same key makes a
small change in the draw. Under a `StandIn`, each keeps only its mean and variance.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from epiloom.numerics.batch import any_in_batch, stored
from epiloom.numerics.elementary import log, normal_quantile
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.quantiles import binomial_quantile, poisson_quantile
from epiloom.numerics.stand_in import Key, StandIn


def normal(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """Standard normal draws."""
    return key.normal(shape) if isinstance(key, StandIn) else normal_quantile(uniform(key, shape))


def binomial(key: Key, n: ArrayLike, p: ArrayLike) -> Array:
    """A binomial draw for each element of `n` and `p`, broadcast together."""
    if isinstance(key, StandIn):  # whose earlier draws may have left a negative n
        return key.matching(jnp.multiply(n, p), jnp.maximum(n, 0) * p * (1 - p))
    return binomial_quantile(uniform(key, jnp.broadcast_shapes(jnp.shape(n), jnp.shape(p))), n, p)


def poisson(key: Key, rate: ArrayLike) -> Array:
    """A Poisson draw for each element of `rate`."""
    if isinstance(key, StandIn):
        return key.matching(rate, rate)
    return poisson_quantile(uniform(key, jnp.shape(rate)), rate)


def gamma(key: Key, concentration: ArrayLike) -> Array:
    """A gamma draw of scale 1 for each shape parameter."""
    return key.gamma(concentration) if isinstance(key, StandIn) else _gamma(key, concentration)


@jax.jit
def _gamma(key: Array, concentration: ArrayLike) -> Array:
    """By Marsaglia and Tsang's method (2000)."""
    alpha = lax.stop_gradient(jnp.asarray(concentration, float))
    valid = (alpha > 0) & (alpha < jnp.inf)
    # Below 1, draw with shape alpha + 1 and multiply by U^(1 / alpha).
    centre = jnp.where(alpha < 1, alpha + 1, alpha) - 1 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, draw = carry
        own = child(key, number)
        z = normal(child(own, 0), alpha.shape)
        cube = (1 + z * lax.rsqrt(9 * centre)) ** 3
        bound = z * z / 2 + centre * (1 - cube + log(cube))
        accepted = log(uniform(child(own, 1), alpha.shape)) < bound
        return number + 1, jnp.where((draw < 0) & accepted, centre * cube, draw)

    pending = (jnp.asarray(1), jnp.where(valid, -1.0, jnp.nan))
    _, draw = lax.while_loop(lambda carry: any_in_batch(carry[1] < 0), attempt, pending)
    shrink = jnp.exp(log(uniform(child(key, 0), alpha.shape)) / alpha)
    return stored(jnp.where(alpha < 1, draw * shrink, draw))


def beta(key: Key, mean: ArrayLike, concentration: ArrayLike) -> Array:
    """A beta draw with the shapes mean × concentration and (1 - mean) × concentration."""
    mean, concentration = jnp.broadcast_arrays(mean, concentration)
    if isinstance(key, StandIn):
        return key.matching(mean, mean * (1 - mean) / (concentration + 1))
    shapes = jnp.stack([mean, 1 - mean]) * concentration
    # In logarithms, since a gamma draw of a small shape can underflow.
    shrink = log(uniform(child(key, 0), shapes.shape)) / jnp.abs(shapes)
    first, second = log(gamma(child(key, 1), jnp.where(shapes < 0, jnp.nan, shapes + 1))) + shrink
    return jax.nn.sigmoid(first - second)


def negative_binomial(key: Key, mean: ArrayLike, dispersion: ArrayLike) -> Array:
    """A count with variance mean + mean^2 / dispersion, as a gamma mixture of Poissons."""
    mean, dispersion = jnp.broadcast_arrays(mean, dispersion)
    return poisson(child(key, 0), mean * gamma(child(key, 1), dispersion) / dispersion)
