"""Distances between points on a plane, or in kilometres between (longitude, latitude) pairs."""

from typing import Literal

import numpy as np

from epiloom.errors import InputError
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
    longitude, latitude = np.radians(points).T
    around = np.cos(latitude) * [np.cos(longitude), np.sin(longitude)]
    return EARTH_RADIUS * np.column_stack([*around, np.sin(latitude)])


def _along_surface(chords: np.ndarray, geometry: Geometry) -> np.ndarray:
    if geometry == "planar":
        return chords
    return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chords / (2 * EARTH_RADIUS), 1))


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


def between_near(points: np.ndarray, within: float, geometry: Geometry) -> tuple[Pairs, np.ndarray]:
    """The pairs at most `within` apart, each point with itself among them, and their distances."""
    from scipy.spatial import KDTree

    tree = KDTree(space := _in_space(points, geometry))
    if geometry == "lonlat":
        within = 2 * EARTH_RADIUS * np.sin(min(within / (2 * EARTH_RADIUS), np.pi / 2))
    _require_few(int(tree.count_neighbors(tree, within)))
    (first, second), own = tree.query_pairs(within, output_type="ndarray").T, np.arange(len(points))
    pairs = Pairs.of(np.hstack([first, second, own]), np.hstack([second, first, own]), len(points))
    squares = sum((axis[pairs.rows] - axis[pairs.columns]) ** 2 for axis in space.T)
    return pairs, _along_surface(np.sqrt(squares), geometry)
