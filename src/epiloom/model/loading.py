"""Reading a model file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from epiloom.data.files import read_text
from epiloom.errors import InputError
from epiloom.model.changes import with_changes
from epiloom.model.model import Model

_FILE_KEYS = [
    ("strata", "levels"),
    ("strata", "contacts"),
    ("arrays", "values"),
    ("distances", "coordinates"),
]


def _anchor_paths(description: dict[str, Any], folder: Path) -> None:
    for table, key in _FILE_KEYS:
        parts = description.get(table)
        for part in parts.values() if isinstance(parts, dict) else []:
            if isinstance(part, dict) and isinstance(part.get(key), str):
                part[key] = str(folder / part[key])


def load(path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> Model:
    """Read a TOML model file, with any `changes` as in `Model.set`.

    Paths in the file are relative to the file, and those in `changes` to the working directory.
    """
    path = Path(path)
    try:
        description = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(str(path), f"is not valid TOML: {error}.") from None
    _anchor_paths(description, path.parent)
    try:
        return Model(**with_changes(description, changes or {}))
    except InputError as error:
        raise InputError(", ".join(filter(None, [str(path), error.place])), error.problem) from None
