"""A command's output folder, which never takes an input's place or half of a result."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from epiloom.errors import InputError, listing


@contextmanager
def writing(out: Path, names: Collection[str], *in_place: str) -> Iterator[Path]:
    """A scratch folder, whose files move to `out` once the block has succeeded.

    `names` are all that the command may write, and so may not read. Nor may it read the files
    that it keeps `in_place` as it goes.
    """
    from epiloom.data.files import replacing, sparing

    if not next(x for x in (out, *out.absolute().parents) if x.exists()).is_dir():
        raise InputError(str(out), "is a file, or lies in one. Name a folder as --out.")
    scratch = out / f".{os.getpid()}.part"
    try:
        with sparing([out / name for name in (*names, *in_place)]):
            yield scratch
        written = sorted(x.name for x in scratch.glob("*"))
        for file in [x for x in scratch.rglob("*") if x.is_file()]:
            with replacing(out / file.relative_to(scratch)) as place:
                file.replace(place)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    typer.echo(f"Wrote to {out}: {', '.join(written)}")
    if older := [name for name in names if name not in written and (out / name).exists()]:
        typer.echo(f"Left there from an earlier run: {listing(older)}")
