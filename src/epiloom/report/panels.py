"""What all the figures share: their style, grids of panels, and the fan of an interval."""

import io
import math
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import figure as figures
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

MOST_PANELS = 60
FIT, FORECAST, INK, PRIOR = "#2166ac", "#d6604d", "#222222", "#aaaaaa"
_MOST_FITTED = 12  # panels whose margins are measured, which takes as long as drawing them twice

styled = mpl.rc_context(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 11,
        "axes.titley": 1.0,
        "font.size": 9,
        "legend.frameon": False,
        "text.parse_math": False,  # labels are the user's own text
    }
)


class Figure(figures.Figure):
    """One that a notebook shows, though pyplot does not know of it."""

    @styled
    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=130)
        return buffer.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png(), {"width": 800}


def grid(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    size, is_fitted = (9, 0.4 + height * rows), count <= _MOST_FITTED or columns == 1
    figure = Figure(figsize=size, layout="constrained" if is_fitted else None)
    if not is_fitted:
        edge = 0.7 / size[1]
        figure.subplots_adjust(0.08, edge, 0.97, 1 - edge, wspace=0.33, hspace=0.55)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def panels_for(series: int) -> tuple[Figure, list[Axes]]:
    """One for each series in time, up to the most that a figure takes."""
    count = min(series, MOST_PANELS)
    columns = 1 if count == 1 else 2 if count in (2, 4) else 3
    return grid(count, columns, 3.2 if count == 1 else 2.1)


def fan(
    panel: Axes, time: np.ndarray, at: Callable[[float], np.ndarray], colour: str, label: str
) -> None:
    """The median, and the 50% and 95% intervals, of quantiles `at` those levels."""
    for low, high, opacity in ((0.025, 0.975, 0.18), (0.25, 0.75, 0.3)):
        if len(time) == 1:
            panel.vlines(time, at(low), at(high), color=colour, alpha=opacity, linewidth=8)
        else:
            panel.fill_between(time, at(low), at(high), color=colour, alpha=opacity, linewidth=0)
    panel.plot(time, at(0.5), ".-" if len(time) == 1 else "-", color=colour, label=label)


def date_ticks(panels: Iterable[Axes], most: int) -> None:
    for panel in panels:
        ticks = AutoDateLocator(minticks=2, maxticks=most)
        panel.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))


def finish(
    figure: Figure, panels: int, dated: bool | None = None, axis: str = "day", heading: str = ""
) -> None:
    """The label or the dates of the horizontal axis, the legend, and a note of panels left out."""
    edge, is_fitted = 0.1 / figure.get_figheight(), bool(figure.get_layout_engine())
    if dated:
        date_ticks(figure.axes, 5 if len(figure.axes) > 1 else 9)
    elif axis:
        figure.supxlabel(axis, fontsize="medium", y=None if is_fitted else edge)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        place: Any = "outside upper right" if is_fitted else "upper right"
        figure.legend(entries.values(), entries, loc=place, ncols=4)
    cut = f"the first {MOST_PANELS} panels only" if panels > MOST_PANELS else ""
    if words := list(filter(None, [heading, cut])):
        figure.suptitle(
            ": ".join(words), x=0.02, y=None if is_fitted else 1 - edge, ha="left", weight="bold"
        )
