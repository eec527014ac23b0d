"""Whether a hub would take a file, by the rules in its `tasks.json`."""

import itertools
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from epiloom.data.files import as_path
from epiloom.data.sources import Source, read_table
from epiloom.data.tables import Table
from epiloom.errors import InputError, listing, require_known, unknown
from epiloom.hubs.columns import END, HORIZON, ID, OUTPUT_COLUMNS, TYPE, VALUE, described
from epiloom.hubs.tasks import ModelTask, Output, Round, Tasks, canonical, read_tasks

FILE_NAME = re.compile(r"(?P<round>.+)-(?P<model>[\w+]+-[\w+]+)\.(csv|parquet)", re.ASCII)
_SUM_TOLERANCE = 1e-6


def as_text(table: Table) -> pd.DataFrame:
    """With "" for a missing value. The timestamps of a frame or Parquet lose their midnight."""
    cells = {x: np.where(table.blanks(x), "", table.text(x)) for x in table.header if x}
    rows = pd.DataFrame(cells, dtype="str")
    return (
        rows if table.row_word == "line" else rows.apply(lambda x: x.str.removesuffix(" 00:00:00"))
    )


def _round(table: Table, rows: pd.DataFrame, tasks: Tasks, named: str | None) -> Round:
    for rules in tasks.rounds:
        held = rows.get(rules.column)
        first = named or (None if held is None else held[0])
        if first in rules.ids or (first is None and len(tasks.rounds) == 1):
            if rules.column and held is not None:
                problem = f"but the file is of the round {first}. Give each round a file."
                table.refuse(rules.column, (held != first).to_numpy(), problem)
            return rules
    ids = sorted(x for rules in tasks.rounds for x in rules.ids)
    problem = f"the hub has no round {first}. Its rounds go from {ids[0]} to {ids[-1]}."
    raise InputError(table.name, problem)


def _owners(table: Table, rows: pd.DataFrame, tasks: list[ModelTask]) -> np.ndarray:
    """The model task that each row belongs to."""
    misses = [
        pd.DataFrame({k: ~x.allow(rows[k]) for k, x in task.columns.items()}).assign(
            **{TYPE: ~rows[TYPE].isin(task.outputs)}
        )
        for task in tasks
    ]
    counts = np.array([x.sum(axis=1) for x in misses])
    owners = counts.argmin(axis=0)
    for row in np.flatnonzero(counts.min(axis=0))[:1]:
        task, column = tasks[owners[row]], misses[owners[row]].iloc[row].idxmax()
        choices = task.outputs if column == TYPE else task.columns[column].values or ["NA"]
        problem = f"the hub does not take the {column} {rows[column][row]!r:.80} here."
        raise InputError(table.place(row), f"{problem} It takes {listing(choices)}.")
    return owners


def _require_sound_values(table: Table, output: Output) -> None:
    values, rules = table.numbers(VALUE), output.value
    table.refuse(VALUE, np.isnan(values), "but every row needs a value.")
    is_plain = pd.notna(pd.to_numeric(table.text(VALUE), errors="coerce"))
    table.refuse(VALUE, ~is_plain, "but a hub takes only digits and a decimal point.")
    low, high = rules.get("minimum", -np.inf), rules.get("maximum", np.inf)
    table.refuse(VALUE, (values < low) | (values > high), f"but the hub takes {low} to {high}.")
    if rules["type"] == pa.int32():
        table.refuse(VALUE, values % 1 > 0, "but the hub takes whole numbers here.")


def _require_whole_laws(table: Table, rows: pd.DataFrame, kind: str, output: Output) -> None:
    """`rows` are those of one output type in one model task, with the `task` that each is of."""
    for row in np.flatnonzero(~output.ids.allow(rows[ID]))[:1]:
        raise unknown(table.place(row), ID, rows[ID].iloc[row], output.ids.values or ["NA"])
    ids = list(map(canonical, output.ids.values))
    order = (
        ids
        if output.ids.values and isinstance(output.ids.values[0], str)
        else sorted(ids, key=float)
    )
    laws = rows.assign(value=table.numbers(VALUE)).pivot(index="task", columns=ID, values=VALUE)
    for task, lacking in (
        laws.reindex(columns=map(canonical, output.ids.required)).isna().iterrows()
    ):
        if lacking.any():
            row = int((rows["task"] == task).argmax())
            problem = f"is of a {kind} forecast that lacks {listing(lacking.index[lacking])}."
            raise InputError(table.place(row), f"{problem} Add the rest.")
    if kind in ("quantile", "cdf"):
        falls = laws.reindex(columns=order).ffill(axis=1).diff(axis=1).lt(0).any(axis=1)
        table.refuse(VALUE, falls[rows["task"]].to_numpy(), f"in a {kind} forecast that falls.")
    if kind == "pmf":
        off = (laws.sum(axis=1) - 1).abs() > _SUM_TOLERANCE
        table.refuse(VALUE, off[rows["task"]].to_numpy(), "among chances that do not add up to 1.")


