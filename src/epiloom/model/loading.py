"""Reading a model file, and those that it includes."""

import functools
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from epiloom.data.files import read_text
from epiloom.errors import InputError
from epiloom.model.changes import with_changes
from epiloom.model.descriptions import Description, pinned, renamed
from epiloom.model.joining import joined, require_no_copies
from epiloom.model.model import Model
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
]
MOST_FILES = 100


class _Include(Section):
    file: str
    set: dict[str, Any] = {}
    rename: dict[str, str] = {}


def _anchor(table: Any, keys: list[str], folder: Path) -> None:
    if isinstance(table, dict):
        for key in table.keys() if keys[0] == "*" else table.keys() & keys[:1]:
            if keys[1:]:
                _anchor(table[key], keys[1:], folder)
            elif isinstance(table[key], str):
                table[key] = str(folder / table[key])


def _anchored(description: Description, folder: Path) -> Description:
    for keys in _FILE_KEYS:
        _anchor(description, keys.split("."), folder)
    return description


def _parts(path: Path, seen: list[Path]) -> list[Description]:
    """The description in a file, and then those of all that it includes."""
    seen.append(path)
    if len(seen) > MOST_FILES:
        raise InputError(
            "include", f"reaches more than {MOST_FILES} files. Does one include itself?"
        )
    try:
        description = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(str(path), f"is not valid TOML: {error}.") from None
    included = description.pop("include", [])
    parts = [written_out(_anchored(description, path.parent))]
    for entry in included if isinstance(included, list) else [included]:
        include = _Include(**entry) if isinstance(entry, dict) else _Include(file=entry)
        part = _whole(_parts((path.parent / include.file).absolute(), seen))
        part = _anchored(with_changes(part, include.set), path.parent)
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
    path = Path(path)
    try:
        parts = _parts(path, [])
        model = Model(**with_changes(_whole(parts), changes or {}))
        require_no_copies(model, parts[1:] and parts)
    except InputError as error:
        if error.place == str(path):
            raise
        raise InputError(", ".join(filter(None, [str(path), error.place])), error.problem) from None
    return model
