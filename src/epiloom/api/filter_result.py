"""A filter's run in the user's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from epiloom.api.inputs import Observed
from epiloom.api.labels import SHOWN_LEVELS, Labels, statistic_names
from epiloom.errors import InputError, listing
from epiloom.filtering.run import ParticleRun
from epiloom.filtering.summaries import summarise, views
from epiloom.numerics.batch import member, width
from epiloom.numerics.loops import Progress, require_room

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOW_ESS = 0.02  # of the particles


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


class FilterResult:
    """One pass of a filter. Summaries are worked out when first read, by replaying the seed.

    Attributes:
        log_likelihood: The log of an unbiased estimate of the likelihood; -inf after a collapse.
        collapse: None, or where the filter stopped. Results by row end there.
        warnings: Reasons not to trust the result.
    """

    def __init__(
        self,
        run: ParticleRun,
        seed: int,
        rows: np.ndarray,
        labels: Labels,
        name_step: Callable[[int], str],
        observed: Observed | None = None,
    ) -> None:
        if run.fault:
            raise InputError(f"on the way to {name_step(run.fault.step)}", run.fault.problem)
        self._run, self._labels, self.observed = run, labels, observed
        self._rows = rows[rows < len(run.ess)]
        self._summaries: dict[tuple[float, ...], Summary] = {}
        self.seed = int(seed)
        self.particles = len(run.last.log_weights)
        self.log_likelihood = float(run.log_likelihoods.sum())
        self.collapse = self._collapse(name_step(len(run.ess) - 1)) if run.collapsed else None
        self.warnings = observed.warnings if observed else ()
        if self.collapse:
            self.warnings += (self.collapse.message,)
        elif run.ess.min() < LOW_ESS * self.particles:
            self.warnings += (
                f"At {name_step(int(run.ess.argmin()))} only {run.ess.min():,.0f} of "
                f"{self.particles:,} particles were effective, so results may change with the "
                "seed. Use more particles, or a model under which that row is less surprising.",
            )

    def __repr__(self) -> str:
        return f"Log-likelihood {self.log_likelihood:.3f}, by {self.particles:,} particles"

    def _collapse(self, when: str) -> Collapse:
        alive = np.asarray(self._run.last.predicted_log_weights) > -np.inf
        terms = self._labels.dataset(self._run.last_terms(), ("particle",), "observation")
        impossible = {str(name): values[alive] == -np.inf for name, values in terms.items()}
        # Blame what no particle can explain or, failing that, all that rules out any particle.
        for test in (xr.DataArray.all, xr.DataArray.any):
            cells = {name: test(flags, "particle") for name, flags in impossible.items()}
            if streams := tuple(name for name, flags in cells.items() if flags.any()):
                break
        named = listing(_with_cells(name, cells[name]) for name in streams)
        return Collapse(
            self._labels.times[len(self._rows) - 1],
            streams,
            f"The filter collapsed at {when}: no particle can give the observed {named}, so the "
            "log-likelihood is -inf. Check that row and the parameters, or use more particles.",
        )

    @property
    def ess(self) -> xr.DataArray:
        """The effective sample size after each row's observation."""
        return self._labels.dataset(self._run.ess[self._rows], ("time",), "ess")["ess"]

    @property
    def conditional_log_likelihood(self) -> xr.DataArray:
        """Each row's log-likelihood given the rows before it; 0 for a blank row."""
        name = "conditional_log_likelihood"
        return self._labels.dataset(self._run.log_likelihoods[self._rows], ("time",), name)[name]

    @property
    def _explained_rows(self) -> np.ndarray:
        return self._rows[:-1] if self.collapse else self._rows

    def summarise(
        self, levels: Sequence[float] = SHOWN_LEVELS, progress: Progress | None = None
    ) -> Summary:
        """Weighted means, sds and quantiles at each row. With no `levels` it sorts nothing."""
        levels = tuple(np.ravel(levels).tolist())
        if not all(0 <= level <= 1 for level in levels):
            raise InputError("levels", "must lie between 0 and 1.")
        if levels not in self._summaries:
            parts = summarise(self._run, self._rows, levels, progress)
            if self.observed:  # a stream has no prediction at a row inside its window
                for name in self.observed.timeline.opens:
                    skipped = ~self.observed.timeline.reports(name)[: len(self._rows)]
                    parts.fitted[name][skipped] = parts.predicted[name][skipped] = np.nan
            explained = slice(len(self._explained_rows))
            trees = (
                member(parts.states, explained),
                member(parts.fitted, explained),
                parts.predicted,
            )
            self._summaries[levels] = Summary._make(
                self._labels.dataset(tree, ("time", "statistic"), name).assign_coords(
                    statistic=statistic_names(levels)
                )
                for tree, name in zip(trees, ("state", "observation", "observation"), strict=True)
            )
        return self._summaries[levels]

    @property
    def states(self) -> xr.Dataset:
        """Compartments and latents given the data up to each row; see `Summary`."""
        return self.summarise().states

    @property
    def predictions(self) -> xr.Dataset:
        """Each observation given the earlier rows only; see `Summary`."""
        return self.summarise().predictions

    def clouds(self) -> xr.Dataset:
        """Every particle and its `weight` at every row, before any resampling."""
        run, rows = self._run, self._explained_rows
        numbers = len(rows) * (width(run.last.particles) + self.particles)
        require_room("clouds", numbers, "Use summarise, or fewer particles.")
        kept = [
            jax.device_get(
                (views(run.space, run.problem, cloud.particles, row)[0], np.exp(cloud.log_weights))
            )
            for row, cloud in zip(self._rows, run.replay(self._rows), strict=True)
        ]
        states, weights = jax.tree.map(lambda *leaves: np.stack(leaves)[: len(rows)], *kept)
        dimensions = ("time", "particle")
        return self._labels.dataset(states, dimensions).assign(weight=(dimensions, weights))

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
