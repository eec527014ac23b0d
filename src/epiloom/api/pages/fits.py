"""The pages of fits and forecasts."""

from collections.abc import Iterator

import pandas as pd
import xarray as xr

from epiloom.api.fit_events import UNDETECTED
from epiloom.api.fit_result import Fit, by_name
from epiloom.api.forecasting import Forecast
from epiloom.api.labels import (
    cells_in,
    in_all,
    summary_of_chains,
    summary_of_draws,
    summary_table,
    titled,
)
from epiloom.api.mixture import Mixture, heaviest_in
from epiloom.api.pages import answers, parts
from epiloom.api.pages.parts import BANDS, SMOOTHED
from epiloom.report import plots
from epiloom.report.page import Page, Part
from epiloom.report.panels import MOST_PANELS

_UNTESTED = "The checks are of the past. Only a backtest shows how well the model forecasts."


def _forecast_parts(result: Forecast) -> Iterator[Part]:
    observed, heading = heaviest_in(result.fit).observed, "Forecast"
    note = f"{BANDS} The forecast is of the reports themselves, so it includes their noise."
    if names := [x for x, own in result.draws.items() if own.ndim > 2 and x in observed.summable]:
        future, seen = (
            summary_of_draws(in_all(result.draws[names])),
            in_all(observed.dataset[names]),
        )
        figure = plots.fans(None, future, seen)
        table = summary_table(future).drop(columns="sd")
        yield Part(
            "Forecast of the total",
            f"{note} The data have a total only where every level was reported.",
            figure,
            table,
        )
        heading, note = "Forecast by level", BANDS
    table = summary_table(titled(summary_of_draws(result.draws), observed.model)).drop(columns="sd")
    yield Part(heading, f"{note} The fit is of the expected count.", result.plot(), table)


def _parameter_parts(fit: Fit) -> Iterator[Part]:
    if draws := by_name(fit.posterior):
        table = fit.parameters.dropna(axis="columns", how="all")
        note = "Where the posterior is no narrower than the prior, the data have said little."
        yield Part("Parameters", note, plots.histograms(draws, by_name(fit.prior)), table)
        if "rhat" in table:
            note = "Each colour is a chain. They should overlap, with no trend and no long rest."
            yield Part("Traces", note, plots.traces(draws))


def _event_parts(fit: Fit) -> Iterator[Part]:
    """Totals over all strata, which stay readable for hundreds of units."""
    notes = {
        "events": ("Hidden events", "Those of each flow since the row before, in all strata."),
        UNDETECTED: (
            "Undetected infections",
            "Those infected who have passed along no observed flow.",
        ),
    }
    for name, (title, note) in notes.items():
        if draws := fit.groups.get(name):
            yield Part(title, f"{note} {SMOOTHED}", plots.fans(summary_of_chains(in_all(draws))))


def _compartments(fit: Fit, future: xr.Dataset | None) -> Part:
    names, note = list(fit.model.compartments), f"{SMOOTHED} Cells that stay empty are left out."
    states, future = fit.states[names], future and future[names]
    if cells_in(states) > MOST_PANELS // 2:
        states, future = summary_of_chains(in_all(fit.paths[names])), future and in_all(future)
        note = f"{SMOOTHED} Each is summed over its levels: states.csv has them apart."
    return parts.of_states(
        "Compartments", note, fit.model, states, future and summary_of_draws(future)
    )


def _model_parts(fit: Fit, ahead: Forecast | None) -> Iterator[Part]:
    model, future = fit.model, ahead.states if ahead else None
    yield from _event_parts(fit)
    # New exact reports along the paths are the data themselves.
    if noisy := [x for x in fit.predictions if model.observations[x].noise != "exact"]:
        note = (
            "New reports that the fitted model gives for the same rows. About one real value in "
            "twenty, or fewer, should fall outside the wider band."
        )
        new, seen = (titled(x, model) for x in (fit.predictions[noisy], fit.observed.dataset))
        yield Part("Predictive check", note, plots.fans(new, observed=seen, label="new reports"))
    others = future and summary_of_draws(future.drop_vars(model.compartments))
    yield from parts.of_latents(model, fit.states, others, SMOOTHED)
    yield _compartments(fit, future)
    yield from parts.of_method(
        fit.observed, fit.ess, fit.filter.size if fit.filter else 0, fit.account
    )


def _variant_parts(mixture: Mixture) -> Iterator[Part]:
    rows = [(k, mixture.weights[k], x.method, x.verdict.headline) for k, x in mixture.fits.items()]
    table = pd.DataFrame(rows, columns=["variant", "weight", "method", "verdict"])
    yield Part("Variants", "Each has a report of its own.", table=table)
    if len(table := mixture.to_dataframe().dropna(axis="columns", how="all")):
        yield Part("Parameters", table=table)
    yield parts.of_data(heaviest_in(mixture).observed)


def _parts(fit: Fit | Mixture, ahead: Forecast | None) -> Iterator[Part]:
    if ahead:
        yield from _forecast_parts(ahead)
    if isinstance(fit, Mixture):
        yield from _variant_parts(fit)
        return
    if not ahead:
        yield Part("Fit", f"The expected count. {BANDS}", fit.plot())
    yield from _parameter_parts(fit)
    if fit.has_model:
        yield from _model_parts(fit, ahead)


def fit_page(fit: Fit | Mixture, ahead: Forecast | None = None) -> Page:
    verdict = fit.verdict
    if ahead:
        found = ahead.answers
    elif isinstance(fit, Mixture):
        found = [f"This is a mixture of {len(fit.fits)} variants."]
    else:
        found = list(answers.of_parameters(fit.parameters))
        found = found or ["No parameter has a prior, so only the hidden states were estimated."]
    reasons = [*verdict.reasons, _UNTESTED] if ahead else verdict.reasons
    return Page(found, verdict.headline, verdict.trusted, reasons, _parts(fit, ahead))
