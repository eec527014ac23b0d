"""The commands. Each imports the library only when it runs, so that `--help` is quick."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import epiloom
from epiloom.cli import forecasts, starting
from epiloom.cli.folder import writing
from epiloom.cli.options import (
    OUT,
    Changes,
    DataPath,
    Device,
    Draws,
    Dynamics,
    Earlier,
    Filter,
    Folder,
    Horizon,
    Method,
    ModelPath,
    Particles,
    Report,
    Seed,
    load_model,
)
from epiloom.cli.terminal import bar, plain_messages, resumable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"epiloom {version('epiloom')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Describe an epidemic once; simulate it, fit it to surveillance data and forecast."""


app.command()(starting.init)


@app.command()
@plain_messages()
def check(
    model: ModelPath,
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="Counts to read.")] = None,
    dynamics: Dynamics = None,
    changes: Changes = None,
) -> None:
    """Show how a model and its data are understood, and any fault."""
    with bar("Checking"):
        checked = epiloom.check(load_model(model, changes, dynamics=dynamics), data)
    typer.echo(checked)


@app.command()
@plain_messages()
def show(
    model: ModelPath,
    net: Annotated[bool, typer.Option(help="Whether to write the flat Petri net too.")] = False,
    equilibrium: Annotated[
        str | None, typer.Option(help="Write one: endemic or disease-free.")
    ] = None,
    changes: Changes = None,
    out: Folder = OUT,
) -> None:
    """Write a model's table of flows, equations and diagram."""
    from epiloom.api import outputs

    with writing(out, outputs.FILES["show"]) as folder:
        loaded = load_model(model, changes)
        if equilibrium:
            outputs.write_equilibrium(epiloom.equilibrium(loaded, equilibrium), folder)
        outputs.write_views(loaded, folder, net)
        typer.echo(loaded.equations())


@app.command()
@plain_messages()
def simulate(
    model: ModelPath,
    days: Annotated[float | None, typer.Option(help="How long to run. [default: 100]")] = None,
    draws: Annotated[int, typer.Option(help="How many independent runs.")] = 1,
    every: Annotated[float, typer.Option(help="Days between rows.")] = 1,
    prior: Annotated[bool, typer.Option(help="Whether to draw parameters from priors.")] = False,
    dynamics: Dynamics = None,
    changes: Changes = None,
    seed: Seed = 0,
    device: Device = None,
    out: Folder = OUT,
) -> None:
    """Run a model at its stated values, or with draws from its priors."""
    from epiloom.api import outputs

    with writing(out, outputs.FILES["simulate"]) as folder:
        loaded = load_model(model, changes, dynamics=dynamics)
        with bar("Simulating") as progress:
            runs = epiloom.simulate(
                loaded, days, draws, every=every, prior=prior, seed=seed, progress=progress
            )
        with bar("Writing"):
            outputs.write_simulation(runs, folder)


@app.command()
@plain_messages()
def filter(
    model: ModelPath,
    data: DataPath,
    filter_name: Filter = None,
    particles: Particles = None,
    smooth: Annotated[bool, typer.Option(help="Whether states use later data too.")] = False,
    paths: Annotated[int | None, typer.Option(help="Draw this many whole paths.")] = None,
    dynamics: Dynamics = None,
    changes: Changes = None,
    seed: Seed = 0,
    device: Device = None,
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Find the likelihood and the hidden states, at the model's stated values."""
    from epiloom.api import outputs

    with writing(out, outputs.FILES["filter"]) as folder:
        loaded = load_model(model, changes, particles, dynamics=dynamics, filter=filter_name)
        with bar("Filtering") as progress:
            result = epiloom.filter(loaded, data, seed=seed, progress=progress)
        with bar("Summarising") as progress:
            result.summarise(progress=progress)
        if smooth:
            with bar("Smoothing") as progress:
                result.smooth(progress=progress)
        if paths is not None:
            with bar("Drawing paths"):
                outputs.write_paths(result.paths(paths, seed), folder)
        with bar("Writing"):
            outputs.write_filter(
                result, folder, smooth, f"{model.name}: filter" if report else None
            )
        typer.echo(result)


def _fit(
    command: str,
    paths: tuple[Path, Path],
    load: Callable[[], "epiloom.Model"],
    earlier: Path | None,
    seed: int,
    out: Path,
    report: bool,
) -> None:
    """Fit, forecast if that is the command, and write it all."""
    from epiloom.api import outputs
    from epiloom.api.forecasting import hub_of

    checkpoint, ahead = out / outputs.CHECKPOINT_FILE, None
    with writing(out, outputs.FILES[command], checkpoint.name) as folder:
        hub_of((model := load()).forecast)  # a fault in the hub's rules is found before the fit
        before = epiloom.load_fit(earlier) if earlier else None
        with resumable(checkpoint), bar("Fitting") as progress:
            past = epiloom.fit(
                model, paths[1], seed=seed, progress=progress, earlier=before, checkpoint=checkpoint
            )
        if command == "forecast":
            with bar("Forecasting") as progress:
                ahead = epiloom.forecast(past, seed=seed, progress=progress)
        with bar("Writing"):
            outputs.write_fit(
                past, ahead, folder, f"{paths[0].name}: {command}" if report else None
            )
        typer.echo(past)
        if ahead:
            typer.echo("\n".join(["", *ahead.answers, ""]))
    checkpoint.unlink(missing_ok=True)
    if ahead and model.forecast.is_for_a_hub:
        typer.echo(f"For the hub: {outputs.write_submission(ahead, out)}")


@app.command()
@plain_messages()
def fit(
    model: ModelPath,
    data: DataPath,
    method: Method = None,
    earlier: Earlier = None,
    filter_name: Filter = None,
    particles: Particles = None,
    dynamics: Dynamics = None,
    changes: Changes = None,
    seed: Seed = 0,
    device: Device = None,
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Estimate the parameters that have priors."""
    options = {"dynamics": dynamics, "filter": filter_name, "method": method}
    load = partial(load_model, model, changes, particles, **options)
    _fit("fit", (model, data), load, earlier, seed, out, report)


@app.command()
@plain_messages()
def forecast(
    model: ModelPath,
    data: DataPath,
    horizon: Horizon = None,
    draws: Draws = None,
    method: Method = None,
    earlier: Earlier = None,
    filter_name: Filter = None,
    particles: Particles = None,
    dynamics: Dynamics = None,
    changes: Changes = None,
    seed: Seed = 0,
    device: Device = None,
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Fit a model, and forecast its next reports."""
    options = {"dynamics": dynamics, "filter": filter_name, "method": method}
    load = partial(load_model, model, changes, particles, horizon=horizon, draws=draws, **options)
    _fit("forecast", (model, data), load, earlier, seed, out, report)


for command in (forecasts.scenarios, forecasts.backtest, forecasts.score, forecasts.validate):
    app.command()(command)
app.command()(starting.schema)
