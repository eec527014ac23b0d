"""Chooses what `report.html` shows for each kind of result."""

from epiloom.api.checking import describe_data, describe_dynamics
from epiloom.api.filter_result import FilterResult
from epiloom.api.fitting import Fit
from epiloom.api.forecasting import Forecast
from epiloom.api.inputs import Observed
from epiloom.api.labels import summary_of_draws, summary_table
from epiloom.model.structure import R_EFFECTIVE
from epiloom.report import plots
from epiloom.report.page import Part, render

_BANDS = "Lines are medians, and bands are 50% and 95% intervals."
_FILTERED = "Each time uses the data up to it."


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


def report(title: str, observed: Observed, past: FilterResult | Fit, ahead: Forecast | None) -> str:
    """The HTML of a filter's or a fit's report, with a forecast if there is one."""
    model, summary = observed.model, past.summarise()
    future = summary_of_draws(ahead.states) if ahead else None
    note = f"The expected count. {_BANDS} {_FILTERED}"
    parts = _forecast_parts(ahead) if ahead else [Part("Fit", note, past.plot())]
    if model.latents:
        figure = plots.fans(summary.states[list(model.latents)], future)
        parts.append(Part("Latent processes", _FILTERED, figure))
    if model.R_effective:
        figure = plots.fans(summary.states[[R_EFFECTIVE]], future)
        parts.append(Part("Effective reproduction number", _FILTERED, figure))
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
            f"{_FILTERED} Cells that stay empty are left out.",
            plots.fans(summary.states[list(model.compartments)], future, hide_empty=True),
        ),
        Part(
            "Effective sample size",
            "How many particles carry the result. It dips where a report surprises the model.",
            plots.effective_sample_size(past.ess, model.filter.particles),
        ),
        Part(
            "Model",
            f"Dynamics: {describe_dynamics(model)}.",
            table=model.flows_table(),
            svg=model.diagram(),
        ),
    ]
    facts = [*describe_data(observed), f"Log-likelihood: {past.log_likelihood:.2f}"]
    return render(title, facts, past.warnings, parts)
