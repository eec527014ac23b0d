"""Triangular square roots of covariances, which are often singular."""

import jax.numpy as jnp
from jax import Array, lax

from epiloom.numerics.batch import stored

_LONGEST_UNSHARED = 100
_NO_VARIANCE = 1e-200  # anything less would underflow in a derivative
_ROUNDING = 1e-15


def root_of(covariance: Array) -> Array:
    """Cholesky's factor. A variable with no variance gets a row of exact zeros.

    It factors the correlations, so that no scale swamps another, and their diagonal allows for
    their own rounding error.
    """
    size, fixed = len(covariance), jnp.diagonal(covariance) < _NO_VARIANCE
    safe = jnp.sqrt(jnp.where(fixed, 1.0, jnp.diagonal(covariance)))
    sds, scales = (jnp.where(fixed, 0.0, x) for x in (safe, 1 / safe))
    if size == 1:
        return sds[:, None]
    diagonal = 1 + _ROUNDING * (size + 8)
    correlations = jnp.where(
        jnp.eye(size, dtype=bool), diagonal, scales[:, None] * covariance * scales
    )
    return sds[:, None] * lax.linalg.cholesky(correlations, symmetrize_input=False)


def cross_product(left: Array, right: Array) -> Array:
    """`left.T @ right`, with the same last digits whatever the number of cores.

    XLA hands a product with a transpose to Eigen, whose threads share out a long sum.
    """
    return (stored(left.T) if len(left) > _LONGEST_UNSHARED else left.T) @ right


def lower_root(deviations: Array) -> Array:
    """`root_of` the covariance that these rows add up to."""
    return root_of(cross_product(deviations, deviations))


def whitened(root: Array, columns: Array) -> Array:
    """Solves `root @ x = columns`, with x = 0 for each variable that has no variance."""
    fixed = (jnp.diagonal(root) == 0)[:, None]
    pivoted, kept = root + jnp.eye(len(root)) * fixed, jnp.where(fixed, 0.0, columns)
    if len(root) == 1:
        return kept / pivoted
    return lax.linalg.triangular_solve(pivoted, kept, left_side=True, lower=True)
