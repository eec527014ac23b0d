"""Reasons not to trust a filter's run, in the user's terms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import xarray as xr

from epiloom.api.inputs import Observed
from epiloom.api.tasks import Task
from epiloom.errors import listing
from epiloom.filtering.run import Run
from epiloom.settings import EnsembleFilter, Filter, ParticleFilter

LOW_ESS = 0.02  # of the particles
MOST_SURPRISE = 10  # sds
MOST_VAGUENESS = 0.75
SMALL_COUNT = 5
FEWEST_LATER_ROWS = 3
FEWEST_PATHS = 10

Namer = Callable[[int], str]


@dataclass(frozen=True)
class Collapse:
    """The row that the filter could not explain, and the streams at fault."""

    time: Any
    streams: tuple[str, ...]
    message: str


def _with_cells(name: str, flags: xr.DataArray) -> str:
    if not flags.dims:
        return name
    cells = flags.to_series()
    return f"{name} ({listing(cells.index[cells.to_numpy()])})"


def collapse_of(run: Run, task: Task) -> Collapse:
    last = len(run.health) - 1
    terms = jax.device_get(run.engine.terms(run.last, run.turn(last)))
    terms = task.labels.dataset(terms, ("particle",), "observation")
    impossible = {str(name): values == -np.inf for name, values in terms.items()}
    # Blame what no particle can explain or, failing that, all that rules out any particle.
    for test in (xr.DataArray.all, xr.DataArray.any):
        cells = {name: test(flags, "particle") for name, flags in impossible.items()}
        if streams := tuple(name for name, flags in cells.items() if flags.any()):
            break
    named = listing(_with_cells(name, cells[name]) for name in streams)
    is_certain = task.observed and task.observed.model.is_deterministic and task.method.size == 1
    kind = "state" if task.method.is_gaussian or is_certain else "particle"
    more = ", or use more particles" * (kind == "particle")
    return Collapse(
        task.labels.times[np.searchsorted(task.rows, last)],
        streams,
        f"The filter collapsed at {task.name_step(last)}: no {kind} can give the observed "
        f"{named}, so the log-likelihood is -inf. Check that row and the parameters{more}.",
    )


def _small_counts(observed: Observed) -> Iterator[str]:
    """Members keep their mean when they are cut off at zero, but not their spread."""
    model = observed.model
    for stream in model.resolved.structure.streams if model.dynamics != "ode" else ():
        values = observed.series.values[stream.name]
        if stream.noise.support == "count" and np.nansum(np.sign(values - SMALL_COUNT + 0.5)) < 0:
            yield (
                f"Most values of {stream.name} are below {SMALL_COUNT}. The ensemble filter is "
                "inaccurate where only a handful are infected: compare it with another filter."
            )


def _strains(name: Namer, surprise: np.ndarray, vagueness: np.ndarray) -> Iterator[str]:
    if surprise.max() > MOST_SURPRISE:
        yield (
            f"At {name(int(surprise.argmax()))} a value lay {surprise.max():,.0f} sds "
            "from its prediction, too far for a Gaussian filter to be accurate. Check that "
            "row and the parameters, or use the particle filter."
        )
    if vagueness.max() > MOST_VAGUENESS:
        yield (
            f"At {name(int(vagueness.argmax()))} an expected value had an sd of "
            f"{vagueness.max():.0%} of its mean, too skewed for a Gaussian filter: its states may "
            "be far out. Narrow the latents' sds, or use the particle filter."
        )


def of_health(
    health: np.ndarray, method: Filter, name: Namer, observed: Observed | None
) -> Iterator[str]:
    """For a run that reached the end."""
    if not method.is_gaussian and health.min() < LOW_ESS * method.size:
        yield (
            f"At {name(int(health.argmin()))} only {health.min():,.0f} of "
            f"{method.size:,} particles were effective, so results may change with the "
            "seed. Use more particles, or a model under which that row is less surprising."
        )
    if method.is_gaussian:
        yield from _strains(name, *health.T)
    if observed and isinstance(method, EnsembleFilter):
        yield from _small_counts(observed)


def of_smoothing(run: Run, task: Task, horizons: np.ndarray) -> Iterator[str]:
    met = np.cumsum(run.observed[task.rows])
    (short,) = np.nonzero(met[horizons] < np.minimum(met + FEWEST_LATER_ROWS, met[-1]))
    if short.size and isinstance(task.method, ParticleFilter):
        yield (
            f"From {task.name_step(task.rows[short[0]])} on, {short.size} rows are smoothed by "
            f"fewer than {FEWEST_LATER_ROWS} later ones, since too few particles outlive those. "
            "given_until shows which. Use more particles."
        )


def of_paths(task: Task, distinct: np.ndarray, draws: int) -> Iterator[str]:
    (few,) = np.nonzero(distinct < min(draws / 4, FEWEST_PATHS))
    if few.size and few[-1] > 0:
        yield (
            f"Up to {task.name_step(task.rows[few[-1]])} the paths are copies of only "
            f"{distinct[few[-1]]} or fewer, and so too alike. Use more particles."
        )
