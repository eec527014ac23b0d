"""The hidden events of a fit, as labelled arrays and as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api.inputs import Observed
from epiloom.api.labels import SHOWN_LEVELS
from epiloom.errors import InputError
from epiloom.inference.estimate import Histories, TimedEvents
from epiloom.model.graphs import distances
from epiloom.model.model import Model

UNDETECTED = "undetected"


def _undetected_compartments(model: Model) -> list[str]:
    """Those of the infected that people reach without passing along an observed flow.

    If some who were counted share them, counts cannot tell who is who, and there are none.
    """
    structure = model.resolved.structure
    try:
        infection = model.resolved.infection
    except InputError:
        return []
    seen = {name for gauge in structure.gauges for name in gauge.flows}
    unseen = [x for x in structure.flows if x.flow not in seen and x.source and x.target]
    barred = set(model.compartments).difference(infection.infected)
    edges = [(x.source or "", x.target or "") for x in unseen]
    firsts = [x.target or "" for x in unseen if x.name in infection.flows]
    counted = [x.target for x in structure.flows if x.flow in seen and x.target]
    hidden, known = (distances({*x} - barred, edges, barred) for x in (firsts, counted))
    return [] if hidden.keys() & known else [x for x in infection.infected if x in hidden]


def _undetected(model: Model, paths: xr.Dataset) -> xr.Dataset:
    kept = ("chain", "draw", "time", *model.resolved.structure.population_axes)
    parts = [paths[name] for name in _undetected_compartments(model)]
    totals = [x.sum([axis for axis in x.dims if axis not in kept]) for x in parts]
    return xr.Dataset({UNDETECTED: sum(totals)} if totals else {})


def _timed(observed: Observed, timed: TimedEvents, draws: np.ndarray) -> xr.Dataset:
    """An entry for each event. A column of text is held as codes, with its `labels`."""
    (time, flow, unit), structure = timed.lists, observed.model.resolved.structure
    path, _ = used = np.nonzero(time < np.inf)
    levels = timed.positions.levels(structure)
    cells = np.unravel_index(unit[used], structure.shape(tuple(levels))) if levels else ()
    codes = {"flow": (flow[used], [slot.name for slot in timed.positions.flows])}
    codes |= {axis: (cell, list(levels[axis])) for axis, cell in zip(levels, cells, strict=True)}
    # A clock labels the end of a day with the start of its date, which would look a day early.
    clock = observed.timeline.clock
    numbers = {"chain": path // len(draws), "draw": draws[path % len(draws)]}
    return xr.Dataset(
        {name: ("event", x.astype(np.int32)) for name, x in numbers.items()}
        | {"time": ("event", clock.labels(time[used] + (clock.zero is not None)))}
        | {k: ("event", x.astype(np.int32), {"labels": own}) for k, (x, own) in codes.items()}
    )


def hidden_groups(observed: Observed, found: Histories, paths: xr.Dataset) -> dict[str, xr.Dataset]:
    groups = {
        "events": observed.labels.by_draw(found.flows, found.draws, "time"),
        UNDETECTED: _undetected(observed.model, paths),
        "initial_state": observed.labels.by_draw(found.initial, found.draws),
        "event_times": _timed(observed, found.timed, found.draws) if found.timed else xr.Dataset(),
    }
    return {name: group for name, group in groups.items() if group}


def times_table(group: xr.Dataset) -> pd.DataFrame:
    def column(values: xr.DataArray) -> object:
        if "labels" not in values.attrs:
            return values.values
        return pd.Categorical.from_codes(values.values, np.atleast_1d(values.attrs["labels"]))

    return pd.DataFrame({name: column(values) for name, values in group.items()})


def first_times(times: pd.DataFrame, paths: int) -> pd.DataFrame:
    """For each flow and unit: the chance of any event, and quantiles of when the first came."""
    keys = [name for name in times if name not in ("chain", "draw", "time")]
    firsts = times.groupby([*keys, "chain", "draw"], observed=True)["time"].min()
    by_cell = firsts.groupby(keys, observed=True)
    columns = {f"q{level}": by_cell.quantile(level, "nearest") for level in SHOWN_LEVELS}
    table = pd.DataFrame({"chance": by_cell.size() / paths, **columns}).reset_index()
    return table.astype(dict.fromkeys(keys, "str"))
