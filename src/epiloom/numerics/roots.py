"""Triangular square roots of covariances, which are often singular."""

import jax.numpy as jnp
from jax import Array, lax

_NO_VARIANCE = 1e-200  # anything less would underflow in a derivative
_ROUNDING = 1e-15


def lower_root(deviations: Array) -> Array:
    """Cholesky's factor of the covariance `deviations.T @ deviations`.

    It factors the correlations, so that no scale swamps another, and their diagonal allows for
    their own rounding error. A variable with no variance gets a row of exact zeros.
    """
    size, variances = deviations.shape[1], jnp.square(deviations).sum(axis=0)
    fixed = variances < _NO_VARIANCE
    sds = jnp.sqrt(jnp.where(fixed, 1.0, variances))
    if size == 1:
        return jnp.where(fixed, 0.0, sds)[:, None]
    scaled = jnp.where(fixed, 0.0, deviations / sds)
    correlations = jnp.where(
        jnp.eye(size, dtype=bool), 1 + _ROUNDING * (size + 8), scaled.T @ scaled
    )
    factor = lax.linalg.cholesky(correlations, symmetrize_input=False)
    return jnp.where(fixed, 0.0, sds)[:, None] * factor


def whitened(root: Array, columns: Array) -> Array:
    """Solves `root @ x = columns`, with x = 0 for each variable that has no variance."""
    fixed = (jnp.diagonal(root) == 0)[:, None]
    pivoted, kept = root + jnp.eye(len(root)) * fixed, jnp.where(fixed, 0.0, columns)
    if len(root) == 1:
        return kept / pivoted
    return lax.linalg.triangular_solve(pivoted, kept, left_side=True, lower=True)
