"""`forecast`: what will be reported next, given a fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from epiloom.api.fit_result import Fit
from epiloom.api.inputs import require_draws, require_instance
from epiloom.api.labels import Labels, summary_of_draws, summary_table
from epiloom.data.timeline import Timeline
from epiloom.dynamics.prepare import prepare
from epiloom.forecasting import hubverse
from epiloom.forecasting.ahead import run_ahead
from epiloom.numerics.keys import seed_key
from epiloom.numerics.loops import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """Draws of the future, with the uncertainty of the state, the parameters and the reports.

    Attributes:
        fit: The fit that it continues.
        draws: Each observation, over `draw`, `time` and its axes. A draw is a whole path.
        states: The compartments and latents of the same paths.
    """

    fit: Fit
    draws: xr.Dataset
    states: xr.Dataset
    timeline: Timeline

    def __repr__(self) -> str:
        return f"Forecast\n{summary_table(summary_of_draws(self.draws))}"

    @property
    def quantiles(self) -> xr.Dataset:
        """Each observation at the 23 hubverse levels."""
        return hubverse.quantiles(self.draws)

    def to_hubverse(self) -> pd.DataFrame:
        """The table of `forecast.csv`, named and numbered by the model's `[forecast]`."""
        return hubverse.hub_table(self.fit.model, self.timeline, self.draws)

    def plot(self) -> "Figure":
        """The data, the fit and the forecast's fan."""
        from epiloom.report.plots import fans

        fit = self.fit
        return fans(fit.fitted, summary_of_draws(self.draws), fit.observed.dataset)


def forecast(
    fit: Fit,
    horizon: int | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Forecast:
    """Forecast the next `horizon` reports of each observation, in its own period.

    `horizon` and `draws` are by default those of the model's `[forecast]`.
    """
    require_instance("fit", fit, Fit, "Pass the result of epiloom.fit.")
    model, chosen = fit.model, {"horizon": horizon, "draws": draws}
    require_draws(model)
    settings = model.forecast.model_copy(update={k: v for k, v in chosen.items() if v is not None})
    timeline = fit.observed.timeline.ahead(settings.horizon, settings.every)
    key = seed_key(seed, "forecast")
    past = fit.observed
    future = prepare(model, timeline, model.priors, after=past.timeline, seen=past.series.values)
    paths = run_ahead(future, fit.ends, key, settings.draws, progress)
    everything = Labels.of(model, timeline).dataset(paths, ("draw", "time"))
    streams = list(model.observations)
    return Forecast(fit, everything[streams], everything.drop_vars(streams), timeline)
