"""The page of a filter."""

from collections.abc import Iterator

from epiloom.api.filter_result import FilterResult, Smoothing
from epiloom.api.labels import titled
from epiloom.api.pages import parts
from epiloom.api.pages.parts import BANDS, FILTERED, SMOOTHED
from epiloom.report import plots
from epiloom.report.page import Page, Part


def _parts(result: FilterResult, smoothing: Smoothing | None) -> Iterator[Part]:
    summary = result.summarise()
    shown, given = (smoothing, SMOOTHED) if smoothing else (summary, FILTERED)
    if result.observed is None:
        yield Part("States", f"{BANDS} {given}", plots.fans(shown.states))
        return
    model = result.observed.model
    seen, fitted, predicted = (
        titled(x, model) for x in (result.observed.dataset, shown.fitted, summary.predictions)
    )
    yield Part("Fit", f"The expected count. {BANDS} {given}", plots.fans(fitted, None, seen))
    yield Part(
        "One step ahead",
        "Each report as predicted from the earlier ones. About one in twenty should fall outside "
        "the wider band.",
        plots.fans(predicted, observed=seen, label="prediction"),
    )
    yield from parts.of_latents(model, shown.states, None, given)
    note = f"{given} Cells that stay empty are left out."
    yield parts.of_states("Compartments", note, model, shown.states[list(model.compartments)], None)
    account = f"Filtered by {result.method.wording}."
    yield from parts.of_method(result.observed, result.ess, result.method.size, account)


def _coverage(result: FilterResult) -> Iterator[str]:
    if result.observed and not result.collapse:
        seen, at = result.observed.dataset, result.predictions.sel
        inside = (at(statistic="q0.025") <= seen) & (seen <= at(statistic="q0.975"))
        hits, count = (
            sum(int(x.sum()) for x in flags.values()) for flags in (inside, seen.notnull())
        )
        yield f"{hits:,} of {count:,} reports lay in the 95% interval that the earlier ones gave."


def filter_page(result: FilterResult, smoothing: Smoothing | None) -> Page:
    answer = f"The log-likelihood is {result.log_likelihood:.2f}, at the model's stated values."
    if result.warnings:
        verdict = "Do not trust this result as it stands."
    elif result.method.method == "particle":
        verdict = "This filter passed its checks, and is exact up to Monte Carlo error."
    else:
        verdict = "This filter passed its checks, but is approximate."
    answers = [*_coverage(result), answer]
    return Page(answers, verdict, not result.warnings, result.warnings, _parts(result, smoothing))
