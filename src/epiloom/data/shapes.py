"""Finding an observation's values in a table that is long or wide."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from epiloom.data.cells import positions_among
from epiloom.data.clock import Moment
from epiloom.data.settings import DataSettings
from epiloom.data.timed import UNDER_THE_DATES, TimedTable
from epiloom.errors import InputError, listing

VALUE_COLUMNS = ("value", "observation", "count", "n")


class Wanted(NamedTuple):
    """What one observation needs from a table."""

    column: str
    levels: dict[str, tuple[str, ...]]  # of each axis that it is reported by
    kind: str  # "count", "amount" (not negative), "positive" or "real"
    period: float | Literal["since_previous"] | None = None
    start: Moment | None = None  # the model's


class Part(NamedTuple):
    """Some rows, the `column` with their values, and the levels that its name stands for."""

    table: TimedTable
    column: str
    named: Mapping[str, int] = {}
    chosen_by: tuple[str, ...] = ()  # the column that names the observation, if one does

    def keep(self, rows: np.ndarray) -> "Part":
        return self._replace(table=self.table.keep(rows))


def _rows_that_name(table: TimedTable, column: str) -> tuple[TimedTable, tuple[str, ...]]:
    """In a table with a row for each variable, those of this one."""
    for name in (x for x in table.header if table.header.count(x) == 1):
        if (rows := table.among(name, [column]) == 0).any():
            return table.keep(rows), (name,)
    return table, ()


def _spread(
    table: TimedTable, levels: Mapping[str, tuple[str, ...]], column: str, bare: bool
) -> Iterator[tuple[dict[str, int], str, int]]:
    """For each cell of some axes: its levels, its name, and the position of its column or -1."""
    cells = list(itertools.product(*(range(len(own)) for own in levels.values())))
    names = [[own[i] for own, i in zip(levels.values(), x, strict=True)] for x in cells]
    patterns = ["{c} {x}", "{x} {c}", "{c}.{x}", *["{x}"] * bare]
    found = [
        positions_among(
            table.header, (pattern.format(c=column, x=" ".join(x[::step])) for x in names)
        )
        for pattern, step in itertools.product(patterns, (1, -1))
    ]
    best = max(found, key=lambda positions: np.not_equal(positions, -1).sum())
    for cell, name, position in zip(cells, names, best, strict=True):
        yield dict(zip(levels, cell, strict=True)), " ".join(name), position


def parts_of(table: TimedTable, wanted: Wanted, settings: DataSettings, alone: bool) -> list[Part]:
    """Unless it is the table's only observation, a column or a cell must name it."""
    column, chosen_by = settings.name_in_file(wanted.column), tuple[str, ...]()
    if not table.positions(column):
        table, chosen_by = _rows_that_name(table, column)
    lacking = {
        axis: tuple(map(settings.name_in_file, levels))
        for axis, levels in wanted.levels.items()
        if not table.positions(settings.name_in_file(axis))
    }
    spread = list(_spread(table, lacking, column, alone or bool(chosen_by))) if lacking else []
    if any(position >= 0 for _, _, position in spread):
        if absent := [name for _, name, position in spread if position < 0]:
            problem = f"has a column for some levels of {column}, but none for {listing(absent)}."
            raise InputError(table.name, f"{problem} Add those, or name them under [data] columns.")
        return [Part(table, table.header[at], named, chosen_by) for named, _, at in spread]
    if chosen_by or (alone and not table.positions(column)):
        names = [UNDER_THE_DATES, *map(settings.name_in_file, VALUE_COLUMNS if chosen_by else ())]
        column = next(filter(table.positions, names), column)
    return [Part(table, column, {}, chosen_by)]
