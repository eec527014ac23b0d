"""The commands. Each imports the library only when it runs, so that `--help` is quick."""

import tomllib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import epiloom
from epiloom.cli.terminal import bar, plain_messages, resumable
from epiloom.errors import InputError

app = typer.Typer(
    help="Describe an epidemic once; simulate it, fit it to surveillance data and forecast.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A TOML model file.")]
DataPath = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV or Parquet file of the data.")
]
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
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Folder = Annotated[Path, typer.Option("--out", help="The folder to write to.")]
Report = Annotated[bool, typer.Option(help="Whether to write report.html.")]
OUT = Path("out")

# The key of the model file that each option stands for.
KEYS = {
    "dynamics": "dynamics",
    "filter": "filter.method",
    "method": "fit.method",
    "horizon": "forecast.horizon",
    "draws": "forecast.draws",
}


def _parsed(change: str) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in change.partition("="))
    if not (name and equals and text):
        raise InputError(f"--set {change}", "should be NAME=VALUE, such as beta=0.3.")
    try:
        return name, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return name, text  # a formula, a path or a code such as 06


def _load(
    path: Path, changes: list[str] | None, particles: int | None = None, **options: Any
) -> "epiloom.Model":
    given = {KEYS[option]: value for option, value in options.items() if value is not None}
    model = epiloom.load(path, dict(map(_parsed, changes or [])) | given)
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


def _spare_inputs(out: Path, names: Sequence[str], *inputs: Path) -> None:
    for name in names:
        if any((out / name).resolve() == path.resolve() for path in inputs):
            raise InputError(
                str(out / name), "is an input, and would be overwritten. Change --out."
            )


def _wrote(out: Path, names: Sequence[str]) -> None:
    typer.echo(f"Wrote to {out}: {', '.join(names)}")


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
        checked = epiloom.check(_load(model, changes, dynamics=dynamics), data)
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
    _spare_inputs(out, names, model)
    loaded = _load(model, changes)
    if equilibrium:
        outputs.write_equilibrium(epiloom.equilibrium(loaded, equilibrium), out)
    outputs.write_views(loaded, out, net)
    typer.echo(loaded.equations())
    _wrote(out, names)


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

    _spare_inputs(out, outputs.FILES["simulate"], model)
    loaded = _load(model, changes, dynamics=dynamics)
    with bar("Simulating") as progress:
        runs = epiloom.simulate(
            loaded, days, draws, every=every, prior=prior, seed=seed, progress=progress
        )
    with bar("Writing"):
        outputs.write_simulation(runs, out)
    _wrote(out, outputs.FILES["simulate"])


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
    _spare_inputs(out, names, model, data)
    loaded = _load(model, changes, dynamics=dynamics, filter=filter_name, particles=particles)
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
    _wrote(out, names)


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

    names = outputs.FILES[command] + ("report.html",) * report
    checkpoint, ahead = out / outputs.CHECKPOINT_FILE, None
    _spare_inputs(out, (*names, *outputs.HIDDEN_FILES, checkpoint.name), *paths)
    before = epiloom.load_fit(earlier) if earlier else None
    with resumable(checkpoint), bar("Fitting") as progress:
        past = epiloom.fit(
            model, paths[1], seed=seed, progress=progress, earlier=before, checkpoint=checkpoint
        )
    if command == "forecast":
        with bar("Forecasting") as progress:
            ahead = epiloom.forecast(past, seed=seed, progress=progress)
    with bar("Writing"):
        outputs.write_fit(past, out)
        names += outputs.write_hidden(past, out)
        if ahead:
            outputs.write_forecast(ahead, out)
        if report:
            outputs.write_fit_report(f"{paths[0].name}: {command}", past, ahead, out)
    checkpoint.unlink(missing_ok=True)
    typer.echo(past)
    _wrote(out, names)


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
    loaded = _load(
        model, changes, dynamics=dynamics, filter=filter_name, particles=particles, method=method
    )
    _fit("fit", (model, data), loaded, earlier, seed, out, report)


@app.command()
@plain_messages()
def forecast(
    model: ModelPath,
    data: DataPath,
    horizon: Annotated[
        int | None, typer.Option(help="Reporting periods ahead. [default: the model's, or 4]")
    ] = None,
    draws: Annotated[
        int | None, typer.Option(help="How many paths. [default: the model's, or 4000]")
    ] = None,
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
    loaded = _load(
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
