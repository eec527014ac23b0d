"""The files that the commands write."""

import json
from pathlib import Path
from typing import Any

import xarray as xr

from epiloom.api.filter_result import FilterResult
from epiloom.api.fitting import Fit
from epiloom.api.forecasting import Forecast
from epiloom.api.inputs import Observed
from epiloom.api.labels import draws_table, summary_table
from epiloom.data.files import write_csv, write_text
from epiloom.model.model import Model

_BY_ROW = ("summary.json", "states.csv", "predictions.csv", "diagnostics.csv")
FILES = {
    "show": ("flows.csv", "equations.txt", "diagram.svg"),
    "simulate": ("simulation.csv",),
    "filter": _BY_ROW,
    "fit": ("parameters.csv", "fit.nc", *_BY_ROW),
    "forecast": ("forecast.csv", "forecast_draws.csv", "parameters.csv", "fit.nc", *_BY_ROW),
}


NET_FILES = ("transitions.csv", "incidence.csv")
EQUILIBRIUM_FILE = "equilibrium.csv"
PATHS_FILE = "paths.csv"


def write_equilibrium(counts: xr.Dataset, folder: Path) -> None:
    table = draws_table(counts.expand_dims(["draw", "time"])).drop(columns=["draw", "time"])
    write_csv(table, folder / EQUILIBRIUM_FILE)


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
    write_csv(draws_table(paths), folder / PATHS_FILE)


def _summary(observed: Observed, result: FilterResult | Fit) -> str:
    model = observed.model
    summary: dict[str, Any] = {
        "log_likelihood": result.log_likelihood,
        "lowest_ess": None if result.ess is None else float(result.ess.min()),
        "warnings": result.warnings,
        "seed": result.seed,
        "filter": (model.filter if isinstance(result, Fit) else result.method).model_dump(),
    }
    if isinstance(result, Fit):
        summary |= {"method": result.method, "fit": model.fit.model_dump()}
    elif result.collapse:
        time = observed.timeline.times[len(result.conditional_log_likelihood) - 1]
        when = observed.timeline.clock.name(time) if observed.series.dated else time
        summary["collapse"] = {"time": when, "streams": result.collapse.streams}
    # JSON has no word for infinity, but readers take this number for it.
    return json.dumps(summary, indent=2).replace("-Infinity", "-1e999", 1) + "\n"


def write_results(
    past: FilterResult | Fit,
    ahead: Forecast | None,
    folder: Path,
    title: str | None,
    smooth: bool = False,
) -> None:
    """The files of `filter`, `fit` or `forecast`, and with a `title` the report."""
    assert past.observed is not None
    rows = xr.merge([x for x in (past.conditional_log_likelihood, past.ess) if x is not None])
    smoothing = past.smooth() if smooth and isinstance(past, FilterResult) else None
    predictions, seen = past.predictions, past.observed.dataset
    innovations = (seen - predictions.sel(statistic="mean")).assign_coords(statistic="innovation")
    predictions = xr.concat([predictions, innovations], "statistic", coords="minimal")
    write_text(_summary(past.observed, past), folder / "summary.json")
    write_csv(summary_table(smoothing.states if smoothing else past.states), folder / "states.csv")
    write_csv(summary_table(predictions), folder / "predictions.csv")
    write_csv(rows.to_dataframe().reset_index(), folder / "diagnostics.csv")
    if isinstance(past, Fit):
        write_csv(past.parameters, folder / "parameters.csv")
        past.save(folder / "fit.nc")
    if ahead:
        write_csv(ahead.to_hubverse(), folder / "forecast.csv")
        write_csv(draws_table(ahead.draws), folder / "forecast_draws.csv")
    if title:
        from epiloom.api.reporting import report  # Matplotlib takes a second to load

        write_text(report(title, past.observed, past, ahead, smoothing), folder / "report.html")
