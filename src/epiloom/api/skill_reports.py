"""Chooses what `report.html` shows for backtests, scores and scenarios."""

import json

from epiloom.api.backtests.result import Backtest
from epiloom.api.scenarios import Scenarios
from epiloom.api.score_result import HEADLINE, Scores
from epiloom.report.page import Part, render

_HOW_TO_READ = (
    "Lower scores are better. A relative WIS below 1 beats the baseline, and the coverages should "
    "be near 0.5 and 0.95."
)


def _score_parts(scores: Scores) -> list[Part]:
    parts = [Part("Scores", _HOW_TO_READ, table=scores.summary()[[*scores.apart, *HEADLINE]])]
    for by in (name for name in scores.groupings if scores.tasks[name].nunique() > 1):
        table = scores.summary(by)[[*scores.apart, by, *HEADLINE]]
        parts.append(Part(f"By {by.replace('_', ' ')}", "", scores.plot(by), table))
    return parts


def scores_report(title: str, scores: Scores) -> str:
    return render(title, scores.notes, (), _score_parts(scores))


def backtest_report(title: str, result: Backtest, scores: Scores | None) -> str:
    note = "Rounds that do not overlap, with their medians and 50% and 95% intervals."
    scored = _score_parts(scores) if scores else []
    parts = [*scored[:1], Part("Forecasts", note, result.plot()), *scored[1:]]
    if len(result.problems):
        parts.insert(0, Part("Problems", table=result.problems))
    facts = ["Scores are against the newest data.", *scores.notes] if scores else []
    return render(title, facts, result.warnings, parts, str(result))


def scenarios_report(title: str, result: Scenarios, warnings: tuple[str, ...]) -> str:
    note = (
        "Medians, with 50% and 95% intervals, of the sum over all levels. Each draw has the same "
        "random numbers in every scenario, so the differences are narrower than the forecasts."
    )
    meaning = "Each scenario less the baseline. chance_lower is the chance that this is below 0."
    parts = [
        Part("By the end of the horizon", meaning, table=result.at_the_end()),
        Part("Forecasts and differences", note, result.plot()),
        Part("Each period", meaning, table=result.summary().drop(columns="sd")),
    ]
    facts = [
        f"{name}: {json.dumps(changes, default=str):.300}"
        for name, changes in result.changes.items()
    ]
    return render(title, facts, warnings, parts)
