"""A table of cells, with errors that point at the cell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from epiloom.data.cells import as_number, as_text, folded, is_blank, marks_of, positions_among
from epiloom.data.settings import TableSettings
from epiloom.errors import InputError, counted, listing, unknown

_ROWS_OF_EVIDENCE = 200  # in which other columns may show the decimal mark


@dataclass(frozen=True, kw_only=True)
class Table:
    """Cells under a header. Pandas would cost more here than filtering 1,000 particles does.

    Attributes:
        row_names: As the user sees them.
        separator: Between the cells, if they come from a text file.
        section: The table of the model file that holds its `settings`, if any does.
        notes: What a reader should know of how it was read.
    """

    name: str
    header: Sequence[str]
    cells: np.ndarray  # of objects, (row, column)
    row_names: np.ndarray
    separator: str | None = None
    settings: TableSettings = field(default_factory=TableSettings)
    section: str | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def row_word(self) -> str:
        return "line" if self.separator else "row"

    def place(self, row: int) -> str:
        return f"{self.name}, {self.row_word} {self.row_names[row]}"

    def keep(self, rows: Any) -> Self:
        return replace(self, cells=self.cells[rows], row_names=self.row_names[rows])

    def noting(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def leave_out(self, rows: np.ndarray, reason: str) -> Self:
        """Without some rows, and with a note of that."""
        if not rows.any():
            return self
        names = pd.unique(self.row_names[rows])
        few = f" ({listing(names)})" if len(names) <= 5 else ""
        note = f"Left out {counted(len(names), self.row_word)}{few}: {reason}."
        return self.keep(~rows).noting(note)

    def advice(self, setting: str, otherwise: str) -> str:
        """What to do about an ambiguity."""
        return f"Give {setting} under [{self.section}]." if self.section else otherwise

    def led_by(self, column: str) -> Self:
        """With one column moved to the front."""
        order = list(dict.fromkeys([self.position(column), *range(len(self.header))]))
        return replace(self, header=[self.header[x] for x in order], cells=self.cells[:, order])

    def positions(self, column: str) -> list[int]:
        """The columns with this name or, failing that, with another spelling of it."""
        spelling = str if column in self.header else folded
        return [i for i, name in enumerate(self.header) if spelling(name) == spelling(column)]

    def position(self, column: str) -> int:
        if not (found := self.positions(column)):
            error = unknown(self.name, "column", column, self.header)
            if self.section == "data":
                error.problem += " [data] columns gives the file's name for each of the model's."
            raise InputError(error.place, error.problem)
        if len(found) > 1:
            raise InputError(self.name, f"has two columns named {column!r}. Rename one.")
        return found[0]

    def distinct(self, column: str) -> tuple[np.ndarray, list[str]]:
        """A code for each row, and the text of each code, which is empty where a cell is."""
        codes, cells = pd.factorize(self.cells[:, self.position(column)], use_na_sentinel=False)
        return codes, list(map(as_text, cells))

    def text(self, column: str) -> np.ndarray:
        codes, texts = self.distinct(column)
        return np.array(texts, object)[codes]

    def blanks(self, column: str) -> np.ndarray:
        codes, texts = self.distinct(column)
        return np.array(list(map(is_blank, texts)), bool)[codes]

    def refuse(self, column: str, bad: np.ndarray, problem: str) -> None:
        """Raise for the first cell of `column` that is `bad`, if any is."""
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                self.place(row), f"{column} is {self.text(column)[row]!r:.80}, {problem}"
            )

    def among(self, column: str, labels: Sequence[str]) -> np.ndarray:
        """The position of each of a column's cells among some labels, or -1."""
        codes, texts = self.distinct(column)
        return np.array(positions_among(labels, texts), int)[codes]

    def indices(
        self, column: str, labels: Sequence[str], kind: str | None = None, advice: str = ""
    ) -> np.ndarray:
        """The same, where every cell must be one of them."""
        if ((found := self.among(column, labels)) < 0).any():
            row = int(found.argmin())
            error = unknown(self.place(row), kind or column, self.text(column)[row], labels)
            raise InputError(error.place, f"{error.problem} {advice}".strip())
        return found

    def decimal_mark(self, column: str) -> str:
        """The stated one, or that with which more of the column's cells are numbers."""
        marked = _marked(pd.unique(self.cells[:, self.position(column)]))
        if self.settings.decimal or not marked:
            return self.settings.decimal or "."
        if shown := [marks[0] for marks in map(marks_of, marked) if len(marks) == 1]:
            return max(".,", key=shown.count)
        if not (unclear := [x for x in marked if marks_of(x)]):
            return "."
        others = map(marks_of, set(_marked(self.cells[:_ROWS_OF_EVIDENCE].ravel())))
        likely = {marks[0] for marks in others if len(marks) == 1}
        cells = self.text(column)[~self.blanks(column)]
        all_have_points = all("." in x for x in cells)
        # Fractions that are all 0, or that end in 0 beside whole numbers, may be thousands.
        is_round = all(x.endswith(".000") for x in unclear) or (
            not all_have_points and any("." in x and x.endswith("0") for x in unclear)
        )
        if not is_round and (self.separator == "," or (self.separator != ";" and all_have_points)):
            likely.add(".")
        if len(likely) != 1:
            readings = (f"{as_number(unclear[0], mark):g}" for mark in ".,")
            advice = self.advice('decimal = "." or ","', "Write no mark between thousands.")
            problem = f"which may be {' or '.join(readings)}. {advice}"
            self.refuse(column, self.text(column) == as_text(unclear[0]), problem)
        return likely.pop()

    def numbers(self, column: str, advice: str = "Leave a missing value blank.") -> np.ndarray:
        """A column as finite numbers, NaN where a value is missing."""
        codes, cells = pd.factorize(self.cells[:, self.position(column)], use_na_sentinel=False)
        mark = self.decimal_mark(column)
        values = np.array([as_number(cell, mark) for cell in cells], float)
        bad = np.isnan(values)
        bad[bad] = [not is_blank(as_text(cell)) for cell in cells[bad]]
        self.refuse(column, bad[codes], f"which is not a plain number. {advice}")
        return values[codes]

    def _require_filled_down(self, column: str) -> None:
        """A pivot table gives each label once, above rows that are blank."""
        labels = (cells := self.text(column))[cells != ""]
        if 0 < len(set(labels)) == len(labels) <= len(self) / 2 and cells[0]:
            problem = "which may stand for the label above it. Fill the labels down."
            self.refuse(column, cells == "", problem)

    def matching(self, settings: TableSettings) -> Self:
        """The rows that `where` keeps and `without` does not leave out."""
        table = self
        for name in [*settings.without, *settings.where]:
            self._require_filled_down(settings.name_in_file(name))
        for name, unwanted in settings.without.items():
            found = table.among(settings.name_in_file(name), unwanted) >= 0
            table = table.leave_out(found, f"{name} is {listing(map(repr, unwanted))}")
        for name, allowed in settings.where.items():
            found = table.among(column := settings.name_in_file(name), allowed)
            for index in np.setdiff1d(np.arange(len(allowed)), found)[:1]:
                place = f"{self.section or 'data'}.where.{name}"
                raise unknown(place, "value", allowed[index], dict.fromkeys(table.text(column)))
            table = table.leave_out(found < 0, f"{name} is not {listing(map(repr, allowed))}")
        return table


def _marked(cells: Iterable[Any]) -> list[str]:
    return [x for x in cells if isinstance(x, str) and ("." in x or "," in x)]
