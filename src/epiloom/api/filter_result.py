"""A filter's run in the user's terms."""

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api import filter_doubts
from epiloom.api.labels import SHOWN_LEVELS, statistic_names, summary_table, titled
from epiloom.api.result import Result
from epiloom.api.tasks import Task
from epiloom.errors import InputError, warn_of
from epiloom.filtering import ancestry, summaries
from epiloom.filtering.engine import Sample
from epiloom.filtering.run import Run
from epiloom.numerics.batch import member, stacked, width
from epiloom.numerics.keys import seed_key, uniform
from epiloom.numerics.loops import Progress, require_room
from epiloom.settings import ParticleFilter
from epiloom.state_space import Tree

if TYPE_CHECKING:
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure


class Summary(NamedTuple):
    """Datasets over `time` and `statistic`, which is `mean`, `sd`, `q0.025` and so on.

    Attributes:
        states: Compartments and latents, given the data up to each row.
        fitted: Each observation's expected value, given the same.
        predictions: Each observation itself, given the earlier rows only.
    """

    states: xr.Dataset
    fitted: xr.Dataset
    predictions: xr.Dataset


class Smoothing(NamedTuple):
    """As in `Summary`, but given later rows too: those up to the coordinate `given_until`."""

    states: xr.Dataset
    fitted: xr.Dataset


def _levels(levels: Sequence[float]) -> tuple[float, ...]:
    if not all(0 <= level <= 1 for level in np.ravel(levels)):
        raise InputError("levels", "must lie between 0 and 1.")
    return tuple(np.ravel(levels).tolist())


def _labelled(task: Task, tree: Tree, levels: Sequence[float], bare_name: str) -> xr.Dataset:
    if task.observed and tree and bare_name == "observation":
        for name, values in tree.items():  # a stream has no value at a row inside its window
            values[~task.observed.timeline.reports(name)[: len(values)]] = np.nan
    dataset = task.labels.dataset(tree, ("time", "statistic"), bare_name)
    return dataset.assign_coords(statistic=statistic_names(levels))


def smoothing_of(
    run: Run, task: Task, levels: Sequence[float] = SHOWN_LEVELS, progress: Progress | None = None
) -> tuple[Smoothing, list[str]]:
    """With any reasons not to trust it."""
    states, fitted, horizons = summaries.smoothed(run, task.rows, levels, progress)
    until = {"given_until": ("time", task.labels.times[horizons])}
    smoothing = Smoothing(
        _labelled(task, states, levels, "state").assign_coords(until),
        _labelled(task, fitted, levels, "observation").assign_coords(until),
    )
    return smoothing, list(filter_doubts.of_smoothing(run, task, horizons))


