"""`Scores`: those of each task, and their means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from epiloom.api.result import Result
from epiloom.data.settings import DataSettings
from epiloom.errors import require_known
from epiloom.hubs.baseline import KnownIn
from epiloom.hubs.columns import (
    HORIZON,
    MODEL,
    REFERENCE,
    SCENARIO,
    TARGET,
    place_columns,
)
from epiloom.hubs.comparison import TOTAL_OVER, compared, names_of
from epiloom.hubs.truth import Truth

if TYPE_CHECKING:
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure

_COMPARED = ("wis", "wis_log")
HEADLINE = ["tasks", "wis", "wis_log", "crps", "coverage_50", "coverage_95"]
HEADLINE += [f"relative_{name}" for name in _COMPARED]


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Result):
    """Forecasts beside their outcomes.

    Attributes:
        tasks: A row for each forecast whose outcome is known, with its scores and the baseline's.
        notes: What was left out, and what the baseline knew.
    """

    tasks: pd.DataFrame
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        forecasts: pd.DataFrame,
        truth: Truth,
        baseline: pd.DataFrame | KnownIn,
        note: str,
        settings: DataSettings,
    ) -> "Scores":
        tasks, notes = compared(forecasts, truth, baseline, settings)
        return cls(tasks, (note, *notes))

    def __repr__(self) -> str:
        table = self.summary()[[*self.apart, *HEADLINE]].dropna(axis="columns", how="all")
        return "\n".join([table.to_string(index=False, float_format="{:.4g}".format), *self.notes])

    @property
    def apart(self) -> list[str]:
        """The columns whose values are never averaged together."""
        return [
            x for x in (MODEL, SCENARIO, TARGET) if x in self.tasks and self.tasks[x].nunique() > 1
        ]

    @property
    def groupings(self) -> list[str]:
        """The horizon, each column of places, and the date."""
        columns = (HORIZON, *place_columns(names_of(self.tasks)), REFERENCE)
        return [name for name in columns if name in self.tasks]

    def summary(self, by: str | Sequence[str] = ()) -> pd.DataFrame:
        """Mean scores. A relative one is a ratio of means, over the tasks that both forecast."""
        by, tasks = [by] if isinstance(by, str) else list(by), self.tasks
        require_known("by", "column", by, names_of(self.tasks))
        apart = [x for x in tasks[TOTAL_OVER].unique() if {*x.split()} <= {*by}]
        tasks = tasks[tasks[TOTAL_OVER].isin(apart)] if apart else tasks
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

    def to_dataframe(self) -> pd.DataFrame:
        """The scores of the `tasks`."""
        return self.tasks

    def _page(self) -> "Page":
        from epiloom.api.pages.skill import scores_page

        return scores_page(self)

    def plot(self, by: str = HORIZON) -> "Figure":
        """The parts of the WIS, the skill and the coverage, by one column."""
        from epiloom.report.skill import skill

        return skill(self.summary(by), by, self.apart)
