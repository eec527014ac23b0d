"""Forecasts as the long tables that hubverse hubs take."""

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.data.releases import AS_OF
from epiloom.data.timeline import Timeline
from epiloom.hubs.columns import FIRST_COLUMNS, LEVELS, OUTPUT_COLUMNS
from epiloom.model.forecast_settings import ForecastSettings
from epiloom.model.model import Model


def quantiles(draws: xr.Dataset) -> xr.Dataset:
    """The 23 levels. Each is one of the draws, so the quantiles of counts are whole."""
    return draws.quantile(LEVELS, "draw", method="inverted_cdf", skipna=False)


def with_totals(draws: xr.DataArray, totals: dict[str, str]) -> xr.DataArray:
    """With a further level on some axes: the sum of the others within each draw."""
    for axis, label in totals.items():
        if axis in draws.dims:
            total = draws.sum(axis, skipna=False).expand_dims({axis: [label]})
            draws = xr.concat([draws, total], axis)
    return draws


def held_columns(model: Model) -> dict[str, str]:
    """Those that `[data] where` holds to one value, other than the release."""
    release = model.backtest.release or AS_OF
    return {k: x[0] for k, x in model.data.where.items() if len(x) == 1 and k != release}


def reference_of(settings: ForecastSettings, future: Timeline, name: str) -> float:
    """When a stream's horizon 0 ends."""
    first = future.times[future.reports(name)][0]
    return first - settings.first_horizon * future.spacing(name, settings.every)


def _rows(values: xr.DataArray, output_type: str, *last: str) -> pd.DataFrame:
    table = values.transpose("time", ..., *last).to_dataframe("value").reset_index()
    return table.assign(output_type=output_type, output_type_id=table[last[0]] if last else np.nan)


def _stream_table(
    settings: ForecastSettings, future: Timeline, draws: xr.DataArray, earlier: int
) -> pd.DataFrame:
    """Its samples are numbered after those of the `earlier` streams."""
    name = str(draws.name)
    reported = future.reports(name)
    own = with_totals(draws.isel(time=reported), settings.totals)
    parts = [_rows(quantiles(own.to_dataset(name=name))[name], "quantile", "quantile")]
    if settings.mean:
        parts.append(_rows(own.mean("draw"), "mean"))
    if count := settings.samples:
        paths = own.isel(draw=slice(count)).assign_coords(
            draw=earlier * count + 1 + np.arange(count)
        )
        parts.append(_rows(paths, "sample", "draw"))
    table = pd.concat(parts).rename(columns={"time": "target_end_date"})
    ahead = np.searchsorted(own["time"], table["target_end_date"])
    reference = reference_of(settings, future, name)
    return table.assign(
        reference_date=future.clock.labels([reference])[0], horizon=settings.first_horizon + ahead
    )


def hub_table(
    model: Model, settings: ForecastSettings, future: Timeline, draws: xr.Dataset
) -> pd.DataFrame:
    """A row for each target, horizon, cell and quantile level, mean or sample.

    `reference_date` is the end of horizon 0. A column that `[data] where` holds to one value,
    such as a location, is carried over.
    """
    targets = settings.targets(model.observations)
    table = pd.concat(
        _stream_table(settings, future, draws[name], index).assign(target=targets[name])
        for index, name in enumerate(targets)
    )
    axes = [axis for axis in model.resolved.structure.named_axes if axis in table]
    held = {column: x for column, x in held_columns(model).items() if column not in table}
    columns = [*FIRST_COLUMNS, *held, *axes, *OUTPUT_COLUMNS]
    return table.assign(**held)[columns].reset_index(drop=True)
