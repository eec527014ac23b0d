"""`scenarios`: one fit's future under several changes, on the same random numbers."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from epiloom.api.fit_result import Fit, Origin
from epiloom.api.forecasting import Forecast, future_of, settings_of
from epiloom.api.inputs import Observed, with_calendar
from epiloom.api.labels import summary_of_draws, summary_table
from epiloom.api.mixture import Mixture, fits_in, heaviest_in, in_variant, weights_in
from epiloom.api.result import Result
from epiloom.errors import InputError, warn_of
from epiloom.forecasting.changed import changed
from epiloom.forecasting.hubverse import with_totals
from epiloom.hubs.columns import SCENARIO
from epiloom.model.loading import load_scenarios
from epiloom.numerics.loops import Progress

if TYPE_CHECKING:
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure

BASELINE = "baseline"


def _along_scenarios(parts: Mapping[str, xr.Dataset]) -> xr.Dataset:
    return xr.concat(list(parts.values()), pd.Index(list(parts), name="scenario"))


@dataclass(frozen=True, eq=False, repr=False)
class Scenarios(Result):
    """A `Forecast` for each scenario, after that of the `baseline`, which changes nothing."""

    forecasts: Mapping[str, Forecast]
    changes: Mapping[str, Any]

    def __repr__(self) -> str:
        text = self.at_the_end().to_string(index=False, float_format="{:.5g}".format, max_rows=20)
        return f"Each scenario less the baseline\n{text}"

    def at_the_end(self) -> pd.DataFrame:
        """The last row of `summary` for each cell, which is cumulative where it can be."""
        table = self.summary().drop(columns=["sd", "q0.25", "q0.75"])
        cells = table.loc[:, :"time"].columns.drop(["measure", "time"])
        return table.drop_duplicates(cells, keep="last").reset_index(drop=True)

    @property
    def observed(self) -> Observed:
        return heaviest_in(self.forecasts[BASELINE].fit).observed

    @property
    def draws(self) -> xr.Dataset:
        """Each observation, over `scenario`, `draw`, `time` and its axes."""
        return _along_scenarios({name: x.draws for name, x in self.forecasts.items()})

    @property
    def differences(self) -> xr.Dataset:
        """Those less the baseline's, draw by draw."""
        draws = self.draws
        return draws.drop_sel(scenario=BASELINE) - draws.sel(scenario=BASELINE, drop=True)

    def summary(self) -> pd.DataFrame:
        """The differences' means and intervals: in each `period` and, for counts, `cumulative`."""
        baseline, tables = self.forecasts[BASELINE], []
        totals, streams = baseline.settings.totals, baseline._future.timeline.streams
        for scenario, one in self.differences.reset_coords(drop=True).groupby("scenario"):
            for name, values in one.squeeze("scenario", drop=True).items():
                each = with_totals(values.dropna("time", how="all"), totals)
                measures = {"period": each}
                if streams[str(name)].accumulates:
                    measures["cumulative"] = each.cumsum("time")
                for measure in measures:
                    draws = measures[measure].to_dataset(name=name)
                    table = summary_table(summary_of_draws(draws))
                    lower = (draws[name] < 0).mean("draw").transpose("time", ...).values.ravel()
                    tables.append(
                        table.assign(scenario=scenario, measure=measure, chance_lower=lower)
                    )
        table = pd.concat(tables, ignore_index=True)
        axes = [dim for dim in baseline.draws.dims if dim not in ("draw", "time")]
        first = ["scenario", "name", "measure", *axes, "time"]
        return table[[*first, *table.columns.drop(first)]]

    def to_hubverse(self, **keys: Any) -> pd.DataFrame:
        """The forecasts' tables, with the column `scenario_id`."""
        tables = {name: x.to_hubverse(**keys) for name, x in self.forecasts.items()}
        return pd.concat(tables, names=[SCENARIO]).reset_index(SCENARIO).reset_index(drop=True)

    def to_dataframe(self) -> pd.DataFrame:
        """The `summary`."""
        return self.summary()

    def _page(self) -> "Page":
        from epiloom.api.pages.skill import scenarios_page

        return scenarios_page(self)

    def plot(self) -> "Figure":
        """Each observation, over all levels, beside its differences from the baseline."""
        from epiloom.report.plots import compared

        both = (
            xr.merge(map(self.observed.overall, x.values())) for x in (self.draws, self.differences)
        )
        return compared(*map(summary_of_draws, both))


def _origins(fits: Mapping[str, Fit], changes: Any) -> dict[str, Origin]:
    origins = {}
    for name, fit in fits.items():
        observed = fit.observed
        with in_variant(name):
            model = observed.model.set(with_calendar(observed))
            model, ends = changed(
                model, changes, observed.timeline, observed.series.values, fit.ends
            )
        origins[name] = Origin(replace(observed, model=model), ends)
    return origins


def scenarios(
    fit: Fit | Mixture,
    changes: Mapping[str, Mapping[str, Any]] | str | os.PathLike[str],
    horizon: int | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Scenarios:
    """Forecast as `forecast` does, and again with each scenario's changes from the data's end.

    `changes` has a table of them for each scenario, or is the path of a TOML file that does.
    """
    fits, settings = fits_in("fit", fit), settings_of(fit, horizon=horizon, draws=draws)
    if isinstance(changes, str | os.PathLike):
        changes = load_scenarios(Path(changes), next(iter(fits.values())).model)
    if not isinstance(changes, Mapping) or not changes:
        raise InputError("scenarios", 'need a table of changes each, as in {"low": {"beta": 0.2}}.')
    if BASELINE in changes:
        raise InputError(BASELINE, "is the scenario that changes nothing. Choose another name.")
    forecasts, origins = {}, {BASELINE: {name: one.origin for name, one in fits.items()}}
    try:
        for name, own in changes.items():
            origins[name] = _origins(fits, own)
        for name, own_origins in origins.items():
            future = future_of(own_origins, weights_in(fit), settings, seed, progress)
            forecasts[name] = Forecast(fit, settings, future)
    except InputError as error:
        raise error.within(f"scenario {name}", ", ") from None
    warn_of(
        f"The scenario {name} changes no report within the horizon. Check its names and dates."
        for name, own in changes.items()
        if own and forecasts[name].draws.equals(forecasts[BASELINE].draws)
    )
    return Scenarios(forecasts, changes)
