"""Counts from running totals, and from tables that leave zeros out."""

import numpy as np
import pandas as pd

from epiloom.data.clock import TOLERANCE, Clock, as_days, off_grid, require_few_steps
from epiloom.data.grids import Grid, has_values
from epiloom.data.shapes import Wanted
from epiloom.errors import InputError, counted, listing


def _period(name: str, times: np.ndarray, wanted: Wanted) -> float:
    if isinstance(wanted.period, float):
        return wanted.period
    gaps = np.diff(times)
    if wanted.period or not gaps.size or off_grid(gaps, gaps.min()).any():
        problem = "is needed as a number of days, since the rows do not show one."
        raise InputError(f"observations.{name}.period", problem)
    return gaps.min()


def every_time(name: str, times: np.ndarray, wanted: Wanted) -> np.ndarray:
    """The sorted `times` and, in an observation's period, all between them."""
    period = _period(name, times, wanted)
    require_few_steps(count := round((times[-1] - times[0]) / period))
    all_times = times[0] + period * np.arange(count)
    nearest = times[np.searchsorted(times, all_times - TOLERANCE)]
    return np.union1d(times, all_times[nearest > all_times + TOLERANCE])


def with_zeros(
    name: str, grid: Grid, held: np.ndarray, times: np.ndarray, wanted: Wanted, as_totals: bool
) -> Grid:
    """With 0 wherever no row is `held` or, for running totals, with no change since the last."""
    values, held = grid.values.reshape(len(times), -1), held.reshape(len(times), -1)
    absent, fill = ~held, np.zeros_like(values)
    if isinstance(wanted.period, float):
        absent[off_grid(times - times[has_values(values).argmax()], wanted.period)] = False
    if as_totals:
        last = np.maximum.accumulate(np.where(held, np.arange(len(times))[:, None], -1))
        fill = np.where(last < 0, 0, np.take_along_axis(values, last, axis=0))
    meaning = "no change in a total that starts at 0" if as_totals else "a count of 0"
    note = f"Took {counted(int(absent.sum()), 'absent row')} of {name} as {meaning}."
    return Grid(np.where(absent, fill, values).reshape(grid.values.shape), [*grid.notes, note])


def _since_previous(
    name: str,
    totals: np.ndarray,
    times: np.ndarray,
    inside: np.ndarray,
    wanted: Wanted,
    dated: bool,
) -> np.ndarray:
    place, clock = f"data.cumulative, {name}", Clock.of_data(dated)
    start = None if wanted.start is None else as_days("start", wanted.start, dated)
    if np.isnan(totals[times == start]).any() or start not in times:
        problem = "the first count covers the time since start, which must be the time of a total."
        raise InputError(place, f"{problem} Set it so.")
    totals = np.where((inside | (times == start))[:, None], totals, np.nan)
    counts = totals - pd.DataFrame(totals).ffill().shift().to_numpy()
    if (falls := times[(counts < 0).any(axis=1)]).size:
        problem = f"the total falls at {clock.name(falls[0])}. Correct it, or blank it."
        raise InputError(place, problem)
    return counts


def _mistaken(totals: np.ndarray) -> np.ndarray:
    """Of one series with no blanks: the rises that are falls, or that one shows to be mistakes."""
    rises = np.diff(totals, prepend=totals[:1])
    mistaken = rises < 0
    for fall in np.flatnonzero(mistaken):
        # A spike: one rise as large as the fall last took the total above where it falls to.
        (below,) = np.nonzero(totals[:fall] <= totals[fall])
        if below.size and rises[below[-1] + 1] >= -rises[fall]:
            mistaken[below[-1] + 1] = True
        # A dip: one rise as large as the fall first takes it back.
        (back,) = np.nonzero(totals[fall:] >= totals[fall - 1])
        if back.size and rises[fall + back[0]] >= -rises[fall]:
            mistaken[fall : fall + back[0] + 1] = True
    return mistaken


def _by_period(totals: np.ndarray, times: np.ndarray, period: float) -> np.ndarray:
    earlier = np.searchsorted(times, times - period - TOLERANCE)
    has_earlier = abs(times - period - times[earlier]) < TOLERANCE
    return np.where(has_earlier[:, None], totals - totals[earlier], np.nan)


def as_counts(
    name: str, grid: Grid, times: np.ndarray, inside: np.ndarray, wanted: Wanted, dated: bool
) -> Grid:
    """The rises of running totals, of which those `inside` will be used."""
    totals = grid.values.reshape(len(times), -1)
    notes = [f"{name} is the rise of a running total, so the first time gives no count."]
    if wanted.period == "since_previous":
        counts = _since_previous(name, totals, times, inside, wanted, dated)
    else:
        counts = _by_period(totals, times, _period(name, times, wanted))
        unsure = counts < 0
        for level, known in enumerate(~np.isnan(totals.T)):
            unsure[known, level] |= _mistaken(totals[known, level])
        counts[unsure] = np.nan
        if (rows := inside & unsure.any(axis=1)).any():
            left_out = counted(int(unsure[inside].sum()), "count")
            when = listing(map(Clock.of_data(dated).name, times[rows]))
            notes.append(f"Left out {left_out} at or about a fall in that total: {when}.")
    return Grid(counts.reshape(grid.values.shape), [*grid.notes, *notes])


def looks_cumulative(values: np.ndarray) -> bool:
    """Counts that have all but stopped growing would fall now and then, by chance alone."""
    columns = values.reshape(len(values), -1).T
    rises = [np.diff(column[~np.isnan(column)]) for column in columns]
    largest = max(rises, key=np.sum)
    has_slowed = len(largest) >= 12 and largest[-3:].mean() < largest.max() / 2 < largest.sum() / 4
    return has_slowed and all((own >= 0).all() for own in rises)
