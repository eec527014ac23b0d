"""The outcomes that forecasts are scored against."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from epiloom.data.cells import positions_among
from epiloom.data.clock import TOLERANCE, days_in
from epiloom.data.dates import read_times
from epiloom.data.releases import AS_OF
from epiloom.data.series import read_series
from epiloom.data.settings import DataSettings
from epiloom.data.shapes import Wanted
from epiloom.data.tables import Table
from epiloom.data.timed import UNDER_THE_DATES, TimedTable, time_columns, timed
from epiloom.errors import InputError, listing
from epiloom.hubs.columns import END, HORIZON, REFERENCE, TARGET, place_columns

_VALUE_COLUMNS = ("value", "observation", "oracle_value", UNDER_THE_DATES)
_TOTAL_WITHIN, _TOTAL_OFTEN = 0.03, 0.9  # a nation's count may exceed its parts' by a little
_TOTAL_NAMES = ("us", "all", "total", "overall")
_LEAST_EVIDENCE = 5  # times, or places beyond two; with less, a sum may match by chance


class Cell(NamedTuple):
    """One target in one place, or at whatever else the hub's further columns say."""

    target: str
    labels: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, target: str, labels: Mapping[str, object]) -> "Cell":
        return cls(target, frozenset((k, x) for k, x in labels.items() if isinstance(x, str) and x))


class History(NamedTuple):
    """The rows that have a value."""

    times: np.ndarray
    values: np.ndarray

    def at(self, times: np.ndarray) -> np.ndarray:
        rows = np.searchsorted(self.times, times - TOLERANCE)
        found = np.append(self.times, np.inf)[rows] < times + TOLERANCE
        return np.where(found, np.append(self.values, np.nan)[rows], np.nan)


Truth = dict[Cell, History]


def cells_of(
    target: str, times: np.ndarray, grid: np.ndarray, levels: Mapping[str, Sequence[str]]
) -> Truth:
    """From values shaped (time, *levels)."""
    cells = (dict(zip(levels, x, strict=True)) for x in itertools.product(*levels.values()))
    columns = zip(cells, grid.reshape(len(times), -1).T, strict=True)
    return {Cell.of(target, k): History(times[~np.isnan(x)], x[~np.isnan(x)]) for k, x in columns}


def by_cell(forecasts: pd.DataFrame, *more: str) -> Iterator[tuple[Cell, np.ndarray]]:
    """Each cell and the positions of its rows, apart for each value of some `more` columns."""
    columns = place_columns(forecasts)
    groups = forecasts.groupby([TARGET, *columns, *more], dropna=False, sort=False).indices
    for key, rows in groups.items():
        target, *rest = key if isinstance(key, tuple) else [key]
        labels = dict(zip(columns, rest, strict=False))
        yield Cell.of(target, labels), rows


def outcomes(forecasts: pd.DataFrame, truth: Truth) -> np.ndarray:
    """For each row, or NaN."""
    found, ends = np.full(len(forecasts), np.nan), days_in(forecasts[END])
    for cell, rows in by_cell(forecasts):
        if cell in truth:
            found[rows] = truth[cell].at(ends[rows])
    return found


def totals_in(truth: Truth) -> dict[Cell, list[str]]:
    """The cells that are the sum of those which differ from them in one column, and the columns."""
    families: dict[tuple[Cell, str], list[Cell]] = {}
    for cell in truth:
        for label in cell.labels:
            families.setdefault((Cell(cell.target, cell.labels - {label}), label[0]), []).append(
                cell
            )
    totals: dict[Cell, list[str]] = {}
    for (_, column), family in families.items():
        top = max(family, key=lambda cell: truth[cell].values.sum())
        times, values = (x[truth[top].values > 0] for x in truth[top])
        is_total = dict(top.labels)[column].lower() in _TOTAL_NAMES and len(family) > 1
        if len(family) > 2 and len(times) * (len(family) - 2) >= _LEAST_EVIDENCE:
            parts = np.nansum([truth[cell].at(times) for cell in family if cell != top], axis=0)
            is_total |= (np.abs(parts - values) <= _TOTAL_WITHIN * values).mean() >= _TOTAL_OFTEN
        if is_total:
            totals.setdefault(top, []).append(column)
    return totals


