"""Wide laws for reports that have gone wrong."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from epiloom.numerics.elementary import log


class Outlier(NamedTuple):
    """Lomax's law of shape 2, rounded down for counts; for real values, Student's of 2 degrees.

    Each has about the ordinary mean, and a tail that falls as the inverse square.
    """

    support: str
    mean: Array
    variance: ArrayLike

    @property
    def _scale(self) -> Array:
        if self.support == "real":
            return 10 * jnp.sqrt(self.variance)
        return self.mean + 0.5 if self.support == "count" else self.mean

    def log_density(self, value: Array) -> Array:
        scale = self._scale
        if self.support == "real":
            return -1.5 * log(2 + ((value - self.mean) / scale) ** 2) - log(scale)
        low = scale + value
        high = low + (self.support == "count")
        return log(low + high) + 2 * log(scale / (low * high))

    def quantile(self, level: Array) -> Array:
        if self.support == "real":
            return self.mean + self._scale * (2 * level - 1) / jnp.sqrt(2 * level * (1 - level))
        value = self._scale * (1 / jnp.sqrt(1 - level) - 1)
        return jnp.floor(value) if self.support == "count" else value


class AnyOf(NamedTuple):
    """A count out of some trials, with every number as likely as any other."""

    trials: Array

    def log_density(self, value: Array) -> Array:
        return jnp.where(value <= self.trials, -log(jnp.floor(self.trials) + 1), -jnp.inf)

    def quantile(self, level: Array) -> Array:
        return jnp.floor(level * (jnp.floor(self.trials) + 1))
