"""Figures of data, fits, forecasts and diagnostics.

A summary is an array with the dimensions `time` and `statistic`, and any named axes.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from epiloom.report.panels import (
    FIT,
    FORECAST,
    INK,
    MOST_PANELS,
    PRIOR,
    Figure,
    fan,
    finish,
    grid,
    panels_for,
    styled,
)


def _cells(variables: xr.Dataset) -> Iterator[tuple[str, dict[str, str]]]:
    for name, values in variables.items():
        axes = [str(dim) for dim in values.dims if dim not in ("time", "statistic")]
        for levels in itertools.product(*(values[axis].values for axis in axes)):
            yield str(name), dict(zip(axes, levels, strict=True))


def _fan(panel: Axes, summary: xr.DataArray, colour: str, label: str) -> None:
    summary = summary.dropna("time")
    by_name = dict(
        zip(summary["statistic"].values, summary.transpose("statistic", "time").values, strict=True)
    )
    fan(panel, summary["time"].values, lambda level: by_name[f"q{level}"], colour, label)


def _is_dated(series: xr.Dataset | xr.DataArray) -> bool:
    return series["time"].dtype.kind == "M"


@styled
def fans(
    past: xr.Dataset | None,
    future: xr.Dataset | None = None,
    observed: xr.Dataset | None = None,
    label: str = "fit",
    hide_empty: bool = False,
) -> Figure:
    """A panel for each cell of each summary: the median, and 50% and 95% intervals."""

    def is_shown(name: str, cell: dict[str, str]) -> bool:
        return not hide_empty or any(x[name].sel(cell).any() for x in (past, future) if x)

    main = past or future
    assert main is not None
    shown = (one for one in _cells(main) if is_shown(*one))
    cells = list(itertools.islice(shown, MOST_PANELS + 1)) or [next(_cells(main))]
    figure, panels = panels_for(len(cells))
    heading = cells[0][0] if len(main) == 1 and cells[0][1] else ""  # the name that all share
    for panel, (name, cell) in zip(panels, cells, strict=False):
        if past is not None:
            _fan(panel, past[name].sel(cell), FIT, label)
        if future is not None:
            _fan(panel, future[name].sel(cell), FORECAST, "forecast")
        if observed is not None:
            seen = observed[name].sel(cell)
            panel.plot(seen["time"].values, seen.values, ".", color=INK, markersize=5, label="data")
            panel.set_ylim(bottom=None if (seen < 0).any() else 0)
        panel.set_title(", ".join(map(str, cell.values() if heading else [name, *cell.values()])))
    finish(figure, len(cells), _is_dated(main), heading=heading)
    return figure


@styled
def compared(levels: xr.Dataset, differences: xr.Dataset) -> Figure:
    """For each summary over `scenario`, a panel of it and one of its differences from the first."""
    figure, panels = grid(2 * len(levels), 2, 3.0)
    others = itertools.cycle([FIT, FORECAST, "#1b7837", "#762a83", "#b8860b", "#35978f"])
    colours = dict(
        zip(levels["scenario"].values, itertools.chain(["#555555"], others), strict=False)
    )
    for name, left, right in zip(levels, panels[::2], panels[1::2], strict=True):
        for panel, summaries in ((left, levels), (right, differences)):
            for one in summaries["scenario"].values:
                _fan(panel, summaries[name].sel(scenario=one), colours[one], one)
        left.set(title=str(name), ylim=(0, None))
        right.set_title(f"{name}, less the baseline")
        right.axhline(0, color=INK, linewidth=0.8)
    finish(figure, len(panels), _is_dated(levels))
    return figure


@styled
def effective_sample_size(ess: xr.DataArray, particles: int) -> Figure:
    """The ESS after each observation, on a log scale."""
    figure, (panel,) = grid(1, 1, 2.0)
    panel.plot(ess["time"].values, np.maximum(ess.values, 1), ".-", color=FIT, linewidth=1)
    panel.set(yscale="log", ylim=(0.8, 1.5 * particles), title=f"ESS of {particles:,} particles")
    panel.yaxis.set_major_formatter("{x:,.0f}")
    finish(figure, 1, _is_dated(ess))
    return figure


def _by_parameter(draws: Mapping[str, np.ndarray]) -> tuple[Figure, dict[str, Axes]]:
    count = min(len(draws), MOST_PANELS)
    figure, panels = grid(count, 2 if count in (1, 2, 4) else 3, 1.8)
    for panel, name in zip(panels, draws, strict=False):
        panel.set_title(name)
    return figure, dict(zip(draws, panels, strict=False))


@styled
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
    finish(figure, len(draws), axis="")
    return figure


@styled
def traces(draws: Mapping[str, np.ndarray]) -> Figure:
    """A panel for each parameter, with a line for each chain."""
    figure, panels = _by_parameter(draws)
    for name, panel in panels.items():
        panel.plot(draws[name].T, linewidth=0.5, alpha=0.7)
    finish(figure, len(draws), axis="draw")
    return figure