def finer_than(forecasts: pd.DataFrame, truth: Truth) -> tuple[float, float] | None:
    """The days between rows of the truth and between horizons, if the first are the fewer."""
    targets = forecasts.drop_duplicates([TARGET, REFERENCE, END])
    for cell, rows in by_cell(targets, REFERENCE) if HORIZON in targets else ():
        steps = np.ptp(pd.to_numeric(targets[HORIZON], errors="coerce").to_numpy()[rows])
        if steps > 0 and cell in truth and (gaps := np.diff(truth[cell].times)).size:
            spacing = np.ptp(days_in(targets[END])[rows]) / steps
            if gaps.min() < spacing - TOLERANCE:
                return gaps.min(), spacing
    return None


def _newest(table: TimedTable, columns: list[str]) -> TimedTable:
    """Of rows that differ only in their release, the last."""
    if not table.positions(AS_OF):
        return table
    groups = pd.DataFrame({name: table.text(name) for name in columns}).groupby(columns).ngroup()
    days = pd.Series(read_times(table, AS_OF)[0])
    return table.keep((days == days.groupby(groups).transform("max")).to_numpy())


def _value_column(
    table: TimedTable, settings: DataSettings, target: str, targets: int
) -> tuple[TimedTable, str]:
    if table.positions(own := settings.name_in_file(target)) or own != target:
        return table, own
    names = [settings.name_in_file(name) for name in _VALUE_COLUMNS]
    if not (found := [name for name in names if table.positions(name)]):
        problem = f"has no column named {target} or value. Its columns are {listing(table.header)}."
        raise InputError(table.name, f"{problem} Name the right one as data.columns.value.")
    if table.positions(TARGET):
        return table.keep(table.text(TARGET) == target), found[0]
    if targets > 1:
        raise InputError(table.name, "has one column for several targets. Choose one as target.")
    return table, found[0]


def _for_target(settings: DataSettings, target: str) -> DataSettings:
    """For all times, and with the target where the keys name the `value`."""
    keys: dict[str, object] = {"since": None, "until": None, "where": {}, "without": {}}
    lists = {"cumulative": settings.cumulative, "absent_as_zero": settings.absent_as_zero}
    own = {key: [target] * bool({target, "value"} & {*names}) for key, names in lists.items()}
    blank = {target: settings.blank.get(target, settings.blank.get("value", ()))}
    columns = {name: x for name, x in settings.columns.items() if name not in (target, "value")}
    return settings.model_copy(update={**keys, **own, "blank": blank, "columns": columns})


def _spelt_as(labels: Sequence[str], cells: np.ndarray) -> tuple[str, ...]:
    """The truth's own labels, but as the forecasts spell those that they have."""
    own = sorted(set(cells) - {""})
    found = zip(own, positions_among(labels, own), strict=True)
    return tuple(dict.fromkeys(text if at < 0 else labels[at] for text, at in found))


def read_truth(table: Table, forecasts: pd.DataFrame, settings: DataSettings) -> Truth:
    """For the targets of some forecasts, by whichever further columns those have."""
    if not time_columns(table, settings) and table.positions(END):
        settings = settings.model_copy(update={"time": END})
    # Places are chosen among the forecasts. All are read here, so that a total can be told.
    places = place_columns(forecasts)
    settings = settings.for_columns(lambda name: name not in places)
    table, truth = timed(table, settings).matching(settings), Truth()
    for target, rows in forecasts.groupby(TARGET):
        own, column = _value_column(table, settings, target, forecasts[TARGET].nunique())
        if not len(own):
            continue
        labels = {k: sorted(set(rows[k].dropna()) - {""}) for k in place_columns(rows)}
        names = {k: settings.name_in_file(k) for k, x in labels.items() if x}
        held = {
            k: labels[k] for k, x in names.items() if len(labels[k]) == 1 and not own.positions(x)
        }
        levels = {k: _spelt_as(labels[k], own.text(x)) for k, x in names.items() if k not in held}
        own = _newest(own, [table.time_column, *(names[k] for k in levels)])
        series = read_series(
            own, _for_target(settings, target), {target: Wanted(column, levels, "real")}
        )
        if series.dated != (rows[END].dtype.kind == "M"):
            raise InputError(
                table.name, "should have dates if the forecasts do, and otherwise days."
            )
        truth |= cells_of(target, series.times, series.values[target], levels | held)
    return truth
