"""The commands that start a model file."""

import json
from pathlib import Path
from typing import Annotated

import typer

from epiloom.cli.folder import writing
from epiloom.cli.terminal import plain_messages
from epiloom.errors import InputError, require_known
from epiloom.starters import STARTERS, files_of

SCHEMA_FILE = "model.schema.json"
_TEMPLATES = "; ".join(f"{name}: {meaning}" for name, meaning in STARTERS.items())


def _schema_text() -> str:
    from epiloom.model.schema import schema

    return json.dumps(schema(), indent=1) + "\n"


@plain_messages()
def init(
    template: Annotated[str, typer.Argument(metavar="TEMPLATE", help=f"{_TEMPLATES}.")] = "seir",
    out: Annotated[Path, typer.Option("--out", help="The folder to write to.")] = Path(),
) -> None:
    """Write a commented model with sample data, to start from."""
    from epiloom.data.files import write_text

    require_known("init", "template", [template := template.lower()], STARTERS)
    texts = files_of(template)
    for path in (out / name for name in texts if (out / name).exists()):
        raise InputError(str(path), "is there already, and would be lost. Name another --out.")
    with writing(out, ()) as folder:
        for name, text in (texts | {SCHEMA_FILE: _schema_text()}).items():
            write_text(text, folder / name)
    typer.echo(f"Next: epiloom forecast {out / 'model.toml'} {out / 'data.csv'}")


def schema() -> None:
    """Print the JSON Schema of model files, which gives editors completion."""
    typer.echo(_schema_text(), nl=False)
