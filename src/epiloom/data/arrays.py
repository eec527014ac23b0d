"""Vectors and matrices from files, put in the order of the model's levels."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from epiloom.data.cells import as_number, as_text, marks_of, positions_among
from epiloom.data.sources import Source, read_cells, read_table
from epiloom.data.tables import Table
from epiloom.errors import InputError, unknown


def _positions(path: Path | str, labels: list[str], levels: Sequence[str]) -> list[int]:
    counted = np.arange(len(levels))
    if np.array_equal([as_number(x.replace(",", "."), ".") for x in labels], counted):
        numbers = pd.to_numeric(list(levels), errors="coerce")
        if np.isnan(numbers).all() or np.array_equal(numbers, counted):
            return counted.tolist()  # rows that are only numbered from 0 are in the levels' order
    found = positions_among(levels, labels)
    for label in (label for label, index in zip(labels, found, strict=True) if index < 0):
        raise unknown(str(path), "level", label, levels)
    for index in np.setdiff1d(counted, found):
        raise InputError(str(path), f"has nothing for the level {levels[index]!r}. Add it.")
    if len(labels) > len(levels):
        raise InputError(str(path), "gives a level twice. Keep one.")
    return np.argsort(found).tolist()


def _complete(table: Table, columns: Sequence[str]) -> np.ndarray:
    numbers = [table.numbers(column) for column in columns]
    for column, values in zip(columns, numbers, strict=True):
        table.refuse(column, np.isnan(values), "but every cell needs a number.")
    return np.transpose(numbers)


def read_labels(path: Source, column: str | None = None) -> list[str]:
    """A column of a table with a header, by default the first."""
    if not len(table := read_table(path)):
        raise InputError(table.name, "has no rows.")
    named = [x for x in table.header if x]  # pandas and R write row numbers under no name
    is_numbered = not table.header[0] and all(x.isdigit() for x in table.text(""))
    is_followed = named and not any(map(marks_of, table.text(named[0])))
    column = column or (named[0] if is_numbered and is_followed else table.header[0])
    labels = table.text(column)
    table.refuse(column, labels == "", "but every row needs a label.")
    return list(labels)


def read_columns(path: Source, levels: Sequence[str], columns: Sequence[str]) -> np.ndarray:
    """Some columns, with a row for each level. The first column that names levels orders them."""
    table = read_table(path, names=columns)
    others = (x for x in table.header if x not in columns and table.header.count(x) == 1)
    key = next((x for x in others if (table.among(x, levels) >= 0).any()), table.header[0])
    return _complete(table.keep(_positions(table.name, list(table.text(key)), levels)), columns)


def read_by_label(path: Source, column: str) -> dict[str, float]:
    """One such column, for whichever levels the table has."""
    labels = list(dict.fromkeys(read_labels(table := read_table(path))))
    return dict(zip(labels, read_columns(table, labels, [column])[:, 0].tolist(), strict=True))


def read_array(path: Path, levels: Sequence[Sequence[str]]) -> np.ndarray:
    """The numbers of a file, over one or two axes with these `levels`.

    A vector has a label and a value on each line, under an optional header. A matrix has its
    labels in the header and the first column, or none at all.
    """
    table = read_cells(path)
    first, columns = table.header[0], list(table.header)
    shape, needed = table.cells.shape, tuple(map(len, levels))
    if len(levels) == 1 and shape[1] == 2:
        has_header = not as_text(table.cells[0, 1]).lstrip("+-.")[:1].isdigit()
        table, columns = table.keep(slice(has_header, None)), columns[1:]
        table = table.keep(_positions(path, list(table.text(first)), levels[0]))
    elif len(levels) != 2:
        raise InputError(
            str(path), "a file can hold a matrix, or a vector as a label and a value on each line."
        )
    elif shape == (needed[0] + 1, needed[1] + 1):
        labels = list(map(as_text, table.cells[0, 1:]))
        columns = [columns[1 + index] for index in _positions(path, labels, levels[1])]
        table = table.keep(slice(1, None))
        table = table.keep(_positions(path, list(table.text(first)), levels[0]))
    elif shape != needed:
        raise InputError(
            str(path),
            f"has {shape[0]} rows and {shape[1]} columns, but needs {needed[0]} and {needed[1]}, "
            "or one more of each with labels.",
        )
    return _complete(table, columns).reshape(needed)


def _by_cell(table: Table, labels: Mapping[str, Sequence[str]], column: str) -> np.ndarray:
    """A long table's values over some label columns, with NaN in cells that it lacks."""
    cells = tuple(table.indices(key, levels, "level") for key, levels in labels.items())
    values = np.full(list(map(len, labels.values())), np.nan)
    repeats = pd.Index(np.ravel_multi_index(cells, values.shape)).duplicated()
    table.refuse(column, repeats, "but an earlier row has the same labels. Keep one.")
    values[cells] = _complete(table, [column])[:, 0]
    return values


def read_long(path: Source, labels: Mapping[str, Sequence[str]], column: str) -> np.ndarray:
    """A column of a table that has a row for each cell, and a column of labels for each axis."""
    return _every_cell(read_table(path, names=[*labels, column]), labels, column)


def read_knots(path: Path, labels: Mapping[str, Sequence[str]]) -> np.ndarray:
    """The `value` at each `knot`, in the knots' order, for each cell."""
    table = read_table(path, names=["knot", "value"])
    order = np.argsort(_complete(table, ["knot"])[:, 0], kind="stable")
    knots = list(dict.fromkeys(table.text("knot")[order]))
    return _every_cell(table, {"knot": knots, **labels}, "value")


def _every_cell(table: Table, labels: Mapping[str, Sequence[str]], column: str) -> np.ndarray:
    values = _by_cell(table, labels, column)
    for cell in np.argwhere(np.isnan(values))[:1]:
        names = [f"{key} {labels[key][index]!r}" for key, index in zip(labels, cell, strict=True)]
        raise InputError(table.name, f"has nothing for {', '.join(names)}. Add it.")
    return values


def read_journeys(source: Source, places: Sequence[str], subset: bool) -> np.ndarray:
    """A table of `origin`, `destination` and `flow` as a matrix. An absent pair has no flow."""
    ends = "origin", "destination"
    table = read_table(source, names=ends)
    if subset:
        table = table.keep(np.all([table.among(end, places) >= 0 for end in ends], axis=0))
    return np.nan_to_num(_by_cell(table, dict.fromkeys(ends, places), "flow"))
