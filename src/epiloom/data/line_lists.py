"""A table with a row for each person and a column of times for each event, as counts."""

from collections.abc import Mapping

import numpy as np

from epiloom.data.clock import TOLERANCE, Clock, Moment, as_days, off_grid, require_few_steps
from epiloom.data.dates import read_times, spelt_alike
from epiloom.data.grids import level_indices, require_few_counts
from epiloom.data.series import Series
from epiloom.data.settings import DataSettings
from epiloom.data.shapes import Wanted
from epiloom.data.tables import Table
from epiloom.errors import InputError, counted


def read_line_list(
    table: Table,
    settings: DataSettings,
    wanted: Mapping[str, Wanted],
    period: float,
    start: Moment | None,
) -> Series:
    """Counts by `period`, back from `until` to `since`, the start or else the first event."""
    if settings.until is None:
        raise InputError(
            "data.until",
            "is needed, since a line list does not show when its recording ended. Give the last "
            "time at which an event would have been listed.",
        )
    total, dated = len(table), not isinstance(settings.until, float)
    columns = {name: settings.name_in_file(one.column) for name, one in wanted.items()}
    table = spelt_alike(table, list(columns.values())).matching(settings)
    until, events = as_days("data.until", settings.until, dated), {}
    for name, column in columns.items():
        people = table.keep(~table.blanks(column))
        times, has_dates = read_times(people, column) if len(people) else (np.zeros(0), dated)
        as_days("data.until", settings.until, has_dates)
        events[name] = column, people, np.floor((until - times + TOLERANCE) / period)

    reaches = []  # how many periods there are room for
    if settings.since is not None:
        reaches.append((until - as_days("data.since", settings.since, dated)) / period + 1)
    if start is not None:
        reaches.append((until - as_days("start", start, dated)) / period)
        if settings.since is None and off_grid(np.array(reaches[-1]), 1):
            problem = f"is not a whole number of periods of {period:g} d after the start"
            raise InputError("data.until", f"{problem}, so the first would be lost. Change either.")
    earliest = max(ages.max(initial=-1) for _, _, ages in events.values()) + 1
    rows = int(min(reaches, default=earliest) + TOLERANCE)
    if not (reaches or earliest):
        raise InputError("start", f"is needed, since {table.name} lists no event by data.until.")
    if rows < 1:
        raise InputError("data.until", "leaves no period to count events in. Make it later.")
    require_few_steps(rows)

    values, kept = {}, 0
    for name, (column, people, ages) in events.items():
        if settings.since is None:
            opens = Clock.of_data(dated).name(until - rows * period)
            advice = "Start earlier, or leave such events to the initial state with [data] since."
            people.refuse(column, ages >= rows, f"but counting starts after {opens}. {advice}")
        inside, levels = (ages >= 0) & (ages < rows), wanted[name].levels
        require_few_counts(table, rows, wanted[name])
        people = people.keep(inside)
        cells = [level_indices(people, axis, wanted[name], settings) for axis in levels]
        values[name] = np.zeros((rows, *map(len, levels.values())))
        np.add.at(values[name], (rows - 1 - ages[inside].astype(int), *cells), 1)
        kept += len(people)
    listed = sum(len(people) for _, people, _ in events.values())
    account = (
        f"Read {len(table):,} of {total:,} rows of the line list {table.name}, and counted "
        f"{kept:,} of their {counted(listed, 'event')}, every {period:g} d.",
        *table.notes,
    )
    return Series(until - period * np.arange(rows)[::-1], dated, values, account)
