"""The sentences that lead a page."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api.inputs import Observed
from epiloom.data.clock import when
from epiloom.errors import counted

MOST_ANSWERS = 4


def rounded(value: float) -> str:
    """To three digits, which is all that such a number deserves."""
    short = float(f"{value:.3g}")
    return f"{short:,.0f}" if 100 <= abs(short) < 1e12 else f"{short:g}"


def interval(low: float, middle: float, high: float) -> str:
    return f"{rounded(middle)} (95% interval {rounded(low)} to {rounded(high)})"


def chance(share: float) -> str:
    return "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{share:.0%}"


def of_parameters(table: pd.DataFrame) -> Iterator[str]:
    for _, row in table.head(MOST_ANSWERS).iterrows():
        ends = row[["q0.025", "q0.5", "q0.975"]]
        yield f"{row['name']} is {rounded(row['mean']) if ends.isna().any() else interval(*ends)}."
    if len(table) > MOST_ANSWERS:
        yield f"The table below has {counted(len(table) - MOST_ANSWERS, 'more parameter')}."


def interval_of(draws: xr.DataArray) -> str:
    return interval(*np.quantile(draws, [0.025, 0.5, 0.975], method="inverted_cdf"))


def _of_stream(name: str, draws: xr.DataArray, observed: Observed) -> str:
    overall = observed.overall(draws)
    last = overall.dropna("time").isel(time=-1)
    period = observed.timeline.streams[name].accumulates and observed.timeline.period(name)
    span = f"in the {period:g} days to" if period and period != 1 else "on"
    sentence = f"Forecast of {overall.name} {span} {when(last['time'])}: {interval_of(last)}."
    seen = observed.overall(observed.dataset[name]).dropna("time")
    shares = observed.model.observations[name].reported  # of the rows that will yet grow
    if (row := seen.size - 1 - (len(shares) if isinstance(shares, tuple) else 0)) >= 0:
        sentence += (
            f" The chance that it exceeds the report of {when(seen['time'][row])}, which was "
            f"{seen.values[row]:,.8g}, is {chance(float((last > seen.values[row]).mean()))}."
        )
    return sentence


def of_forecast(draws: xr.Dataset, observed: Observed) -> list[str]:
    """Each observation at the end of its horizon."""
    return [_of_stream(str(name), draws[name], observed) for name in list(draws)[:MOST_ANSWERS]]
