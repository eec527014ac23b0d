"""Distances for rate functions of your own. A named model has `[distances]` instead."""

from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.sparse import BCOO
from numpy.typing import ArrayLike

from epiloom.errors import InputError, require_known
from epiloom.numerics.distances import Geometry, between_all, between_near, traced_between

__all__ = ["pdist", "sparse_pdist"]


def pdist(a: ArrayLike, b: ArrayLike | None = None, geometry: Geometry = "planar") -> Array:
    """The [N, M] distances between [N, D] and [M, D] coordinates; in km for "lonlat"."""
    require_known("geometry", "choice", [geometry], get_args(Geometry))
    b = a if b is None else b
    if any(isinstance(x, jax.core.Tracer) for x in (a, b)):
        return traced_between(jnp.asarray(a, float), jnp.asarray(b, float), geometry)
    return jnp.asarray(between_all(np.asarray(a, float), np.asarray(b, float), geometry))


def sparse_pdist(
    coords: ArrayLike,
    include_fn: Callable[[Any], Any] | None = None,
    chunk_size: int | None = None,
    *,
    within: float | None = None,
    geometry: Geometry = "planar",
) -> BCOO:
    """The [N, N] distances that are at most `within`, or else all that pass `include_fn`.

    `within` uses a KD-tree. `include_fn` visits every pair, `chunk_size` rows at a time. A distance
    of 0 is stored like any other, so a kernel can be applied to the result's `data`.
    """
    require_known("geometry", "choice", [geometry], get_args(Geometry))
    points = np.asarray(coords, float)
    if within is not None and include_fn is None:
        pairs, distances = between_near(points, within, geometry)
        places = np.column_stack([pairs.rows, pairs.columns])
    elif within is None:
        parts, chunk_size = [], chunk_size or 1000
        for first in range(0, len(points), chunk_size):
            block = between_all(points[first : first + chunk_size], points, geometry)
            kept = np.asarray(include_fn(block) if include_fn else block >= 0, bool)
            parts.append((np.argwhere(kept) + np.array([first, 0]), block[kept]))
        places, distances = map(np.concatenate, zip(*parts, strict=True))
    else:
        raise InputError("within", "cannot go with include_fn. Keep one.")
    stored = jnp.asarray(distances), jnp.asarray(places, jnp.int32)
    return BCOO(stored, shape=(len(points),) * 2, indices_sorted=True, unique_indices=True)
