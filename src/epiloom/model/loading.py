"""Reading a model file, and those that it includes."""

import functools
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from epiloom.data.fields import PathField
from epiloom.data.files import as_path, read_text
from epiloom.data.settings import TableSettings
from epiloom.data.sources import read_table
from epiloom.errors import InputError
from epiloom.model.changes import with_changes
from epiloom.model.descriptions import Description, pinned, renamed, well_formed
from epiloom.model.joining import joined, require_no_copies
from epiloom.model.model import Model
from epiloom.model.overlays import spelt_out, with_variants_spelt_out
from epiloom.model.templates import written_out
from epiloom.settings import Section

_FILE_KEYS = [
    "strata.*.levels",
    "strata.*.contacts",
    "strata.*.settings.*.contacts",
    "strata.*.regroup.population",
    "strata.*.travel.journeys",
    "strains.levels",
    "arrays.*.values",
    "distances.*.coordinates",
    "covariates.*.values",
    "seasons.*.spline",
    "observations.*.reported.vintages",
    "data.files.*",
    "forecast.tasks",
    "backtest.parameters.*",
]
_NAMING_TABLES = [  # these may name one of `[tables]` instead
    "strata.*.levels",
    "arrays.*.values",
    "distances.*.coordinates",
    "covariates.*.values",
    "backtest.parameters.*",
]
MOST_FILES = 100


class Include(Section):
    """Another model file, with changes to `set` in it and parts to `rename`."""

    file: str
    set: dict[str, Any] = {}
    rename: dict[str, str] = {}


class NamedTable(TableSettings):
    """A file that several keys read.

    Attributes:
        labels: The column of levels, if it is not the first.
    """

    file: PathField
    labels: str | None = None


def _rewrite(table: Any, keys: list[str], new: Callable[[str], Any]) -> None:
    """Replaces the text at a dotted path, in which * stands for any key."""
    if isinstance(table, dict):
        for key in table.keys() if keys[0] == "*" else table.keys() & keys[:1]:
            if keys[1:]:
                _rewrite(table[key], keys[1:], new)
            elif isinstance(table[key], str):
                table[key] = new(table[key])


def _anchored(description: Description, folder: Path) -> Description:
    names = tables if isinstance(tables := description.get("tables"), dict) else {}
    for keys in _FILE_KEYS:
        _rewrite(description, keys.split("."), lambda x: x if x in names else str(folder / x))
    _rewrite(description, ["tables", "*", "file"], lambda x: str(folder / x))
    return description


def _with_tables(description: Description) -> Description:
    """With each named table read, in the places that name it."""
    if not isinstance(given := description.pop("tables", {}), dict):
        raise InputError("tables", "should be a table of keys and values.")
    tables = {}
    for name, keys in given.items():
        try:
            named = NamedTable(**keys) if isinstance(keys, dict) else NamedTable(file=keys)
            names = [*named.where, *named.without, *filter(None, [named.labels])]
            table = read_table(named.file, named, f"tables.{name}", names).matching(named)
            tables[name] = table.led_by(named.labels) if named.labels else table
        except InputError as error:
            advice = f" --set {name}=PATH names another file."
            raise InputError(f"tables.{name}", f"{error}{advice}") from None
    for keys in _NAMING_TABLES:
        _rewrite(description, keys.split("."), lambda text: tables.get(text, text))
    return description


def _read_toml(path: Path) -> Description:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(str(path), f"is not valid TOML: {error}.") from None


def _parts(path: Path, seen: list[Path]) -> list[Description]:
    """The description in a file, and then those of all that it includes."""
    seen.append(path)
    if len(seen) > MOST_FILES:
        raise InputError(
            "include", f"reaches more than {MOST_FILES} files. Does one include itself?"
        )
    description = _read_toml(path)
    if "variants" in description and seen[1:]:
        raise InputError(str(path), "has variants, so it cannot be included. Move them out.")
    _rewrite(description, ["tables", "*"], lambda file: {"file": file})
    included = description.pop("include", [])
    parts = [written_out(_anchored(well_formed(description), path.parent))]
    for entry in included if isinstance(included, list) else [included]:
        include = Include(**entry) if isinstance(entry, dict) else Include(file=entry)
        part = _whole(_parts((path.parent / include.file).absolute(), seen))
        part = _anchored(well_formed(with_changes(part, include.set)), path.parent)
        parts.append(renamed(part, include.rename))
    return parts


def _whole(parts: list[Description]) -> Description:
    if len(parts) == 1:
        return parts[0]
    try:
        return functools.reduce(joined, map(pinned, parts[1:]), parts[0])
    except (AttributeError, TypeError):
        raise InputError("include", "a file has a value where a table belongs.") from None


def load(path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> Model:
    """Read a TOML model file, with any `changes` as in `Model.set`.

    Paths in the file are relative to the file, and those in `changes` to the working directory.
    """
    path = as_path("model", path)
    try:
        parts = _parts(path, [])
        whole = with_variants_spelt_out(_whole(parts))
        for keys in _FILE_KEYS:
            _rewrite(whole, ["variants", "*", *keys.split(".")], lambda x: str(path.parent / x))
        model = Model(**_with_tables(with_changes(whole, changes or {})))
        require_no_copies(model, parts[1:] and parts)
    except InputError as error:
        if error.place == str(path):
            raise
        raise error.within(str(path), ", ") from None
    return model


def load_scenarios(path: Path, model: Model) -> dict[str, Description]:
    """The changes in each table of a TOML file, whose paths are relative to it."""
    scenarios = {}
    for name, changes in _read_toml(path).items():
        try:
            scenarios[name] = _anchored(spelt_out(model.to_dict(), changes), path.parent)
        except InputError as error:
            raise error.within(f"{path}, {name}") from None
    return scenarios
