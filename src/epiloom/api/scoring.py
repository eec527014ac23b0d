"""`score`: how good some forecasts were, and how much better than a baseline."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from epiloom.data.clock import days_in
from epiloom.data.releases import AS_OF, Releases, Round, Rounds, read_rounds
from epiloom.data.series import DataSettings
from epiloom.data.tables import Source, read_table
from epiloom.errors import InputError, listing, require_known
from epiloom.hubs.baseline import flat_forecasts
from epiloom.hubs.columns import (
    END,
    HORIZON,
    MODEL,
    REFERENCE,
    SCENARIO,
    TARGET,
    TYPE,
    described,
    place_columns,
    task_columns,
)
from epiloom.hubs.scores import OBSERVED, by_task
from epiloom.hubs.submissions import read_forecasts
from epiloom.hubs.truth import Truth, by_cell, outcomes, read_truth, totals_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COMPARED = ("wis", "wis_log")
_IS_TOTAL = "is_total"
HEADLINE = ["tasks", "wis", "wis_log", "crps", "coverage_50", "coverage_95"]
HEADLINE += [f"relative_{name}" for name in _COMPARED]


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Attributes:
    tasks: A row for each forecast whose outcome is known, with its scores and the baseline's.
    notes: What was left out, and what the baseline knew.
    """

    tasks: pd.DataFrame
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = self.summary()[[*self.apart, *HEADLINE]].dropna(axis="columns", how="all")
        return "\n".join([table.to_string(index=False, float_format="{:.4g}".format), *self.notes])

    @property
    def _named_by(self) -> pd.DataFrame:
        return self.tasks.loc[:, :OBSERVED].iloc[:, :-1]

    @property
    def apart(self) -> list[str]:
        """The columns whose values are never averaged together."""
        return [
            x for x in (MODEL, SCENARIO, TARGET) if x in self.tasks and self.tasks[x].nunique() > 1
        ]

    @property
    def groupings(self) -> list[str]:
        """The horizon, each column of places, and the date."""
        columns = (HORIZON, *place_columns(self._named_by), REFERENCE)
        return [name for name in columns if name in self.tasks]

    def summary(self, by: str | Sequence[str] = ()) -> pd.DataFrame:
        """Mean scores. A relative one is a ratio of means, over the tasks that both forecast."""
        by, tasks = [by] if isinstance(by, str) else list(by), self.tasks
        require_known("by", "column", by, self._named_by)
        if not (tasks[_IS_TOTAL].all() or {*by} & {*place_columns(self._named_by)}):
            tasks = tasks[~tasks[_IS_TOTAL]]
        keys = [tasks[name] for name in dict.fromkeys([*self.apart, *by])] or [np.zeros(len(tasks))]

        def grouped(values: Any) -> Any:
            return values.groupby(keys, dropna=False)

        own = tasks.loc[:, "wis":"coverage_95"]
        table = grouped(own).mean(skipna=False)
        table.insert(0, "tasks", grouped(own).size())
        for name in _COMPARED:
            theirs = tasks[f"baseline_{name}"]
            ours = grouped(tasks[name].where(theirs.notna(), 0)).sum(skipna=False)
            table[f"relative_{name}"] = ours / grouped(theirs).sum().where(lambda x: x > 0)
        return table.reset_index(drop=not (by or self.apart))

    def summaries(self) -> pd.DataFrame:
        """The summary of all, and that by each of the `groupings`: the table of `summary.csv`."""
        table = pd.concat(
            {by: self.summary([by] * (by != "all")) for by in ["all", *self.groupings]},
            names=["by"],
        )
        first = [*self.apart, *self.groupings]
        return table[[*first, *table.columns.drop(first)]].reset_index("by")

    def plot(self, by: str = HORIZON) -> "Figure":
        """The parts of the WIS, the skill and the coverage, by one column."""
        from epiloom.report.skill import skill

        return skill(self.summary(by), by, self.apart)


def _with_outcomes(forecasts: pd.DataFrame, truth: Truth) -> pd.DataFrame:
    forecasts = forecasts[forecasts[TYPE] != "mean"]
    return forecasts.assign(**{OBSERVED: outcomes(forecasts, truth)})


