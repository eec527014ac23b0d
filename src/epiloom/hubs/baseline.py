"""The flat baseline: the last value again, as uncertain as past changes make it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from epiloom.data.clock import TOLERANCE, days_in
from epiloom.hubs.columns import END, ID, LEVELS, REFERENCE, TYPE, VALUE
from epiloom.hubs.truth import Truth, by_cell

_WALKS = 4000
_GRID = (np.arange(_WALKS) + 0.5) / _WALKS


def flat_quantiles(times: np.ndarray, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """At each of some later times, those of a random walk from the last value.

    Its steps are the series' own changes from one row to the next, with either sign. A series that
    was never negative stays so. Without two rows in a row, it gives NaN.
    """
    quantiles = np.full((len(ends), len(LEVELS)), np.nan)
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
            moved = np.sort(walks)[(np.array(LEVELS) * _WALKS).astype(int)]
            quantiles[wanted] = values[-1] + (moved - moved[::-1]) / 2
    return quantiles if values.min() < 0 else np.maximum(quantiles, 0)


def flat_forecasts(tasks: pd.DataFrame, known_in: Callable[[float], Truth]) -> pd.DataFrame:
    """The hub's table for some tasks, from what was known in each round before its forecasts."""
    references, ends = days_in(tasks[REFERENCE]), days_in(tasks[END])
    # Where the reference date is itself forecast, its row was not yet known.
    margin = -TOLERANCE if (ends <= references).any() else TOLERANCE
    quantiles = np.full((len(tasks), len(LEVELS)), np.nan)
    for cell, _, rows in by_cell(tasks, REFERENCE):
        if history := known_in(reference := references[rows[0]]).get(cell):
            earlier = history.times < reference + margin
            quantiles[rows] = flat_quantiles(
                history.times[earlier], history.values[earlier], ends[rows]
            )
    outputs = {TYPE: "quantile", ID: np.tile(LEVELS, len(tasks)), VALUE: quantiles.ravel()}
    return tasks.loc[tasks.index.repeat(len(LEVELS))].assign(**outputs).dropna(subset=VALUE)
