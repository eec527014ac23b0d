"""One observation's values, from the cells of a table onto a grid of times and levels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from epiloom.data import repeats
from epiloom.data.cells import as_number
from epiloom.data.settings import DataSettings
from epiloom.data.shapes import Part, Wanted
from epiloom.data.tables import Table
from epiloom.errors import InputError, counted

MOST_COUNTS = 100_000_000
_LEAVE_OUT = "To leave such rows out, use [data] without."


class Grid(NamedTuple):
    values: np.ndarray  # (time, *levels), NaN where missing
    notes: list[str]


def has_values(values: np.ndarray) -> np.ndarray:
    """For each row, whether any level was observed."""
    return ~np.isnan(values).reshape(len(values), -1).all(axis=1)


def require_few_counts(table: Table, times: int, wanted: Wanted) -> None:
    if times * math.prod(map(len, wanted.levels.values())) > MOST_COUNTS:
        problem = f"would give over {MOST_COUNTS:,} counts."
        raise InputError(table.name, f"{problem} Use a longer period, or fewer times or levels.")


def _as_in_file(axis: str, wanted: Wanted, settings: DataSettings) -> tuple[str, list[str]]:
    return settings.name_in_file(axis), list(map(settings.name_in_file, wanted.levels[axis]))


def level_indices(table: Table, axis: str, wanted: Wanted, settings: DataSettings) -> np.ndarray:
    column, levels = _as_in_file(axis, wanted, settings)
    advice = f"[data] columns gives the file's name for a level. {_LEAVE_OUT}"
    return table.indices(column, levels, f"level of {axis}", advice if table.section else "")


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
    return Grid(values, notes)


def _shape(times: np.ndarray, wanted: Wanted) -> tuple[int, ...]:
    return (len(times), *map(len, wanted.levels.values()))


def _has_levels(part: Part, wanted: Wanted, settings: DataSettings) -> np.ndarray:
    """Which rows have only levels that the model has."""
    known = np.ones(len(part.table), bool)
    for axis in wanted.levels.keys() - part.named.keys():
        known &= part.table.among(*_as_in_file(axis, wanted, settings)) >= 0
    return known


def _slots(part: Part, times: np.ndarray, wanted: Wanted, settings: DataSettings) -> np.ndarray:
    """Where each row lies in the flattened grid."""
    cells = [
        part.named[x] if x in part.named else level_indices(part.table, x, wanted, settings)
        for x in wanted.levels
    ]
    rows = np.searchsorted(times, part.table.times)
    return np.ravel_multi_index([rows, *cells], _shape(times, wanted))


def with_rows(
    parts: Sequence[Part], times: np.ndarray, wanted: Wanted, settings: DataSettings
) -> np.ndarray:
    """Which times and levels have a row, whatever it holds."""
    held = np.zeros(_shape(times, wanted), bool)
    for part in parts:
        known = _has_levels(part, wanted, settings) & np.isin(part.table.times, times)
        held.flat[_slots(part.keep(known), times, wanted, settings)] = True
    return held


def on_grid(
    parts: Sequence[Part], times: np.ndarray, name: str, wanted: Wanted, settings: DataSettings
) -> Grid:
    """From the rows at these sorted `times`."""
    require_few_counts(parts[0].table, len(times), wanted)
    grid = Grid(np.full(_shape(times, wanted), np.nan), [])
    for part in (x.keep(np.isin(x.table.times, times)) for x in parts):
        values, notes = _values(part, name, wanted, settings)
        # A blank needs no level, since it may be another observation's row.
        known = ~np.isnan(values) | _has_levels(part, wanted, settings)
        part, values = part.keep(known), values[known]
        if not pd.Index(slots := _slots(part, times, wanted, settings)).is_unique:
            if settings.duplicates == "sum":
                found = repeats.sums(part, slots, values)
                if name not in settings.absent_as_zero:
                    repeats.require_all_parts(part, name, slots, grid.values[0].size)
                notes.append(f"Added up {len(slots):,} values of {part.column} to {len(found):,}.")
            else:
                found = repeats.singles(part, slots, values, settings.duplicates == "drop")
                if dropped := int(np.isfinite(values).sum()) - len(found):
                    notes.append(f"Left out {counted(dropped, 'repeat')} of {part.column}.")
            slots, values = found.index.to_numpy(), found.to_numpy()
        grid.values.flat[slots] = values
        grid.notes.extend(notes)
    return grid
