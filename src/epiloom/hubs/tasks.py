"""A hub's `tasks.json`: what it takes in each round, and the type of each column."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from epiloom.data.files import read_text
from epiloom.errors import InputError
from epiloom.hubs.columns import ID, TYPE, VALUE

_TYPES = {
    "character": pa.string(),
    "double": pa.float64(),
    "integer": pa.int32(),
    "logical": pa.bool_(),
    "Date": pa.date32(),
}
DAYS_IN = {"day": 1, "week": 7}


def canonical(value: Any) -> str:
    """One spelling of a value, in a hub's rules and in a file alike."""
    if value is None or value == "NA":
        return ""
    return f"{value:.15g}" if isinstance(value, int | float) else value


class Choices(NamedTuple):
    required: tuple[Any, ...]
    optional: tuple[Any, ...]

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Choices":
        return cls(*(tuple(given.get(key) or ()) for key in cls._fields))

    @property
    def values(self) -> list[Any]:
        return [x for x in (*self.required, *self.optional) if canonical(x)]

    def spelt(self, cells: pd.Series) -> pd.Series:
        """Cells of text, with numbers spelt as the hub's are if it takes only numbers."""
        if any(isinstance(x, str) for x in self.values):
            return cells
        distinct = cells.unique()
        numbers = zip(distinct, pd.to_numeric(distinct, errors="coerce"), strict=True)
        return cells.map({k: k if pd.isna(x) else canonical(float(x)) for k, x in numbers}).astype(
            "str"
        )

    def allow(self, cells: pd.Series) -> pd.Series:
        return self.spelt(cells).isin([*map(canonical, self.values)] or [""])


class Output(NamedTuple):
    """The rules of one output type. `samples` are those of the type `sample`."""

    ids: Choices
    is_required: bool
    value: dict[str, Any]
    samples: dict[str, Any]

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Output":
        ids, samples = Choices.of(given.get(ID, {})), given.get(f"{ID}_params", {})
        # Before version 4 of the schema, a type was required if any of its ids was.
        required = given.get("is_required", samples.get("is_required", bool(ids.required)))
        return cls(ids, required, given[VALUE] | {"type": _TYPES[given[VALUE]["type"]]}, samples)


class ModelTask(NamedTuple):
    columns: dict[str, Choices]
    outputs: dict[str, Output]
    step: int | None  # the days in one horizon

    @classmethod
    def of(cls, given: dict[str, Any]) -> "ModelTask":
        units = {x.get("time_unit") for x in given.get("target_metadata", ())}
        return cls(
            {name: Choices.of(x) for name, x in given["task_ids"].items()},
            {name: Output.of(x) for name, x in given[TYPE].items()},
            DAYS_IN.get(units.pop()) if len(units) == 1 else None,
        )


class Round(NamedTuple):
    """`column` holds the ids of the rounds that share these rules, unless there is one."""

    ids: frozenset[str]
    column: str | None
    tasks: list[ModelTask]
    derived: frozenset[str]

    @classmethod
    def of(cls, given: dict[str, Any], derived: Iterable[str] | None) -> "Round":
        tasks, name = list(map(ModelTask.of, given["model_tasks"])), given["round_id"]
        derived = frozenset(given.get("derived_task_ids") or derived or ())
        if not given["round_id_from_variable"]:
            return cls(frozenset([name]), None, tasks, derived)
        ids = frozenset(canonical(x) for task in tasks for x in task.columns[name].values)
        return cls(ids, name, tasks, derived)


def _type_of(value: Any) -> pa.DataType:
    if isinstance(value, str):
        return pa.date32() if re.fullmatch(r"\d{4}-\d\d-\d\d", value) else pa.string()
    return pa.int32() if isinstance(value, int) else pa.float64()


def _widest(types: Iterable[pa.DataType]) -> pa.DataType:
    if len(distinct := set(types)) == 1:
        return distinct.pop()
    return pa.float64() if distinct == {pa.int32(), pa.float64()} else pa.string()


class Tasks(NamedTuple):
    rounds: list[Round]
    types: dict[str, pa.DataType]

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Tasks":
        rounds = [Round.of(x, given.get("derived_task_ids")) for x in given["rounds"]]
        found: dict[str, list[pa.DataType]] = {TYPE: [], ID: [], VALUE: []}
        for task in (task for one in rounds for task in one.tasks):
            for name, choices in task.columns.items():
                found.setdefault(name, []).extend(map(_type_of, choices.values))
            for output in task.outputs.values():
                found[ID] += map(_type_of, output.ids.values)
                found[ID] += [_TYPES[output.samples["type"]]] if output.samples else []
                found[VALUE].append(output.value["type"])
        if stated := _TYPES.get(given.get(f"{ID}_datatype", "auto")):
            found[ID] = [stated]
        return cls(rounds, {name: _widest(types) for name, types in found.items()})


def read_tasks(path: Path) -> Tasks:
    text = read_text(path)
    try:
        return Tasks.of(json.loads(text))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        problem = f"cannot be read as a hub's tasks.json ({type(error).__name__}: {error})."
        raise InputError(str(path), f"{problem} Hubs keep it in hub-config.") from None
