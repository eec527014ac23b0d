"""Makes a model ready to run over a timeline."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import jax
import numpy as np

from epiloom.data.timeline import Timeline
from epiloom.dynamics.beginnings import FirstCounts
from epiloom.dynamics.derived import behaviour, stated_numbers, without_stale
from epiloom.dynamics.faults import explain
from epiloom.dynamics.movers import adaptive_ode, mover_of
from epiloom.dynamics.schedule import Schedule, make_schedule, substeps
from epiloom.dynamics.step_check import sound_step
from epiloom.dynamics.system import BEGINNING, Numbers, System
from epiloom.errors import InputError
from epiloom.model.model import Model
from epiloom.model.scope import Scope
from epiloom.numerics.batch import width
from epiloom.numerics.loops import require_room
from epiloom.state_space import Fault, StateSpace

Seen = Mapping[str, np.ndarray]
"""Each observation's values, by row."""


@dataclass(frozen=True)
class Prepared:
    """All that a filter or a simulator needs, and what puts its results in the user's terms."""

    space: StateSpace
    numbers: Numbers
    schedule: Schedule

    def error(self, fault: Fault) -> InputError:
        return InputError(f"on the way to {self.schedule.name(fault.step)}", fault.problem)


@functools.lru_cache(maxsize=64)  # the same functions, so that `jit` finds its compiled program
def _state_space(system: System) -> StateSpace:
    return StateSpace(
        initial=system.initial,
        advance=system.advance,
        log_density=system.log_density,
        draw=system.draw,
        moments=system.moments,
        describe=system.describe,
        explain=functools.partial(explain, system),
        scratch=16 if system.move is adaptive_ode else 1,  # it keeps the slopes of twelve stages
    )


def _first_counts(model: Model, timeline: Timeline, seen: Seen | None) -> FirstCounts | None:
    """What the growing mode is scaled to, if that is the data."""
    beginning = model.resolved.structure.beginning
    if not (seen and beginning and beginning.stream and model.initialise):
        return None
    values = seen[beginning.stream]
    rows = np.flatnonzero(~np.isnan(values).reshape(len(values), -1).all(axis=1))
    rows = rows[: model.initialise.rows]
    opens, closes = timeline.opens[beginning.stream][rows], timeline.times[rows]
    return FirstCounts(opens - timeline.origin, closes - timeline.origin, values[rows])


def prepare(
    model: Model,
    timeline: Timeline,
    varying: Collection[str] = (),
    count_flows: bool = False,
    after: Timeline | None = None,
    seen: Seen | None = None,
) -> Prepared:
    """Check that the model can run over this timeline, which may continue an earlier one.

    `varying` names every parameter that the caller will give other values. `seen` is the data.
    """
    resolved, schedule = model.resolved, make_schedule(model, timeline)
    structure, first = resolved.structure, _first_counts(model, after or timeline, seen)
    stated = stated_numbers(resolved, timeline.origin, first)
    infection = resolved.infection if structure.needs_infection else None
    system = System(structure, mover_of(model), count_flows, behaviour(resolved), infection)
    scope = Scope(structure, stated, resolved.at_start(timeline.origin).given)
    for flow in structure.flows:
        scope.rate(flow)
    if model.dynamics == "sde" or (model.dynamics == "ode" and model.step):
        earlier = [make_schedule(model, after).steps] if after else []
        steps = jax.tree.map(lambda *parts: np.concatenate(parts), *earlier, schedule.steps)
        parts = substeps(schedule.steps.duration, sound_step(model, system, stated, steps))
        schedule = replace(schedule, steps=schedule.steps._replace(substeps=parts))
    numbers = without_stale(resolved, stated, varying)
    if model.initialise and model.initialise.method == "equilibrium" and BEGINNING not in numbers:
        jacobians = 4 * width(stated[BEGINNING]) ** 2 * model.filter.particles
        require_room("initialise", jacobians, "Use fewer particles, or a spin-up.")
    return Prepared(_state_space(system), numbers, schedule)
