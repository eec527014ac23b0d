"""A file or a frame as a table of cells, with errors that point at the cell."""

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from epiloom.data.files import read_text
from epiloom.errors import InputError, unknown

_MISSING = {"", "na", "n/a", "nan", "null"}


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    # A column of whole numbers gains decimal points as soon as it has a gap.
    return "" if pd.isna(cell) is True else str(cell).removesuffix(".0")


@dataclass(frozen=True)
class Table:
    """Cells under a header. Pandas would cost more here than filtering 1,000 particles does."""

    name: str
    header: Sequence[str]
    cells: np.ndarray  # of objects, (row, column)
    row_names: np.ndarray  # as the user sees them
    row_word: str = "line"

    def __len__(self) -> int:
        return len(self.cells)

    def place(self, row: int) -> str:
        return f"{self.name}, {self.row_word} {self.row_names[row]}"

    def keep(self, rows: Any) -> "Table":
        return replace(self, cells=self.cells[rows], row_names=self.row_names[rows])

    def led_by(self, column: str) -> "Table":
        """With one column moved to the front."""
        self.text(column)
        order = list(dict.fromkeys([*self.positions(column), *range(len(self.header))]))
        return replace(self, header=[self.header[x] for x in order], cells=self.cells[:, order])

    def positions(self, column: str) -> list[int]:
        """The columns with this name or, failing that, with it in another letter case."""
        spelling = str if column in self.header else str.casefold
        return [i for i, name in enumerate(self.header) if spelling(name) == spelling(column)]

    def text(self, column: str) -> np.ndarray:
        """A column as text, empty where a cell is."""
        if not (found := self.positions(column)):
            raise unknown(self.name, "column", column, self.header)
        if len(found) > 1:
            raise InputError(self.name, f"has two columns named {column!r}. Rename one.")
        codes, distinct = pd.factorize(self.cells[:, found[0]], use_na_sentinel=False)
        return np.array([_as_text(cell) for cell in distinct], object)[codes]

    def blanks(self, column: str) -> np.ndarray:
        codes, distinct = pd.factorize(self.text(column))
        return np.array([cell.lower() in _MISSING for cell in distinct], bool)[codes]

    def refuse(self, column: str, bad: np.ndarray, problem: str) -> None:
        """Raise for the first cell of `column` that is `bad`, if any is."""
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                self.place(row), f"{column} is {self.text(column)[row]!r:.80}, {problem}"
            )

    def indices(self, column: str, labels: Sequence[str], kind: str | None = None) -> np.ndarray:
        """The position of each of a column's cells among some labels."""
        text = self.text(column)
        found = pd.Index(labels).get_indexer(text)
        if (found < 0).any():
            raise unknown(self.place(found.argmin()), kind or column, text[found.argmin()], labels)
        return found

    def numbers(self, column: str) -> np.ndarray:
        """A column as finite numbers, NaN where a value is missing."""
        text = self.text(column)
        values = pd.to_numeric(text, errors="coerce").astype(float)
        bad = ~np.isfinite(values)
        bad[bad] = ~self.keep(bad).blanks(column)
        self.refuse(column, bad, "which is not a plain number. Leave a missing value blank.")
        return values


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Table


def read_cells(path: Path) -> Table:
    """Every line of a delimited file that is not empty, under numbered columns."""
    text = read_text(path)
    try:
        first = text.lstrip("\n").partition("\n")[0]
        is_one_name = first.strip('"\r ').isidentifier()  # and so there is nothing to tell apart
        dialect = csv.excel if is_one_name else csv.Sniffer().sniff(first, delimiters=",;\t|")
        reader = csv.reader(
            io.StringIO(text), delimiter=dialect.delimiter, skipinitialspace=True, strict=True
        )
        lines = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(
            str(path),
            f"is not a table ({error}). Its first line should have a cell for each column, "
            "separated by commas, semicolons or tabs.",
        ) from None
    if not lines:
        raise InputError(str(path), "is empty.")
    width = len(lines[0][1])
    for line, row in lines:
        if "".join(row[width:]).strip():
            raise InputError(
                f"{path}, line {line}",
                f"has {len(row)} cells, but the first line has {width}. Write numbers without "
                "commas, and no title above the header.",
            )
    cells = np.array([row[:width] + [""] * (width - len(row)) for _, row in lines], object)
    header = [f"column {index + 1}" for index in range(width)]
    return Table(str(path), header, cells, np.array([line for line, _ in lines]))


def _from_frame(name: str, frame: pd.DataFrame) -> Table:
    named = [level for level in frame.index.names if level and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    header = [_as_text(column) for column in frame.columns]
    return Table(name, header, frame.astype(object).to_numpy(), frame.index.to_numpy(), "row")


def read_table(source: Source) -> Table:
    """A frame, a Parquet file or a delimited file with a header."""
    if isinstance(source, Table):
        return source
    if isinstance(source, pd.DataFrame):
        return _from_frame("the data", source)
    if not isinstance(source, str | os.PathLike):
        raise InputError("", f"Pass a path or a pandas frame, and not a {type(source).__name__}.")
    path = Path(source)
    if path.suffix.lower() == ".parquet":
        try:
            return _from_frame(str(path), pd.read_parquet(path))
        except (OSError, ValueError) as error:
            raise InputError(str(path), f"cannot be read as Parquet: {error}") from None
    table = read_cells(path)
    return replace(table.keep(slice(1, None)), header=[cell.strip() for cell in table.cells[0]])
