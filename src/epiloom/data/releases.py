"""A table that holds several releases of the data, and the rounds that each was used in."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from epiloom.data.clock import Clock
from epiloom.data.dates import read_times, spelt_alike
from epiloom.data.sources import Source, is_frame, read_table
from epiloom.data.tables import Table
from epiloom.errors import InputError, unknown

AS_OF, _REFERENCE = "as_of", "reference_date"
Rounds: TypeAlias = Source | Iterable[Any]


class Round(NamedTuple):
    """Its times are in days, since 1970 where there are dates."""

    reference: float
    as_of: float | None = None


def read_rounds(source: Rounds, dated: bool) -> list[Round]:
    """From a table of `reference_date` and perhaps `as_of`, or from a list of the first."""
    if not (isinstance(source, str | os.PathLike | Table) or is_frame(source)):
        given: Any = source
        source = pd.DataFrame({_REFERENCE: list(given) if np.iterable(given) else [given]})
    table = read_table(source, names=[_REFERENCE, AS_OF])
    table = replace(table, name="rounds") if is_frame(source) else table
    if not len(table):
        raise InputError(table.name, "lists no round.")
    names, columns = [_REFERENCE] + [AS_OF] * bool(table.positions(AS_OF)), []
    table = spelt_alike(table, names)
    for column in names:
        times, has_dates = read_times(table, column)
        table.refuse(column, np.array([has_dates != dated]), "which is unlike the data's times.")
        columns.append(times.tolist())
    table.refuse(_REFERENCE, pd.Index(columns[0]).duplicated(), "as in an earlier row. Keep one.")
    return sorted(map(Round, *columns))


class Releases:
    """Each holds the whole series as it stood on the day in its `column`."""

    def __init__(self, table: Table, column: str) -> None:
        self._table, (self._days, dated) = table, read_times(table, column)
        self._name = Clock.of_data(dated).name
        self.days, self._sizes = np.unique(self._days, return_counts=True)

    def day_for(self, one: Round) -> float:
        """The round's own release, or else the last that came by its reference date."""
        if one.as_of is not None and one.as_of not in self.days:
            days = map(self._name, self.days)
            raise unknown(self._table.name, "release", self._name(one.as_of), days)
        if one.as_of is None and one.reference < self.days[0]:
            raise InputError(self._table.name, f"has no release by {self._name(one.reference)}.")
        return self.days[self.days <= one.reference][-1] if one.as_of is None else one.as_of

    def rows(self, day: float) -> Table:
        return self._table.keep(self._days == day)

    def of(self, day: float) -> Table:
        index = np.searchsorted(self.days, day)
        if 2 * self._sizes[index] < self._sizes[:index].max(initial=0):
            raise InputError(
                self._table.name,
                f"the release of {self._name(day)} has under half the rows of an earlier one. "
                "Each must hold the whole series, and not only what changed.",
            )
        return self.rows(day)
