"""`check`: how a model and its data were understood, after a trial run."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api.inputs import Observed, observe, require_model
from epiloom.api.labels import Labels
from epiloom.data.tables import Source
from epiloom.data.timeline import regular_timeline
from epiloom.dynamics.prepare import prepare
from epiloom.dynamics.schedule import DEFAULT_DISCRETE_STEP, reporting
from epiloom.dynamics.simulation import sample_paths
from epiloom.errors import listing
from epiloom.model.model import Model
from epiloom.model.priors import Prior
from epiloom.numerics.keys import seed_key

TRIAL_DAYS = 100


@dataclass(frozen=True, eq=False)
class Checked:
    """A model that runs. Print it for an account.

    Attributes:
        rates: Each flow's rate at the start, per person in its source, with latents at their
            medians. For an infection this is the force of infection.
    """

    rates: xr.Dataset
    account: str

    def __repr__(self) -> str:
        return self.account


def _written(value: Any) -> str:
    if isinstance(value, Prior):
        arguments = ", ".join(f"{key} {number:g}" for key, number in value.arguments.items())
        return f"{value.stated_value:g}; prior {value.prior}({arguments})"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, str):
        return value
    return "a function" if callable(value) else "by level"


def _by_cell(values: xr.DataArray) -> str:
    if np.ptp(values.values) == 0:
        return f"{values.values.flat[0]:.6g}"
    if values.ndim > 1 or values.size > 6:
        return f"{values.values.min():.6g} to {values.values.max():.6g}"
    return ", ".join(f"{level} {value:.6g}" for level, value in values.to_series().items())


def describe_dynamics(model: Model) -> str:
    if model.dynamics == "discrete":
        return f"discrete (chain multinomial), step {model.step or DEFAULT_DISCRETE_STEP:.6g}"
    if model.dynamics == "continuous":
        return "continuous (event by event)"
    if model.dynamics == "sde":
        return "sde (diffusion)" + (f", step {model.step:.6g}" if model.step else "")
    return f"ode (RK4), step {model.step:.6g}" if model.step else "ode (adaptive steps)"


def flows_table(model: Model) -> pd.DataFrame:
    rows = [
        [name, flow.from_ or "", flow.to or "", ", ".join(flow.by or ()), _written(flow.rate)]
        for name, flow in model.flows.items()
    ]
    return pd.DataFrame(rows, columns=["flow", "from", "to", "by", "rate"])


def describe_data(observed: Observed) -> list[str]:
    """How the data were read, a sentence at a time."""
    timeline, name_of = observed.timeline, observed.timeline.clock.name
    lines = [
        f"Data: {observed.series.account}, from {name_of(timeline.times[0])} to "
        f"{name_of(timeline.times[-1])}. The model starts at {name_of(timeline.start)}."
    ]
    for name, values in observed.series.values.items():
        period, blank = timeline.period(name), int(np.isnan(values).sum())
        window = (
            "the time since the value before"
            if period is None
            else f"{period:g} day{'s' * (period != 1)}"
        )
        meaning = (
            f"covers {window}, ending" if timeline.streams[name].accumulates else "is a headcount"
        )
        lines.append(
            f"{name}: {values.size - blank} values, {blank} blank. Each {meaning} at its own time."
        )
    return lines


def _aligned(table: pd.DataFrame) -> list[str]:
    rows = [list(table.columns), *table.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _account(model: Model, initial: xr.Dataset, rates: xr.Dataset) -> list[str]:
    cells = sum(counts.size for counts in initial.values())
    totals = ", ".join(f"{name} {float(counts.sum()):,.10g}" for name, counts in initial.items())
    lines = [f"Dynamics: {describe_dynamics(model)}"]
    for name, stratum in model.strata.items():
        mixing = "mixed by its contacts" if stratum.contacts else "no contacts between levels"
        lines.append(f"Axis {name}: {listing(stratum.levels)} ({mixing})")
    lines.append(f"Compartments: {len(initial)}, in {cells:,} cells. At the start: {totals}")
    lines += [f"Parameter {name}: {_written(value)}" for name, value in model.parameters.items()]
    for name, latent in model.latents.items():
        lines.append(
            f"Latent {name}: {latent.process}, {latent.link} link, moves every {latent.every:g} d"
        )
    for name, seen in model.observations.items():
        signal = " + ".join(seen.flow + seen.compartment + seen.occupancy)
        verb = "counts" if seen.flow else "samples" if seen.compartment else "reads"
        per = f" per {listing(seen.per)}" * bool(seen.per) + ", delayed" * bool(seen.delay)
        lines.append(f"Observation {name}: {verb} {signal}{per}, with {seen.noise} noise")
    if unread := model.resolved.structure.unread:
        lines.append(f"Read by nothing: {listing(sorted(unread))}")
    at_start = [_by_cell(rates[name]) for name in model.flows]
    return [*lines, "", *_aligned(flows_table(model).assign(**{"rate at the start": at_start})), ""]


def check(model: Model, data: Source | None = None) -> Checked:
    """Refuse any fault that one run shows, over the data's times or else for 100 days."""
    require_model(model)
    observed = None if data is None else observe(model, data)
    every = model.step if model.dynamics == "discrete" and model.step else 1.0
    days = every * math.ceil(TRIAL_DAYS / every)
    timeline = (
        observed.timeline
        if observed
        else regular_timeline(reporting(model), model.start, days, days)
    )
    sample_paths(prepare(model, timeline), seed_key(0, "check"), draws=1)

    structure, labels = model.resolved.structure, Labels.of(model, timeline)
    scope = model.resolved.at_start(timeline.start)
    rates = {
        flow.name: np.broadcast_to(scope.rate(flow), structure.shape(flow.rate.axes))
        for flow in structure.flows
    }
    rates_by_cell = labels.dataset(rates, ())
    lines = _account(model, labels.dataset(scope.initial_counts(), ()), rates_by_cell)
    lines += [*describe_data(observed), *observed.warnings] if observed else model.doubts
    lines.append(
        f"No fault found in a run to {timeline.clock.name(timeline.times[-1])}, at these values."
    )
    return Checked(rates_by_cell, "\n".join(lines))
