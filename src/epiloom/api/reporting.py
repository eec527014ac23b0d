"""Chooses what `report.html` shows for each kind of result."""

from epiloom.api.checking import describe_data, describe_dynamics
from epiloom.api.filter_result import FilterResult, Smoothing
from epiloom.api.fitting import Fit
from epiloom.api.forecasting import Forecast
from epiloom.api.inputs import Observed
from epiloom.api.labels import summary_of_draws, summary_table
from epiloom.model.structure import R_EFFECTIVE
from epiloom.report import plots
from epiloom.report.page import Part, render

_BANDS = "Lines are medians, and bands are 50% and 95% intervals."
_FILTERED = "Each time uses the data up to it."
_SMOOTHED = "Each time uses the later data too."


def _forecast_parts(result: Forecast) -> list[Part]:
    table = summary_table(summary_of_draws(result.draws)).drop(columns="sd")
    note = (
        f"{_BANDS} The fit is of the expected count. The forecast is of the reports themselves, "
        "so it includes their noise."
    )
    return [Part("Forecast", note, result.plot(), table)]


def _parameter_parts(fit: Fit) -> list[Part]:
    if not fit.model.priors:
        return []
    figure = plots.histograms(fit.draws_by_name)
    note = "Given all the data. The Liu-West method is approximate: compare a few seeds."
    return [Part("Parameters", note, figure, fit.parameters.drop(columns=["ess", "rhat"]))]


def report(
    title: str,
    observed: Observed,
    past: FilterResult | Fit,
    ahead: Forecast | None,
    smoothing: Smoothing | None = None,
) -> str:
    """The HTML of a filter's or a fit's report, with a forecast if there is one."""
    model, summary = observed.model, past.summarise()
    shown, given = (smoothing, _SMOOTHED) if smoothing else (summary, _FILTERED)
    method = past.method if isinstance(past, FilterResult) else model.filter
    future = summary_of_draws(ahead.states) if ahead else None
    if ahead:
        parts = _forecast_parts(ahead)
    else:
        figure = plots.fans(shown.fitted, observed=observed.dataset)
        parts = [Part("Fit", f"The expected count. {_BANDS} {given}", figure)]
    if model.latents:
        figure = plots.fans(shown.states[list(model.latents)], future)
        parts.append(Part("Latent processes", given, figure))
    if model.R_effective:
        figure = plots.fans(shown.states[[R_EFFECTIVE]], future)
        parts.append(Part("Effective reproduction number", given, figure))
    if isinstance(past, Fit):
        parts += _parameter_parts(past)
    parts += [
        Part(
            "One step ahead",
            "Each report as predicted from the earlier ones. About one in twenty should fall "
            "outside the wider band.",
            plots.fans(summary.predictions, observed=observed.dataset, label="prediction"),
        ),
        Part(
            "Compartments",
            f"{given} Cells that stay empty are left out.",
            plots.fans(shown.states[list(model.compartments)], future, hide_empty=True),
        ),
    ]
    if past.ess is not None:
        note = "How many particles carry the result. It dips where a report surprises the model."
        figure = plots.effective_sample_size(past.ess, method.size)
        parts.append(Part("Effective sample size", note, figure))
    note = f"Dynamics: {describe_dynamics(model)}."
    parts.append(Part("Model", note, table=model.flows_table(), svg=model.diagram()))
    likelihood = f"Log-likelihood: {past.log_likelihood:.2f}, by {method.wording}"
    return render(title, [*describe_data(observed), likelihood], past.warnings, parts)