def _require_whole_samples(
    table: Table, rows: pd.DataFrame, output: Output, free: list[str]
) -> None:
    """Each sample covers all the tasks that differ only in the `free` columns."""
    rules, counts = output.samples, rows.groupby("task")[ID].transform("size").to_numpy()
    table.refuse(ID, (rows[ID] == "").to_numpy(), "but every sample needs one.")
    if rules["type"] == "integer":
        table.refuse(ID, table.numbers(ID) % 1 > 0, "but the hub numbers samples.")
    elif longest := rules.get("max_length"):
        table.refuse(ID, rows[ID].str.len().to_numpy() > longest, f"which is over {longest} long.")
    low, high = rules["min_samples_per_task"], rules["max_samples_per_task"]
    for row in np.flatnonzero((counts < low) | (counts > high))[:1]:
        wanted = " to ".join(dict.fromkeys(map(str, (low, high))))
        problem = f"is one of {counts[row]} samples, but the hub takes {wanted}."
        raise InputError(table.place(row), f"{problem} Change forecast.samples.")
    if free:
        units = [x for x in rows if x not in (*free, *OUTPUT_COLUMNS, "task")]
        reached = rows.groupby([*units, ID])["task"].transform("size")
        short = reached < rows.groupby([*units, TYPE])["task"].transform("nunique")
        table.refuse(ID, short.to_numpy(), f"a sample that does not cover every {listing(free)}.")


def _require_what_is_required(name: str, rows: pd.DataFrame, task: ModelTask, rules: Round) -> None:
    """For each choice of the other columns that is made, all the required values."""
    columns = {k: x for k, x in task.columns.items() if k not in rules.derived}
    needed = {k: list(map(canonical, x.required)) for k, x in columns.items() if x.required}
    needed.pop(rules.column or "", None)
    if kinds := [kind for kind, output in task.outputs.items() if output.is_required]:
        needed[TYPE] = kinds
    others = [k for k in columns if k not in (*needed, END, rules.column) and columns[k].values]
    made = list(rows[others].drop_duplicates().itertuples(index=False)) if others else [()]
    held = set(rows[[*others, *needed]].itertuples(index=False, name=None))
    for own, required in itertools.product(made, itertools.product(*needed.values())):
        if kinds and (cells := (*own, *required)) not in held:
            lacking = ", ".join(map(" ".join, zip([*others, *needed], cells, strict=True)))
            raise InputError(name, f"lacks {lacking}, which the hub requires. Add it.")


def _require_matching_dates(table: Table, rows: pd.DataFrame, task: ModelTask, column: str) -> None:
    if task.step and {END, HORIZON, column} <= {*rows}:
        begins, ends = (
            pd.to_datetime(rows[x], format="%Y-%m-%d", errors="coerce") for x in (column, END)
        )
        off = (ends - begins).dt.days - task.step * pd.to_numeric(rows[HORIZON], errors="coerce")
        problem = f"which is not {column} plus {task.step} days for each {HORIZON}."
        table.refuse(END, (off.abs() > 0).to_numpy(), f"{problem} Check forecast.first_horizon.")


def require_valid(table: Table, tasks: Tasks, named_round: str | None = None) -> None:
    if not len(table):
        raise InputError(table.name, "has no rows.")
    rows = as_text(table)
    rules = _round(table, rows, tasks, named_round)
    columns = list(dict.fromkeys(name for task in rules.tasks for name in task.columns))
    require_known(table.name, "column", table.header, [*columns, *OUTPUT_COLUMNS])
    for name in (x for x in (*columns, *OUTPUT_COLUMNS) if x not in rows):
        raise InputError(table.name, f"lacks the column {name}, which the hub has. Add it.")
    owners = _owners(table, rows, rules.tasks)
    for index, task in enumerate(rules.tasks):
        part, own = table.keep(owners == index), rows[owners == index]
        own = own.assign(**{name: x.spelt(own[name]) for name, x in task.columns.items()})
        _require_matching_dates(part, own, task, rules.column or "")
        for kind, output in task.outputs.items():
            chosen = (own[TYPE] == kind).to_numpy()
            laws, cells = own[chosen], part.keep(chosen)
            if not len(laws):
                continue
            laws = laws.assign(**{ID: output.ids.spelt(laws[ID])})
            for row in np.flatnonzero(laws.duplicated([*columns, ID]))[:1]:
                problem = f"repeats the {kind} {laws[ID].iloc[row]} of {described(laws.iloc[row])}."
                raise InputError(cells.place(row), f"{problem} Keep one.")
            laws = laws.assign(task=laws.groupby(columns).ngroup())
            _require_sound_values(cells, output)
            if output.samples:
                units = output.samples.get("compound_taskid_set") or columns
                _require_whole_samples(cells, laws, output, [x for x in columns if x not in units])
            else:
                _require_whole_laws(cells, laws, kind, output)
        _require_what_is_required(table.name, own, task, rules)


def _require_types(path: Path, tasks: Tasks) -> None:
    for column in pq.read_schema(path):
        wanted = tasks.types[column.name]
        if {pa.large_string(): pa.string()}.get(column.type, column.type) != wanted:
            problem = f"holds {column.name} as {column.type}, but the hub holds it as {wanted}."
            raise InputError(str(path), f"{problem} Write it with forecast.tasks set.")


def validate(forecast: Source, tasks: str | os.PathLike[str]) -> None:
    """Refuse a file or a frame of one round, if it breaks a rule of a hub's `tasks.json`."""
    rules, table = read_tasks(as_path("tasks", tasks)), read_table(forecast)
    if not isinstance(forecast, str | os.PathLike):
        return require_valid(table, rules)
    if not (name := FILE_NAME.fullmatch((path := Path(forecast)).name)):
        problem = "should be named like 2025-01-11-team-model.csv, as those in model-output are."
        raise InputError(str(path), problem)
    if table.notes:
        raise InputError(
            str(path), "should be separated by commas, from its first line. Save it so."
        )
    require_valid(table, rules, name["round"])
    return _require_types(path, rules) if path.suffix == ".parquet" else None
