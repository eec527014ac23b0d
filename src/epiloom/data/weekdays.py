"""The effect of the weekday on daily counts, estimated from those counts."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from epiloom.data.ratios import pooled_ratios
from epiloom.errors import InputError

MONDAY = 4  # days after the start of 1970
_FEWEST_WEEKS = 3  # whole, around each weekday
_ROUNDS = 10
_SILENT = 0.05  # a weekday with a smaller factor says too little of the level


def _levels(daily: np.ndarray) -> np.ndarray:
    """The mean of the week around each day."""
    padded = np.pad(daily, [(3, 3)] + [(0, 0)] * (daily.ndim - 1), constant_values=np.nan)
    weeks = sliding_window_view(padded, 7, axis=0)
    weeks = weeks + 0 * weeks[..., ::-1]  # a gap takes its mirror image too, to stay centred
    known = (~np.isnan(weeks)).sum(axis=-1)
    return np.nansum(weeks, axis=-1) / np.where(known >= 3, known, np.nan)


def weekday_factors(place: str, days: np.ndarray, values: np.ndarray) -> np.ndarray:
    """From Monday on: how each weekday's counts compare with the week around them.

    `days` count from the start of 1970.
    """
    days = np.round(days).astype(int) - MONDAY
    days -= 7 * (days[:1] // 7)
    cells, weeks = values.shape[1:], days.max(initial=0) // 7 + 1
    table = np.full((weeks, 7, *cells), np.nan)
    table[days // 7, days % 7] = values
    factors = np.ones((7, *cells))
    for _ in range(_ROUNDS):  # in a growing week, the weekday's effect would tilt a plain mean
        even = table / np.where(factors > _SILENT, factors, np.nan)
        levels = _levels(even.reshape(-1, *cells)).reshape(table.shape)
        usable = (~np.isnan(table) & (levels > 0)).reshape(weeks, 7, -1).any(axis=2)
        if usable.sum(axis=0).min() < _FEWEST_WEEKS:
            problem = f"needs {_FEWEST_WEEKS + 1} weeks of counts, with every weekday in them."
            raise InputError(place, f'{problem} Give seven values, or "learned".')
        factors = np.array([pooled_ratios(table[:, day], levels[:, day]) for day in range(7)])
        factors /= factors.mean(axis=0)
    return factors
