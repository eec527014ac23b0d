"""A key under which every draw is a smooth function of standard normal variables.

Gaussian filters pass one to the same `advance` that a particle filter calls. Each draw then keeps
its mean and variance, and the filter chooses the variables behind it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from epiloom.errors import InputError
from epiloom.numerics.derivatives import finite_slopes

SMALLEST_GAMMA_SHAPE = 0.5

root = finite_slopes(jnp.sqrt)
"""The square root, with a slope of 0 at a variance of 0."""


@dataclass(frozen=True)
class StandIn:
    source: Callable[[tuple[Any, ...], tuple[int, ...]], Array]  # (labels, shape) -> normals
    labels: tuple[Any, ...] = ()

    def child(self, label: Any) -> "StandIn":
        if isinstance(label, jax.core.Tracer):
            raise InputError(
                "advance",
                "draws inside a compiled loop, which a Gaussian filter cannot follow. Draw whole "
                "arrays before the loop, or make each of its turns a step.",
            )
        return StandIn(self.source, (*self.labels, label if isinstance(label, str) else int(label)))

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self.source(self.labels, tuple(shape))

    def matching(self, mean: ArrayLike, variance: ArrayLike) -> Array:
        """A normal variable with these moments, or NaN for a negative variance."""
        shape = jnp.broadcast_shapes(jnp.shape(mean), jnp.shape(variance))
        return root(jnp.asarray(variance, float)) * self.normal(shape) + mean

    def gamma(self, concentration: ArrayLike) -> Array:
        """The square of a normal: never negative, and followed exactly by sigma points."""
        concentration = jnp.asarray(concentration, float)
        steady = root(1 - SMALLEST_GAMMA_SHAPE / concentration)
        spread = root(SMALLEST_GAMMA_SHAPE / concentration / (1 + steady))
        return concentration * (root(steady) + spread * self.normal(concentration.shape)) ** 2


Key = Any
"""A JAX key, or a `StandIn`."""
