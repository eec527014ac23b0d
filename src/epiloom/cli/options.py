"""The arguments and options that several commands share."""

import tomllib
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import epiloom
from epiloom.cli.terminal import plain_messages
from epiloom.errors import InputError
from epiloom.jax_setup import use_device

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A TOML model file.")]
DataPath = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV, Excel, Parquet or R file.")]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change a parameter, a table or a key, such as beta=0.3 or data.until=2025-01-04.",
    ),
]
Dynamics = Annotated[
    str | None, typer.Option(help="ode, sde, discrete or continuous, in place of the model's.")
]
Filter = Annotated[str | None, typer.Option("--filter", help="particle, ukf, enkf or block.")]
Method = Annotated[
    str | None, typer.Option(help="auto, pmmh, events, nuts, map, mle, if2, eki, abc or liu-west.")
]
Earlier = Annotated[
    Path | None, typer.Option("--update", help="The fit.nc of earlier data, to start from.")
]
Particles = Annotated[int | None, typer.Option(help="How many particles or members.")]
Horizon = Annotated[
    int | None, typer.Option(help="Reporting periods ahead. [default: the model's, or 4]")
]
Draws = Annotated[int | None, typer.Option(help="How many paths. [default: the model's, or 4000]")]


def _use_device(name: str | None) -> None:
    if name:
        with plain_messages():
            use_device(name)


Device = Annotated[
    str | None,
    typer.Option(help="cpu or gpu. [default: a GPU if JAX finds one]", callback=_use_device),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Folder = Annotated[Path, typer.Option("--out", help="The folder to write to.")]
Report = Annotated[bool, typer.Option(help="Whether to write the HTML report.")]
OUT = Path("out")

# The key of the model file that each option stands for.
KEYS = {
    "dynamics": "dynamics",
    "filter": "filter.method",
    "method": "fit.method",
    "horizon": "forecast.horizon",
    "draws": "forecast.draws",
}


def parsed(change: str) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in change.partition("="))
    if not (name and equals and text):
        raise InputError(f"--set {change}", "should be NAME=VALUE, such as beta=0.3.")
    try:
        return name, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return name, text  # a formula, a path or a code such as 06


def load_model(
    path: Path, changes: list[str] | None, particles: int | None = None, **options: Any
) -> "epiloom.Model":
    given = {KEYS[option]: value for option, value in options.items() if value is not None}
    model = epiloom.load(path, dict(map(parsed, changes or [])) | given)
    if particles is None:
        return model
    if model.filter.method == "ukf":
        warnings.warn(
            "The unscented filter has no particles, so --particles does nothing.", stacklevel=1
        )
        return model
    return model.set(
        {"filter.members" if model.filter.method == "enkf" else "filter.particles": particles}
    )
