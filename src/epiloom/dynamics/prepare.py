"""Makes a model ready to run over a timeline."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from epiloom.data.grids import has_values
from epiloom.data.timeline import Timeline
from epiloom.data.vintages import Release
from epiloom.dynamics import wiring
from epiloom.dynamics.blocks import blocks_along
from epiloom.dynamics.coverage import require_timed_parts
from epiloom.dynamics.derived import stated_numbers, without_stale
from epiloom.dynamics.diffusion import MOST_LEAVING, fastest_exit
from epiloom.dynamics.faults import explain
from epiloom.dynamics.fingerprints import behaviour
from epiloom.dynamics.growing_mode import FirstCounts
from epiloom.dynamics.movers import adaptive_ode, mover_of
from epiloom.dynamics.schedule import Schedule, make_schedule, substeps
from epiloom.dynamics.step_check import sound_step
from epiloom.dynamics.suitability import distances_along, require_gaussian
from epiloom.dynamics.system import BEGINNING, Numbers, System
from epiloom.errors import InputError
from epiloom.model.model import Model
from epiloom.model.scope import Scope
from epiloom.model.streams import NEVER, newest_row
from epiloom.numerics.batch import joined, width
from epiloom.numerics.loops import require_room
from epiloom.settings import Filter
from epiloom.state_space import Fault, StateSpace, Tree

Seen = Mapping[str, np.ndarray]
"""Each observation's values, by row."""


@dataclass(frozen=True)
class Prepared:
    """All that a filter or a simulator needs, and what puts its results in the user's terms."""

    space: StateSpace
    numbers: Tree
    schedule: Schedule
    system: System

    def error(self, fault: Fault) -> InputError:
        return InputError(f"on the way to {self.schedule.name(fault.step)}", fault.problem)


@functools.lru_cache(maxsize=64)  # the same functions, so that `jit` finds its compiled program
def _state_space(system: System, axis: str | None, distances: str | None) -> StateSpace:
    structure = system.structure
    noises = {stream.name: stream.noise for stream in structure.streams}
    return StateSpace(
        initial=system.initial,
        advance=system.advance,
        log_density=system.log_density,
        draw=system.draw if all(noise.draw for noise in noises.values()) else None,
        moments=system.moments if all(noise.variance for noise in noises.values()) else None,
        describe=system.describe,
        project=system.project,
        totals=system.totals,
        outliers=system.outliers if any(x.outliers for x in structure.streams) else None,
        support={name: noise.support for name, noise in noises.items()},
        blocks=functools.partial(blocks_along, structure, axis, distances) if axis else None,
        explain=functools.partial(explain, system),
        scratch=16 if system.move is adaptive_ode else 1,  # it keeps the slopes of twelve stages
    )


def _first_counts(model: Model, timeline: Timeline, seen: Seen | None) -> FirstCounts | None:
    """What the growing mode is scaled to, if that is the data."""
    beginning = model.resolved.structure.beginning
    if not (seen and beginning and beginning.stream and model.initialise):
        return None
    values = seen[beginning.stream]
    rows = np.flatnonzero(has_values(values))
    rows = rows[: model.initialise.rows]
    opens, closes = timeline.opens[beginning.stream][rows], timeline.times[rows]
    return FirstCounts(opens - timeline.origin, closes - timeline.origin, values[rows])


def _newest_rows(model: Model, timeline: Timeline, seen: Seen) -> Numbers:
    """Where the rows are that are not yet fully reported."""
    numbers: Numbers = {}
    for name in (name for name in seen if model.observations[name].reported):
        times = np.maximum(Release(timeline.times, seen[name]).ends, NEVER)
        values = times, np.float64(timeline.spacing(name, None))
        numbers |= dict(zip(newest_row(name), values, strict=True))
    return numbers


def _with_sound_steps(
    model: Model,
    system: System,
    start: Scope,
    schedule: Schedule,
    after: Timeline | None,
    gaussian: bool,
) -> Schedule:
    """The schedule with substeps that are short enough. A Gaussian filter needs each as a step."""
    noisy = gaussian and model.dynamics in ("sde", "continuous")
    if noisy or model.dynamics == "sde" or (model.dynamics == "ode" and model.step):
        earlier = [make_schedule(model, after).steps] if after else []
        steps = joined([*earlier, schedule.steps])
        step = sound_step(model, system, start.numbers, steps)
        if noisy:
            transitions = wiring.transitions_of(system.structure)
            rates = transitions.rates(start.given["t"], start.given, start)
            step /= max(1, step * float(fastest_exit(transitions, rates)) / MOST_LEAVING)
        parts = substeps(schedule.steps.duration, step)
        schedule = replace(schedule, steps=schedule.steps._replace(substeps=parts))
    return schedule.by_substep() if gaussian and model.dynamics != "ode" else schedule


def prepare(
    model: Model,
    timeline: Timeline,
    varying: Collection[str] = (),
    count_flows: bool = False,
    after: Timeline | None = None,
    seen: Seen | None = None,
    method: Filter | None = None,
) -> Prepared:
    """Check that the model can run over this timeline, which may continue an earlier one.

    `varying` names every parameter that the caller will give other values. `seen` is the data, and
    `method` the filter that they are for.
    """
    resolved, schedule = model.resolved, make_schedule(model, timeline)
    gaussian = bool(method and method.is_gaussian)
    if gaussian:
        require_gaussian(model, method)
    structure, first = resolved.structure, _first_counts(model, after or timeline, seen)
    stated = stated_numbers(resolved, timeline.origin, first)
    stated |= _newest_rows(model, after or timeline, seen or {})
    require_timed_parts(model, timeline)
    infection = resolved.infection if structure.needs_infection else None
    system = System(structure, mover_of(model), count_flows, behaviour(resolved), infection)
    start = Scope(structure, stated, resolved.at_start(timeline.origin).given)
    for flow in structure.flows:
        start.rate(flow)  # which refuses one that is out of range
    schedule = _with_sound_steps(model, system, start, schedule, after, gaussian)
    numbers = without_stale(resolved, stated, varying)
    if model.initialise and model.initialise.method == "equilibrium" and BEGINNING not in numbers:
        jacobians = 4 * width(stated[BEGINNING]) ** 2 * model.filter.size
        require_room("initialise", jacobians, "Use fewer particles, or a spin-up.")
    axis = method.axis if method else None
    space = _state_space(system, axis, distances_along(model, axis) if axis else None)
    return Prepared(space, numbers, schedule, system)
