"""The files that the commands write."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from epiloom.api.filter_result import FilterResult
from epiloom.api.fit_events import UNDETECTED, first_times
from epiloom.api.fit_result import Fit
from epiloom.api.forecasting import Forecast, hub_of
from epiloom.api.labels import draws_table, summary_of_chains, summary_table
from epiloom.api.mixture import Mixture
from epiloom.api.result import Result
from epiloom.data.files import write_csv, write_text
from epiloom.model.model import Model
from epiloom.settings import Filter

_HIDDEN = ("hidden_events.csv", "hidden_times.csv", "hidden_start.csv")
_BY_ROW = ("summary.json", "states.csv", "predictions.csv", "diagnostics.csv", "report.html")
_OF_A_FIT = ("parameters.csv", "fit.nc", "variants", *_BY_ROW, *_HIDDEN)
FILES = {  # all that each may write
    "show": (
        "flows.csv",
        "equations.txt",
        "diagram.svg",
        "transitions.csv",
        "incidence.csv",
        "equilibrium.csv",
    ),
    "simulate": ("simulation.csv",),
    "filter": (*_BY_ROW, "paths.csv"),
    "fit": _OF_A_FIT,
    "forecast": ("forecast.csv", "forecast_draws.csv", *_OF_A_FIT),
    "scenarios": ("scenarios.csv", "differences.csv", "scenarios.html"),
    "backtest": ("rounds_used.csv", "problems.csv", "report.html"),
    "score": ("scores.csv", "summary.csv", "scores.html"),
}
CHECKPOINT_FILE = "checkpoint.db"


def write_tables(
    command: str, result: Result, tables: Sequence[pd.DataFrame], folder: Path, title: str | None
) -> None:
    """Under the names in `FILES`. With a `title`, the page too, whose name is the last."""
    *names, page = FILES[command]
    for name, table in zip(names, tables, strict=True):
        write_csv(table, folder / name)
    if title:
        result.report(folder / page, title)


def write_equilibrium(counts: xr.Dataset, folder: Path) -> None:
    table = draws_table(counts.expand_dims(["draw", "time"])).drop(columns=["draw", "time"])
    write_csv(table, folder / "equilibrium.csv")


def write_views(model: Model, folder: Path, net: bool) -> None:
    if net:
        flat = model.petri_net()
        matrix = flat.incidence_matrix.T.reset_index()
        write_csv(flat.transitions.astype("str"), folder / "transitions.csv")
        write_csv(matrix, folder / "incidence.csv")
    write_csv(model.flows_table(), folder / "flows.csv")
    write_text(model.equations() + "\n", folder / "equations.txt")
    write_text(model.diagram(), folder / "diagram.svg")


def write_simulation(runs: xr.Dataset, folder: Path) -> None:
    table = draws_table(runs)
    if "date" in table:
        table.insert(2, "date", table.pop("date"))
    write_csv(table, folder / "simulation.csv")


def write_paths(paths: xr.Dataset, folder: Path) -> None:
    write_csv(draws_table(paths), folder / "paths.csv")


def _write_summary(
    result: FilterResult | Fit, used: Filter | None, folder: Path, **more: Any
) -> None:
    summary = {
        "log_likelihood": result.log_likelihood,
        "lowest_ess": None if result.ess is None else float(result.ess.min()),
        "warnings": result.warnings,
        "seed": result.seed,
        "filter": used and used.model_dump(),
    }
    # JSON has no word for infinity, but readers take this number for it.
    text = json.dumps(summary | more, indent=2).replace("-Infinity", "-1e999", 1)
    write_text(text + "\n", folder / "summary.json")


def _write_by_row(
    states: xr.Dataset, predictions: xr.Dataset, diagnostics: xr.Dataset, folder: Path
) -> None:
    write_csv(summary_table(states), folder / "states.csv")
    write_csv(summary_table(predictions), folder / "predictions.csv")
    write_csv(diagnostics.to_dataframe().reset_index(), folder / "diagnostics.csv")


def write_filter(result: FilterResult, folder: Path, smooth: bool, title: str | None) -> None:
    """With a `title`, the report too."""
    assert result.observed is not None
    timeline, collapse = result.observed.timeline, {}
    if result.collapse:
        time = timeline.times[len(result.conditional_log_likelihood) - 1]
        when = timeline.clock.name(time) if result.observed.series.dated else time
        collapse = {"collapse": {"time": when, "streams": result.collapse.streams}}
    _write_summary(result, result.method, folder, **collapse)
    smoothing, predictions = result.smooth() if smooth else None, result.predictions
    innovations = result.observed.dataset - predictions.sel(statistic="mean")
    both = [predictions, innovations.assign_coords(statistic="innovation")]
    _write_by_row(
        (smoothing or result).states,
        xr.concat(both, "statistic", coords="minimal"),
        xr.merge([x for x in (result.conditional_log_likelihood, result.ess) if x is not None]),
        folder,
    )
    if title:
        result.report(folder / "report.html", title)


def _write_one_fit(fit: Fit, folder: Path) -> None:
    verdict = fit.verdict
    _write_summary(
        fit,
        fit.filter,
        folder,
        method=fit.method,
        account=fit.account,
        verdict={"trusted": verdict.trusted, "exact": verdict.exact, **dataclasses.asdict(verdict)},
        log_evidence=fit.log_evidence,
        revised=fit.revised,
        fit=fit.model.fit.model_dump(),
    )
    write_csv(fit.parameters, folder / "parameters.csv")
    _write_by_row(fit.states, fit.predictions, fit.groups["diagnostics"], folder)
    _write_hidden(fit, folder)


def _write_hidden(fit: Fit, folder: Path) -> None:
    events = times = start = None
    if fit.events is not None:
        parts = [x for x in (fit.events, fit.groups.get(UNDETECTED)) if x is not None]
        events = pd.concat([summary_table(summary_of_chains(x)) for x in parts])
    if (table := fit.event_times) is not None:
        times = first_times(table, fit.events.sizes["chain"] * fit.events.sizes["draw"])
    if fit.initial_state is not None:
        summary = summary_of_chains(fit.initial_state).expand_dims(time=[0])
        start = summary_table(summary).drop(columns="time")
    for name, table in zip(_HIDDEN, (events, times, start), strict=True):
        if table is not None:
            write_csv(table, folder / name)


def _write_variants(mixture: Mixture, folder: Path, title: str | None) -> None:
    for name, fit in mixture.fits.items():
        write_fit(fit, None, folder / "variants" / name, title and f"{title}, variant {name}")
    write_csv(mixture.to_dataframe(), folder / "parameters.csv")
    summary = {"weights": mixture.weights, "warnings": mixture.warnings}
    write_text(json.dumps(summary, indent=2) + "\n", folder / "summary.json")


def write_fit(fit: Fit | Mixture, ahead: Forecast | None, folder: Path, title: str | None) -> None:
    """With a `title`, the report too."""
    fit.save(folder / "fit.nc")
    if isinstance(fit, Mixture):
        _write_variants(fit, folder, title)
    else:
        _write_one_fit(fit, folder)
    if ahead:
        write_csv(ahead.to_hubverse(), folder / "forecast.csv")
        write_csv(draws_table(ahead.draws), folder / "forecast_draws.csv")
    if title:
        (ahead or fit).report(folder / "report.html", title)


def write_submission(ahead: Forecast, folder: Path) -> Path:
    """Where it would lie in a hub."""
    return ahead.submit(folder / "model-output" / hub_of(ahead.settings).model_id)
