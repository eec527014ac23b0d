"""A filter's run in the user's terms."""

import numbers
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from epiloom.api.labels import SHOWN_LEVELS, statistic_names
from epiloom.api.tasks import Task
from epiloom.errors import InputError, listing
from epiloom.filtering import ancestry, summaries
from epiloom.filtering.engine import Sample
from epiloom.filtering.run import Run
from epiloom.numerics.batch import member, width
from epiloom.numerics.keys import seed_key, uniform
from epiloom.numerics.loops import Progress, require_room
from epiloom.settings import BlockFilter, ParticleFilter
from epiloom.state_space import Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOW_ESS = 0.02  # of the particles
MOST_SURPRISE = 10  # sds
FEWEST_PATHS = 10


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


@dataclass(frozen=True)
class Collapse:
    """The row that no particle could explain, and the streams at fault."""

    time: Any
    streams: tuple[str, ...]
    message: str


class Smoothing(NamedTuple):
    """As in `Summary`, but given later rows too: those up to the coordinate `given_until`."""

    states: xr.Dataset
    fitted: xr.Dataset


def _levels(levels: Sequence[float]) -> tuple[float, ...]:
    if not all(0 <= level <= 1 for level in np.ravel(levels)):
        raise InputError("levels", "must lie between 0 and 1.")
    return tuple(np.ravel(levels).tolist())


class FilterResult:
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
        self._run, self._labels, self._name_step = run, task.labels, task.name_step
        self._rows = task.rows[task.rows < len(run.health)]
        self._summaries: dict[tuple[float, ...], Summary] = {}
        self._smoothings: dict[tuple[float, ...], Smoothing] = {}
        self.method, self.seed, self.observed = task.method, int(seed), task.observed
        self._weighs = isinstance(task.method, ParticleFilter | BlockFilter)
        self.log_likelihood = float(run.log_likelihoods.sum())
        self.collapse = self._collapse() if run.collapsed else None
        self.warnings = (*(task.observed.warnings if task.observed else ()), *self._doubts())

    def __repr__(self) -> str:
        return f"Log-likelihood {self.log_likelihood:.3f}, by {self.method.wording}"

    def _doubts(self) -> Iterator[str]:
        health, size = self._run.health, self.method.size
        if self.collapse:
            yield self.collapse.message
        elif self._weighs and health.min() < LOW_ESS * size:
            yield (
                f"At {self._name_step(int(health.argmin()))} only {health.min():,.0f} of "
                f"{size:,} particles were effective, so results may change with the "
                "seed. Use more particles, or a model under which that row is less surprising."
            )
        elif not self._weighs and health.max() > MOST_SURPRISE:
            yield (
                f"At {self._name_step(int(health.argmax()))} a value lay {health.max():,.0f} sds "
                "from its prediction, too far for a Gaussian filter to be accurate. Check that "
                "row and the parameters, or use the particle filter."
            )

    def _collapse(self) -> Collapse:
        run, last = self._run, len(self._run.health) - 1
        terms = jax.device_get(run.engine.terms(run.last, run.turn(last)))
        terms = self._labels.dataset(terms, ("particle",), "observation")
        impossible = {str(name): values == -np.inf for name, values in terms.items()}
        # Blame what no particle can explain or, failing that, all that rules out any particle.
        for test in (xr.DataArray.all, xr.DataArray.any):
            cells = {name: test(flags, "particle") for name, flags in impossible.items()}
            if streams := tuple(name for name, flags in cells.items() if flags.any()):
                break
        named = listing(_with_cells(name, cells[name]) for name in streams)
        nothing, more = (
            ("no particle", ", or use more particles") if self._weighs else ("no state", "")
        )
        return Collapse(
            self._labels.times[len(self._rows) - 1],
            streams,
            f"The filter collapsed at {self._name_step(last)}: {nothing} can give the observed "
            f"{named}, so the log-likelihood is -inf. Check that row and the parameters{more}.",
        )

    def _by_row(self, values: np.ndarray, name: str) -> xr.DataArray:
        return self._labels.dataset(values[self._rows], ("time",), name)[name]

    @property
    def ess(self) -> xr.DataArray | None:
        """The effective sample size after each row, or the least block's, if it has one."""
        return self._by_row(self._run.health, "ess") if self._weighs else None

    @property
    def conditional_log_likelihood(self) -> xr.DataArray:
        """Each row's log-likelihood given the rows before it; 0 for a blank row."""
        return self._by_row(self._run.log_likelihoods, "conditional_log_likelihood")

    @property
    def _explained_rows(self) -> np.ndarray:
        return self._rows[:-1] if self.collapse else self._rows

    def _labelled(self, tree: Tree, levels: Sequence[float], bare_name: str) -> xr.Dataset:
        if self.observed and tree and bare_name == "observation":
            for name, values in tree.items():  # a stream has no value at a row inside its window
                values[~self.observed.timeline.reports(name)[: len(values)]] = np.nan
        dataset = self._labels.dataset(tree, ("time", "statistic"), bare_name)
        return dataset.assign_coords(statistic=statistic_names(levels))

    def summarise(
        self, levels: Sequence[float] = SHOWN_LEVELS, progress: Progress | None = None
    ) -> Summary:
        """Means, sds and quantiles at each row. With no `levels` it sorts nothing."""
        if (levels := _levels(levels)) not in self._summaries:
            parts = summaries.summarise(self._run, self._rows, levels, progress)
            states, fitted = member(parts[:2], slice(len(self._explained_rows)))
            self._summaries[levels] = Summary(
                self._labelled(states, levels, "state"),
                self._labelled(fitted, levels, "observation"),
                self._labelled(parts.predicted, levels, "observation"),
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
            states, fitted, horizons = summaries.smoothed(self._run, self._rows, levels, progress)
            until = {"given_until": ("time", self._labels.times[horizons])}
            self._smoothings[levels] = Smoothing(
                self._labelled(states, levels, "state").assign_coords(until),
                self._labelled(fitted, levels, "observation").assign_coords(until),
            )
        return self._smoothings[levels]

    @property
    def predicted_states(self) -> xr.Dataset:
        """Compartments and latents given the earlier rows only."""
        found = summaries.predicted_states(self._run, self._rows, SHOWN_LEVELS)
        return self._labelled(found, SHOWN_LEVELS, "state")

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
        states, weights = jax.tree.map(lambda *leaves: np.stack(leaves)[: len(rows)], *kept)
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
        found = zip(self._rows, ancestry.paths(self._run, self._rows, levels), strict=True)
        rows = [(self._described(states, step), distinct) for step, (states, distinct) in found]
        states = jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *(x for x, _ in rows))
        distinct = np.array([count for _, count in rows])
        if (few := np.flatnonzero(distinct < min(draws / 4, FEWEST_PATHS))).size and few[-1] > 0:
            warnings.warn(
                f"Up to {self._name_step(self._rows[few[-1]])} the paths are copies of only "
                f"{distinct[few[-1]]} or fewer, and so too alike. Use more particles.",
                stacklevel=2,
            )
        return self._labels.dataset(states, ("draw", "time")).assign_coords(
            distinct=("time", distinct)
        )

    def plot(self) -> "Figure":
        """The data beside their filtered expected values, or a bare state space's states."""
        from epiloom.report.plots import fans

        if self.observed is None:
            return fans(self.states)
        return fans(self.summarise().fitted, observed=self.observed.dataset)


def _with_cells(name: str, flags: xr.DataArray) -> str:
    if not flags.dims:
        return name
    cells = flags.to_series()
    return f"{name} ({listing(cells.index[cells.to_numpy()])})"
