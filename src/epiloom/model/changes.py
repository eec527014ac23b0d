"""Changing named values in a model's plain description."""

import re
from collections.abc import Mapping
from typing import Any

from epiloom.errors import InputError, require_known, unknown
from epiloom.methods import METHODS, Chains
from epiloom.model.descriptions import NAMING

_SINGLE_KEYS = ("dynamics", "step", "start", "day_zero", "R_effective")
_OPEN_TABLES = (
    *("initial", "initialise", "strains", "stages", "data", "filter", "fit", "forecast"),
    "backtest",
)
_NAMED_TABLES = (*NAMING, "strata", "variants", "tables")
TABLES = _OPEN_TABLES + _NAMED_TABLES
_SWAPPED = {"arrays": "values", "covariates": "values", "tables": "file"}


def _names(description: Any, table: str) -> list[str]:
    entries = description.get(table) if isinstance(description, Mapping) else None
    return list(entries) if isinstance(entries, Mapping) else []


def path_of(description: Mapping[str, Any], name: str, place: str) -> list[str]:
    """The keys that lead to what a name of `set` stands for."""
    first, *rest = str(name).split(".")
    parameters = _names(description, "parameters")
    tables = {x: kind for kind in _SWAPPED for x in _names(description, kind)}
    if first in parameters and not (rest and first in TABLES):
        return ["parameters", first, *rest]
    if first in tables and not rest:
        return [tables[first], first, _SWAPPED[tables[first]]]
    if not rest and first in _names(description.get("data"), "files"):
        return ["data", "files", first]
    keys = [*parameters, *tables, *_SINGLE_KEYS, *TABLES]
    require_known(place, "parameter or key", [first], keys)
    if first in _NAMED_TABLES:  # a misspelt name would add a part that nothing reads
        names = _names(description, first)
        if rest and rest[0] not in names:
            error = unknown(place, f"name among the {first}", rest[0], names)
            raise InputError(place, f"{error.problem} To add one, state it in the model.")
    return [first, *rest]


def _replaced(table: Any, path: list[str], value: Any, name: str) -> Any:
    if not path:
        return value
    if not isinstance(table, Mapping):
        raise InputError(
            f"set {name}", f"there is no table to hold {path[0]!r}. Set the whole value."
        )
    return {**table, path[0]: _replaced(table.get(path[0], {}), path[1:], value, name)}


def _overrides(table: Any, path: list[str], name: str) -> bool:
    """Whether a variant states a key, other than by a formula of the old value."""
    if not (path and isinstance(table, Mapping)):
        return not (isinstance(table, str) and name in re.findall(r"\w+", table))
    return path[0] in table and _overrides(table[path[0]], path[1:], name)


def _still_meant(stated: Mapping[str, Any], method: Any, default: str) -> dict[str, Any]:
    """Another method's keys are set aside, but for those that all kinds of chains share."""
    kinds = (METHODS.get(str(name), object) for name in (stated.get("method", default), method))
    shared = Chains.model_fields if all(issubclass(kind, Chains) for kind in kinds) else ()
    return {key: value for key, value in stated.items() if key in shared}


def with_changes(description: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `description` in which each name in `changes` has its new value."""
    if not isinstance(changes, Mapping):
        raise InputError("changes", f'should be like {{"beta": 0.3}}, but are {changes!r:.60}.')
    for table, default in (("filter", "particle"), ("fit", "auto")):
        method, stated = changes.get(f"{table}.method"), description.get(table)
        if method and isinstance(stated, Mapping) and method != stated.get("method", default):
            description = description | {table: _still_meant(stated, method, default)}
    for name, value in changes.items():
        path = path_of(description, name, f"set {name}")
        variants = _names(description, "variants")
        if variants and all(
            _overrides(description["variants"][x], path, name=path[-1]) for x in variants
        ):
            advice = f"Set it in one, as {'.'.join(['variants', variants[0], *path])}."
            raise InputError(f"set {name}", f"would do nothing, as every variant sets it. {advice}")
        description = _replaced(description, path, value, name)
        by_place: Any = description.get("backtest")
        if path[:-1] == ["parameters"] and path[-1] in _names(by_place, "parameters"):
            others = {k: x for k, x in by_place["parameters"].items() if k != path[-1]}
            description = _replaced(description, ["backtest", "parameters"], others, name)
    return description
