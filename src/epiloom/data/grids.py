"""One observation's values, from the cells of a table onto a grid of times and levels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from epiloom.data.cells import as_number
from epiloom.data.settings import DataSettings
from epiloom.data.shapes import Part, Wanted
from epiloom.data.tables import Table
from epiloom.errors import InputError, counted, listing

MOST_COUNTS = 100_000_000
_LEAVE_OUT = "To leave such rows out, use [data] without."


class Grid(NamedTuple):
    values: np.ndarray  # (time, *levels), NaN where missing
    held: np.ndarray  # whether the table has a row for each
    notes: list[str]


def require_few_counts(table: Table, times: int, wanted: Wanted) -> None:
    if times * math.prod(map(len, wanted.levels.values())) > MOST_COUNTS:
        problem = f"would give over {MOST_COUNTS:,} counts."
        raise InputError(table.name, f"{problem} Use a longer period, or fewer times or levels.")


def level_indices(table: Table, axis: str, wanted: Wanted, settings: DataSettings) -> np.ndarray:
    column, levels = settings.name_in_file(axis), wanted.levels[axis]
    return table.indices(column, levels, f"level of {axis}", _LEAVE_OUT * bool(table.section))


def _values(part: Part, name: str, wanted: Wanted, settings: DataSettings) -> Grid:
    """Of each row."""
    table, column, notes = part.table, part.column, []
    blanks = settings.blank.get(name, ())
    values, stated = np.full(len(table), np.nan), table.among(column, blanks) < 0
    advice = f'If that means "not observed", list it as blank.{name} under [data].'
    values[stated] = table.keep(stated).numbers(column, *[advice] * bool(table.section))
    values[np.isin(values, [as_number(text, ".") for text in blanks])] = np.nan
    if table.decimal_mark(column) == ",":
        notes.append("Its numbers have a decimal comma.")
    if wanted.kind != "real" and settings.negative == "blank" and (values < 0).any():
        notes.append(f"Left out {counted(int((values < 0).sum()), 'negative value')} of {column}.")
        values[values < 0] = np.nan
    if wanted.kind != "real":
        advice = 'Correct it, or give negative = "blank" under [data].'
        table.refuse(column, values < 0, f"but a count cannot be negative. {advice}")
    if wanted.kind == "positive":
        table.refuse(column, values == 0, "but this noise needs positive values. Use another.")
    if wanted.kind == "count":
        advice = 'If a point stands between thousands, give decimal = "," under [data].'
        table.refuse(column, values % 1 > 0, f"but this noise needs whole counts. {advice}")
    return Grid(values, np.ones(len(table), bool), notes)


def _repeated(table: Table, slots: np.ndarray, second: int, column: str) -> InputError:
    first = int((slots == slots[second]).argmax())
    pairs = zip(table.header, table.cells[first], table.cells[second], strict=True)
    differing = [name for name, one, other in pairs if str(one) != str(other)]
    if others := [name for name in differing if name != table.header[table.position(column)]]:
        advice = (
            f"They differ in {listing(others)}: choose rows with [data] where, list the axis "
            'under the observation\'s per, or add them up with [data] duplicates = "sum".'
        )
    elif differing:
        advice = 'Remove one, or add them up with [data] duplicates = "sum".'
    else:
        advice = 'They are the same: [data] duplicates = "drop" keeps one, and "sum" adds them up.'
    if releases := [name for name in differing if name.lower() in ("as_of", "issue", "version")]:
        advice += f" A backtest takes releases whole, if backtest.release names {releases[0]}."
    problem = f"gives {column} for the same time as {table.row_word} {table.row_names[first]}."
    return InputError(table.place(second), f"{problem} {advice}")


def _sums(part: Part, slots: np.ndarray, values: np.ndarray) -> pd.Series:
    """A sum with a blank in it is not known."""
    groups = pd.Series(values).groupby(slots)
    sums = groups.sum(skipna=False)
    ratios = (sums / groups.max())[sums >= 20]
    if len(ratios) > 2 and ratios.isin([2, 4, 8]).mean() > 0.9:
        problem = f"seems to give {part.column} twice, or a total beside its parts."
        raise InputError(part.table.name, f"{problem} Their sum would be too high. {_LEAVE_OUT}")
    return sums


def _singles(part: Part, slots: np.ndarray, values: np.ndarray, drop: bool) -> pd.Series:
    """A blank gives way to a value."""
    rows = pd.DataFrame({"slot": slots, "value": values}).dropna()
    rows = rows.drop_duplicates() if drop else rows
    if (again := rows["slot"].duplicated().to_numpy()).any():
        table = part.table.keep(rows.index.to_numpy())
        raise _repeated(table, rows["slot"].to_numpy(), int(again.argmax()), part.column)
    return rows.set_index("slot")["value"]


def on_grid(
    parts: Sequence[Part], times: np.ndarray, name: str, wanted: Wanted, settings: DataSettings
) -> Grid:
    """`times` are sorted, and have those of all the rows."""
    require_few_counts(parts[0].table, len(times), wanted)
    shape = (len(times), *map(len, wanted.levels.values()))
    grid = Grid(np.full(shape, np.nan), np.zeros(shape, bool), [])
    for part in parts:
        values, known, notes = _values(part, name, wanted, settings)
        axes = [axis for axis in wanted.levels if axis not in part.named]
        for axis in axes:  # a blank needs no level, since it may be another observation's row
            column, levels = settings.name_in_file(axis), wanted.levels[axis]
            known &= ~np.isnan(values) | (part.table.among(column, levels) >= 0)
        part, values = part._replace(table=part.table.keep(known)), values[known]
        cells = {x: level_indices(part.table, x, wanted, settings) for x in axes} | {**part.named}
        rows = np.searchsorted(times, part.table.times)
        slots = np.ravel_multi_index([rows, *(cells[axis] for axis in wanted.levels)], shape)
        grid.held.flat[slots] = True
        if repeats := len(slots) - len(np.unique(slots)):
            if settings.duplicates == "sum":
                found = _sums(part, slots, values)
                notes.append(f"Added up {len(slots):,} values of {part.column} to {len(found):,}.")
            else:
                found = _singles(part, slots, values, settings.duplicates == "drop")
                notes.append(f"Left out {counted(repeats, 'repeat')} of {part.column}.")
            slots, values = found.index.to_numpy(), found.to_numpy()
        grid.values.flat[slots] = values
        grid.notes.extend(notes)
    return grid
