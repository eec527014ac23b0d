"""`check`: how a model and its data were understood, after a trial run."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api.derived import by_epidemic
from epiloom.api.inputs import Observed, observe, require_model, table_for
from epiloom.api.labels import Labels, draws_table, summary_of_draws
from epiloom.api.mixture import in_variant, variants_of
from epiloom.api.result import Result
from epiloom.api.simulating import simulate
from epiloom.data.sources import Source
from epiloom.data.timeline import regular_timeline
from epiloom.dynamics.derived import growth_rate, reproduction_number
from epiloom.dynamics.prepare import prepare
from epiloom.dynamics.schedule import DEFAULT_DISCRETE_STEP, reporting
from epiloom.dynamics.simulation import sample_paths
from epiloom.dynamics.system import BEGINNING
from epiloom.dynamics.wiring import present
from epiloom.errors import InputError, listing
from epiloom.model.axes import Labelled
from epiloom.model.model import Model
from epiloom.model.observations import Signal
from epiloom.model.priors import stated_value
from epiloom.model.scope import Scope
from epiloom.model.views.text import written
from epiloom.numerics.keys import seed_key

if TYPE_CHECKING:
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure

TRIAL_DAYS = 100
MOST_CELLS_FOR_R0 = 20_000


@dataclass(frozen=True, eq=False)
class Checked(Result):
    """A model that runs. Print it for an account.

    Attributes:
        rates: Each flow's rate at the start, per person in its source, with latents at their
            medians. For an infection this is the force of infection.
        data: Each observation as it was read, if there were data.
    """

    rates: xr.Dataset
    data: xr.Dataset | None
    account: str
    _trial: Callable[[], xr.Dataset]

    def __repr__(self) -> str:
        return self.account

    def to_dataframe(self) -> pd.DataFrame:
        """The `data` as they were read or, without any, the `rates`."""
        shown = self.data or self.rates.expand_dims(time=[0])
        table = draws_table(shown.expand_dims("draw")).drop(columns="draw")
        return table if self.data else table.drop(columns="time")

    def plot(self) -> "Figure":
        """The trial run, beside any data."""
        from epiloom.report.plots import fans

        return fans(summary_of_draws(self._trial()), observed=self.data, label="one run")

    def _page(self) -> "Page":
        from epiloom.report.page import Page, Part

        part = Part("Trial run", figure=self.plot(), text=self.account)
        return Page([], self.account.rpartition("\n")[2], None, (), [part])


def _by_cell(values: xr.DataArray) -> str:
    if values.values.min() == values.values.max():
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


def describe_data(observed: Observed) -> list[str]:
    """How the data were read, a sentence at a time."""
    timeline, name_of = observed.timeline, observed.timeline.clock.name
    lines = [
        *observed.series.account,
        f"The data run from {name_of(timeline.times[0])} to {name_of(timeline.times[-1])}, and the "
        f"model starts at {name_of(timeline.start)}.",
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
        seen = observed.dataset[name].notnull()
        for axis in seen.dims[1:]:
            if len(unseen := seen[axis].values[~seen.any({*seen.dims} - {axis}).values]):
                lines.append(f"It has no value for the {axis} {listing(unseen)}.")
    return lines


def _aligned(table: pd.DataFrame) -> list[str]:
    rows = [list(table.columns), *table.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _spread(model: Model, start: float) -> list[str]:
    """R0 and the growth rate, if the model has infections."""
    try:
        found = (find(model.resolved, start) for find in (reproduction_number, growth_rate))
        numbers = [_by_cell(by_epidemic(model, "value", values)) for values in found]
    except InputError as error:
        return [f"No R0, because of {error}"]
    infection = model.resolved.infection
    return [
        f"R0: {numbers[0]}. Growth per day: {numbers[1]}. They count {listing(infection.flows)} "
        f"as new infections, and {listing(infection.infected)} as infected."
    ]


def _signal(signal: Signal) -> str:
    verb = "counts" if signal.flow else "samples" if signal.compartment else "reads"
    per = f" per {listing(signal.per)}" * bool(signal.per) + ", delayed" * bool(signal.delay)
    return f"{verb} {' + '.join(signal.sources)}{per}"


def _brief(value: Any) -> str:
    numbers = value.get("values") if isinstance(value, dict) else value
    if not isinstance(numbers, float | tuple) or np.asarray(numbers).dtype != float:
        return written(value)
    return " to ".join(dict.fromkeys(f"{end(numbers):.3g}" for end in (np.min, np.max)))


def _parts(model: Model) -> Iterator[str]:
    for name, table in model.covariates.items():
        span = f"{len(table.times)} rows from {table.times[0]} to {table.times[-1]}"
        yield f"Covariate {name}: {span}, with {table.interpolation} interpolation"
    for name, season in model.seasons.items():
        yield f"Season {name}: by its {season.way}"
    for name, part in model.interventions.items():
        ends = [
            f"{word} {x}" for word, x in (("from", part.start), ("to", part.stop)) if x is not None
        ]
        yield f"Intervention {name}: {' '.join(ends)}"
    for name, latent in model.latents.items():
        link = f", {latent.link} link" * (latent.median is not None)
        yield f"Latent {name}: {latent.process}{link}, moves every {latent.every:g} d"
    for name, seen in model.observations.items():
        signals = ", and ".join(map(_signal, seen.all_signals.values())) or "reads no signal"
        noise = seen.noise if isinstance(seen.noise, str) else "its own"
        yield f"Observation {name}: {signals}, with {noise} noise"
        habits = {"By weekday, from Monday": seen.weekday, "Reported, newest first": seen.reported}
        for words, values in habits.items():
            if values and isinstance(values, tuple):
                yield f"  {words}: {', '.join(map(_brief, values))}"


def _account(model: Model, start: float, initial: xr.Dataset, rates: xr.Dataset) -> list[str]:
    cells = sum(counts.size for counts in initial.values())
    totals = ", ".join(f"{name} {float(counts.sum()):,.10g}" for name, counts in initial.items())
    lines = [f"Dynamics: {describe_dynamics(model)}"]
    structure = model.resolved.structure
    for name in structure.named_axes:
        having = [x.name for x in structure.compartments if name in x.axes]
        stratum, mixing = model.strata.get(name), f"on {listing(having)}"
        if name in structure.population_axes:
            key = stratum and stratum.mixed_by
            mixing = "mixed in proportion" if key == "mixing" else f"mixed by its {key}"
            mixing = mixing if key else "no contacts between levels are declared"
        lines.append(f"Axis {name}: {listing(structure.levels[name])} ({mixing})")
    lines.append(f"Compartments: {len(initial)}, in {cells:,} cells. At the start: {totals}")
    lines += _spread(model, start) if cells <= MOST_CELLS_FOR_R0 else []
    for name, value in model.parameters.items():
        stated = f"{stated_value(name, model.parameters):g}; " if name in model.priors else ""
        lines.append(f"Parameter {name}: {stated}{written(value)}")
    lines += _parts(model)
    if unread := model.resolved.structure.unread:
        lines.append(f"Read by nothing: {listing(sorted(unread))}")
    at_start = [_by_cell(rates[name]) for name in structure.parts_of]
    return [
        *lines,
        "",
        *_aligned(model.flows_table().assign(**{"rate at the start": at_start})),
        "",
    ]


def _rate(scope: Scope, name: str) -> np.ndarray:
    """A flow's rate out of its first source, to all destinations and averaged over other cells."""
    flow, kept = scope.structure.parts_of[name][0], scope.structure.axes_of[name]
    rate = Labelled(np.broadcast_to(scope.rate(flow), scope.shape(flow.axes)), flow.axes)
    pooled = tuple(axis for axis in flow.axes[flow.fan :] if axis not in kept)
    total = rate.summed_to(kept).along(kept)
    return total / math.prod(scope.shape(pooled) if flow.source else ())


