"""Checkpoints: a journal of the costly results of a fit.

An engine is a deterministic program of its seed. To resume, it runs again from its beginning and
finds each costly result in the journal, so no engine needs a way of saving its state.
"""

import hashlib
import io
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from epiloom.errors import InputError

SECONDS_BETWEEN_WRITES = 2.0
_APPLICATION, _FORMAT_VERSION = 0x45504C4D, 1  # "EPLM", in SQLite's header

Arrays = list[np.ndarray]


def _packed(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return buffer.getvalue()


class Journal:
    """The results of one fit, which `identity` tells from any other. Without a path it is idle."""

    def __init__(self, path: Path | None = None, identity: bytes = b"") -> None:
        self._path, self._identity = path, hashlib.sha256(identity).digest()
        self._unwritten: dict[bytes, bytes] = {}
        self._written_at = time.monotonic()
        self._confirmed: set[str] = set()
        self._known: dict[bytes, bytes] = {}
        if path and path.exists():
            with self._database() as database:
                query = "SELECT question, answer FROM results WHERE fit = ?"
                self._known = dict(database.execute(query, [self._identity]))

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which a kill leaves either whole or undone."""
        assert self._path is not None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path)) as database, database:
                database.execute("BEGIN")
                marks = "SELECT * FROM pragma_application_id, pragma_user_version"
                if not database.execute("SELECT * FROM sqlite_master").fetchone():
                    database.execute(f"PRAGMA application_id = {_APPLICATION}")
                    database.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
                    columns = "fit, question, answer, PRIMARY KEY (fit, question)"
                    database.execute(f"CREATE TABLE results ({columns})")
                elif database.execute(marks).fetchone() != (_APPLICATION, _FORMAT_VERSION):
                    raise sqlite3.DatabaseError("it belongs to another program or a later version")
                yield database
        except (sqlite3.Error, OSError) as error:
            problem = f"cannot be used as a checkpoint ({error}). Remove it, or choose another."
            raise InputError(str(self._path), problem) from None

    def write(self) -> None:
        if self._unwritten:
            with self._database() as database:
                rows = [(self._identity, *row) for row in self._unwritten.items()]
                database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)
        self._unwritten, self._written_at = {}, time.monotonic()

    def recall(self, kind: str, function: Callable[..., Arrays], *arrays: np.ndarray) -> Arrays:
        """`function(*arrays)`, which must depend on nothing else but the `kind` and the fit."""
        if self._path is None:
            return function(*arrays)
        question = hashlib.sha256(b"".join([kind.encode(), *map(np.ndarray.tobytes, arrays)]))
        stored = self._known.get(question.digest())
        known = list(np.load(io.BytesIO(stored), allow_pickle=False).values()) if stored else []
        if known and kind in self._confirmed:
            return known
        answer = function(*arrays)
        # The first of each kind is worked out again: a model's Python functions may have changed.
        if [x.tobytes() for x in known] == [x.tobytes() for x in answer]:
            self._confirmed.add(kind)
        elif known:
            self._known, self._confirmed = {}, set()
            with self._database() as database:
                database.execute("DELETE FROM results WHERE fit = ?", [self._identity])
        self._unwritten[question.digest()] = _packed(answer)
        if time.monotonic() - self._written_at > SECONDS_BETWEEN_WRITES:
            self.write()
        return answer
