"""Each kind of dynamics, as one way of moving counts across one step of a schedule."""

from collections.abc import Callable
from typing import Any

from jax import Array, lax

from epiloom.dynamics import discrete
from epiloom.dynamics.ode import vector_field
from epiloom.dynamics.schedule import Step
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.model.model import Model
from epiloom.numerics import integrators
from epiloom.numerics.keys import child

Mover = Callable[[Transitions, Array, Counts, Any, Step], Counts]


def chain_multinomial(
    transitions: Transitions, key: Array, counts: Counts, parameters: Any, step: Step
) -> Counts:
    def move(index: Array, counts: Counts) -> Counts:
        time = step.start + step.duration * index / step.substeps
        h = step.duration / step.substeps
        moved = discrete.events(transitions, child(key, index), time, counts, parameters, h)
        return discrete.after(transitions, counts, moved)

    return lax.fori_loop(0, step.substeps, move, counts)


def adaptive_ode(
    transitions: Transitions, key: Array, counts: Counts, parameters: Any, step: Step
) -> Counts:
    field = vector_field(transitions, parameters)
    return integrators.adaptive(field, step.start, counts, step.duration)


def fixed_step_ode(
    transitions: Transitions, key: Array, counts: Counts, parameters: Any, step: Step
) -> Counts:
    field = vector_field(transitions, parameters)
    return integrators.refined_rk4(field, step.start, counts, step.duration, step.substeps)


def mover_of(model: Model) -> Mover:
    """The mover that a model's `dynamics` and `step` ask for."""
    if model.dynamics == "discrete":
        return chain_multinomial
    return fixed_step_ode if model.step else adaptive_ode
