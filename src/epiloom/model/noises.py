"""Observation noise: each law's density, draw and variance, given its mean and further keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm

from epiloom.numerics import densities, draws
from epiloom.numerics.keys import child, uniform

Support = Literal["count", "positive", "real"]


@dataclass(frozen=True)
class Noise:
    """A law of reports, as elementwise JAX functions. Each ends with the observation's `arguments`.

    Attributes:
        log_density: `(value, mean, ...)`.
        draw: `(key, mean, ...)`. Simulating and forecasting need it.
        variance: `(mean, ...)`. Gaussian filters need it.
        support: What the data may be: whole and not negative, positive, or any number.
        expectation: `(mean, ...)`, if the law's own mean is not `mean`.
    """

    log_density: Callable[..., Array]
    draw: Callable[..., Array] | None = None
    variance: Callable[..., Array] | None = None
    support: Support = "count"
    expectation: Callable[..., Array] = lambda mean, *arguments: mean

    @property
    def is_custom(self) -> bool:
        return all(self.log_density is not noise.log_density for noise in NOISES.values())


def _chance(mean: Array, trials: Array) -> Array:
    chance = mean / jnp.where(trials == 0, 1, trials)
    return jnp.where(chance <= 1, chance, jnp.nan)


def _binomial_log_prob(value: Array, mean: Array, trials: Array, *dispersion: Array) -> Array:
    return densities.binomial_log_prob(value, trials, _chance(mean, trials), *dispersion)


def _binomial(key: Array, mean: Array, trials: Array, dispersion: Array | None = None) -> Array:
    chance, shape = _chance(mean, trials), jnp.shape(mean)
    if dispersion is not None:
        chance = draws.beta(child(key, "chance"), chance, dispersion)
    whole = jnp.floor(trials + uniform(child(key, "trials"), shape))
    return draws.binomial(child(key, "count"), whole, chance)


def _binomial_variance(mean: Array, trials: Array, dispersion: Array | None = None) -> Array:
    variance = mean * (1 - _chance(mean, trials))
    if dispersion is None:
        return variance
    return variance * (1 + jnp.maximum(trials - 1, 0) / (dispersion + 1))


def _normal(key: Array, mean: Array, sd: Array) -> Array:
    return mean + sd * draws.normal(key, jnp.shape(mean))


def _rounded_moments(mean: Array, sd: Array) -> tuple[Array, Array]:
    """Those of a normal that is cut off at 0, with Sheppard's allowance for rounding."""
    z = jnp.where(sd > 0, mean / jnp.where(sd > 0, sd, 1), 40)
    above, below, density = norm.cdf(z), norm.cdf(-z), norm.pdf(z)
    gain = density - z * below
    variance = sd**2 * (above - z * gain - gain**2)
    return mean + sd * gain, variance + above * jnp.minimum(sd**2, 1 / 12)


NOISES = {
    "poisson": Noise(densities.poisson_log_prob, draws.poisson, lambda mean: mean),
    "negative_binomial": Noise(
        densities.negative_binomial_log_prob,
        draws.negative_binomial,
        lambda mean, dispersion: mean + mean**2 / dispersion,
    ),
    "binomial": Noise(_binomial_log_prob, _binomial, _binomial_variance),
    "beta_binomial": Noise(_binomial_log_prob, _binomial, _binomial_variance),
    "normal": Noise(densities.normal_log_prob, _normal, lambda mean, sd: sd**2, "real"),
    "lognormal": Noise(
        densities.lognormal_log_prob,
        lambda key, mean, sigma: mean * jnp.exp(_normal(key, 0 * mean - sigma**2 / 2, sigma)),
        lambda mean, sigma: mean**2 * jnp.expm1(sigma**2),
        "positive",
    ),
    "discretised_normal": Noise(
        densities.rounded_normal_log_prob,
        lambda key, mean, sd: jnp.maximum(jnp.floor(_normal(key, mean, sd) + 0.5), 0),
        lambda mean, sd: _rounded_moments(mean, sd)[1],
        expectation=lambda mean, sd: _rounded_moments(mean, sd)[0],
    ),
    "exact": Noise(densities.exact_log_prob, lambda key, mean: mean, jnp.zeros_like, "real"),
}

ARGUMENTS = {
    "negative_binomial": ("dispersion",),
    "binomial": ("trials",),
    "beta_binomial": ("trials", "dispersion"),
    "normal": ("sd",),
    "lognormal": ("sigma",),
    "discretised_normal": ("sd",),
}
"""The keys of an observation that each law takes after the mean."""
