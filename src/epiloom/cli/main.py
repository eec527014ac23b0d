"""The commands. Each imports the library only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

import epiloom
from epiloom.cli import forecasts
from epiloom.cli.options import (
    OUT,
    Changes,
    DataPath,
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
    spare_inputs,
    wrote,
)
from epiloom.cli.terminal import bar, plain_messages, resumable

app = typer.Typer(
    help="Describe an epidemic once; simulate it, fit it to surveillance data and forecast.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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

    names = outputs.FILES["show"] + outputs.NET_FILES * net
    names += (outputs.EQUILIBRIUM_FILE,) * bool(equilibrium)
    spare_inputs(out, names, model)
    loaded = load_model(model, changes)
    if equilibrium:
        outputs.write_equilibrium(epiloom.equilibrium(loaded, equilibrium), out)
    outputs.write_views(loaded, out, net)
    typer.echo(loaded.equations())
    wrote(out, names)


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
    out: Folder = OUT,
) -> None:
    """Run a model at its stated values, or with draws from its priors."""
    from epiloom.api import outputs

    spare_inputs(out, outputs.FILES["simulate"], model)
    loaded = load_model(model, changes, dynamics=dynamics)
    with bar("Simulating") as progress:
        runs = epiloom.simulate(
            loaded, days, draws, every=every, prior=prior, seed=seed, progress=progress
        )
    with bar("Writing"):
        outputs.write_simulation(runs, out)
    wrote(out, outputs.FILES["simulate"])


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
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Find the likelihood and the hidden states, at the model's stated values."""
    from epiloom.api import outputs

    names = outputs.FILES["filter"] + ("report.html",) * report
    names += (outputs.PATHS_FILE,) * (paths is not None)
    spare_inputs(out, names, model, data)
    loaded = load_model(model, changes, dynamics=dynamics, filter=filter_name, particles=particles)
    with bar("Filtering") as progress:
        result = epiloom.filter(loaded, data, seed=seed, progress=progress)
    with bar("Summarising") as progress:
        result.summarise(progress=progress)
    if smooth:
        with bar("Smoothing") as progress:
            result.smooth(progress=progress)
    if paths is not None:
        with bar("Drawing paths"):
            outputs.write_paths(result.paths(paths, seed), out)
    with bar("Writing"):
        outputs.write_filter(result, out, smooth, f"{model.name}: filter" if report else None)
    typer.echo(result)
    wrote(out, names)


def _fit(
    command: str,
    paths: tuple[Path, Path],
    model: "epiloom.Model",
    earlier: Path | None,
    seed: int,
    out: Path,
    report: bool,
) -> None:
    """Fit, forecast if that is the command, and write it all."""
    from epiloom.api import outputs
    from epiloom.api.forecasting import hub_of

    checkpoint, ahead = out / outputs.CHECKPOINT_FILE, None
    written = *outputs.FILES[command], *outputs.HIDDEN_FILES, checkpoint.name, "report.html"
    spare_inputs(out, written, *paths)
    hub_of(model.forecast)  # a fault in the hub's rules is found before the fit
    before = epiloom.load_fit(earlier) if earlier else None
    with resumable(checkpoint), bar("Fitting") as progress:
        past = epiloom.fit(
            model, paths[1], seed=seed, progress=progress, earlier=before, checkpoint=checkpoint
        )
    if command == "forecast":
        with bar("Forecasting") as progress:
            ahead = epiloom.forecast(past, seed=seed, progress=progress)
    with bar("Writing"):
        title = f"{paths[0].name}: {command}" if report else None
        names = outputs.write_fit(past, ahead, out, title)
    checkpoint.unlink(missing_ok=True)
    typer.echo(past)
    wrote(out, names)
    if ahead and (
        model.forecast.model_id or model.forecast.tasks or model.forecast.format != "csv"
    ):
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
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Estimate the parameters that have priors."""
    loaded = load_model(
        model, changes, dynamics=dynamics, filter=filter_name, particles=particles, method=method
    )
    _fit("fit", (model, data), loaded, earlier, seed, out, report)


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
    out: Folder = OUT,
    report: Report = True,
) -> None:
    """Fit a model, and forecast its next reports."""
    loaded = load_model(
        model,
        changes,
        dynamics=dynamics,
        filter=filter_name,
        particles=particles,
        method=method,
        horizon=horizon,
        draws=draws,
    )
    _fit("forecast", (model, data), loaded, earlier, seed, out, report)


for command in (forecasts.scenarios, forecasts.backtest, forecasts.score, forecasts.validate):
    app.command()(command)
