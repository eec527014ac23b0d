"""Sets forecasts beside their outcomes, and beside a baseline's scores on the same tasks."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from epiloom.data.clock import days_in
from epiloom.data.settings import DataSettings
from epiloom.errors import InputError
from epiloom.hubs.baseline import KnownIn, flat_forecasts
from epiloom.hubs.columns import (
    END,
    ID,
    MODEL,
    REFERENCE,
    SCENARIO,
    TARGET,
    TYPE,
    described,
    place_columns,
    task_columns,
)
from epiloom.hubs.scores import OBSERVED, as_quantiles, at_the_same_levels, by_task
from epiloom.hubs.truth import Truth, by_cell, outcomes, totals_in

TOTAL_OVER = "total_over"


def names_of(tasks: pd.DataFrame) -> pd.DataFrame:
    """The columns of a table of scores that say what was forecast."""
    return tasks.loc[:, :OBSERVED].iloc[:, :-1]


def _beside_baseline(
    rows: pd.DataFrame, baseline: pd.DataFrame | KnownIn, from_zero: Collection[str]
) -> pd.DataFrame:
    """One model's scores by task, with the baseline's."""
    keys = [TARGET, REFERENCE, END, *place_columns(rows.drop(columns=OBSERVED))]
    ours = as_quantiles(rows)
    counts = ours.groupby(task_columns(ours), dropna=False)[ID].transform("size")
    if (short := counts < ours.groupby(TARGET)[ID].transform("nunique")).any():
        row = counts[short].idxmin()
        problem = (
            f"has {counts[row]} quantiles, unlike other tasks, so their scores do not compare."
        )
        raise InputError(described(ours.loc[row].drop(OBSERVED)), f"{problem} Complete it.")
    if not isinstance(baseline, pd.DataFrame):
        baseline = flat_forecasts(
            ours[keys].drop_duplicates(), np.unique(ours[ID]), baseline, from_zero
        )
    return by_task(rows).merge(at_the_same_levels(ours, baseline, keys), "left", keys)


def _with_totals_marked(tasks: pd.DataFrame, truth: Truth, notes: list[str]) -> pd.DataFrame:
    totals, over = totals_in(truth), np.full(len(tasks), "", object)
    named = names_of(tasks)
    for cell, own in by_cell(named):
        over[own] = " ".join(sorted(totals.get(cell, ())))
    if len(set(over)) > 1:
        first = described(named.loc[over != "", over[over != ""][0].split()].iloc[0])
        notes.append(f"Averages leave out what is the total of the others: {first}.")
    return tasks.assign(**{TOTAL_OVER: over.astype(str)})


def _chosen(forecasts: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    kept = settings.covers(days_in(forecasts[END]), forecasts[END].dtype.kind == "M")
    for rule, wanted in ((settings.where, True), (settings.without, False)):
        for name in rule.keys() & {*place_columns(forecasts)}:
            kept &= forecasts[name].isin(rule[name]).to_numpy() == wanted
    if not len(rows := forecasts[kept & (forecasts[TYPE] != "mean")]):
        raise InputError("the forecasts", "have no quantile or sample among those chosen.")
    return rows


def compared(
    forecasts: pd.DataFrame,
    truth: Truth,
    baseline: pd.DataFrame | KnownIn,
    settings: DataSettings,
) -> tuple[pd.DataFrame, list[str]]:
    """The scores by task, and notes on them.

    `baseline` is another model's quantiles, or what a flat one knew.
    """
    rows, notes = _chosen(forecasts, settings), list[str]()
    rows = rows.assign(**{OBSERVED: outcomes(rows, truth)})
    unknown = rows.loc[rows[OBSERVED].isna(), task_columns(forecasts)].drop_duplicates()
    if len(unknown):
        first = described(unknown.iloc[0])
        notes.append(f"No outcome is known for {len(unknown):,} of the tasks, such as {first}.")
    if not len(rows := rows.dropna(subset=OBSERVED)):
        problem = f"has the outcome of no forecast, such as {first}."
        advice = "Check that it reaches so far, and that its days and labels are the same."
        raise InputError("the truth", f"{problem} {advice}")
    parts, models = [], [x for x in (MODEL, SCENARIO) if x in rows]
    early = forecasts[forecasts[END] <= forecasts[REFERENCE]].drop_duplicates([*models, TARGET])
    for _, own in rows.groupby(models or np.zeros(len(rows)), dropna=False):
        from_zero = early[TARGET][(early[models] == own[models].iloc[0]).all(axis=1)]
        parts.append(_beside_baseline(own, baseline, set(from_zero)))
    tasks = pd.concat(parts, ignore_index=True)
    if (lacking := tasks["baseline_wis"].isna()).any():
        first = described(tasks.loc[lacking.idxmax(), task_columns(forecasts)])
        notes.append(f"The baseline lacks {lacking.mean():.0%} of the tasks, such as {first}.")
    if models and tasks.groupby(models).size().nunique() > 1:
        notes.append("The models forecast different tasks, so their means do not compare.")
    return _with_totals_marked(tasks, truth, notes), notes
