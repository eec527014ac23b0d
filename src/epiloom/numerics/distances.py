"""Distances between points on a plane, or in kilometres between (longitude, latitude) pairs."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.errors import InputError
from epiloom.numerics.derivatives import finite_slopes
from epiloom.numerics.matrices import Pairs

Geometry = Literal["planar", "lonlat"]

EARTH_RADIUS = 6371.0088  # km, the mean
MOST_PAIRS = 100_000_000


def _in_space(points: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Points whose straight-line distances are in the order of the true ones."""
    if points.ndim != 2 or not np.isfinite(points).all():
        raise InputError("coordinates", "should have a row of finite numbers for each point.")
    if geometry == "planar":
        return points
    if points.shape[1] != 2 or (np.abs(points) > (360, 90)).any():
        raise InputError("coordinates", "should be degrees of longitude and then of latitude.")
    return _on_sphere(points, np)


def _on_sphere(degrees: Any, xp: Any) -> Any:
    longitude, latitude = xp.radians(degrees).T
    around = [xp.cos(latitude) * wave(longitude) for wave in (xp.cos, xp.sin)]
    return EARTH_RADIUS * xp.column_stack([*around, xp.sin(latitude)])


def _along_surface(chords: Any, geometry: Geometry, xp: Any = np) -> Any:
    if geometry == "planar":
        return chords
    return 2 * EARTH_RADIUS * xp.arcsin(xp.minimum(chords / (2 * EARTH_RADIUS), 1))


def _require_few(pairs: int) -> None:
    if pairs > MOST_PAIRS:
        raise InputError(
            "within",
            f"there would be {pairs:,} pairs, and the limit is {MOST_PAIRS:,}. Keep only the pairs "
            "within a shorter distance.",
        )


def between_all(points: np.ndarray, others: np.ndarray, geometry: Geometry) -> np.ndarray:
    """A row for each of `points` and a column for each of `others`."""
    from scipy.spatial.distance import cdist

    _require_few(len(points) * len(others))
    return _along_surface(cdist(_in_space(points, geometry), _in_space(others, geometry)), geometry)


def traced_between(points: Array, others: Array, geometry: Geometry) -> Array:
    """`between_all` for coordinates that are being traced."""
    if geometry == "lonlat":
        points, others = _on_sphere(points, jnp), _on_sphere(others, jnp)
    squares = jnp.square(points[:, None] - others).sum(axis=-1)
    return _along_surface(finite_slopes(jnp.sqrt)(squares), geometry, jnp)


def between_near(points: np.ndarray, within: float, geometry: Geometry) -> tuple[Pairs, np.ndarray]:
    """The pairs at most `within` apart, each point with itself among them, and their distances."""
    from scipy.spatial import KDTree

    if not within >= 0:
        raise InputError("within", f"is {within}, but must be a distance.")
    tree = KDTree(space := _in_space(points, geometry))
    if geometry == "lonlat":
        within = 2 * EARTH_RADIUS * np.sin(min(within / (2 * EARTH_RADIUS), np.pi / 2))
    _require_few(int(tree.count_neighbors(tree, within)))
    (first, second), own = tree.query_pairs(within, output_type="ndarray").T, np.arange(len(points))
    pairs = Pairs.of(np.hstack([first, second, own]), np.hstack([second, first, own]), len(points))
    squares = sum((axis[pairs.rows] - axis[pairs.columns]) ** 2 for axis in space.T)
    return pairs, _along_surface(np.sqrt(squares), geometry)
