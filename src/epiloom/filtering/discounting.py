"""How far a Gaussian filter believes values that may be outliers.

The exact update is a mixture: the usual one, or none if the value is an outlier. More noise gives
that mixture's mean, and wider perturbations give its variance.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from epiloom.numerics.densities import mixture
from epiloom.numerics.elementary import log
from epiloom.numerics.roots import root_of, whitened


class Outliers(NamedTuple):
    """For each entry of a flattened observation."""

    chance: Array
    density: Array  # of its value, if it is one

    def mixed_with(self, ordinary: Array) -> Array:
        return mixture(ordinary, log(jnp.maximum(self.density, 1e-300)), self.chance)


def discount(
    outliers: Outliers,
    errors: Array,
    covariance: Array,
    noise: Array,
    ordinary: Callable[[Array, Array], Array],
) -> tuple[Array, Array]:
    """The noise to add to each entry, and the variance to add to its perturbations besides.

    `ordinary(shift, variance)` is the log density of each value, if its mean is shifted so far.
    """

    def odds(residuals: Array, variance: Array) -> Array:
        usual = (1 - outliers.chance) * jnp.exp(ordinary(errors - residuals, variance))
        wild = outliers.chance * outliers.density
        # Even a sure outlier pulls a little, or a lasting shift would never be followed.
        most = 1 + residuals**2 / jnp.where(variance > 0, variance, 1)
        return wild / jnp.maximum(jnp.maximum(usual, wild / most), 1e-150)

    # Each value is judged beside the others, once those that are wild by themselves count less.
    alone = jnp.diagonal(covariance)
    added = alone * odds(errors, alone)
    inverse = whitened(root_of(covariance + jnp.diag(added)), jnp.eye(len(errors)))
    precision = jnp.square(inverse).sum(axis=0)
    spread = 1 / jnp.where(precision > 0, precision, 1)
    residuals = spread * (inverse @ errors @ inverse)
    variance = jnp.clip(spread - added, noise, alone)
    against = odds(residuals, variance)
    return against * variance, against * residuals**2
