"""Cuts a run into steps, at every time where something happens."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from epiloom.data.clock import TOLERANCE, off_grid, require_few_steps
from epiloom.data.timeline import Reporting, Timeline, distinct, nearest
from epiloom.errors import InputError
from epiloom.model.model import Model

DEFAULT_DISCRETE_STEP = 1.0


class Step(NamedTuple):
    """One stretch of time, or an array of them. Latents move and tallies restart at its start."""

    start: Any
    duration: Any
    substeps: Any
    moves: dict[str, Any]  # by latent: the days that its move spans, or 0
    restarts: dict[str, Any]  # by stream
    follows_row: Any
    ends_day: Any  # when a delay in whole days moves on

    @property
    def h(self) -> Any:
        return self.duration / self.substeps


@dataclass(frozen=True)
class Schedule:
    timeline: Timeline
    steps: Step
    rows: np.ndarray  # the step that ends at each of the timeline's rows

    def __len__(self) -> int:
        return len(self.steps.start)

    def name(self, step: int) -> str:
        """The time at which a step ends, for a message."""
        return self.timeline.clock.name(self.steps.start[step] + self.steps.duration[step])

    def by_step(self, values: np.ndarray) -> np.ndarray:
        """Values given by row, with NaN at the steps between."""
        spread = np.full((len(self), *values.shape[1:]), np.nan)
        spread[self.rows] = values
        return spread

    def by_substep(self) -> "Schedule":
        """The same run, with each substep as a step of its own."""
        counts = np.maximum(self.steps.substeps, 1)
        ends = np.cumsum(counts)
        steps = jax.tree.map(lambda x: np.repeat(x, counts), self.steps)
        parts = np.repeat(counts, counts)
        part = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
        first = jax.tree.map(lambda x: x * (part == 0), steps)
        steps = first._replace(
            start=steps.start + steps.duration * part / parts,
            duration=steps.duration / parts,
            substeps=np.minimum(steps.substeps, 1),
            ends_day=steps.ends_day & (part == parts - 1),
        )
        return Schedule(self.timeline, steps, ends[self.rows] - 1)


def reporting(model: Model) -> dict[str, Reporting]:
    """How each of a model's observations is reported."""
    return {
        name: Reporting(not all(x.occupancy for x in seen.all_signals.values()), seen.period)
        for name, seen in model.observations.items()
    }


def substeps(durations: np.ndarray, step: float) -> np.ndarray:
    """How many equal parts each stretch needs, for none to be longer than `step`."""
    parts = np.ceil(np.maximum(durations - TOLERANCE, 0) / step)
    require_few_steps(parts.sum())
    return parts.astype(int)


def _grid(origin: float, spacing: float, timeline: Timeline) -> np.ndarray:
    """The times origin + k × spacing at which a step of this run could begin."""
    first = math.ceil((timeline.start - origin - TOLERANCE) / spacing)
    stop = math.ceil((timeline.times[-1] - origin - TOLERANCE) / spacing)
    require_few_steps(stop - first)
    return origin + spacing * np.arange(first, stop)


def _require_whole_steps(model: Model, timeline: Timeline, edges: np.ndarray, step: float) -> None:
    for name, latent in model.latents.items():
        if off_grid(np.array(latent.every), step):
            raise InputError(
                f"latents.{name}.every",
                f"is {latent.every:g}, which is not a whole number of discrete steps of "
                f"{step:.10g} days. Change either.",
            )
    if (odd := off_grid(edges - timeline.origin, step)).any():
        raise InputError(
            "step",
            f"{step:.10g} days does not divide the time from the start, "
            f"{timeline.clock.name(timeline.origin)}, to {timeline.clock.name(edges[odd][0])}. "
            'Choose a step that does, written as a fraction such as "1 / 3" if need be.',
        )


def _require_whole_days(place: str, timeline: Timeline) -> None:
    times = np.concatenate([timeline.times, *timeline.opens.values()])
    if (odd := off_grid(times - timeline.origin, 1.0)).any():
        raise InputError(
            place,
            "counts whole days, but a period ends or begins part-way through one, at "
            f"{timeline.clock.name(times[odd][0])}. Use an Erlang delay.",
        )


def make_schedule(model: Model, timeline: Timeline) -> Schedule:
    """The steps that take a model through a timeline."""
    moves = {
        name: _grid(timeline.origin, latent.every, timeline)
        for name, latent in model.latents.items()
    }
    restarts = {name: timeline.restarts(name) for name in timeline.opens}
    cuts = [np.array([timeline.start]), timeline.times, *moves.values(), *restarts.values()]
    if model.dynamics == "ode" and not model.step:
        cuts.append(_grid(0.0, 1.0, timeline))  # no adaptive step is longer than a day
    for gauge in model.resolved.structure.gauges:
        if gauge.daily:
            _require_whole_days(gauge.daily.place, timeline)
            cuts.append(_grid(timeline.origin, 1.0, timeline))
    edges = distinct(np.concatenate(cuts))

    step = model.step or DEFAULT_DISCRETE_STEP
    if model.dynamics == "discrete":
        _require_whole_steps(model, timeline, edges, step)
    if timeline.times[0] < timeline.start + TOLERANCE:  # a row at the start: a step of no length
        edges = np.append(edges[0], edges)
    durations = np.diff(edges)

    def begins_at(times: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(len(durations)), nearest(edges, times))

    steps = Step(
        start=edges[:-1],
        duration=durations,
        substeps=substeps(durations, step),
        moves={name: begins_at(at) * model.latents[name].every for name, at in moves.items()},
        restarts={name: begins_at(at) for name, at in restarts.items()},
        follows_row=begins_at(timeline.times),
        ends_day=~off_grid(edges[1:] - timeline.origin, 1.0) & (durations > TOLERANCE),
    )
    return Schedule(timeline, steps, nearest(edges, timeline.times) - 1)
