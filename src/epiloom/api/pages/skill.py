"""The pages of backtests, scores and scenarios."""

import itertools
import json
from collections.abc import Iterator

import pandas as pd

from epiloom.api.backtests.result import Backtest
from epiloom.api.pages.answers import MOST_ANSWERS, chance, interval_of
from epiloom.api.scenarios import BASELINE, Scenarios
from epiloom.api.score_result import HEADLINE, Scores
from epiloom.data.clock import when
from epiloom.errors import counted
from epiloom.report.page import Page, Part

_HOW_TO_READ = (
    "Lower scores are better. A relative WIS below 1 beats the baseline, and the coverages should "
    "be near 0.5 and 0.95."
)
_FEW_ROUNDS, _LEAST_COVERAGE = 8, 0.85


def _skill(scores: Scores) -> Iterator[str]:
    is_partial = scores.tasks["baseline_wis"].isna().any()
    link = ". Where the baseline forecast too, it was" if is_partial else ", which is"
    for _, row in scores.summary().head(MOST_ANSWERS).iterrows():
        whose = "".join(f"{row[column]}: " for column in scores.apart)
        facts = [
            f"{whose}{counted(int(row['tasks']), 'forecast')} had a mean weighted interval "
            f"score (WIS, where lower is better) of {row['wis']:.4g}"
        ]
        if pd.notna(row["relative_wis"]):
            facts.append(f"{link} {row['relative_wis']:.2f} of the baseline's")
        if pd.notna(row["relative_wis_log"]):
            facts.append(f", or {row['relative_wis_log']:.2f} on the log scale")
        if pd.notna(row["coverage_95"]):
            facts.append(f". Their 95% intervals held {row['coverage_95']:.0%} of the outcomes")
        yield "".join(facts) + "."


def _verdict(scores: Scores) -> tuple[str, bool | None]:
    summary, compared = scores.summary(), scores.tasks.dropna(subset="baseline_wis")
    rounds = (compared if len(compared) else scores.tasks)["reference_date"].nunique()
    if rounds < _FEW_ROUNDS:
        return f"With only {counted(rounds, 'scored round')}, these scores may be luck.", None
    some = "Some of these" if len(summary) > 1 else "These"
    if (summary["coverage_95"] < _LEAST_COVERAGE).any():
        return f"{some} forecasts were too sure of themselves.", False
    if (summary["relative_wis"] >= 1).any():
        return f"{some} forecasts did no better than the baseline.", False
    if summary[["relative_wis", "coverage_95"]].isna().any(axis=None):
        return f"{some} forecasts lack a baseline or a 95% interval to be judged by.", None
    return (
        f"Over {rounds} rounds, these forecasts beat the baseline and covered the outcomes.",
        True,
    )


def _score_parts(scores: Scores) -> Iterator[Part]:
    yield Part("Scores", _HOW_TO_READ, table=scores.summary()[[*scores.apart, *HEADLINE]])
    for by in (name for name in scores.groupings if scores.tasks[name].nunique() > 1):
        table = scores.summary(by)[[*scores.apart, by, *HEADLINE]]
        yield Part(f"By {by.replace('_', ' ')}", "", scores.plot(by), table)


def scores_page(scores: Scores) -> Page:
    return Page(list(_skill(scores)), *_verdict(scores), scores.notes, _score_parts(scores))


def backtest_page(result: Backtest) -> Page:
    scores = result.score() if result.has_outcomes else None

    def parts() -> Iterator[Part]:
        note = "Rounds that do not overlap, with their medians and 50% and 95% intervals."
        yield Part("Forecasts", note, result.plot())
        if len(result.problems):
            yield Part("Problems", table=result.problems)
        yield from _score_parts(scores) if scores else ()

    if not scores:
        return Page([str(result)], "No outcome is known yet.", None, result.warnings, parts())
    verdict, trusted = _verdict(scores)
    reasons = [str(result), *result.warnings, "Scores are against the newest data.", *scores.notes]
    trusted = None if trusted and result.warnings else trusted
    return Page(list(_skill(scores)), verdict, trusted, reasons, parts())


def _effects(result: Scenarios) -> Iterator[str]:
    observed, differences = result.observed, result.differences
    names = list(map(str, differences))[: max(1, MOST_ANSWERS // len(result.changes))]
    for scenario, name in itertools.product(result.changes, names):
        own = observed.overall(differences[name].sel(scenario=scenario)).dropna("time")
        is_flow = observed.timeline.streams[name].accumulates and name in observed.summable
        change = own.sum("time") if is_flow else own.isel(time=-1)
        yield (
            f"{scenario} changes {own.name} {'up to' if is_flow else 'on'} {when(own['time'][-1])} "
            f"by {interval_of(change)}. The chance of fewer than in the {BASELINE} is "
            f"{chance(float((change < 0).mean()))}."
        )


def scenarios_page(result: Scenarios) -> Page:
    def parts() -> Iterator[Part]:
        note = (
            "Medians, with 50% and 95% intervals, of each observation. Each draw has the "
            "same random numbers in every scenario, so differences are narrower than forecasts."
        )
        yield Part("Forecasts and differences", note, result.plot())
        note = "Each scenario less the baseline. chance_lower is the chance that this is below 0."
        yield Part("By the end of the horizon", note, table=result.at_the_end())
        yield Part("Each period", note, table=result.summary().drop(columns="sd"))
        changes = (f"{k}: {json.dumps(x, default=str):.300}" for k, x in result.changes.items())
        yield Part("What each changes", lines=list(changes))

    verdict = result.forecasts[BASELINE].fit.verdict
    reasons = [*verdict.reasons, "No data test a scenario: its effect is the one that was stated."]
    return Page(list(_effects(result)), verdict.headline, verdict.trusted, reasons, parts())
