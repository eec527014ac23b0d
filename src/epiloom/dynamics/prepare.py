"""Makes a model ready to run over a timeline."""

import functools
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epiloom.data.timeline import Timeline
from epiloom.dynamics.faults import explain
from epiloom.dynamics.movers import adaptive_ode, mover_of
from epiloom.dynamics.schedule import Schedule, make_schedule, substeps
from epiloom.dynamics.step_check import sound_step
from epiloom.dynamics.system import Numbers, System
from epiloom.errors import InputError
from epiloom.model.model import Model
from epiloom.model.resolve import Resolved
from epiloom.model.scope import Scope, unguarded
from epiloom.numerics.traced import traced
from epiloom.state_space import Fault, StateSpace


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


def behaviour(resolved: Resolved) -> Hashable:
    """What a model's Python functions compute now. A global that one reads may have changed."""
    if not resolved.structure.has_functions:
        return None
    start, structure = resolved.at_start(0.0), resolved.structure

    def everything(numbers: Numbers, given: Numbers) -> list[Any]:
        scope = Scope(structure, numbers, given, jnp, unguarded)
        return [own.unguarded(quantity) for quantity, own in scope.for_each_quantity()]

    function = traced(everything, start.numbers, start.given)
    return function.program, hash(tuple(np.asarray(x).tobytes() for x in function.constants))


def prepare(
    model: Model,
    timeline: Timeline,
    varying: Collection[str] = (),
    count_flows: bool = False,
    after: Timeline | None = None,
) -> Prepared:
    """Check that the model can run over this timeline, which may continue an earlier one.

    `varying` names every parameter that the caller will give other values.
    """
    resolved, schedule = model.resolved, make_schedule(model, timeline)
    system = System(resolved.structure, mover_of(model), count_flows, behaviour(resolved))
    scope = resolved.at_start(timeline.origin)
    for flow in resolved.structure.flows:
        scope.rate(flow)
    if model.dynamics == "sde" or (model.dynamics == "ode" and model.step):
        earlier = [make_schedule(model, after).steps] if after else []
        steps = jax.tree.map(lambda *parts: np.concatenate(parts), *earlier, schedule.steps)
        parts = substeps(schedule.steps.duration, sound_step(model, system, steps))
        schedule = replace(schedule, steps=schedule.steps._replace(substeps=parts))
    return Prepared(_state_space(system), resolved.with_matrices(varying), schedule)
