"""A model's observations on one time axis, from one table or several."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from epiloom.data.clock import as_moments
from epiloom.data.grids import Grid, has_values, on_grid, with_rows
from epiloom.data.settings import DataSettings
from epiloom.data.shapes import Part, Wanted, parts_of
from epiloom.data.sources import Source, read_table
from epiloom.data.tables import Table
from epiloom.data.timed import TIME_COLUMNS, TimedTable, timed
from epiloom.data.totals import as_counts, every_time, with_zeros
from epiloom.errors import InputError, listing


@dataclass(frozen=True)
class Series:
    """Observations on a sorted time axis, each shaped (time, *levels), NaN where missing."""

    times: np.ndarray  # days since 1970 if dated
    dated: bool
    values: dict[str, np.ndarray]
    account: Sequence[str]  # how the table was read and what was left out, in sentences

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


def read_data(source: Source, settings: DataSettings, wanted: Mapping[str, Wanted]) -> Table:
    """A table whose header, and sheet, are known by the columns that are `wanted`."""
    names = [*TIME_COLUMNS, *settings.time, *settings.where, *settings.without]
    for one in wanted.values():
        names += [one.column, *one.levels, *(x for own in one.levels.values() for x in own[:9])]
    return read_table(source, settings, "data", [*map(settings.name_in_file, names)])


def _times(
    whole: TimedTable, kept: TimedTable, settings: DataSettings, wanted: Mapping[str, Wanted]
) -> np.ndarray:
    """Where zeros are absent, even rows that are not kept show which times were reported."""
    reported = np.unique(whole.times[~np.isnan(whole.times)])
    filled = (every_time(x, reported, wanted[x]) for x in wanted if x in settings.absent_as_zero)
    return np.unique(np.concatenate([kept.times, *filled]))


def _observation(
    parts: list[Part],
    listed: list[Part] | None,
    times: np.ndarray,
    name: str,
    wanted: Wanted,
    settings: DataSettings,
) -> Grid:
    """At those `times` that the settings cover. A running total needs the earlier ones too.

    Where zeros are absent, `listed` also has the rows that `without` leaves out, which are blank.
    """
    dated, as_totals = parts[0].table.dated, name in settings.cumulative
    inside = settings.covers(times, dated)
    used = times <= times[inside][-1] if as_totals else inside
    times, inside = times[used], inside[used]
    grid = on_grid(parts, times, name, wanted, settings)
    if listed:
        held = with_rows(listed, times, wanted, settings)
        grid = with_zeros(name, grid, held, times, wanted, as_totals)
    if as_totals:
        grid = as_counts(name, grid, times, inside, wanted, dated)
    return grid._replace(values=grid.values[inside])


def _columns(
    table: TimedTable, parts: Mapping[str, list[Part]], axes: list[str], settings: DataSettings
) -> Iterator[str]:
    """Notes of which were read."""
    used = [table.time_column, *table.time_sources]
    used += map(settings.name_in_file, [*axes, *settings.where, *settings.without])
    for name, own in parts.items():
        used += [*own[0].chosen_by, *(columns := [part.column for part in own])]
        if own[0].chosen_by or own[0].named:
            rows = "".join(f", in the rows where {x} names it" for x in own[0].chosen_by)
            yield f"Took {name} from {listing(columns)}{rows}."
    read = {position for name in used for position in table.positions(name)}
    if unread := [name for index, name in enumerate(table.header) if name and index not in read]:
        yield f"Did not use the columns {listing(unread)}."


def _read_one(table: Table, settings: DataSettings, wanted: Mapping[str, Wanted]) -> Series:
    whole = timed(table, settings)
    kept = whole.matching(settings)
    kept.require_times()
    times = _times(whole, kept, settings, wanted)
    if not (inside := settings.covers(times, kept.dated)).any():
        rules = "that without, since and until leave" if len(whole) else "with a time"
        raise InputError(table.name, f"has no rows {rules}.")
    parts = {name: parts_of(kept, one, settings, len(wanted) == 1) for name, one in wanted.items()}
    grids = {}
    for name, one in wanted.items():
        listed = None
        if name in settings.absent_as_zero:
            rows = whole.matching(settings.model_copy(update={"without": {}}))
            listed = parts_of(rows, one, settings, len(wanted) == 1)
        grids[name] = _observation(parts[name], listed, times, name, one, settings)

    used = kept.leave_out(~settings.covers(kept.times, kept.dated), "outside since and until")
    notes = [note for grid in grids.values() for note in grid.notes]
    account = (
        f"Read {len(set(used.row_names)):,} of {len(table):,} rows of {table.name}. "
        f"The column {used.time_column} holds {used.time_meaning}.",
        *dict.fromkeys([*used.notes, *notes]),
        *_columns(kept, parts, [axis for x in wanted.values() for axis in x.levels], settings),
    )
    return Series(times[inside], kept.dated, {k: x.values for k, x in grids.items()}, account)


def _beside(main: Series, name: str, settings: DataSettings, wanted: Wanted) -> Series:
    """With an observation from a file of its own, over the same span of time."""
    own = settings.model_copy(update={"sheet": None, "since": None, "until": None})
    table = timed(read_data(settings.files[name], own, {name: wanted}), own)
    if table.dated != main.dated:
        raise InputError(table.name, "should have dates if the data do, and otherwise days.")
    if not ((table.times >= main.times[0]) & (table.times <= main.times[-1])).any():
        nothing = np.full((len(main.times), *map(len, wanted.levels.values())), np.nan)
        account = (*main.account, f"No row of {table.name} lies among those.")
        return replace(main, values=main.values | {name: nothing}, account=account)
    since, until = as_moments(main.times[[0, -1]], main.dated)
    own = own.model_copy(update={"since": since, "until": until})
    own = own.for_columns(lambda column: table.positions(own.name_in_file(column)))
    other = _read_one(table, own, {name: wanted})
    main, other = main.on(other.times), other.on(main.times)
    return replace(main, values=main.values | other.values, account=(*main.account, *other.account))


def read_series(table: Table, settings: DataSettings, wanted: Mapping[str, Wanted]) -> Series:
    """The `wanted` observations, from the rows that `settings` keep."""
    series = _read_one(
        table, settings, {k: x for k, x in wanted.items() if k not in settings.files}
    )
    for name in (name for name in wanted if name in settings.files):
        series = _beside(series, name, settings, wanted[name])
    return replace(series, values={name: series.values[name] for name in wanted})
