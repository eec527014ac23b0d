"""Lists of events as tables, in the model's own names."""

import numpy as np
import pandas as pd

from epiloom.data.sources import Source, read_table
from epiloom.distributions.events import NO_UNIT, EventList
from epiloom.distributions.network import Network
from epiloom.errors import InputError


def to_table(network: Network, events: EventList) -> pd.DataFrame:
    table = events.to_dataframe().astype({"transition": int, "unit": int})
    if network.levels is None:
        return table
    flow, unit = table.pop("transition"), table.pop("unit")
    cells = np.unravel_index(unit, network.cells) if network.cells else ()
    labels = {
        axis: np.take(levels, cell)
        for (axis, levels), cell in zip(network.levels.items(), cells, strict=True)
    }
    return table.assign(flow=np.take(network.flows, flow), **labels)


def from_table(network: Network, source: Source, fewest_rows: int) -> EventList:
    """The rows in order of time, and otherwise in the table's order."""
    table = read_table(source)
    if table.positions("draw") and len(set(table.text("draw"))) > 1:
        raise InputError(table.name, "holds several draws. Choose one.")
    time = table.numbers("time")
    table.refuse("time", np.isnan(time), "but every event needs a time.")
    if network.levels is None:
        flow, unit = table.numbers("transition"), table.numbers("unit")
    else:
        flow, unit = table.indices("flow", network.flows), np.zeros(len(table), int)
        for axis, levels in network.levels.items():
            unit = unit * len(levels) + table.indices(axis, levels)
    order, spare = np.argsort(time, kind="stable"), (0, max(fewest_rows - len(table), 0))
    cut = np.zeros(len(table), bool)
    if table.positions("truncated"):
        cut = table.numbers("truncated") > 0
    columns = [(time, np.inf), (flow, len(network.flows)), (unit, NO_UNIT), (cut, False)]
    return EventList(*(np.pad(x[order], spare, constant_values=blank) for x, blank in columns))
