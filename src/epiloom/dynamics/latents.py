"""Latent AR(1) processes. The state is the distance from the median, on the link's scale."""

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.model.scope import Scope
from epiloom.model.structure import Process
from epiloom.numerics import draws


def initial(latent: Process, key: Array, scope: Scope) -> Array:
    return scope.value(latent.initial_sd) * draws.normal(key, scope.structure.shape(latent.axes))


def moved(latent: Process, key: Array, deviation: Array, scope: Scope, days: Array) -> Array:
    """The exact Ornstein-Uhlenbeck transition over `days`, which may be 0."""
    decay = days / scope.value(latent.tau)
    shock = scope.value(latent.sigma) * jnp.sqrt(-jnp.expm1(-2 * decay))
    return jnp.exp(-decay) * deviation + shock * draws.normal(key, deviation.shape)


def natural(latent: Process, deviation: Array, scope: Scope) -> Array:
    """The value that formulas read."""
    median = scope.value(latent.median)
    if latent.link == "log":
        return median * jnp.exp(deviation)
    if latent.link == "logit":
        return jax.nn.sigmoid(jax.scipy.special.logit(median) + deviation)
    return median + deviation