def check(model: Model, data: Source | None = None) -> Checked:
    """Refuse any fault that one run shows, over the data's times or else for 100 days."""
    require_model(model)
    if not model.variants:
        return _check_one(model, data)
    table, parts = None if data is None else table_for(model, data), {}
    for name, variant in variants_of(model).items():
        with in_variant(name):
            parts[name] = _check_one(variant, table)
    lines = [f"Variant {k}, with the weight {model.weights[k]:.3g}\n{x}" for k, x in parts.items()]
    rates = [x.rates.expand_dims(variant=[name]) for name, x in parts.items()]
    first = next(iter(parts.values()))
    return replace(
        first, rates=xr.concat(rates, "variant", join="outer"), account="\n\n".join(lines)
    )


def _check_one(model: Model, data: Source | None) -> Checked:
    observed = None if data is None else observe(model, data)
    model = observed.model if observed else model
    every = model.step if model.dynamics == "discrete" and model.step else 1.0
    days = every * math.ceil(TRIAL_DAYS / every)
    ends = [high - model.origin for _, high in model.resolved.covered.values()]
    days = max(min([days, *(end // every * every for end in ends)]), every)
    rows = 1.0 if any(seen.weekday for seen in model.observations.values()) else days
    timeline = (
        observed.timeline
        if observed
        else regular_timeline(reporting(model), model.start, days, rows)
    )
    prepared = prepare(model, timeline, seen=observed.series.values if observed else None)
    trial = sample_paths(prepared, seed_key(0, "check"), draws=1)

    structure, labels = model.resolved.structure, Labels.of(model, timeline)
    given = model.resolved.at_start(timeline.start).given
    given |= present(structure, prepared.numbers.get(BEGINNING, given))
    scope = Scope(structure, prepared.numbers, given)
    rates = {name: _rate(scope, name) for name in structure.parts_of}
    rates_by_cell = labels.dataset(rates, ())
    initial = labels.dataset({name: scope[name].values for name in model.compartments}, ())
    lines = _account(model, timeline.start, initial, rates_by_cell)
    lines += [*describe_data(observed), *observed.warnings] if observed else model.doubts
    lines.append(
        f"No fault found in a run to {timeline.clock.name(timeline.times[-1])}, at these values."
    )

    def shown() -> xr.Dataset:
        if observed:
            return labels.dataset(trial, ("draw", "time"))[
                [x for x in model.observations if x in trial]
            ]
        return simulate(model, days, every=every)[list(model.compartments)].reset_coords(drop=True)

    return Checked(rates_by_cell, observed.dataset if observed else None, "\n".join(lines), shown)
