"""Figures of past forecasts, and of their scores."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from epiloom.data.clock import as_labels, days_in
from epiloom.hubs.columns import END, ID, REFERENCE, TYPE, VALUE
from epiloom.hubs.scores import PARTS
from epiloom.hubs.truth import History, Truth, by_cell
from epiloom.report.panels import (
    FIT,
    FORECAST,
    INK,
    PRIOR,
    Figure,
    date_ticks,
    fan,
    finish,
    grid,
    panels_for,
    styled,
)

_FEW, _MOST_LABELS, _MOST_GROUPS = 7, 60, 6
_DOT: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 3.5}
_RING: dict[str, Any] = _DOT | {"markersize": 6, "markerfacecolor": "none"}
_PART_COLOURS = (PRIOR, FIT, FORECAST)


def _apart(forecasts: pd.DataFrame) -> list[object]:
    """The first round, and each next whose targets come after the last one's."""
    spans, kept, reached = forecasts.groupby(REFERENCE)[END].agg(["min", "max"]), [], None
    for reference, first, last in spans.itertuples():
        if reached is None or first > reached:
            kept.append(reference)
            reached = last
    return kept


@styled
def replay(forecasts: pd.DataFrame, truth: Truth) -> Figure:
    """A panel for each cell, largest first: the data, and rounds that do not overlap."""
    rows = forecasts[(forecasts[TYPE] == "quantile") & forecasts[REFERENCE].isin(_apart(forecasts))]
    ends, dated = days_in(rows[END]), rows[END].dtype.kind == "M"
    references, levels, values = (
        days_in(rows[REFERENCE]),
        rows[ID].to_numpy(),
        rows[VALUE].to_numpy(),
    )
    cells = sorted(by_cell(rows), key=lambda one: -values[one[1]].mean())
    since = ends.min() - 3 * max(np.ptp(ends[references == references.min()]), 1)
    figure, panels = panels_for(len(cells))
    for panel, (cell, own) in zip(panels, cells, strict=False):
        for reference in np.unique(references[own]):
            one = own[references[own] == reference]
            at = {level: values[one[levels[one] == level]] for level in np.unique(levels[one])}
            fan(panel, as_labels(np.unique(ends[one]), dated), at.__getitem__, FORECAST, "forecast")
        times, seen = truth.get(cell, History(ends[:0], ends[:0]))
        shown = (times >= since) & (times <= ends.max())
        panel.plot(as_labels(times[shown], dated), seen[shown], ".", color=INK, ms=3, label="data")
        panel.set_title(", ".join([cell.target, *(label for _, label in sorted(cell.labels))]))
    finish(figure, len(cells), dated)
    return figure


def _parts(panel: Axes, x: np.ndarray, rows: pd.DataFrame) -> str:
    in_logs = bool(rows["wis_log"].notna().all())
    unit = np.timedelta64(24, "h") if x.dtype.kind == "M" else 1
    width, below = 0.8 * (np.diff(x).min() if len(x) > 1 else unit), np.zeros(len(x))
    for part, colour in zip(PARTS, _PART_COLOURS, strict=True):
        heights = rows[part + "_log" * in_logs].to_numpy()
        panel.bar(x, heights, width, below, color=colour, label=part)
        below = below + heights
    return "WIS" + ", on the log scale" * in_logs


def _relative(panel: Axes, x: np.ndarray, rows: pd.DataFrame) -> str:
    panel.plot(x, rows["relative_wis_log"], color=FIT, label="log", **_DOT)
    panel.plot(x, rows["relative_wis"], color=PRIOR, label="natural", **_RING)
    panel.axhline(1, color=INK, linewidth=0.8)
    panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
    return "WIS relative to the baseline"


def _coverage(panel: Axes, x: np.ndarray, rows: pd.DataFrame) -> str:
    for nominal, colour, mark in ((95, FIT, _DOT), (50, FORECAST, _RING)):
        panel.plot(x, 100 * rows[f"coverage_{nominal}"], color=colour, label=f"{nominal}%", **mark)
        panel.axhline(nominal, color=colour, linewidth=0.8)
    panel.set_ylim(-6, 106)
    return "Coverage (%)"


def _one_group(panels: list[Axes], rows: pd.DataFrame, by: str, name: str) -> None:
    are_labels = len(rows) <= _FEW or rows[by].dtype.kind not in "Mif"
    x = np.arange(len(rows)) if are_labels else rows[by].to_numpy()
    for panel in panels[1:]:
        panel.sharex(panels[0])
    for panel, draw in zip(panels, (_parts, _relative, _coverage), strict=True):
        panel.set_title(name + draw(panel, x, rows))
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        if len(rows) > _FEW and are_labels:
            panel.tick_params("x", rotation=90, labelsize=7)
    if are_labels:
        shown = slice(None, None, math.ceil(len(rows) / _MOST_LABELS))
        panels[0].set_xticks(x[shown], rows[by].astype(str)[shown])
    elif x.dtype.kind == "M":
        date_ticks(panels[:1], 9)
    panels[2].set_xlabel(by)


@styled
def skill(summary: pd.DataFrame, by: str, apart: list[str]) -> Figure:
    """Three panels for each model and target, from mean scores `by` one column."""
    groups = list(summary.groupby([x for x in apart if x != by] or np.zeros(len(summary))))
    figure, panels = grid(3 * min(len(groups), _MOST_GROUPS), 1, 1.7)
    for index, (key, rows) in enumerate(groups[:_MOST_GROUPS]):
        name = f"{', '.join(key)}: " if isinstance(key, tuple) else ""
        _one_group(panels[3 * index : 3 * index + 3], rows, by, name)
    if len(groups) > _MOST_GROUPS:
        figure.suptitle(f"The first {_MOST_GROUPS} only")
    return figure
