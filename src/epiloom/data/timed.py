"""Finding a table's time axis."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from epiloom.data.cells import as_text, folded, marks_of
from epiloom.data.dates import is_date, require_times, times_in
from epiloom.data.settings import DataSettings
from epiloom.data.tables import Table
from epiloom.errors import InputError, listing

TIME_COLUMNS = ("date", "day", "time")
UNDER_THE_DATES = "the value"  # the column that a header of dates is turned into
_LIKE_A_TIME = re.compile(r"\bdate\b|week\b|weekending")
_TOTAL = re.compile(r"\b(totale?s?|sum|summe|gesamt|overall|all)\b")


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
        return years + weeks * bool(np.median(list(map(len, table.text(weeks[0])))) < 6)
    return []


def time_columns(table: Table, settings: DataSettings) -> Sequence[str]:
    """Those that are stated, or else those with a usual name, if any has."""
    if settings.time:
        return list(map(settings.name_in_file, settings.time))
    if renamed := [settings.columns[name] for name in TIME_COLUMNS if name in settings.columns]:
        return renamed[:1]
    for names in (["date"], ["year", "month", "day"], ["day"], ["time"]):
        if all(map(table.positions, names)):
            return names
    if len(pair := _year_and_week(table)) == 2:
        return pair
    alike = [name for name in table.header if _LIKE_A_TIME.search(folded(name))]
    return alike if len(alike) == 1 else []


def _turned(table: Table) -> Table:
    """With a row for each date of the header."""
    dates = np.array(list(map(is_date, table.header)), bool)
    if dates.sum() < 2:
        problem = f"has no column named date, day or time. Its columns are {listing(table.header)}."
        advice = table.advice('time = "NAME"', "Rename the right one.")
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
    return not re.search(r"\d", time) and any(_TOTAL.search(folded(as_text(x))) for x in cells)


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
    remarks = np.isnan(times) & ~np.isnan(times).all()
    remarks[remarks] = list(map(_is_remark, table.text(column)[remarks], table.cells[remarks]))
    return table.leave_out(remarks, "units, notes or totals, with no time")
