"""How to read a table: `[data]` in a model file."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from epiloom.data.clock import as_days
from epiloom.data.fields import MomentField, OneOrMore, PathField
from epiloom.settings import Section

TimeFormat = Literal[
    "day_first",
    "month_first",
    "year_first",
    "iso_weeks",
    "mmwr_weeks",
    "months",
    "excel",
    "days",
    "weeks",
    "years",
]


class TableSettings(Section):
    """What a file leaves open, and which of its rows to use.

    Attributes:
        sheet: The sheet of a workbook, or the frame of an R file.
        separator: The character between cells.
        decimal: The decimal mark. The other one then stands between thousands.
        time_format: How times are written, where the cells do not show it.
        where: The value, or list of values, that a column must have.
        without: The value, or list of values, that it must not have.
    """

    sheet: str | None = None
    separator: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    decimal: Literal[".", ","] | None = None
    time_format: TimeFormat | None = None
    where: dict[str, OneOrMore] = {}
    without: dict[str, OneOrMore] = {}

    def name_in_file(self, name: str) -> str:
        return name

    def for_columns(self, kept: Callable[[str], object]) -> Self:
        """With `where` and `without` for only some columns."""
        rules = {"where": self.where, "without": self.without}
        own = {key: {k: x for k, x in rule.items() if kept(k)} for key, rule in rules.items()}
        return self.model_copy(update=own)


class DataSettings(TableSettings):
    """Which columns and rows of the data to use, and what they mean.

    Attributes:
        time: The time column, or those of the year and the week, if the names are unusual.
        columns: The file's name for each of the model's columns.
        files: For an observation, a file of its own.
        blank: For an observation, the values that mean "not observed".
        since: The first time to use.
        until: The last time to use.
        cumulative: The observations that are given as running totals.
        absent_as_zero: The observations for which an absent row is a count of 0.
        negative: Whether a negative count is refused, or taken as not observed.
        duplicates: Whether rows of one time and level are refused, dropped if equal, or added up.
        line_list: Whether each row is a person, with a column of times for each observation.
    """

    time: OneOrMore = ()
    columns: dict[str, str] = {}
    files: dict[str, PathField] = {}
    blank: dict[str, OneOrMore] = {}
    since: MomentField | None = None
    until: MomentField | None = None
    cumulative: OneOrMore = ()
    absent_as_zero: OneOrMore = ()
    negative: Literal["refuse", "blank"] = "refuse"
    duplicates: Literal["refuse", "drop", "sum"] = "refuse"
    line_list: bool = False

    def name_in_file(self, name: str) -> str:
        return self.columns.get(name, name)

    def covers(self, times: np.ndarray, dated: bool) -> np.ndarray:
        """Which times lie from `since` to `until`."""
        low = -np.inf if self.since is None else as_days("data.since", self.since, dated)
        high = np.inf if self.until is None else as_days("data.until", self.until, dated)
        return (times >= low) & (times <= high)
