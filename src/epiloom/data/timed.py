"""Finding a table's time axis."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from epiloom.data.cells import as_text, folded, marks_of, names_a_total, names_all
from epiloom.data.dates import is_date, require_times, times_in
from epiloom.data.settings import DataSettings
from epiloom.data.tables import Table
from epiloom.errors import InputError, listing

TIME_COLUMNS = ("date", "day", "time")
UNDER_THE_DATES = "the value"  # the column that a header of dates is turned into
_LIKE_A_TIME = re.compile(r"\bdate\b|week\b|weekending")


@dataclass(frozen=True, kw_only=True)
class TimedTable(Table):
    """A table with a time for each row, or NaN where `time_column` holds none."""

    times: np.ndarray  # days since 1970 if dated
    dated: bool
    time_column: str
    time_meaning: str
    time_sources: Sequence[str]  # the file's own columns

    def keep(self, rows: Any) -> Self:
        return replace(super().keep(rows), times=self.times[rows])

    def require_times(self) -> None:
        require_times(self, self.time_column, self.times, self.time_meaning)


def _year_and_week(table: Table) -> list[str]:
    years, weeks = (
        [x for x in table.header if re.search(word, folded(x))] for word in (r"year\b", r"week\b")
    )
    if len(years) == len(weeks) == 1 and years != weeks:
        has_year = [bool(re.search(r"\d{4}", x)) for x in table.text(weeks[0])]
        return years + weeks if np.mean(has_year) < 0.5 else []
    return []


def _holds_dates(table: Table, column: str) -> bool:
    return len(table) > 0 and is_date(table.text(column)[len(table) // 2])


def time_columns(table: Table, settings: DataSettings) -> Sequence[str]:
    """Those that are stated, or else those with a usual name, if any has."""
    if settings.time:
        return list(map(settings.name_in_file, settings.time))
    if renamed := [settings.columns[name] for name in TIME_COLUMNS if name in settings.columns]:
        return renamed[:1]
    for names in (["date"], ["year", "month", "day"]):
        if all(map(table.positions, names)):
            return names
    alike = [name for name in table.header if _LIKE_A_TIME.search(folded(name))]
    plain = [name for name in ("day", "time") if table.positions(name)]
    if plain and not _holds_dates(table, plain[0]):
        # Beside dates or months, a day may be that of the month or the week.
        dated = [name for name in alike if _holds_dates(table, name)]
        if dated or table.positions("month"):
            return dated if len(dated) == 1 else []
    if plain:
        return plain[:1]
    if pair := _year_and_week(table):
        return pair
    return alike if len(alike) == 1 else []


def _turned(table: Table) -> Table:
    """With a row for each date of the header."""
    dates = np.array(list(map(is_date, table.header)), bool)
    if dates.sum() < 2:
        problem = f"does not show which column is the time, among {listing(table.header)}."
        advice = table.advice('time = "NAME"', "Name the right one date.")
        raise InputError(table.name, f"{problem} {advice}")
    header, each = np.array(table.header, object), dates.sum()
    columns = np.tile(header[dates], len(table)), table.cells[:, dates].ravel()
    return replace(
        table.noting("Its dates run across the header."),
        header=[*header[~dates], "date", UNDER_THE_DATES],
        cells=np.column_stack([np.repeat(table.cells[:, ~dates], each, axis=0), *columns]),
        row_names=np.repeat(table.row_names, each),
    )


def _with_one_column(table: Table, columns: Sequence[str]) -> tuple[Table, str]:
    if len(columns) == 1:
        return table, columns[0]
    name, parts = " and ".join(columns), zip(*map(table.text, columns), strict=True)
    cells = np.column_stack([table.cells, np.array(list(map("-".join, parts)), object)])
    return replace(table, header=[*table.header, name], cells=cells), name


def _is_remark(time: str, cells: Sequence[Any]) -> bool:
    """Whether a row without a time is one of units, a footnote, another header or a total."""
    if not any(marks_of(cell) for cell in cells if as_text(cell) != time):
        return True
    if re.search(r"\d", time):
        return names_a_total(time)
    return names_all(time) or any(names_a_total(as_text(x)) for x in cells)


def _require_one_table(table: Table, column: str) -> None:
    """A header may come again, as at the top of a page, but not with other names."""
    for row in np.flatnonzero(table.among(column, [column]) == 0):
        if [folded(as_text(x)) for x in table.cells[row]] != list(map(folded, table.header)):
            problem = "begins another table. Move that to a file or a sheet of its own."
            raise InputError(table.place(int(row)), problem)


def timed(table: Table, settings: DataSettings) -> TimedTable:
    """With its times read, from all its rows, since a few may not show their spelling."""
    if isinstance(table, TimedTable):
        return table
    if not len(table):
        raise InputError(table.name, "has no rows.")
    if len(table.header) == 1 and table.separator:
        advice = table.advice('separator = " ", or another,', "Put commas between its cells.")
        raise InputError(table.name, f"has the one column {table.header[0]!r:.80}. {advice}")
    if not (columns := time_columns(table, settings)):
        table, columns = _turned(table), ["date"]
    table, column = _with_one_column(table, columns)
    times, dated, meaning = times_in(table, column)
    about = {"time_column": column, "time_meaning": meaning, "time_sources": columns}
    table = TimedTable(**vars(table), times=times, dated=dated, **about)  # type: ignore[arg-type]
    if (remarks := np.isnan(times) & ~np.isnan(times).all()).any():
        _require_one_table(table, column)
    remarks[remarks] = list(map(_is_remark, table.text(column)[remarks], table.cells[remarks]))
    return table.leave_out(remarks, "units, notes or totals, with no time")
