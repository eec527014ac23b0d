"""`Backtest`: the forecasts of all the rounds, and what went wrong in any."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from epiloom.api.backtests.jobs import DOUBTED, FAILED, Outcome, Problem
from epiloom.api.backtests.plans import Plan, Planner
from epiloom.api.inputs import Observed
from epiloom.api.result import Result
from epiloom.api.score_result import Scores
from epiloom.data.clock import when
from epiloom.data.releases import AS_OF
from epiloom.data.settings import DataSettings
from epiloom.errors import counted
from epiloom.forecasting.hubverse import held_columns, with_totals
from epiloom.hubs.columns import REFERENCE
from epiloom.hubs.truth import Truth, cells_of, outcomes

if TYPE_CHECKING:
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure


def _truth_in(places: Iterable[Observed]) -> Truth:
    truth: Truth = {}
    for observed in places:
        model, data = observed.model, observed.dataset
        for name, target in model.targets.items():
            values = with_totals(data[name], model.forecast.totals)
            levels = {str(axis): values[axis].values.tolist() for axis in values.dims[1:]}
            held = {k: [x] for k, x in held_columns(model).items() if k not in levels}
            grid = values.values.reshape(*values.shape, *[1] * len(held))
            truth |= cells_of(target, observed.series.times, grid, levels | held)
    return truth


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Result):
    """Past rounds, each forecast from what was known in it.

    Attributes:
        forecasts: The hub's table of every round.
        problems: A row for each round or place that `failed`, or whose fit is `doubted`.
        tried: How many rounds there were, and `resumed` how many had been finished before.
        caveats: Such as the ways in which a round may have known more than was known at its time.
    """

    forecasts: pd.DataFrame
    problems: pd.DataFrame
    tried: int
    resumed: int
    caveats: tuple[str, ...]
    _planner: Planner
    _plans: list[Plan]

    @classmethod
    def of(
        cls,
        planner: Planner,
        plans: list[Plan],
        results: Mapping[float, Outcome],
        resumed: int,
        caveats: Iterable[str],
    ) -> "Backtest":
        tables = pd.concat([x.table for x in results.values()], ignore_index=True)
        rows = [(time, *problem) for time, x in results.items() for problem in x.problems]
        problems = pd.DataFrame(rows, columns=[REFERENCE, *Problem._fields])
        problems[REFERENCE] = planner.archive.clock.labels(problems[REFERENCE].astype(float))
        counts = len(results), resumed
        return cls(tables, problems, *counts, tuple(caveats), planner, plans)

    def __repr__(self) -> str:
        before = f", of which {self.resumed} had been finished before" * bool(self.resumed)
        return f"Forecast {len(self._plans)} of {counted(self.tried, 'round')}{before}."

    @property
    def rounds(self) -> pd.DataFrame:
        """The `reference_date` of each that was forecast, and any release that it used."""
        days = np.array([(x.reference, x.as_of) for x in self._plans], float)
        labels = self._planner.archive.clock.labels(
            days[:, : 1 + (self._plans[0].as_of is not None)]
        )
        return pd.DataFrame(dict(zip((REFERENCE, AS_OF), labels.T, strict=False)))

    @property
    def warnings(self) -> tuple[str, ...]:
        """The first problem of each kind, and the caveats."""
        found = []
        for kind, thing in ((FAILED, "failure"), (DOUBTED, "doubt")):
            rows = self.problems[self.problems["kind"] == kind]
            for time, place, _, message in rows.head(1).itertuples(index=False):
                rounds = counted(rows[REFERENCE].nunique(), "round")
                count = f"{counted(len(rows), thing)} in {rounds}"
                where = ", ".join(filter(None, [when(time), place]))
                found.append(f"The table of problems has {count}. For {where}: {message}")
        return (*found, *self.caveats)

    @cached_property
    def truth(self) -> Truth:
        return _truth_in(self._planner.latest())

    @property
    def has_outcomes(self) -> bool:
        return not np.isnan(outcomes(self.forecasts, self.truth)).all()

    def score(self) -> Scores:
        """Against the newest data, beside a flat baseline that knew what each round knew."""
        known = {x.reference: _truth_in(job.observed for job in x.jobs) for x in self._plans}
        note = "The baseline is flat, and knew what each round knew."
        return Scores.of(self.forecasts, self.truth, known.__getitem__, note, DataSettings())

    def to_dataframe(self) -> pd.DataFrame:
        """The `forecasts`."""
        return self.forecasts

    def _page(self) -> "Page":
        from epiloom.api.pages.skill import backtest_page

        return backtest_page(self)

    def plot(self) -> "Figure":
        """The newest data, and the forecasts of rounds that do not overlap."""
        from epiloom.report.skill import replay

        return replay(self.forecasts, self.truth)
