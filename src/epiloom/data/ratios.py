"""Ratios of counts, for levels that may have few."""

import numpy as np

_POOLED_COUNT = 50  # a level's own counts outweigh all levels' pattern once they pass this
_LARGE_COUNT = 100  # beyond it, a count is no more precise for being larger


def pooled_ratios(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Over rows: each level's total seen over its total expected, drawn towards that of all.

    It is NaN if nothing was expected.
    """
    missing = np.isnan(seen + expected)
    weights = np.where(missing, 0, 1 / (1 + np.abs(expected) / _LARGE_COUNT))
    above, below = (np.nansum(weights * x, axis=0) for x in (seen, expected))
    pooled = above.sum() / below.sum() if below.sum() > 0 else np.nan
    own, total = above / np.where(below > 0, below, 1), np.where(missing, 0, expected).sum(axis=0)
    return (total * own + _POOLED_COUNT * pooled) / (total + _POOLED_COUNT)
