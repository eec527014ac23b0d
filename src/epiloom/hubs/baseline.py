"""The flat baseline: the last value again, as uncertain as past changes make it."""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from epiloom.data.clock import TOLERANCE, days_in
from epiloom.hubs.columns import END, ID, REFERENCE, VALUE
from epiloom.hubs.truth import Truth, by_cell

_WALKS = 4000
_GRID = (np.arange(_WALKS) + 0.5) / _WALKS


def flat_quantiles(
    times: np.ndarray, values: np.ndarray, ends: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """At each of some later times, those of a random walk from the last value.

    Its steps are the series' own changes from one row to the next, with either sign. A series that
    was never negative stays so. Without two rows in a row, it gives NaN.
    """
    quantiles = np.full((len(ends), len(levels)), np.nan)
    if len(times) < 2:
        return quantiles
    gaps = np.diff(times)
    changes = np.diff(values)[np.isclose(gaps, gaps.min())]
    steps = np.interp(_GRID, np.linspace(0, 1, 2 * len(changes)), np.sort([*changes, *-changes]))
    ahead = np.round((ends - times[-1]) / gaps.min()).astype(int)
    random, walks = np.random.default_rng(0), np.zeros(_WALKS)
    for count in range(1, ahead.max() + 1):
        walks += random.permutation(steps)
        if (wanted := ahead == count).any():
            both_ways = np.interp([levels, 1 - levels], _GRID, np.sort(walks))
            quantiles[wanted] = values[-1] + (both_ways[0] - both_ways[1]) / 2
    return quantiles if values.min() < 0 else np.maximum(quantiles, 0)


KnownIn = Callable[[float], Truth]
"""What was known in the round of a reference date."""


def flat_forecasts(
    tasks: pd.DataFrame, levels: np.ndarray, known_in: KnownIn, from_zero: Collection[str]
) -> pd.DataFrame:
    """Its quantiles for some tasks. For targets forecast `from_zero`, horizon 0 was not known."""
    references, ends = days_in(tasks[REFERENCE]), days_in(tasks[END])
    quantiles = np.full((len(tasks), len(levels)), np.nan)
    for cell, rows in by_cell(tasks, REFERENCE):
        if history := known_in(reference := references[rows[0]]).get(cell):
            kept = history.times < reference + (
                -TOLERANCE if cell.target in from_zero else TOLERANCE
            )
            quantiles[rows] = flat_quantiles(
                history.times[kept], history.values[kept], ends[rows], levels
            )
    outputs = {ID: np.tile(levels, len(tasks)), VALUE: quantiles.ravel()}
    return tasks.iloc[np.repeat(np.arange(len(tasks)), len(levels))].assign(**outputs)
