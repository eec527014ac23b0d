"""Finding a model's observations and their time axis in a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from epiloom.data.clock import as_days
from epiloom.data.fields import MomentField, OneOrMore, PathField
from epiloom.data.tables import Table, read_table
from epiloom.errors import InputError, listing, require_known
from epiloom.settings import Section

TIME_COLUMNS = ("date", "day", "time")


class DataSettings(Section):
    """Which columns and rows of a table to use; `[data]` in a model file."""

    time: str | None = None
    columns: dict[str, str] = {}
    where: dict[str, OneOrMore] = {}
    without: dict[str, OneOrMore] = {}
    files: dict[str, PathField] = {}
    blank: dict[str, float] = {}
    since: MomentField | None = None
    until: MomentField | None = None
    line_list: bool = False

    def for_columns(self, kept: Callable[[str], object]) -> "DataSettings":
        """With `where` and `without` for only some columns."""
        rules = {"where": self.where, "without": self.without}
        own = {key: {k: x for k, x in rule.items() if kept(k)} for key, rule in rules.items()}
        return self.model_copy(update=own)

    def covers(self, times: np.ndarray, dated: bool) -> np.ndarray:
        """Which times lie from `since` to `until`."""
        low = -np.inf if self.since is None else as_days("data.since", self.since, dated)
        high = np.inf if self.until is None else as_days("data.until", self.until, dated)
        return (times >= low) & (times <= high)


class Wanted(NamedTuple):
    """What one observation needs from a table."""

    column: str
    levels: dict[str, tuple[str, ...]]  # of each axis that it is reported by
    kind: str  # "count", "amount" (not negative), "positive" or "real"
    blank: float | None = None  # a value that means that there is none


def has_values(values: np.ndarray) -> np.ndarray:
    """For each row, whether any level was observed."""
    return ~np.isnan(values).reshape(len(values), -1).all(axis=1)


@dataclass(frozen=True)
class Series:
    """Observations on a sorted time axis, each shaped (time, *levels), NaN where missing."""

    times: np.ndarray  # days since 1970 if dated
    dated: bool
    values: dict[str, np.ndarray]
    account: str  # how the table was read

    @property
    def given(self) -> dict[str, np.ndarray]:
        """The times at which each observation has any value."""
        return {name: has_values(values) for name, values in self.values.items()}

    def on(self, times: np.ndarray) -> "Series":
        """With blank rows at any further times."""
        times = np.union1d(self.times, times)
        values = {
            name: np.full((len(times), *x.shape[1:]), np.nan) for name, x in self.values.items()
        }
        for name, grid in values.items():
            grid[np.searchsorted(times, self.times)] = self.values[name]
        return replace(self, times=times, values=values)


def time_column_of(table: Table, settings: DataSettings) -> str:
    if settings.time:
        return settings.columns.get(settings.time, settings.time)
    renamed = [settings.columns[name] for name in TIME_COLUMNS if name in settings.columns]
    for column in renamed or [name for name in TIME_COLUMNS if table.positions(name)]:
        return column
    raise InputError(
        table.name,
        f"has no column named date, day or time. Its columns are {listing(table.header)}. "
        'Name the right one in the model file: [data] time = "...".',
    )


def read_times(table: Table, column: str) -> tuple[np.ndarray, bool]:
    """A column as days, and whether it held dates."""
    codes, text = pd.factorize(table.text(column))
    table.refuse(column, (text == "")[codes], "but every row needs a time.")
    if column.lower() != "date" and pd.notna(pd.to_numeric(text, errors="coerce")).any():
        times = table.numbers(column)
        table.refuse(column, np.isnan(times), "but every row needs a time.")
        if pd.to_datetime(text, format="%Y%m%d", errors="coerce").notna().all():
            table.refuse(column, times > 1e7, "which looks like a date. Write it as 2025-01-31.")
        return times, False
    # The date as written, whatever time of day or zone follows it.
    days = [cell.replace("T", " ").partition(" ")[0] for cell in text]
    dates = pd.to_datetime(days, format="%Y-%m-%d", errors="coerce")[codes]
    table.refuse(
        column,
        dates.isna(),
        "which is not a date of the form 2025-01-31. Write dates so, or give numbers of days "
        "in a column named day.",
    )
    return dates.to_numpy("datetime64[D]").astype(float), True


def matching(table: Table, settings: DataSettings) -> Table:
    """The rows that `where` keeps and `without` does not leave out."""
    for name, unwanted in settings.without.items():
        table = table.keep(~np.isin(table.text(settings.columns.get(name, name)), unwanted))
    for name, allowed in settings.where.items():
        text = table.text(settings.columns.get(name, name))
        require_known(f"data.where.{name}", "value", allowed, text)
        table = table.keep(np.isin(text, allowed))
    return table


def _repeated(table: Table, slots: np.ndarray, column: str) -> InputError:
    second = int(pd.Index(slots).duplicated().argmax())
    first = int((slots == slots[second]).argmax())
    pairs = zip(table.header, table.cells[first], table.cells[second], strict=True)
    differing = [name for name, one, other in pairs if str(one) != str(other) and name != column]
    advice = (
        f"They differ in {listing(differing)}: choose rows with [data] where, or list the axis "
        "under the observation's per."
        if differing
        else "Remove one."
    )
    if releases := [name for name in differing if name.lower() in ("as_of", "issue", "version")]:
        advice += f" A backtest takes releases whole, if backtest.release names {releases[0]}."
    problem = f"gives {column} for the same time as {table.row_word} {table.row_names[first]}."
    return InputError(table.place(second), f"{problem} {advice}")


def _on_grid(
    table: Table, rows: np.ndarray, wanted: Wanted, columns: Mapping[str, str]
) -> np.ndarray:
    """One observation's values by time and level, given each table row's place in time."""
    column = columns.get(wanted.column, wanted.column)
    values = table.numbers(column)
    values[values == wanted.blank] = np.nan
    if wanted.kind == "positive":
        table.refuse(column, values <= 0, "but this noise needs positive values. Use another.")
    if wanted.kind != "real":
        table.refuse(column, values < 0, "but a count cannot be negative. Correct it, or blank it.")
    if wanted.kind == "count":
        table.refuse(column, values > np.floor(values), "but this noise needs whole counts.")
    given = ~np.isnan(values)
    table, indices = table.keep(given), [rows[given]]
    for axis, levels in wanted.levels.items():
        indices.append(table.indices(columns.get(axis, axis), levels, f"level of {axis}"))
    grid = np.full((rows.max() + 1, *map(len, wanted.levels.values())), np.nan)
    slots = np.ravel_multi_index(indices, grid.shape)
    if np.unique(slots).size < slots.size:
        raise _repeated(table, slots, column)
    grid.flat[slots] = values[given]
    return grid


def _read_one(table: Table, settings: DataSettings, wanted: Mapping[str, Wanted]) -> Series:
    total, time_column = len(table), time_column_of(table, settings)
    if not total:
        raise InputError(table.name, "has no rows.")
    table = matching(table, settings)
    times, dated = read_times(table, time_column)
    if not (inside := settings.covers(times, dated)).any():
        raise InputError(table.name, "has no rows between data.since and data.until.")
    table = table.keep(inside)
    axis, rows = np.unique(times[inside], return_inverse=True)
    values = {name: _on_grid(table, rows, one, settings.columns) for name, one in wanted.items()}
    account = f"{len(rows)} of {total} rows of {table.name}, timed by the column {time_column}"
    return Series(axis, dated, values, account)


def _beside(main: Series, name: str, settings: DataSettings, wanted: Wanted) -> Series:
    """With an observation from a file of its own, over the same span of time."""
    table = read_table(settings.files[name])
    columns, settings = settings.columns, settings.model_copy(update={"since": None, "until": None})
    settings = settings.for_columns(lambda name: table.positions(columns.get(name, name)))
    times, dated = read_times(table, time_column_of(table, settings))
    if dated != main.dated:
        raise InputError(table.name, "should have dates if the data do, and otherwise days.")
    if not (inside := (times >= main.times[0]) & (times <= main.times[-1])).any():
        nothing = np.full((len(main.times), *map(len, wanted.levels.values())), np.nan)
        account = f"{main.account}; no row of {table.name} lies among those"
        return replace(main, values=main.values | {name: nothing}, account=account)
    other = _read_one(table.keep(inside), settings, {name: wanted})
    main, other = main.on(other.times), other.on(main.times)
    account = f"{main.account}; and over that span, {other.account}"
    return replace(main, values=main.values | other.values, account=account)


def read_series(table: Table, settings: DataSettings, wanted: Mapping[str, Wanted]) -> Series:
    """The `wanted` observations, from the rows that `settings` keep."""
    series = _read_one(
        table, settings, {k: x for k, x in wanted.items() if k not in settings.files}
    )
    for name in (name for name in wanted if name in settings.files):
        series = _beside(series, name, settings, wanted[name])
    return replace(series, values={name: series.values[name] for name in wanted})
