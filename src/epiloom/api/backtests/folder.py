"""The files of a backtest, and the record by which a finished round is not done again."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from epiloom.api.backtests.jobs import Problem
from epiloom.data.files import read_text, write_text
from epiloom.errors import InputError, listing
from epiloom.hubs.submissions import Hub, read_forecasts

FORECASTS, RECORD = "forecasts", "backtest.json"
_FORMAT_VERSION = 1


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


class Folder:
    """`setup` tells this model, seed and version from others. `names` are its rounds' files."""

    def __init__(self, out: Path, hub: Hub, setup: str, names: Collection[str]) -> None:
        self._path, self._files, self._hub, self._setup = out / RECORD, out / FORECASTS, hub, setup
        self._rounds = self._read() if self._path.exists() else {}
        stems = {Path(name).stem for name in names}
        self._outdated = [
            name
            for name, entry in self._rounds.items()
            if entry["setup"] != setup and Path(name).stem.endswith(f"-{hub.model_id}")
        ]
        mixed = [
            x for x in self._outdated if Path(x).stem not in stems and (self._files / x).exists()
        ]
        if mixed:
            raise InputError(
                str(self._files),
                f"holds {listing(mixed)} from another model, seed or version, which would be mixed "
                "with these rounds. Remove those, or write to another folder.",
            )

    def _read(self) -> dict[str, Any]:
        try:
            record = json.loads(read_text(self._path))
            if record["format"] == _FORMAT_VERSION:
                return {
                    Path(k).name: x | {"setup": x["setup"]} for k, x in record["rounds"].items()
                }
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        problem = "is not a record that this version wrote. Remove it, or write to another folder."
        raise InputError(str(self._path), problem)

    def others(self, names: Collection[str]) -> list[str]:
        """The files of other rounds or models that lie beside these."""
        return sorted(x.name for x in self._files.glob("[!.]*") if x.name not in names)

    def finished(self, name: str, identity: str) -> tuple[pd.DataFrame, list[Problem]] | None:
        entry, file = self._rounds.get(name, {}), self._files / name
        if (entry.get("setup"), entry.get("identity")) != (self._setup, identity):
            return None
        if entry["file"] != _digest(file):
            return None
        return read_forecasts(file), [Problem(*problem) for problem in entry["problems"]]

    def discard(self, name: str) -> None:
        """An earlier forecast must not pass for that of a round which has now failed."""
        if self._rounds.pop(name, None):
            (self._files / name).unlink(missing_ok=True)

    def keep(self, table: pd.DataFrame, identity: str | None, problems: list[Problem]) -> None:
        """Without an `identity`, the round will be done again."""
        file = self._hub.write(table, self._files)
        while self._outdated:
            if (name := self._outdated.pop()) != file.name:
                self.discard(name)
        entry = {"identity": identity, "file": _digest(file), "problems": problems}
        self._rounds[file.name] = {"setup": self._setup, **entry}
        record = {"format": _FORMAT_VERSION, "rounds": self._rounds}
        write_text(json.dumps(record, indent=1) + "\n", self._path)
