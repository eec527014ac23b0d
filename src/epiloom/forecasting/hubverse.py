"""Forecasts as the long tables that hubverse hubs take."""

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.data.timeline import Timeline
from epiloom.model.model import Model

LEVELS = (0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99)
_FIRST_COLUMNS = ["reference_date", "target", "horizon", "target_end_date"]
_LAST_COLUMNS = ["output_type", "output_type_id", "value"]


def quantiles(draws: xr.Dataset) -> xr.Dataset:
    """The 23 levels. Each is one of the draws, so the quantiles of counts are whole."""
    return draws.quantile(LEVELS, "draw", method="inverted_cdf", skipna=False)


def _rows(values: xr.DataArray, output_type: str) -> pd.DataFrame:
    table = values.transpose("time", ...).to_dataframe("value").reset_index()
    return table.assign(output_type=output_type).rename(columns={"quantile": "output_type_id"})


def _stream_table(model: Model, future: Timeline, name: str, draws: xr.Dataset) -> pd.DataFrame:
    settings, reported = model.forecast, future.reports(name)
    own = draws[[name]].isel(time=reported)
    parts = [_rows(quantiles(own)[name].transpose(..., "quantile"), "quantile")]
    if settings.mean:
        parts.append(_rows(own[name].mean("draw"), "mean"))
    table = pd.concat(parts).rename(columns={"time": "target_end_date"})
    ahead = np.searchsorted(own["time"], table["target_end_date"])
    spacing = future.spacing(name, settings.every)
    reference = future.times[reported][0] - settings.first_horizon * spacing
    return table.assign(
        reference_date=future.clock.labels([reference])[0],
        target=model.targets[name],
        horizon=settings.first_horizon + ahead,
    )


def hub_table(model: Model, future: Timeline, draws: xr.Dataset) -> pd.DataFrame:
    """A row for each target, horizon, cell and quantile level.

    `reference_date` is the end of horizon 0. A column that `[data] where` holds to one value,
    such as a location, is carried over.
    """
    table = pd.concat(_stream_table(model, future, name, draws) for name in model.observations)
    axes = [axis for axis in model.resolved.structure.named_axes if axis in table]
    held = {
        column: values[0]
        for column, values in model.data.where.items()
        if len(values) == 1 and column not in table
    }
    columns = [*_FIRST_COLUMNS, *held, *axes, *_LAST_COLUMNS]
    return table.assign(**held)[columns].reset_index(drop=True)
