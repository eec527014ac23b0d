"""Finding a model's observations and their time axis in a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from epiloom.data.clock import EPOCH, Moment, as_days
from epiloom.data.fields import MomentField, OneOrMore
from epiloom.data.tables import Table
from epiloom.errors import InputError, listing, require_known, unknown
from epiloom.settings import Section

TIME_COLUMNS = ("date", "day", "time")


class DataSettings(Section):
    """Which columns and rows of a table to use; `[data]` in a model file."""

    time: str | None = None
    columns: dict[str, str] = {}
    where: dict[str, OneOrMore] = {}
    since: MomentField | None = None
    until: MomentField | None = None


class Wanted(NamedTuple):
    """What one observation needs from a table."""

    column: str
    levels: dict[str, tuple[str, ...]]  # of each axis that it is reported by
    whole: bool


@dataclass(frozen=True)
class Series:
    """Observations on a sorted time axis, each shaped (time, *levels), NaN where missing."""

    times: np.ndarray  # days since 1970 if dated
    dated: bool
    values: dict[str, np.ndarray]
    account: str  # how the table was read


def _time_column(table: Table, settings: DataSettings) -> str:
    if settings.time:
        return settings.columns.get(settings.time, settings.time)
    renamed = [settings.columns[name] for name in TIME_COLUMNS if name in settings.columns]
    for column in renamed or [name for name in TIME_COLUMNS if name in table.frame]:
        return column
    raise InputError(
        table.name,
        f"has no column named date, day or time. Its columns are {listing(table.frame.columns)}. "
        'Name the right one in the model file: [data] time = "...".',
    )


def _read_times(table: Table, column: str) -> tuple[pd.Series, bool]:
    """A column as days, and whether it held dates."""
    text = table.text(column)
    table.refuse(column, text == "", "but every row needs a time.")
    if column != "date" and pd.to_numeric(text, errors="coerce").notna().any():
        times = table.numbers(column)
        table.refuse(column, times.isna(), "but every row needs a time.")
        return times, False
    # The date as written, whatever time of day or zone follows it.
    dates = pd.to_datetime(text.str.split("[T ]").str[0], format="%Y-%m-%d", errors="coerce")
    table.refuse(
        column,
        dates.isna(),
        "which is not a date of the form 2025-01-31. Write dates so, or give numbers of days "
        "in a column named day.",
    )
    return (dates - pd.Timestamp(EPOCH)).dt.days.astype(float), True


def _matching(table: Table, settings: DataSettings) -> Table:
    for name, allowed in settings.where.items():
        text = table.text(settings.columns.get(name, name))
        require_known(f"data.where.{name}", "value", allowed, text.unique())
        table = table.keep(text.isin(allowed))
    return table


def _bound(key: str, moment: Moment | None, dated: bool, default: float) -> float:
    days = default if moment is None else as_days(moment, dated)
    if days is None:
        raise InputError(
            f"data.{key}", f"should be a {'date' if dated else 'number'}, as the data's times are."
        )
    return days


def _repeated(table: Table, keys: pd.DataFrame, column: str) -> InputError:
    second = keys.duplicated().idxmax()
    first = (keys == keys.loc[second]).all(axis=1).idxmax()
    pair = table.frame.loc[[first, second]].astype("str").fillna("")
    differing = [name for name in pair.columns[pair.nunique() > 1] if name != column]
    advice = (
        f"They differ in {listing(differing)}: choose rows with [data] where, or list the axis "
        "under the observation's per."
        if differing
        else "Remove one."
    )
    problem = f"gives {column} for the same time as {table.row_word} {first}. {advice}"
    return InputError(table.place(second), problem)


def _on_grid(
    table: Table, rows: pd.Series, count: int, wanted: Wanted, columns: Mapping[str, str]
) -> np.ndarray:
    column = columns.get(wanted.column, wanted.column)
    values = table.numbers(column)
    table.refuse(
        column, values < 0, "but a count cannot be negative. Correct it or leave it blank."
    )
    if wanted.whole:
        table.refuse(column, values % 1 > 0, "but this noise needs whole counts.")
    table = table.keep(values.notna())
    keys = pd.DataFrame({0: rows[table.frame.index]})
    for axis, levels in wanted.levels.items():
        labels = table.text(columns.get(axis, axis))
        keys[axis] = pd.Index(levels).get_indexer(labels)
        if (keys[axis] < 0).any():
            row = keys[axis].idxmin()
            raise unknown(table.place(row), f"level of {axis}", labels[row], levels)
    if keys.duplicated().any():
        raise _repeated(table, keys, column)
    grid = np.full((count, *map(len, wanted.levels.values())), np.nan)
    grid[tuple(keys.to_numpy(int).T)] = values.dropna()
    return grid


def read_series(table: Table, settings: DataSettings, wanted: Mapping[str, Wanted]) -> Series:
    """The `wanted` observations, from the rows that `settings` keep."""
    total = len(table.frame)
    time_column = _time_column(table, settings)
    table = _matching(table, settings)
    times, dated = _read_times(table, time_column)
    inside = times.between(
        _bound("since", settings.since, dated, -np.inf),
        _bound("until", settings.until, dated, np.inf),
    )
    if not inside.any():
        raise InputError(
            table.name, "has no rows" + (" between data.since and data.until." if total else ".")
        )
    table = table.keep(inside)
    axis, rows = np.unique(times[inside], return_inverse=True)
    row_of = pd.Series(rows, table.frame.index)
    values = {
        name: _on_grid(table, row_of, len(axis), one, settings.columns)
        for name, one in wanted.items()
    }
    account = f"{len(rows)} of {total} rows of {table.name}, timed by the column {time_column}"
    return Series(axis, dated, values, account)