class FilterResult(Result):
    """One pass of a filter. Summaries are worked out when first read, by replaying the seed.

    Attributes:
        log_likelihood: -inf after a collapse. For the particle filter it is the log of an
            unbiased estimate; the others approximate it.
        method: The filter's settings.
        collapse: None, or where the filter stopped. Results by row end there.
        warnings: Reasons not to trust the result.
    """

    def __init__(self, run: Run, task: Task, seed: int) -> None:
        if run.fault:
            raise InputError(f"on the way to {task.name_step(run.fault.step)}", run.fault.problem)
        self._run, self._task, self._labels = run, task, task.labels
        self._rows = task.rows[task.rows < len(run.health)]
        self._summaries: dict[tuple[float, ...], Summary] = {}
        self._smoothings: dict[tuple[float, ...], Smoothing] = {}
        self.method, self.seed, self.observed = task.method, int(seed), task.observed
        self.log_likelihood = float(run.log_likelihoods.sum())
        self.collapse = filter_doubts.collapse_of(run, task) if run.collapsed else None
        strains = filter_doubts.of_health(run.health, task.method, task.name_step, task.observed)
        doubts = [self.collapse.message] if self.collapse else strains
        self.warnings = (*(task.observed.warnings if task.observed else ()), *doubts)

    def __repr__(self) -> str:
        if self.collapse:
            return self.collapse.message
        return f"Log-likelihood {self.log_likelihood:.3f}, by {self.method.wording}"

    def _by_row(self, values: np.ndarray, name: str) -> xr.DataArray:
        return self._labels.dataset(values[self._rows], ("time",), name)[name]

    @property
    def ess(self) -> xr.DataArray | None:
        """The effective sample size after each row, or the least block's, if it has one."""
        return None if self.method.is_gaussian else self._by_row(self._run.health, "ess")

    @property
    def conditional_log_likelihood(self) -> xr.DataArray:
        """Each row's log-likelihood given the rows before it; 0 for a blank row."""
        return self._by_row(self._run.log_likelihoods, "conditional_log_likelihood")

    @property
    def _explained_rows(self) -> np.ndarray:
        return self._rows[:-1] if self.collapse else self._rows

    def summarise(
        self, levels: Sequence[float] = SHOWN_LEVELS, progress: Progress | None = None
    ) -> Summary:
        """Means, sds and quantiles at each row. With no `levels` it sorts nothing."""
        if (levels := _levels(levels)) not in self._summaries:
            parts = summaries.summarise(self._run, self._rows, levels, progress)
            states, fitted = member(parts[:2], slice(len(self._explained_rows)))
            self._summaries[levels] = Summary(
                _labelled(self._task, states, levels, "state"),
                _labelled(self._task, fitted, levels, "observation"),
                _labelled(self._task, parts.predicted, levels, "observation"),
            )
        return self._summaries[levels]

    def _require_whole(self, what: str) -> None:
        if self.collapse:
            raise InputError(what, f"needs a filter that reaches the end. {self.collapse.message}")

    def smooth(
        self, levels: Sequence[float] = SHOWN_LEVELS, progress: Progress | None = None
    ) -> Smoothing:
        """Means, sds and quantiles at each row, given the later rows too."""
        self._require_whole("smoothing")
        if (levels := _levels(levels)) not in self._smoothings:
            self._smoothings[levels], doubts = smoothing_of(self._run, self._task, levels, progress)
            warn_of(doubts)
        return self._smoothings[levels]

    @property
    def predicted_states(self) -> xr.Dataset:
        """Compartments and latents given the earlier rows only."""
        found = summaries.predicted_states(self._run, self._rows, SHOWN_LEVELS)
        return _labelled(self._task, found, SHOWN_LEVELS, "state")

    @property
    def states(self) -> xr.Dataset:
        """Compartments and latents given the data up to each row; see `Summary`."""
        return self.summarise().states

    @property
    def smoothed_states(self) -> xr.Dataset:
        """Compartments and latents given the later rows too; see `Smoothing`."""
        return self.smooth().states

    @property
    def predictions(self) -> xr.Dataset:
        """Each observation given the earlier rows only; see `Summary`."""
        return self.summarise().predictions

    @property
    def innovations(self) -> xr.Dataset:
        """Each observation less the mean of its prediction; NaN where it is missing."""
        seen = member(jax.device_get(self._run.problem.observations), self._rows)
        predicted = next(iter(self._summaries.values()), None) or self.summarise(())
        expected = predicted.predictions.sel(statistic="mean", drop=True)
        return self._labels.dataset(seen, ("time",), "observation") - expected

    def _described(self, particles: Tree, step: int) -> Tree:
        return jax.device_get(
            summaries.views(self._run.engine.space, particles, self._run.turn(step))[0]
        )

    def clouds(self) -> xr.Dataset:
        """Every particle or member, and its `weight`, at every row."""
        run, rows = self._run, self._explained_rows
        if not isinstance(last := run.engine.laws(run.last)[1], Sample):
            raise InputError("clouds", "the unscented filter has none. Use states.")
        size = len(rows) * (width(last.particles) + self.method.size)
        require_room("clouds", size, "Use summarise, or fewer particles.")
        laws = (run.engine.laws(belief)[1] for belief in run.replay(self._rows))
        kept = [(self._described(x, row), w) for row, (x, w) in zip(self._rows, laws, strict=True)]
        states, weights = member(stacked(kept), slice(len(rows)))
        dimensions = ("time", "particle")
        return self._labels.dataset(states, dimensions).assign(weight=(dimensions, weights))

    def paths(self, draws: int = 100, seed: int = 0) -> xr.Dataset:
        """Whole paths of the state given all the data, from the particle filter.

        Going back in time they merge. The coordinate `distinct` says how many differ at each row.
        """
        self._require_whole("paths")
        if not isinstance(self.method, ParticleFilter):
            raise InputError("paths", "come from the particle filter only. Use that, or smooth.")
        if not isinstance(draws, numbers.Integral) or draws < 1:
            raise InputError("draws", f"should be a positive whole number, but is {draws!r:.40}.")
        each = width(self._run.last.particles) // self.method.size
        require_room("draws", len(self._rows) * draws * each, "Ask for fewer.")
        levels = np.asarray(uniform(seed_key(seed, "paths"), (draws,)))
        reached = np.cumsum(np.exp(self._run.last.log_weights))
        chosen = np.searchsorted(reached, levels * reached[-1])
        found = zip(self._rows, ancestry.paths(self._run, self._rows, chosen), strict=True)
        rows = [(self._described(states, step), distinct) for step, (states, distinct) in found]
        states = stacked((x for x, _ in rows), axis=1)
        distinct = np.array([count for _, count in rows])
        warn_of(filter_doubts.of_paths(self._task, distinct, draws))
        return self._labels.dataset(states, ("draw", "time")).assign_coords(
            distinct=("time", distinct)
        )

    def to_dataframe(self) -> pd.DataFrame:
        """The filtered `states`, with a row for each name, time and level."""
        return summary_table(self.states)

    def _page(self) -> "Page":
        from epiloom.api.pages.filters import filter_page

        return filter_page(self, self._smoothings.get(SHOWN_LEVELS))

    def plot(self) -> "Figure":
        """The data beside their filtered expected values, or a bare state space's states."""
        from epiloom.report.plots import fans

        if self.observed is None:
            return fans(self.states)
        model, fitted = self.observed.model, self.summarise().fitted
        return fans(titled(fitted, model), observed=titled(self.observed.dataset, model))