def scores_of(
    forecasts: pd.DataFrame,
    truth: Truth,
    baseline: Callable[[pd.DataFrame], pd.DataFrame],
    note: str,
) -> Scores:
    """`baseline` gives the hub's table for some tasks."""
    rows, notes = _with_outcomes(forecasts, truth), [note]
    columns = task_columns(forecasts)
    unknown = rows.loc[rows[OBSERVED].isna(), columns].drop_duplicates()
    if rows[OBSERVED].isna().all():
        first = f" The first is of {described(unknown.iloc[0])}." if len(unknown) else ""
        problem = f"has the outcome of no forecast.{first} Check its times and labels."
        raise InputError("the truth", problem)
    if len(unknown):
        first = described(unknown.iloc[0])
        notes.append(f"No outcome is known for {len(unknown):,} of the tasks, such as {first}.")
    tasks = by_task(rows.dropna(subset=OBSERVED))
    shared = [name for name in columns if name not in (MODEL, SCENARIO)]
    others = _with_outcomes(baseline(tasks[shared].drop_duplicates()), truth).dropna(
        subset=OBSERVED
    )
    theirs = by_task(others) if len(others) else tasks.iloc[:0]
    keys = [name for name in shared if name != HORIZON]
    theirs = theirs[[*keys, *_COMPARED]].rename(columns={x: f"baseline_{x}" for x in _COMPARED})
    tasks = tasks.merge(theirs, "left", keys)
    if lacking := int(tasks["baseline_wis"].isna().sum()):
        notes.append(f"The baseline lacks {lacking:,} of the {len(tasks):,} tasks.")
    totals, is_total = totals_in(truth), np.zeros(len(tasks), bool)
    for cell, _, own in by_cell(tasks[columns]):
        is_total[own] = cell in totals
    if is_total.any() and not is_total.all():
        first = described(tasks.loc[is_total, place_columns(forecasts)].iloc[0])
        notes.append(f"Averages leave out what is the total of other places: {first}.")
    return Scores(tasks.assign(**{_IS_TOTAL: is_total}), tuple(notes))


def _chosen(forecasts: pd.DataFrame, target: str | None, settings: DataSettings) -> pd.DataFrame:
    if target is not None:
        require_known("target", "target", [target], forecasts[TARGET].unique())
        forecasts = forecasts[forecasts[TARGET] == target]
    dated = forecasts[END].dtype.kind == "M"
    if not len(forecasts := forecasts[settings.covers(days_in(forecasts[END]), dated)]):
        raise InputError("the forecasts", "have no target between since and until.")
    return forecasts


def _releases(
    vintages: Source, rounds: Rounds | None, forecasts: pd.DataFrame, settings: DataSettings
) -> Callable[[float], Truth]:
    releases = Releases(read_table(vintages), AS_OF)
    listed = [] if rounds is None else read_rounds(rounds, forecasts[END].dtype.kind == "M")
    by_reference = {one.reference: one for one in listed}
    cells = forecasts.drop_duplicates([TARGET, *place_columns(forecasts)])

    @functools.cache
    def known_in(reference: float) -> Truth:
        day = releases.day_for(by_reference.get(reference, Round(reference)))
        return read_truth(releases.of(day), cells, settings)

    return known_in


def _other_model(baseline: Source, forecasts: pd.DataFrame) -> pd.DataFrame:
    others = read_forecasts(baseline)
    if MODEL in others and others[MODEL].nunique() > 1:
        raise InputError("baseline", f"holds {listing(others[MODEL].unique())}. Give one model.")
    for name in {*place_columns(forecasts)} ^ {*place_columns(others)}:
        raise InputError("baseline", f"and the forecasts should both have {name}, or neither.")
    return others.drop(columns=MODEL, errors="ignore")


def score(
    forecasts: Source,
    truth: Source,
    baseline: Source | None = None,
    *,
    vintages: Source | None = None,
    rounds: Rounds | None = None,
    target: str | None = None,
    **data: Any,
) -> Scores:
    """Score a hub's table, file or folder of forecasts.

    The baseline is other forecasts, or else flat. The flat one knows `truth` up to each round or,
    with `vintages` and `rounds`, that round's release. Further keywords are the keys of `[data]`:
    they say how to read the truth, and `since` and `until` choose targets by their time.
    """
    try:
        settings = DataSettings(**data)
    except InputError as error:
        raise error.within("data") from None
    rows = _chosen(read_forecasts(forecasts), target, settings)
    known = read_truth(read_table(truth), rows, settings)
    if baseline is not None:
        if vintages is not None:
            raise InputError("vintages", "are for the flat baseline. Remove them, or baseline.")
        others = _other_model(baseline, rows)
        return scores_of(rows, known, lambda tasks: others, "The baseline is the one given.")
    if vintages is None:
        if rounds is not None:
            raise InputError("rounds", "go with vintages. Add those.")
        note = "The baseline is flat. It knew revised values, so give vintages for a fair one."
        return scores_of(rows, known, lambda tasks: flat_forecasts(tasks, lambda _: known), note)
    known_in = _releases(vintages, rounds, rows, settings)
    note = "The baseline is flat, and knew each round's release."
    return scores_of(rows, known, lambda tasks: flat_forecasts(tasks, known_in), note)
