"""Reading text, and writing files so that none is ever left half-written."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import chardet
import pandas as pd
import pyarrow as pa

from epiloom.errors import InputError

MOST_BYTES = 500_000_000
_outputs: ContextVar[Sequence[Path]] = ContextVar("outputs", default=())
# Text that a spreadsheet would run. A signed number or a range such as "+65" or "-4" is harmless.
_FORMULA = r"^(?=[=@\t\r]|[+-](?![\d.]*$))"


def as_path(place: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(place, f"should be a path, but is {given!r:.60}.")
    return Path(given)


@contextmanager
def sparing(outputs: Sequence[Path]) -> Iterator[None]:
    """In this block, a file is refused as an input if it is among the `outputs` or in one."""
    token = _outputs.set([path for path in outputs if path.exists()])
    try:
        yield
    finally:
        _outputs.reset(token)


def require_spared(path: Path) -> None:
    for output in _outputs.get():
        if path.exists() and any(map(output.samefile, [path, *path.resolve().parents])):
            raise InputError(str(path), "is an input, and would be overwritten. Change --out.")


def read_bytes(path: Path) -> bytes:
    try:
        require_spared(path)
        if path.stat().st_size > MOST_BYTES:
            problem = f"is larger than {MOST_BYTES // 10**6} MB. Keep only what is needed."
            raise InputError(str(path), problem)
        return path.read_bytes()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            str(path), f"cannot be read: {getattr(error, 'strerror', error)}."
        ) from None


def read_text(path: Path) -> str:
    """With any line ends as newlines."""
    data = read_bytes(path)
    try:
        encoding = chardet.detect(data, max_bytes=len(data) + 1)["encoding"] or "utf-8"
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (ValueError, LookupError):
        raise InputError(str(path), "is not text that can be read. Save it as UTF-8.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once the block has succeeded."""
    scratch = path.parent / f".{path.name}.{os.getpid()}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(str(path), f"cannot be written: {error.strerror or error}.") from None


def write_text(text: str, path: Path) -> None:
    """Write UTF-8 text."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_parquet(table: pa.Table, path: Path) -> None:
    import pyarrow.parquet as pq  # or every command would load it

    with replacing(path) as scratch:
        pq.write_table(table, scratch)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a table whose labels stay text in a spreadsheet, with whole numbers as such."""
    labels = frame.select_dtypes(include="str").columns
    escaped = {name: frame[name].replace(_FORMULA, "'", regex=True) for name in labels}
    table = frame.assign(**escaped).convert_dtypes()  # integers are written four times as fast
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False, float_format="%.15g")
