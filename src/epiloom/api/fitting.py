"""`fit`: parameters and states, given data."""

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api.filter_doubts import warn_of
from epiloom.api.filter_result import FilterResult, Summary
from epiloom.api.inputs import Observed, observe, require_model
from epiloom.api.labels import SHOWN_LEVELS, statistic_names
from epiloom.api.tasks import task_of_model
from epiloom.data.tables import Source
from epiloom.dynamics.prepare import prepare
from epiloom.errors import InputError, listing
from epiloom.filtering.summaries import weighted_statistics
from epiloom.inference.liu_west import held_by_floor, posterior_of, run_liu_west
from epiloom.inference.posterior import Posterior
from epiloom.model.delays import require_room_for_delays
from epiloom.model.model import Model
from epiloom.model.scope import Scope
from epiloom.numerics.batch import member
from epiloom.numerics.keys import seed_key
from epiloom.numerics.loops import Progress
from epiloom.settings import LiuWest, ParticleFilter

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_PARTICLES = 500
_CHECKED_DRAWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model fitted to data.

    Attributes:
        seed: The seed that gave it.
        conditional_log_likelihood: Each row's, given the rows before, averaged over parameters.
        ess: The effective sample size after each row.
        warnings: Reasons not to trust the fit.
        summarise: Gives the `Summary` of states, fitted values and predictions by row.
    """

    observed: Observed
    draws: Posterior
    seed: int
    conditional_log_likelihood: xr.DataArray
    ess: xr.DataArray
    warnings: tuple[str, ...]
    summarise: Callable[..., Summary]

    def __repr__(self) -> str:
        heading = f"Fitted by {self.method} with {len(self.draws):,} particles"
        if not self.model.priors:
            return f"{heading}: the state only, since no parameter has a prior"
        table = self.parameters.drop(columns=["ess", "rhat"])
        return f"{heading}\n{table.to_string(index=False, float_format='{:.4g}'.format)}"

    @property
    def model(self) -> Model:
        """The model, whose `fit` and `filter` hold the settings that were used."""
        return self.observed.model

    @property
    def method(self) -> str:
        return self.model.fit.method

    @property
    def log_likelihood(self) -> float:
        """Averaged over the prior: an approximation of the model's evidence."""
        return float(self.conditional_log_likelihood.values.sum())

    @property
    def posterior(self) -> xr.Dataset:
        """Draws of each estimated parameter, over `chain` and `draw`."""
        draws, levels = self.draws.parameters, self.model.resolved.structure.levels
        priors = self.model.priors
        variables = {
            name: (("chain", "draw", *priors[name].per), draws[name][None]) for name in priors
        }
        labels = {axis: list(levels[axis]) for prior in priors.values() for axis in prior.per}
        return xr.Dataset(variables, {"chain": [0], "draw": np.arange(len(self.draws)), **labels})

    @property
    def draws_by_name(self) -> dict[str, np.ndarray]:
        """The draws of each single number, under a name such as `beta` or `beta[north]`."""
        found = {}
        for name, draws in self.posterior.isel(chain=0).items():
            cells = itertools.product(*(draws[axis].values for axis in draws.dims[1:]))
            for levels, values in zip(cells, draws.values.reshape(len(draws), -1).T, strict=True):
                found[f"{name}[{', '.join(levels)}]" if levels else str(name)] = values
        return found

    @property
    def parameters(self) -> pd.DataFrame:
        """A row for each estimated parameter. `ess` is the least that the filter had at any row."""
        equal = np.full(len(self.draws), 1 / len(self.draws))
        rows = [
            [name, *weighted_statistics(draws, equal, SHOWN_LEVELS)]
            for name, draws in self.draws_by_name.items()
        ]
        table = pd.DataFrame(rows, columns=["name", *statistic_names(SHOWN_LEVELS)])
        return table.assign(ess=float(self.ess.min().round()), rhat=np.nan)

    @property
    def states(self) -> xr.Dataset:
        """Compartments and latents given the data up to each row; see `Summary`."""
        return self.summarise().states

    @property
    def predictions(self) -> xr.Dataset:
        """Each observation given the earlier rows only; see `Summary`."""
        return self.summarise().predictions

    def plot(self) -> "Figure":
        """The data beside their filtered expected values."""
        from epiloom.report.plots import fans

        return fans(self.summarise().fitted, observed=self.observed.dataset)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its model and data, to a netCDF file that `load_fit` reads."""
        from epiloom.api.storage import save_fit

        save_fit(self, Path(path))


def fit(
    model: Model,
    data: Source,
    method: LiuWest | str | None = None,
    *,
    filter: ParticleFilter | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Fit:
    """Estimate the parameters that have priors, and the state at the last row.

    `method` and `filter` are by default the model's own `[fit]` and `[filter]`.
    """
    require_model(model)
    chosen = {"fit.method" if isinstance(method, str) else "fit": method, "filter": filter}
    model = model.set({key: value for key, value in chosen.items() if value is not None})
    observed = observe(model, data)
    model = observed.model
    if not isinstance(model.filter, ParticleFilter):
        problem = f"is {model.filter.method}, but Liu-West works only with the particle filter."
        raise InputError("filter.method", f"{problem} Choose that.")
    prepared = prepare(model, observed.timeline, model.priors, seen=observed.series.values)
    run = run_liu_west(
        prepared.space,
        model.priors,
        model.fit,
        model.filter,
        seed_key(seed, "fit"),
        prepared.numbers,
        prepared.schedule.steps,
        observed.by_step(prepared.schedule),
        progress,
    )
    result = FilterResult(run, task_of_model(observed, prepared, model.filter), seed)
    assert result.ess is not None
    if result.collapse:
        raise InputError("", result.collapse.message)
    posterior, doubts = posterior_of(run), result.warnings
    for index in range(min(len(posterior), _CHECKED_DRAWS) * bool(model.priors)):
        numbers = prepared.numbers | member(posterior.parameters, index)
        require_room_for_delays(Scope(model.resolved.structure, numbers, {}), "the fitted values")
    if pinned := held_by_floor(run):
        doubts += (
            f"The data pin {listing(pinned)} far more tightly than the prior does. Liu-West is "
            "least accurate there: its jitter widens the intervals and can shift the estimates. "
            "Fit again with narrower priors.",
        )
    if model.priors and model.filter.particles < FEWEST_PARTICLES:
        doubts += (
            f"So few particles cannot describe a posterior. Use {FEWEST_PARTICLES} or more.",
        )
    warn_of(doubts)
    return Fit(
        observed=observed,
        draws=posterior,
        seed=result.seed,
        conditional_log_likelihood=result.conditional_log_likelihood,
        ess=result.ess,
        warnings=doubts,
        summarise=result.summarise,
    )
