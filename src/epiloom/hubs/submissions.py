"""Writing a round's forecast as the file that a hub takes, and reading such files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from epiloom.data.cells import folded
from epiloom.data.clock import as_labels
from epiloom.data.dates import read_times, spelt_alike
from epiloom.data.files import write_csv, write_parquet
from epiloom.data.sources import Source, read_table
from epiloom.data.tables import Table
from epiloom.errors import InputError, require_known
from epiloom.hubs.columns import (
    END,
    HORIZON,
    ID,
    MODEL,
    OUTPUT_COLUMNS,
    REFERENCE,
    TARGET,
    TYPE,
    VALUE,
)
from epiloom.hubs.tasks import Tasks, read_tasks
from epiloom.hubs.validation import FILE_NAME, as_text, require_valid

DEFAULT_MODEL = "epiloom-model"
SUFFIXES = (".csv", ".parquet")


def _column(values: pd.Series, kind: pa.DataType | None) -> pa.Array:
    usual = {"M": pa.date32(), "i": pa.int32(), "f": pa.float64()}.get(values.dtype.kind)
    return (
        pa.array(values, from_pandas=True)
        .cast(usual or pa.string())
        .cast(kind or usual or pa.string())
    )


@dataclass(frozen=True)
class Hub:
    """How a model's files are named and stored, and any rules that they must keep."""

    model_id: str
    format: str
    tasks: Tasks | None

    @classmethod
    def of(cls, model_id: str | None, format: str, tasks: str | None) -> "Hub":
        return cls(model_id or DEFAULT_MODEL, format, read_tasks(Path(tasks)) if tasks else None)

    def file_name(self, reference: Any) -> str:
        when = f"{reference:.10g}" if isinstance(reference, float) else str(reference)[:10]
        return f"{when}-{self.model_id}.{self.format}"

    def require_valid(self, table: pd.DataFrame) -> None:
        if table[REFERENCE].nunique() > 1:
            problem = "the observations have different reference dates, but a hub's file has one."
            raise InputError("forecast.observations", f"{problem} Choose some of one period.")
        if self.tasks:
            name = self.file_name(table[REFERENCE].iloc[0])
            require_valid(replace(read_table(table), name=f"the forecast for {name}"), self.tasks)

    def write(self, table: pd.DataFrame, folder: Path) -> Path:
        path = folder / self.file_name(table[REFERENCE].iloc[0])
        if self.format == "csv":
            write_csv(table, path)
        else:
            types = self.tasks.types if self.tasks else {}
            write_parquet(pa.table({k: _column(x, types.get(k)) for k, x in table.items()}), path)
        return path


def files_in(path: Path) -> list[Path]:
    """A file, or all the tables in a folder and below it."""
    if not path.is_dir():
        return [path]
    if not (files := sorted(x for x in path.rglob("[!.]*") if x.suffix.lower() in SUFFIXES)):
        raise InputError(str(path), "has no CSV or Parquet file. Name the folder of forecasts.")
    return files


def _typed(table: Table) -> pd.DataFrame:
    """Its quantiles, samples and means of targets that have a time."""
    table = replace(table, header=[folded(name).replace(" ", "_") for name in table.header])
    for name in (x for x in (REFERENCE, TARGET, END, *OUTPUT_COLUMNS) if x not in table.header):
        problem = f"has no column {name}, so it is not a hub's table."
        raise InputError(table.name, f"{problem} Name only forecasts, such as out/forecasts.")
    table = table.keep(
        np.isin(table.text(TYPE), ["quantile", "sample", "mean"]) & ~table.blanks(END)
    )
    rows, values = as_text(table), table.numbers(VALUE)
    table.refuse(VALUE, np.isnan(values), "but every row needs a value.")
    if not len(rows):
        return rows
    is_level = (rows[TYPE] == "quantile").to_numpy()
    ids = np.array(pd.to_numeric(rows[ID].str.replace(",", "."), errors="coerce"), float)
    table.refuse(ID, is_level & ~((ids >= 0) & (ids <= 1)), "but a level is a number such as 0.25.")
    if (named := np.isnan(ids) & (rows[TYPE] == "sample").to_numpy()).any():
        ids[named] = -1 - pd.factorize(rows[ID][named])[0]
    table = spelt_alike(table, (REFERENCE, END))
    typed = {name: as_labels(*read_times(table, name)) for name in (REFERENCE, END)}
    if HORIZON in rows and not ((steps := table.numbers(HORIZON)) % 1 != 0).any():
        typed[HORIZON] = steps.astype(int)
    return rows.assign(**typed, **{ID: ids.round(9), VALUE: values})


def read_forecasts(source: Source) -> pd.DataFrame:
    """From a frame, a file or a folder. Files of several models gain a column that names those."""
    is_path = isinstance(source, str | os.PathLike)
    sources: list[Any] = files_in(Path(str(source))) if is_path else [source]
    names = [FILE_NAME.fullmatch(x.name) if is_path else None for x in sources]
    tables = [_typed(read_table(one, names=OUTPUT_COLUMNS)) for one in sources]
    for one, table in zip(sources, tables, strict=True):
        require_known(str(one) if is_path else "", "column", table, tables[0])
        require_known(str(sources[0]) if is_path else "", "column", tables[0], table)
    if all(names) and len({x["model"] for x in names if x}) > 1:
        tables = [x.assign(**{MODEL: n["model"]}) for x, n in zip(tables, names, strict=True) if n]
    if not (tables := [x for x in tables if len(x)]):
        raise InputError("the forecasts", f"have no quantile or sample with a {END}.")
    return pd.concat(tables, ignore_index=True)
