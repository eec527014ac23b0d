"""Observation noise: each law's density, draw and variance, given its mean and dispersion."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from epiloom.numerics import draws
from epiloom.numerics.densities import negative_binomial_log_prob, poisson_log_prob


class Noise(NamedTuple):
    log_prob: Callable[..., Array]  # (value, mean, ...)
    draw: Callable[..., Array]  # (key, mean, ...)
    variance: Callable[..., Array]  # (mean, ...)


def _exact_log_prob(value: Array, mean: Array) -> Array:
    # As close as an ODE is solved, but never so loose that a neighbouring count would match.
    matches = jnp.abs(value - mean) <= jnp.minimum(1e-6 * jnp.maximum(value, 1), 0.25)
    return jnp.where(jnp.isnan(mean), jnp.nan, jnp.where(matches, 0.0, -jnp.inf))


NOISES = {
    "poisson": Noise(poisson_log_prob, draws.poisson, lambda mean: mean),
    "negative_binomial": Noise(
        negative_binomial_log_prob,
        draws.negative_binomial,
        lambda mean, dispersion: mean + mean**2 / dispersion,
    ),
    "exact": Noise(_exact_log_prob, lambda key, mean: mean, jnp.zeros_like),
}
