"""Finding where a table begins, among the lines of a file."""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from epiloom.data.cells import as_text, folded, marks_of
from epiloom.data.dates import is_date
from epiloom.data.tables import Table
from epiloom.errors import InputError, counted

_SEARCHED = 60  # lines


Line = tuple[int, Sequence[Any]]
"""Its number and its cells. Python's garbage collector passes over plain tuples of text."""


def _is_a_value(cell: Any) -> bool:
    return bool(marks_of(cell)) or is_date(as_text(cell))


def _titles(lines: Sequence[Line]) -> int:
    """How many of the first lines are a phrase, or a key and a value, above a wider table."""
    filled = [[i for i, x in enumerate(cells) if as_text(x)] for _, cells in lines[:_SEARCHED]]
    usual = statistics.median_high(own[-1] for own in filled)
    return next(row for row, own in enumerate(filled) if len(own) > 2 or own[-1] >= usual)


def _from(table: Table, lines: Sequence[Line], first: int) -> Table:
    """Those from the `first` on, under numbered columns, but for empty columns."""
    if first:
        table = table.noting(f"Left out {counted(first, table.row_word)} above the table.")
    (top, heads), lines = lines[first], lines[first:]
    width = len(heads)
    for number, cells in (line for line in lines if len(line[1]) > width):
        is_footnote = not any(map(_is_a_value, cells[:width]))
        if "".join(cells[width:]).strip() and not is_footnote:
            advice = table.advice("the right separator", "Correct it.")
            raise InputError(
                f"{table.name}, line {number}",
                f"has {len(cells)} cells, but line {top} has {width}. Put quotation marks around "
                f"a cell that holds {table.separator!r}. If none does: {advice}",
            )
    blanks = ("",) * width
    grid = np.array([x if len(x) == width else (*x, *blanks)[:width] for _, x in lines], object)
    used = [index for index in range(width) if any(map(as_text, grid[:, index]))]
    return replace(
        table,
        header=[f"column {index + 1}" for index in used],
        cells=grid if len(used) == width else grid[:, used],
        row_names=np.array([number for number, _ in lines]),
    )


def below_titles(table: Table, lines: Sequence[Line]) -> Table:
    """`table`, filled with lines that may have no header."""
    return _from(table, lines, _titles(lines))


def _spans_columns(upper: Sequence[str], lower: Sequence[str]) -> bool:
    """Whether a header has two rows, with one name in the first over several in the second."""
    has_gap = any(name and not over for over, name in zip(upper[1:], lower[1:], strict=True))
    return has_gap and not any(map(_is_a_value, lower))


def with_header(table: Table, lines: Sequence[Line], names: Collection[str]) -> Table:
    """The header is the first line with most of the folded `names`, or else the first of all."""
    texts = ([as_text(cell) for cell in cells] for _, cells in lines[:_SEARCHED])
    counts = [len({*map(folded, own)} & {*names}) for own in texts]
    # One name alone may be a cell of a long table, or a key among an export's details.
    first = counts.index(max(counts)) if max(counts) > 1 else _titles(lines)
    table = _from(table, lines, first)
    header, *below = ([as_text(cell) for cell in row] for row in table.cells[:2])
    if below and _spans_columns(header, below[0]):
        spread = pd.Series([name or None for name in header]).ffill().fillna("")
        header = [" ".join(dict.fromkeys(x)).strip() for x in zip(spread, below[0], strict=True)]
        return replace(table.keep(slice(2, None)), header=header)
    return replace(table.keep(slice(1, None)), header=header)
