"""Files and frames as tables."""

import csv
import io
import os
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from epiloom.data.cells import as_text, folded
from epiloom.data.files import read_bytes, read_text
from epiloom.data.headers import Line, below_titles, with_header
from epiloom.data.settings import TableSettings
from epiloom.data.tables import Table
from epiloom.errors import InputError, listing, require_known

MOST_CELLS = 100_000_000
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SNIFFED = 20_000  # characters


class Arrow(Protocol):
    """A frame of Polars, pandas, PyArrow or the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Arrow | Table
Sheets: TypeAlias = Mapping[str, list[Line] | pd.DataFrame]


def is_frame(given: Any) -> bool:
    return hasattr(given, "__arrow_c_stream__") and hasattr(given, "columns")


def _require_few_cells(name: object, count: int) -> None:
    if count > MOST_CELLS:
        problem = f"has {count:,} cells, and the limit is {MOST_CELLS:,}."
        raise InputError(str(name), f"{problem} Keep only the rows and columns that are needed.")


def _cells_of(column: pd.Series) -> Any:
    if column.dtype.kind == "M":  # a timestamp is slow to make and to hash
        codes, times = pd.factorize(column, use_na_sentinel=False)
        return np.array(list(map(as_text, times)), object)[codes]
    if column.dtype == object:
        return [x if isinstance(x, Hashable) else str(x) for x in column]
    return column.to_numpy(object)


def _from_frame(name: str, frame: pd.DataFrame) -> Table:
    _require_few_cells(name, frame.size)
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and not frame.index.name:
        frame = frame.rename_axis("date")
    named = [level for level in frame.index.names if level and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    levels = (x if isinstance(x, tuple) else [x] for x in frame.columns)
    header = [" ".join(map(as_text, x)).strip() for x in levels]
    cells = np.empty(frame.shape, object)
    for index, (_, column) in enumerate(frame.items()):
        cells[:, index] = _cells_of(column)
    return Table(name=name, header=header, cells=cells, row_names=frame.index.to_numpy())


@contextmanager
def _read_as(path: Path, kind: str) -> Iterator[io.BytesIO]:
    """Each library has errors of its own for a damaged file."""
    data = io.BytesIO(read_bytes(path))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield data
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            str(path), f"cannot be read as {kind} ({error}). Open it, and save it as CSV."
        ) from None


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    return table.drop_columns(
        [x.name for x in table.schema if pa.types.is_nested(x.type)]
    ).to_pandas()


def _parquet(path: Path) -> Sheets:
    import pyarrow.parquet as pq

    with _read_as(path, "Parquet") as data:
        about = (file := pq.ParquetFile(data)).metadata
        _require_few_cells(path, about.num_rows * about.num_columns)
        return {"": _from_arrow(file.read())}


def _fill_down(rows: list[list[Any]], merges: Iterable[tuple[tuple[int, int], ...]]) -> None:
    """A merged label or date is that of each of its rows. A merged count must not be repeated."""
    for (top, column), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row) and not isinstance(rows[top][column], int | float):
                row[column] = rows[top][column]


def _workbook(path: Path) -> Sheets:
    from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

    sheets: dict[str, list[Line]] = {}
    with _read_as(path, "a workbook") as data:
        book = CalamineWorkbook.from_filelike(data)
        for about in (x for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible):
            has_merges = path.suffix.lower() != ".ods"
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=has_merges)
            _require_few_cells(path, sheet.total_height * sheet.total_width)
            rows: list[Any] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            _fill_down(rows, sheet.merged_cell_ranges if has_merges else [])
            sheets[about.name] = [
                (number, tuple(x.value if isinstance(x, CellError) else x for x in row))
                for number, row in enumerate(rows, 1)
                if any(x.strip() if isinstance(x, str) else True for x in row)
            ]
    return sheets


def _r_frames(path: Path) -> Sheets:
    import rdata

    classes = dict(rdata.conversion.DEFAULT_CLASS_MAP)
    classes["Date"] = lambda days, _: pd.to_datetime(days, unit="D").to_numpy()
    read = rdata.read_rds if path.suffix.lower() == ".rds" else rdata.read_rda
    with _read_as(path, "R data") as data:
        found = read(data, constructor_dict=classes)
    named = found if isinstance(found, dict) else {"": found}
    return {str(name): x for name, x in named.items() if isinstance(x, pd.DataFrame)}


_READERS: dict[str, Callable[[Path], Sheets]] = {
    **dict.fromkeys([".parquet", ".pq"], _parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _workbook),
    **dict.fromkeys([".rdata", ".rda", ".rds"], _r_frames),
}


def _delimited(path: Path, separator: str | None) -> tuple[list[Line], str]:
    import clevercsv

    text = read_text(path).replace("\0", "")  # exports of fixed width pad with these
    if not separator and text.strip():
        dialect = clevercsv.Detector().detect(text[:_SNIFFED], delimiters=_SEPARATORS)
        separator = dialect.delimiter if dialect else None
    separator = separator or ","
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return [(reader.line_num, tuple(row)) for row in reader if "".join(row).strip()], separator
    except csv.Error as error:
        problem = f"is not part of a table ({error}). Look for a stray quotation mark up to here."
        raise InputError(f"{path}, line {reader.line_num}", problem) from None


def _chosen(path: Path, tables: Mapping[str, Table], names: Collection[str]) -> Table:
    """The one that has most of the `names` as columns."""
    merits = {
        sheet: (len({*map(folded, x.header)} & {*names}), len(x.header) > 1, len(x) > 0)
        for sheet, x in tables.items()
    }
    best = [sheet for sheet in tables if merits[sheet] == max(merits.values())]
    table = tables[best[0]]
    if best[1:]:
        advice = table.advice(f'sheet = "{best[0]}", or another,', "Keep one.")
        raise InputError(str(path), f"has several sheets that would do: {listing(best)}. {advice}")
    if len(tables) == 1:
        return table
    others = listing(sheet for sheet in tables if sheet != best[0])
    return table.noting(f"Read the sheet {best[0]}, and not {others}.")


def _from_file(path: Path, blank: Table, names: Collection[str] | None) -> Table:
    """`blank` has the settings. Without `names`, the first line may be no header."""
    settings, sheets = blank.settings, dict[str, Any]()
    if reader := _READERS.get(path.suffix.lower()):
        sheets |= reader(path)
        if settings.sheet is not None:
            require_known(str(path), "sheet", [settings.sheet], sheets)
            sheets = {settings.sheet: sheets[settings.sheet]}
    else:
        sheets[""], separator = _delimited(path, settings.separator)
        blank = replace(blank, separator=separator)
        if separator != ",":
            blank = blank.noting(f"Its cells stand between {_SEPARATORS.get(separator, 'those')}.")

    def as_table(sheet: str, given: list[Line] | pd.DataFrame) -> Table:
        own = replace(blank, name=f"{path}, sheet {sheet}" if len(sheets) > 1 else str(path))
        if isinstance(given, pd.DataFrame):
            return replace(_from_frame(own.name, given), settings=settings, section=own.section)
        return below_titles(own, given) if names is None else with_header(own, given, names)

    if not (filled := [(sheet, x) for sheet, x in sheets.items() if len(x)]):
        raise InputError(str(path), "is empty.")
    return _chosen(path, {x[0]: as_table(*x) for x in filled}, names or ())


def read_cells(path: Path) -> Table:
    """Every line of a file that is not empty or a title, under numbered columns."""
    return _from_file(path, _from_frame(str(path), pd.DataFrame()), None)


def read_table(
    source: Source,
    settings: TableSettings | None = None,
    section: str | None = None,
    names: Collection[str] = (),
) -> Table:
    """A frame, or a file with a header. `names` are columns by which to know the header."""
    stated: dict[str, Any] = {"settings": settings, "section": section} if settings else {}
    if isinstance(source, Table):
        return replace(source, **stated)
    if is_frame(source):
        frame = source if isinstance(source, pd.DataFrame) else _from_arrow(pa.table(source))
        return replace(_from_frame("the data", frame), **stated)
    if not isinstance(source, str | os.PathLike):
        problem = f"Pass a path or a pandas or Polars DataFrame, and not a {type(source).__name__}."
        raise InputError("", problem)
    blank = replace(_from_frame(str(source), pd.DataFrame()), **stated)
    return _from_file(Path(source), blank, set(map(folded, names)))
