"""Chooses what `report.html` shows for each kind of result."""

import math

import pandas as pd
import xarray as xr

from epiloom.api.checking import describe_data, describe_dynamics
from epiloom.api.filter_result import FilterResult, Smoothing
from epiloom.api.fit_events import UNDETECTED
from epiloom.api.fit_result import Fit, by_name
from epiloom.api.forecasting import Forecast
from epiloom.api.labels import summary_of_chains, summary_of_draws, summary_table
from epiloom.api.mixture import Mixture
from epiloom.model.model import Model
from epiloom.model.structure import R_EFFECTIVE
from epiloom.report import plots
from epiloom.report.page import Part, render
from epiloom.report.panels import MOST_PANELS

_FIRST_LEVELS = 3
_BANDS = "Lines are medians, and bands are 50% and 95% intervals."
_FILTERED = "Each time uses the data up to it."
_SMOOTHED = "Each time uses the later data too."


def _forecast_part(result: Forecast) -> Part:
    table = summary_table(summary_of_draws(result.draws)).drop(columns="sd")
    note = (
        f"{_BANDS} The fit is of the expected count. The forecast is of the reports themselves, "
        "so it includes their noise."
    )
    return Part("Forecast", note, result.plot(), table)


def _parameter_parts(fit: Fit) -> list[Part]:
    if not (draws := by_name(fit.posterior)):
        return []
    table = fit.parameters.dropna(axis="columns", how="all")
    note = "Where the posterior is no narrower than the prior, the data have said little."
    parts = [Part("Parameters", note, plots.histograms(draws, by_name(fit.prior)), table)]
    if "rhat" in table:
        note = "Each colour is a chain. They should overlap, with no trend and no long rest."
        parts.append(Part("Traces", note, plots.traces(draws)))
    return parts


def _hidden_parts(
    model: Model, states: xr.Dataset, future: xr.Dataset | None, given: str
) -> list[Part]:
    levels = {x: size for x, size in states.sizes.items() if x not in ("time", "statistic")}
    if (
        sum(math.prod(levels.get(x, 1) for x in one.dims) for one in states.values())
        > 2 * MOST_PANELS
    ):
        states = states.head(dict.fromkeys(levels, _FIRST_LEVELS))
        given += (
            f" Only the first {_FIRST_LEVELS} levels of each axis are shown: states.csv has all."
        )
    groups = {
        "Latent processes": list(model.latents),
        "Effective reproduction number": [R_EFFECTIVE] * model.R_effective,
    }
    parts = [Part(k, given, plots.fans(states[x], future)) for k, x in groups.items() if x]
    figure = plots.fans(states[list(model.compartments)], future, hide_empty=True)
    return [*parts, Part("Compartments", f"{given} Cells that stay empty are left out.", figure)]


def _event_parts(fit: Fit) -> list[Part]:
    """Totals over all strata, which stay readable for hundreds of units."""
    notes = {
        "events": ("Hidden events", "Those of each flow since the row before, in all strata."),
        UNDETECTED: (
            "Undetected infections",
            "Those infected who have passed along no observed flow.",
        ),
    }
    parts = []
    for name, (title, note) in notes.items():
        if draws := fit.groups.get(name):
            totals = draws.sum(set(draws.dims) - {"chain", "draw", "time"})
            parts.append(Part(title, f"{note} {_SMOOTHED}", plots.fans(summary_of_chains(totals))))
    return parts


def _last_parts(model: Model, ess: xr.DataArray | None, particles: int) -> list[Part]:
    note = f"Dynamics: {describe_dynamics(model)}."
    last = Part("Model", note, table=model.flows_table(), svg=model.diagram())
    if ess is None:
        return [last]
    note = "How many particles carry the result. It dips where a report surprises the model."
    return [Part("Effective sample size", note, plots.effective_sample_size(ess, particles)), last]


def filter_report(title: str, result: FilterResult, smoothing: Smoothing | None) -> str:
    assert result.observed is not None
    model, seen, summary = result.observed.model, result.observed.dataset, result.summarise()
    shown, given = (smoothing, _SMOOTHED) if smoothing else (summary, _FILTERED)
    parts = [
        Part("Fit", f"The expected count. {_BANDS} {given}", plots.fans(shown.fitted, None, seen)),
        Part(
            "One step ahead",
            "Each report as predicted from the earlier ones. About one in twenty should fall "
            "outside the wider band.",
            plots.fans(summary.predictions, observed=seen, label="prediction"),
        ),
        *_hidden_parts(model, shown.states, None, given),
        *_last_parts(model, result.ess, result.method.size),
    ]
    likelihood = f"Log-likelihood: {result.log_likelihood:.2f}, by {result.method.wording}"
    return render(title, [*describe_data(result.observed), likelihood], result.warnings, parts)


def fit_report(title: str, fit: Fit, ahead: Forecast | None) -> str:
    observed, verdict = fit.observed, fit.verdict
    parts = [
        _forecast_part(ahead)
        if ahead
        else Part("Fit", f"The expected count. {_BANDS}", fit.plot()),
        *_parameter_parts(fit),
        *_event_parts(fit),
    ]
    # New exact reports along the paths are the data themselves.
    if noisy := [x for x in fit.predictions if fit.model.observations[x].noise != "exact"]:
        note = (
            "New reports that the fitted model gives for the same rows. About one real value in "
            "twenty, or fewer, should fall outside the wider band."
        )
        figure = plots.fans(fit.predictions[noisy], observed=observed.dataset, label="new reports")
        parts.append(Part("Predictive check", note, figure))
    future = summary_of_draws(ahead.states) if ahead else None
    parts += _hidden_parts(fit.model, fit.states, future, _SMOOTHED)
    parts += _last_parts(fit.model, fit.ess, fit.filter.size if fit.filter else 0)
    facts = [*verdict.approximations, *verdict.notes, fit.account, *describe_data(observed)]
    return render(title, facts, verdict.doubts, parts, verdict.headline)


def mixture_report(title: str, mixture: Mixture, ahead: Forecast | None) -> str:
    """Each variant has a page of its own."""
    fits, note = mixture.fits, "Each has a report in the folder variants."
    rows = [(x, mixture.weights[x], fits[x].method, fits[x].verdict.headline) for x in fits]
    table = pd.DataFrame(rows, columns=["variant", "weight", "method", "verdict"])
    parts = [*([_forecast_part(ahead)] if ahead else []), Part("Variants", note, table=table)]
    return render(title, describe_data(fits[mixture.heaviest].observed), mixture.warnings, parts)
