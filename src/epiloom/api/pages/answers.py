"""The sentences that lead a page."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api.inputs import Observed
from epiloom.api.labels import in_all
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


def when(time: object) -> str:
    return f"day {time:.10g}" if isinstance(time, float) else str(time)[:10]


def of_parameters(table: pd.DataFrame) -> Iterator[str]:
    for _, row in table.head(MOST_ANSWERS).iterrows():
        ends = row[["q0.025", "q0.5", "q0.975"]]
        yield f"{row['name']} is {rounded(row['mean']) if ends.isna().any() else interval(*ends)}."
    if len(table) > MOST_ANSWERS:
        yield f"The table below has {counted(len(table) - MOST_ANSWERS, 'more parameter')}."


def _of_stream(name: str, draws: xr.DataArray, observed: Observed) -> Iterator[str]:
    axes = [str(axis) for axis in draws.dims if axis not in ("draw", "time")]
    if axes and name not in observed.summable:
        return
    last = in_all(draws).dropna("time").isel(time=-1)
    over = f", summed over {' and '.join(axes)}," * bool(axes)
    period = observed.timeline.streams[name].accumulates and observed.timeline.period(name)
    span = f"in the {period:g} days to" if period and period != 1 else "on"
    ends = np.quantile(last, [0.025, 0.5, 0.975], method="inverted_cdf")
    sentence = (
        f"Forecast of {name}{over} {span} {when(last['time'].values[()])}: {interval(*ends)}."
    )
    if (seen := in_all(observed.dataset[name]).dropna("time")).size:
        time, newest = seen["time"].values[-1], seen.values[-1]
        sentence += (
            f" The chance that it exceeds the report of {when(time)}, which was {newest:,.8g}, is "
            f"{chance(float((last > newest).mean()))}."
        )
    yield sentence


def of_forecast(draws: xr.Dataset, observed: Observed) -> Iterator[str]:
    """Each observation at the end of its horizon."""
    for name in list(draws)[:MOST_ANSWERS]:
        yield from _of_stream(str(name), draws[name], observed)
