"""`forecast`: what will be reported next, given a fit."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jax import Array

from epiloom.api.fit_result import Fit, Origin
from epiloom.api.inputs import require_draws
from epiloom.api.labels import Labels, cells_in, summary_of_draws, summary_table, titled
from epiloom.api.mixture import ALONE, Mixture, fits_in, heaviest_in, in_variant, weights_in
from epiloom.api.pages import answers
from epiloom.api.result import Result
from epiloom.data.files import as_path
from epiloom.data.timeline import Timeline
from epiloom.dynamics.prepare import prepare
from epiloom.errors import InputError
from epiloom.forecasting import hubverse
from epiloom.forecasting.ahead import allotted, run_ahead
from epiloom.hubs.submissions import Hub
from epiloom.model.forecast_settings import ForecastSettings
from epiloom.model.model import Model
from epiloom.numerics.keys import child, seed_key
from epiloom.numerics.loops import Progress

if TYPE_CHECKING:
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure

_MOST_WITH_ALL_THE_PAST, _HORIZONS_SHOWN = 4, 6  # smaller panels have room for only so much


class Future(NamedTuple):
    """Paths over `draw` and `time`, with the model and the timeline that name them."""

    paths: xr.Dataset
    model: Model
    timeline: Timeline

    @property
    def draws(self) -> xr.Dataset:
        return self.paths[[name for name in self.model.observations if name in self.paths]]

    def table(self, settings: ForecastSettings) -> pd.DataFrame:
        return hubverse.hub_table(self.model, settings, self.timeline, self.paths)


def _future(
    origin: Origin, settings: ForecastSettings, key: Array, draws: int, progress: Progress | None
) -> Future:
    (past, ends), model = origin, origin.observed.model
    require_draws(model)
    timeline = past.timeline.ahead(settings.horizon, settings.every)
    prepared = prepare(model, timeline, ends.parameters, False, past.timeline, past.series.values)
    paths = run_ahead(prepared, ends, key, draws, progress)
    return Future(Labels.of(model, timeline).dataset(paths, ("draw", "time")), model, timeline)


def future_of(
    origins: Mapping[str, Origin],
    weights: Mapping[str, float],
    settings: ForecastSettings,
    seed: int,
    progress: Progress | None = None,
) -> Future:
    """Each variant gives its share of the draws. Their pool keeps what they all have."""
    key = seed_key(seed, "forecast")
    if ALONE in origins:
        return _future(origins[ALONE], settings, key, settings.draws, progress)
    futures = {}
    for name, draws in allotted(weights, settings.draws).items():
        with in_variant(name):
            futures[name] = _future(origins[name], settings, child(key, name), draws, progress)
    first, *others = futures.values()
    if not all(np.array_equal(x.timeline.labels, first.timeline.labels) for x in others):
        raise InputError("variants", "forecast different times. Let their data end together.")
    shapes = [
        {k: x.isel(draw=0).coords.to_dataset() for k, x in f.paths.items()}
        for f in futures.values()
    ]
    common = [k for k, x in shapes[0].items() if all(k in y and x.equals(y[k]) for y in shapes)]
    parts = [
        x.paths[common].assign_coords(variant=("draw", [name] * x.paths.sizes["draw"]))
        for name, x in futures.items()
    ]
    order = np.random.default_rng(seed).permutation(settings.draws)
    pooled = xr.concat(parts, "draw").isel(draw=order)
    return first._replace(paths=pooled.assign_coords(draw=np.arange(settings.draws)))


def settings_of(fit: Fit | Mixture, **chosen: Any) -> ForecastSettings:
    """The model's `[forecast]`, with whichever keys are chosen."""
    stated = next(iter(fits_in("fit", fit).values())).model.forecast
    return stated.model_copy(update={key: x for key, x in chosen.items() if x is not None})


def hub_of(settings: ForecastSettings) -> Hub:
    return Hub.of(settings.model_id, settings.format, settings.tasks)


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Result):
    """Draws of the future, with the uncertainty of the state, the parameters and the reports.

    Attributes:
        fit: The fit that it continues.
        settings: The `[forecast]` that it was made with.
    """

    fit: Fit | Mixture
    settings: ForecastSettings
    _future: Future

    def __repr__(self) -> str:
        return "\n".join([*self.answers, str(self.to_dataframe())])

    @property
    def answers(self) -> list[str]:
        """A sentence on each observation, at the end of its horizon."""
        return answers.of_forecast(self.draws, heaviest_in(self.fit).observed)

    @property
    def draws(self) -> xr.Dataset:
        """Each observation, over `draw`, `time` and its axes. A draw is a whole path."""
        return self._future.draws

    @property
    def states(self) -> xr.Dataset:
        """The compartments and latents of the same paths."""
        return self._future.paths.drop_vars(list(self.draws))

    @property
    def quantiles(self) -> xr.Dataset:
        """Each observation at the 23 hubverse levels."""
        return hubverse.quantiles(self.draws)

    def to_hubverse(self, **keys: Any) -> pd.DataFrame:
        """The table of `forecast.csv`. Keys of `[forecast]` take the place of the model's."""
        return self._future.table(self._with(keys))

    def submit(self, folder: str | os.PathLike[str], **keys: Any) -> Path:
        """Write that table in a folder, as a file that a hub would take, and give its path."""
        settings = self._with(keys)
        hub, table = hub_of(settings), self._future.table(settings)
        hub.require_valid(table)
        return hub.write(table, as_path("folder", folder))

    def _with(self, keys: Mapping[str, Any]) -> ForecastSettings:
        for key in keys.keys() & {"horizon", "draws", "every"}:
            raise InputError(key, "is settled once the forecast is made. Forecast again.")
        return self._future.model.set(forecast=self.settings.stated | {**keys}).forecast

    def to_dataframe(self) -> pd.DataFrame:
        """Means, sds and quantiles, with a row for each observation, time and level."""
        return summary_table(summary_of_draws(self.draws))

    def _page(self) -> "Page":
        from epiloom.api.pages.fits import fit_page

        return fit_page(self.fit, self)

    def plot(self) -> "Figure":
        """The data, the fit and the forecast's fan."""
        from epiloom.report.plots import fans

        fit = heaviest_in(self.fit)
        label = f"fit of {self.fit.heaviest}" if isinstance(self.fit, Mixture) else "fit"
        past, future = fit.fitted[list(self.draws)], summary_of_draws(self.draws)
        if cells_in(future) > _MOST_WITH_ALL_THE_PAST:
            past = past.tail(time=_HORIZONS_SHOWN * future.sizes["time"])
        seen = fit.observed.dataset.sel(time=past["time"])
        past, future, seen = (titled(x, fit.model) for x in (past, future, seen))
        return fans(past, future, seen, label)


def forecast(
    fit: Fit | Mixture,
    horizon: int | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Forecast:
    """Forecast the next `horizon` reports of each observation, in its own period.

    `horizon` and `draws` are by default those of the model's `[forecast]`.
    """
    settings = settings_of(fit, horizon=horizon, draws=draws)
    origins = {name: one.origin for name, one in fits_in("fit", fit).items()}
    return Forecast(fit, settings, future_of(origins, weights_in(fit), settings, seed, progress))
