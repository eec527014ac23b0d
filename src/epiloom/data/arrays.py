"""Vectors and matrices from files, put in the order of the model's levels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epiloom.data.tables import Table, read_cells, read_table
from epiloom.errors import InputError, require_known


def _positions(path: Path, labels: list[str], levels: Sequence[str]) -> list[int]:
    require_known(str(path), "level", labels, levels)
    position = {label: index for index, label in enumerate(labels)}
    for level in levels:
        if level not in position:
            raise InputError(str(path), f"has nothing for the level {level!r}. Add it.")
    if len(labels) > len(levels):
        raise InputError(str(path), "gives a level twice. Keep one.")
    return [position[level] for level in levels]


def _complete(table: Table, columns: Sequence[str]) -> np.ndarray:
    numbers = [table.numbers(column) for column in columns]
    for column, values in zip(columns, numbers, strict=True):
        table.refuse(column, np.isnan(values), "but every cell needs a number.")
    return np.transpose(numbers)


def read_labels(path: Path) -> list[str]:
    """The first column of a table with a header."""
    table = read_table(path)
    labels = table.text(table.header[0])
    table.refuse(table.header[0], labels == "", "but every row needs a label.")
    return list(labels)


def read_columns(path: Path, levels: Sequence[str], columns: Sequence[str]) -> np.ndarray:
    """Some columns of a table whose first holds the levels, with a row for each level."""
    table = read_table(path)
    return _complete(
        table.keep(_positions(path, list(table.text(table.header[0])), levels)), columns
    )


def read_array(path: Path, levels: Sequence[Sequence[str]]) -> np.ndarray:
    """The numbers of a file, over one or two axes with these `levels`.

    A vector has a label and a value on each line, under an optional header. A matrix has its
    labels in the header and the first column, or none at all.
    """
    table = read_cells(path)
    first, columns = table.header[0], list(table.header)
    shape, needed = table.cells.shape, tuple(map(len, levels))
    if len(levels) == 1 and shape[1] == 2:
        has_header = not table.cells[0, 1].lstrip(" +-.")[:1].isdigit()
        table, columns = table.keep(slice(has_header, None)), columns[1:]
        table = table.keep(_positions(path, list(table.text(first)), levels[0]))
    elif len(levels) != 2:
        raise InputError(
            str(path), "a file can hold a matrix, or a vector as a label and a value on each line."
        )
    elif shape == (needed[0] + 1, needed[1] + 1):
        labels = [label.strip() for label in table.cells[0, 1:]]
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
