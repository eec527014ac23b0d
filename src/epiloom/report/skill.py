"""Figures of past forecasts, and of their scores."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from epiloom.data.clock import as_labels, days_in
from epiloom.hubs.columns import END, ID, REFERENCE, TYPE, VALUE
from epiloom.hubs.scores import PARTS
from epiloom.hubs.truth import History, Truth, by_cell
from epiloom.report.panels import (
    FIT,
    FORECAST,
    INK,
    PRIOR,
    date_ticks,
    fan,
    finish,
    grid,
    panels_for,
    styled,
)

_MOST_LABELS, _MOST_GROUPS = 60, 6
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
    cells = sorted(by_cell(rows), key=lambda one: -values[one[2]].mean())
    since = ends.min() - 3 * max(np.ptp(ends[references == references.min()]), 1)
    figure, panels = panels_for(len(cells))
    for panel, (cell, _, own) in zip(panels, cells, strict=False):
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


def _one_group(panels: list[Axes], rows: pd.DataFrame, by: str, name: str) -> None:
    is_time = by in (REFERENCE, END) or (rows[by].dtype.kind in "if" and len(rows) > 12)
    if rows[by].dtype.kind not in "Mif":
        rows = rows.sort_values("relative_wis_log")
    x = rows[by].to_numpy() if is_time else np.arange(len(rows))
    width = 0.8 * (
        np.diff(x).min() if len(x) > 1 else np.timedelta64(24, "h") if x.dtype.kind == "M" else 1
    )
    scale = "_log" * bool(rows["wis_log"].notna().all())
    stacked = np.zeros(len(rows))
    for part, colour in zip(PARTS, _PART_COLOURS, strict=True):
        panels[0].bar(x, rows[part + scale], width, stacked, color=colour, label=part)
        stacked = stacked + rows[part + scale].to_numpy()
    for column, colour, label in (
        ("relative_wis_log", FIT, "log"),
        ("relative_wis", PRIOR, "natural"),
    ):
        panels[1].plot(x, rows[column], "o", color=colour, ms=4, label=label)
    panels[1].axhline(1, color=INK, linewidth=0.8)
    for nominal, colour in ((95, FIT), (50, FORECAST)):
        panels[2].plot(
            x, 100 * rows[f"coverage_{nominal}"], "o", color=colour, ms=4, label=f"{nominal}%"
        )
        panels[2].axhline(nominal, color=colour, linewidth=0.8)
    panels[1].set_ylim(bottom=0)
    panels[2].set_ylim(0, 104)
    titles = (
        f"WIS{', on the log scale' * bool(scale)}",
        "WIS relative to the baseline",
        "Coverage (%)",
    )
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(f"{name}{title}")
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        panel.sharex(panels[0]) if panel is not panels[0] else None
        if not is_time and len(rows) <= _MOST_LABELS:
            many: dict[str, Any] = {"rotation": 90, "fontsize": 7} if len(rows) > 12 else {}
            panel.set_xticks(x, rows[by].astype(str), **many)
        elif not is_time:
            panel.set_xticks([])
    panels[2].set_xlabel(by)


@styled
def skill(summary: pd.DataFrame, by: str, apart: list[str]) -> Figure:
    """Three panels for each model and target, from mean scores `by` one column."""
    groups = list(summary.groupby([x for x in apart if x != by] or np.zeros(len(summary))))
    figure, panels = grid(3 * min(len(groups), _MOST_GROUPS), 1, 1.7)
    for index, (key, rows) in enumerate(groups[:_MOST_GROUPS]):
        name = f"{', '.join(key)}: " if isinstance(key, tuple) else ""
        _one_group(panels[3 * index : 3 * index + 3], rows, by, name)
    if summary[by].dtype.kind == "M":
        date_ticks(panels, 9)
    if len(groups) > _MOST_GROUPS:
        figure.suptitle(f"The first {_MOST_GROUPS} only")
    return figure
