"""Makes a model ready to run over a timeline."""

import functools
from dataclasses import dataclass

from epiloom.data.timeline import Timeline
from epiloom.dynamics.faults import explain
from epiloom.dynamics.movers import Mover, adaptive_ode, mover_of
from epiloom.dynamics.schedule import Schedule, make_schedule
from epiloom.dynamics.step_check import check_step
from epiloom.dynamics.system import Numbers, System
from epiloom.errors import InputError
from epiloom.model.model import Model
from epiloom.model.structure import Structure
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
def _state_space(structure: Structure, move: Mover, count_flows: bool) -> StateSpace:
    system = System(structure, move, count_flows)
    return StateSpace(
        initial=system.initial,
        advance=system.advance,
        log_density=system.log_density,
        draw=system.draw,
        moments=system.moments,
        describe=system.describe,
        explain=functools.partial(explain, system),
        scratch=16 if move is adaptive_ode else 1,  # it keeps the slopes of twelve stages
    )


def prepare(model: Model, timeline: Timeline, count_flows: bool = False) -> Prepared:
    """Check that the model can run over this timeline, and build its state space."""
    schedule = make_schedule(model, timeline)
    if timeline.start == timeline.origin:  # not the continuation of a run that was checked
        scope = model.resolved.at_start(timeline.start)
        for flow in model.resolved.structure.flows:
            scope.rate(flow)
        check_step(model, schedule)
    space = _state_space(model.resolved.structure, mover_of(model), count_flows)
    return Prepared(space, model.resolved.numbers, schedule)
