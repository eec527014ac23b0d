"""Vectors and matrices from files, put in the order of the model's levels."""

from collections.abc import Sequence
from pathlib import Path

from epiloom.data.tables import Table, read_cells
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


def read_array(path: Path, levels: Sequence[Sequence[str]]) -> list:
    """The numbers of a file, as nested lists over one or two axes with these `levels`.

    A vector has a label and a value on each line, under an optional header. A matrix has its
    labels in the header and the first column, or none at all.
    """
    cells = read_cells(path).rename(columns=lambda index: f"column {index + 1}")
    if len(levels) == 1 and cells.shape[1] == 2 and len(cells):
        # A first line is the header if it holds no number.
        body = cells if cells.iloc[0, 1].lstrip("+-.")[:1].isdigit() else cells.iloc[1:]
        cells = body.iloc[_positions(path, list(body.iloc[:, 0]), levels[0]), 1:]
    elif len(levels) != 2:
        raise InputError(
            str(path), "a file can hold a matrix, or a vector as a label and a value on each line."
        )
    elif cells.shape == (len(levels[0]) + 1, len(levels[1]) + 1):
        rows = _positions(path, list(cells.iloc[1:, 0]), levels[0])
        columns = _positions(path, list(cells.iloc[0, 1:]), levels[1])
        cells = cells.iloc[1:, 1:].iloc[rows, columns]
    elif cells.shape != (len(levels[0]), len(levels[1])):
        raise InputError(
            str(path),
            f"has {cells.shape[0]} rows and {cells.shape[1]} columns, but needs {len(levels[0])} "
            f"and {len(levels[1])}, or one more of each with labels.",
        )
    table = Table(str(path), cells, "line")
    numbers = cells.apply(lambda column: table.numbers(column.name))
    for column in numbers:
        table.refuse(column, numbers[column].isna(), "but every cell needs a number.")
    return (numbers.iloc[:, 0] if len(levels) == 1 else numbers).to_numpy().tolist()
