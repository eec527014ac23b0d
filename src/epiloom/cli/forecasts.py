"""The commands that vary, replay, score and check forecasts."""

from pathlib import Path
from typing import Annotated, Any

import typer

import epiloom
from epiloom.cli.folder import writing
from epiloom.cli.options import (
    OUT,
    Changes,
    Device,
    Draws,
    Dynamics,
    Filter,
    Folder,
    Horizon,
    Method,
    ModelPath,
    Particles,
    Report,
    Seed,
    load_model,
    parsed,
)
from epiloom.cli.terminal import bar, plain_messages, resumable
from epiloom.errors import InputError

ForecastsPath = Annotated[
    Path,
    typer.Argument(metavar="FORECASTS", help="A hub's file of forecasts, or a folder of them."),
]
Rounds = Annotated[
    Path | None, typer.Option(help="A table of each round's reference_date and as_of.")
]


@plain_messages()
def scenarios(
    fit: Annotated[Path, typer.Argument(metavar="FIT", help="A saved fit, such as out/fit.nc.")],
    changes: Annotated[
        Path, typer.Argument(metavar="SCENARIOS", help="A TOML file with a table for each.")
    ],
    horizon: Horizon = None,
    draws: Draws = None,
    seed: Seed = 0,
    device: Device = None,
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Forecast from a fit under changed parameters, interventions or covariates."""
    from epiloom.api import outputs

    with writing(out, outputs.FILES["scenarios"]) as folder:
        past = epiloom.load_fit(fit)
        with bar("Forecasting") as progress:
            result = epiloom.scenarios(
                past, changes, horizon, draws=draws, seed=seed, progress=progress
            )
        tables, title = (result.to_hubverse(), result.summary()), f"{changes.name}: scenarios"
        outputs.write_tables("scenarios", result, tables, folder, title if report else None)
        typer.echo(result)


@plain_messages()
def backtest(
    model: ModelPath,
    vintages: Annotated[
        Path, typer.Argument(metavar="VINTAGES", help="The data, with each release's day as as_of.")
    ],
    rounds: Rounds = None,
    workers: Annotated[int | None, typer.Option(help="Start so many Dask workers here.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Join the Dask cluster at this address.")
    ] = None,
    horizon: Horizon = None,
    draws: Draws = None,
    method: Method = None,
    filter_name: Filter = None,
    particles: Particles = None,
    dynamics: Dynamics = None,
    changes: Changes = None,
    seed: Seed = 0,
    device: Device = None,
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Forecast each past round from what was known in it."""
    from epiloom.api import outputs
    from epiloom.api.backtests.folder import FORECASTS, RECORD

    options = {"method": method, "filter": filter_name, "horizon": horizon, "draws": draws}
    with writing(out, outputs.FILES["backtest"], RECORD) as folder:
        loaded = load_model(model, changes, particles, dynamics=dynamics, **options)
        with resumable(out / RECORD), bar("Rounds") as progress:
            where: dict[str, Any] = {"out": out, "workers": workers, "scheduler": scheduler}
            result = epiloom.backtest(
                loaded, vintages, rounds, seed=seed, progress=progress, **where
            )
        typer.echo(f"{result} Their files are in {out / FORECASTS}.")
        with bar("Writing"):
            tables, title = (result.rounds, result.problems), f"{model.name}: backtest"
            outputs.write_tables("backtest", result, tables, folder, title if report else None)


def _data_keys(changes: list[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for name, value in map(parsed, changes):
        match name.split(".", 2):
            case ["data", key]:
                keys[key] = value
            case ["data", key, inner] if isinstance(keys.setdefault(key, {}), dict):
                keys[key][inner] = value
            case _:
                raise InputError(f"--set {name}", "should be a key of [data], such as data.time.")
    return keys


@plain_messages()
def score(
    forecasts: ForecastsPath,
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="A table of what came about.")],
    baseline: Annotated[
        Path | None, typer.Option(help="Other forecasts to compare with. [default: flat]")
    ] = None,
    vintages: Annotated[
        Path | None, typer.Option(help="The releases that the flat baseline may know.")
    ] = None,
    rounds: Rounds = None,
    target: Annotated[str | None, typer.Option(help="Score only this target.")] = None,
    since: Annotated[str | None, typer.Option(help="The first target_end_date to score.")] = None,
    until: Annotated[str | None, typer.Option(help="The last.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="data.KEY=VALUE", help="How to read the truth."),
    ] = None,
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Score forecasts against what came about, and beside a baseline."""
    from epiloom.api import outputs

    bounds = [f"data.{key}={x}" for key, x in (("since", since), ("until", until)) if x]
    keys, other = (
        _data_keys([*(changes or []), *bounds]),
        None if baseline == Path("flat") else baseline,
    )
    with writing(out, outputs.FILES["score"]) as folder:
        with bar("Scoring"):
            result = epiloom.score(
                forecasts, truth, other, vintages=vintages, rounds=rounds, target=target, **keys
            )
            tables, title = (result.tasks, result.summaries()), f"{forecasts.name}: scores"
            outputs.write_tables("score", result, tables, folder, title if report else None)
        typer.echo(result)


@plain_messages()
def validate(
    forecasts: ForecastsPath,
    tasks: Annotated[Path, typer.Argument(metavar="TASKS", help="The hub's tasks.json.")],
) -> None:
    """Check that a hub would take some files of forecasts."""
    from epiloom.hubs.submissions import files_in

    for file in files_in(forecasts):
        epiloom.validate(file, tasks)
        typer.echo(f"{file} keeps the rules of {tasks.name}.")
