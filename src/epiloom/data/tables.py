"""A file or a frame as a table of cells, with errors that point at the cell."""

import csv
import io
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epiloom.data.files import read_text
from epiloom.errors import InputError, require_known

Source = str | os.PathLike[str] | pd.DataFrame
MISSING = ("", "na", "n/a", "nan", "null")


@dataclass(frozen=True)
class Table:
    """Rows under named columns. The index numbers them as the user sees them."""

    name: str
    frame: pd.DataFrame
    row_word: str = "row"

    def place(self, row: Any) -> str:
        return f"{self.name}, {self.row_word} {row}"

    def keep(self, rows: Any) -> "Table":
        return replace(self, frame=self.frame.loc[rows])

    def text(self, column: str) -> pd.Series:
        """A column as text, empty where a cell is."""
        require_known(self.name, "column", [column], self.frame.columns)
        cells = self.frame[column]
        if isinstance(cells, pd.DataFrame):
            raise InputError(self.name, f"has two columns named {column!r}. Rename one.")
        if cells.dtype.kind == "f":  # whole numbers that gained a decimal point by way of a gap
            cells = cells.convert_dtypes()
        return cells.astype("str").fillna("").str.strip()

    def refuse(self, column: str, bad: pd.Series, problem: str) -> None:
        """Raise for the first cell of `column` that is `bad`, if any is."""
        if bad.any():
            row = bad.idxmax()
            raise InputError(self.place(row), f"{column} is {self.text(column)[row]!r}, {problem}")

    def numbers(self, column: str) -> pd.Series:
        """A column as finite numbers, NaN where a value is missing."""
        text = self.text(column)
        values = pd.to_numeric(text, errors="coerce").astype(float)
        bad = ~np.isfinite(values) & ~text.str.lower().isin(MISSING)
        self.refuse(column, bad, "which is not a plain number. Leave a missing value blank.")
        return values


def read_cells(path: Path) -> pd.DataFrame:
    """Every cell of a delimited file as text, indexed by line, without the empty lines."""
    text = read_text(path)
    skipped = text[: len(text) - len(text.lstrip())].count("\n")
    try:
        dialect = csv.Sniffer().sniff(text.split("\n", skipped + 1)[skipped], delimiters=",;\t|")
        cells = pd.read_csv(
            io.StringIO(text),
            sep=dialect.delimiter,
            skiprows=skipped,
            header=None,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, ValueError) as error:
        raise InputError(
            str(path),
            f"is not a table ({str(error).strip()}). Its first line should have a cell for each "
            "column, separated by commas, semicolons or tabs.",
        ) from None
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += skipped + 1
    return cells[(cells != "").any(axis=1)]


def read_table(source: Source) -> Table:
    """A frame, a Parquet file or a delimited file with a header."""
    if isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name and name not in source.columns]
        frame = source.reset_index(named) if named else source
        if not frame.index.is_unique:
            frame = frame.reset_index(drop=True)
        return Table("the data", frame.rename(columns=str))
    if not isinstance(source, str | os.PathLike):
        raise InputError("data", f"is a {type(source).__name__}. Pass a path or a pandas frame.")
    path = Path(source)
    if path.suffix.lower() == ".parquet":
        try:
            return replace(read_table(pd.read_parquet(path)), name=str(path))
        except (OSError, ValueError) as error:
            raise InputError(str(path), f"cannot be read as Parquet: {error}") from None
    cells = read_cells(path)
    if cells.empty:
        raise InputError(str(path), "is empty.")
    return Table(str(path), cells.iloc[1:].set_axis(list(cells.iloc[0]), axis=1), "line")
