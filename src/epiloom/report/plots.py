"""Figures of data, fits, forecasts and diagnostics.

A summary is an array with the dimensions `time` and `statistic`, and any named axes.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

MOST_PANELS = 60
FIT, FORECAST, INK, PRIOR = "#2166ac", "#d6604d", "#222222", "#aaaaaa"

_styled = mpl.rc_context(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 11,
        "font.size": 9,
        "legend.frameon": False,
        "text.parse_math": False,  # labels are the user's own text
    }
)


def _grid(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(9, 0.4 + height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _cells(variables: xr.Dataset) -> Iterator[tuple[str, dict[str, str]]]:
    for name, values in variables.items():
        axes = [str(dim) for dim in values.dims if dim not in ("time", "statistic")]
        for levels in itertools.product(*(values[axis].values for axis in axes)):
            yield str(name), dict(zip(axes, levels, strict=True))


def _fan(panel: Axes, summary: xr.DataArray, colour: str, label: str) -> None:
    summary = summary.dropna("time")
    time = summary["time"].values

    def at(level: float) -> np.ndarray:
        return summary.sel(statistic=f"q{level}").values

    for low, high, opacity in ((0.025, 0.975, 0.18), (0.25, 0.75, 0.3)):
        if len(time) == 1:
            panel.vlines(time, at(low), at(high), color=colour, alpha=opacity, linewidth=8)
        else:
            panel.fill_between(time, at(low), at(high), color=colour, alpha=opacity, linewidth=0)
    panel.plot(time, at(0.5), ".-" if len(time) == 1 else "-", color=colour, label=label)


@_styled
def fans(
    past: xr.Dataset,
    future: xr.Dataset | None = None,
    observed: xr.Dataset | None = None,
    label: str = "fit",
    hide_empty: bool = False,
) -> Figure:
    """A panel for each cell of each summary in `past`: the median, and 50% and 95% intervals."""

    def is_shown(name: str, cell: dict[str, str]) -> bool:
        return not hide_empty or any(x[name].sel(cell).any() for x in (past, future) if x)

    shown = (one for one in _cells(past) if is_shown(*one))
    cells = list(itertools.islice(shown, MOST_PANELS + 1)) or [next(_cells(past))]
    count = min(len(cells), MOST_PANELS)
    columns = 1 if count == 1 else 2 if count in (2, 4) else 3
    figure, panels = _grid(count, columns, 3.2 if count == 1 else 2.1)
    for panel, (name, cell) in zip(panels, cells, strict=False):
        _fan(panel, past[name].sel(cell), FIT, label)
        if future is not None:
            _fan(panel, future[name].sel(cell), FORECAST, "forecast")
        if observed is not None:
            seen = observed[name].sel(cell)
            panel.plot(seen["time"].values, seen.values, ".", color=INK, markersize=5, label="data")
            panel.set_ylim(bottom=0)
        panel.set_title(", ".join([name, *cell.values()]))
    _finish(figure, past)
    if len(cells) > count:
        figure.suptitle(f"The first {count} panels only")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def _finish(figure: Figure, series: Any) -> None:
    if series["time"].dtype.kind != "M":
        figure.supxlabel("day", fontsize="medium")
        return
    for panel in figure.axes:
        ticks = AutoDateLocator(minticks=2, maxticks=5 if len(figure.axes) > 1 else 9)
        panel.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))


@_styled
def effective_sample_size(ess: xr.DataArray, particles: int) -> Figure:
    """The ESS after each observation, on a log scale."""
    figure, (panel,) = _grid(1, 1, 2.0)
    panel.plot(ess["time"].values, np.maximum(ess.values, 1), ".-", color=FIT, linewidth=1)
    panel.set(yscale="log", ylim=(0.8, 1.5 * particles), title=f"ESS of {particles:,} particles")
    panel.yaxis.set_major_formatter("{x:,.0f}")
    _finish(figure, ess)
    return figure


def _by_parameter(draws: Mapping[str, np.ndarray]) -> tuple[Figure, dict[str, Axes]]:
    count = min(len(draws), MOST_PANELS)
    figure, panels = _grid(count, 2 if count in (1, 2, 4) else 3, 1.8)
    if len(draws) > MOST_PANELS:
        figure.suptitle(f"The first {MOST_PANELS} panels only")
    for panel, name in zip(panels, draws, strict=False):
        panel.set_title(name)
    return figure, dict(zip(draws, panels, strict=False))


@_styled
def histograms(draws: Mapping[str, np.ndarray], prior: Mapping[str, np.ndarray]) -> Figure:
    """A panel for each parameter: its draws, over as much of its prior as leaves them visible."""
    figure, panels = _by_parameter(draws)
    for name, panel in panels.items():
        low, high = np.quantile(draws[name], [0.001, 0.999])
        ends = np.clip(
            np.quantile(prior[name], [0.005, 0.98]), 3 * low - 2 * high, 3 * high - 2 * low
        )
        edges = np.histogram_bin_edges([], 50, (min(low, ends[0]), max(high, ends[1])))
        for values, colour, label in ((prior, PRIOR, "prior"), (draws, FIT, "posterior")):
            shares = np.histogram(values[name], edges)[0] / values[name].size
            panel.stairs(shares, edges, fill=True, color=colour, alpha=0.6, label=label)
        panel.set_yticks([])
        panel.locator_params("x", nbins=5)
        panel.spines["left"].set_visible(False)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


@_styled
def traces(draws: Mapping[str, np.ndarray]) -> Figure:
    """A panel for each parameter, with a line for each chain."""
    figure, panels = _by_parameter(draws)
    for name, panel in panels.items():
        panel.plot(draws[name].T, linewidth=0.5, alpha=0.7)
    figure.supxlabel("draw", fontsize="medium")
    return figure
