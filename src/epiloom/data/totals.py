"""Counts from running totals, and from tables that leave zeros out."""

import numpy as np
import pandas as pd

from epiloom.data.clock import TOLERANCE, Clock, as_days, off_grid, require_few_steps
from epiloom.data.grids import Grid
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


def with_zeros(name: str, grid: Grid, times: np.ndarray, wanted: Wanted, as_totals: bool) -> Grid:
    """With 0 for each absent row or, for running totals, with no change."""
    rows = grid.held.reshape(len(times), -1)
    given = times[~np.isnan(grid.values).reshape(rows.shape).all(axis=1)]
    in_step = ~off_grid(times - [*given, *times][0], wanted.period or TOLERANCE)  # type: ignore[arg-type]
    absent = ~rows & in_step[:, None]
    values = np.vstack([np.zeros(rows.shape[1]), grid.values.reshape(rows.shape)])
    last = np.maximum.accumulate(rows * np.arange(1, len(times) + 1)[:, None]) * as_totals
    values = np.where(absent, np.take_along_axis(values, last, axis=0), values[1:])
    note = f"Took {counted(int(absent.sum()), 'absent row')} of {name} as a count of 0."
    return Grid(values.reshape(grid.values.shape), grid.held, [*grid.notes, note])


def _since_previous(
    name: str, totals: np.ndarray, times: np.ndarray, wanted: Wanted, dated: bool
) -> np.ndarray:
    place, clock = f"data.cumulative, {name}", Clock.of_data(dated)
    earlier = pd.DataFrame(totals).ffill().shift().to_numpy()
    for time in times[(totals < earlier).any(axis=1)][:1]:
        raise InputError(place, f"the total falls at {clock.name(time)}. Correct it, or blank it.")
    start = None if wanted.start is None else as_days("start", wanted.start, dated)
    if np.isnan(totals[times == start]).any() or start not in times:
        problem = "the first count covers the time since start, which must be the time of a total."
        raise InputError(place, f"{problem} Set it so.")
    return totals - earlier


def _by_period(
    totals: np.ndarray, times: np.ndarray, period: float
) -> tuple[np.ndarray, np.ndarray]:
    """The counts, and where one rests on a total that may be wrong."""

    def shifted(values: np.ndarray, days: float) -> np.ndarray:
        rows = np.minimum(np.searchsorted(times, times + days - TOLERANCE), len(times) - 1)
        return np.where(
            (abs(times[rows] - times - days) < TOLERANCE)[:, None], values[rows], np.nan
        )

    counts = totals - shifted(totals, -period)
    # A rise that makes up for the fall beside it may only undo, or be, a mistaken total.
    beside = (shifted(counts, days) for days in (-period, period))
    return counts, (counts < 0) | np.any([(x < 0) & (counts + x >= 0) for x in beside], axis=0)


def as_counts(name: str, grid: Grid, times: np.ndarray, wanted: Wanted, dated: bool) -> Grid:
    """The rises of running totals."""
    totals = grid.values.reshape(len(times), -1)
    notes = [f"{name} is the rise of a running total, so its first total gives no count."]
    if wanted.period == "since_previous":
        counts = _since_previous(name, totals, times, wanted, dated)
    else:
        counts, unsure = _by_period(totals, times, _period(name, times, wanted))
        if unsure.any():
            falls = map(Clock.of_data(dated).name, times[(counts < 0).any(axis=1)])
            left_out = counted(int(unsure.sum()), "count")
            notes.append(
                f"Left out {left_out} at or beside a fall in that total: {listing(falls)}."
            )
        counts[unsure] = np.nan
    return Grid(counts.reshape(grid.values.shape), grid.held, [*grid.notes, *notes])


def looks_cumulative(values: np.ndarray) -> bool:
    """Counts that have all but stopped growing would fall now and then, by chance alone."""
    columns = values.reshape(len(values), -1).T
    rises = [np.diff(column[~np.isnan(column)]) for column in columns]
    largest = max(rises, key=np.sum)
    has_slowed = len(largest) >= 12 and largest[-3:].mean() < largest.max() / 2 < largest.sum() / 4
    return has_slowed and all((own >= 0).all() for own in rises)
