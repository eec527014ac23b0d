"""The effect of the weekday on daily counts, estimated from those counts."""

import math

import numpy as np

from epiloom.data.ratios import pooled_ratios
from epiloom.errors import InputError

MONDAY = 4  # days after the start of 1970
_FEWEST_WEEKS = 3  # whole, around each weekday
_ROUNDS = 10
_DUMP = 3  # times both the level and its weekday's usual count, for a count to be left out
_FEW = 10  # counts, which chance alone can add


def _levels(counts: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """One series, by week and weekday, as it would be with no weekday effect."""
    weights, days = np.where(np.isnan(counts), 0, factors).ravel(), np.arange(counts.size)
    total, weight, moment = (
        np.convolve(x, np.ones(7), "same")
        for x in (np.nan_to_num(counts).ravel(), weights, weights * days)
    )
    # A week's total tells the level at its centre of weight, which in a growing week matters.
    if not (known := weight >= 3).any():
        return np.full(counts.shape, np.nan)
    times, means = moment[known] / weight[known], total[known] / weight[known]
    return np.interp(days, times, means, np.nan, np.nan).reshape(counts.shape)


def _without_dumps(table: np.ndarray, levels: np.ndarray) -> np.ndarray:
    ratios = np.ma.masked_invalid(table / np.where(levels > 0, levels, np.nan))
    usual = np.ma.filled(np.ma.median(ratios, axis=0), 0)
    return np.where(
        (usual > 0) & (table > _DUMP * np.maximum(usual, 1) * levels + _FEW), np.nan, table
    )


def weekday_factors(place: str, days: np.ndarray, values: np.ndarray) -> np.ndarray:
    """From Monday on: how each weekday's counts compare with the week around them.

    `days` count from the start of 1970.
    """
    days = np.round(days).astype(int) - MONDAY
    days -= 7 * (days[:1] // 7)
    table = np.full((days.max(initial=0) // 7 + 1, 7, math.prod(values.shape[1:])), np.nan)
    table[days // 7, days % 7] = values.reshape(-1, table.shape[2])
    factors, kept = np.ones(table.shape[1:]), table
    for _ in range(_ROUNDS):
        levels = np.dstack(list(map(_levels, np.moveaxis(kept, 2, 0), factors.T)))
        kept = _without_dumps(table, levels)
        if (~np.isnan(table) & (levels > 0)).any(axis=2).sum(axis=0).min() < _FEWEST_WEEKS:
            problem = f"needs {_FEWEST_WEEKS + 1} weeks of counts, with every weekday in them."
            raise InputError(place, f'{problem} Give seven values, or "learned".')
        factors = np.array([pooled_ratios(kept[:, day], levels[:, day]) for day in range(7)])
        factors /= factors.mean(axis=0)
    return factors.reshape(7, *values.shape[1:])
