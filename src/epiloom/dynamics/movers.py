"""Each kind of dynamics, as one way of moving counts across one step of a schedule."""

from collections.abc import Callable
from typing import Any

from jax import Array, lax
from jax.tree_util import Partial

from epiloom.dynamics import continuous, discrete
from epiloom.dynamics.diffusion import diffuse
from epiloom.dynamics.ode import in_fixed_steps, vector_field
from epiloom.dynamics.schedule import Step
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.model.model import Model
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.integrators import adaptive, piecewise, refined_rk4
from epiloom.numerics.keys import child

Mover = Callable[[Transitions, Array, Counts, Any, Step], Counts]


def chain_multinomial(
    transitions: Transitions, key: Array, counts: Counts, parameters: Any, step: Step
) -> Counts:
    def move(index: Array, counts: Counts) -> Counts:
        time = step.start + step.duration * index / step.substeps
        moved = discrete.events(transitions, child(key, index), time, counts, parameters, step.h)
        return transitions.after(counts, moved)

    return lax.fori_loop(0, step.substeps, move, counts)


def adaptive_ode(
    transitions: Transitions, key: Array, counts: Counts, parameters: Any, step: Step
) -> Counts:
    field = vector_field(transitions, parameters, counts)
    return piecewise(Partial(adaptive), field, step.start, counts, step.duration)


def fixed_step_ode(
    transitions: Transitions, key: Array, counts: Counts, parameters: Any, step: Step
) -> Counts:
    field = vector_field(transitions, parameters, counts)
    return in_fixed_steps(refined_rk4, field, step.start, counts, step.duration, step.h)


def diffusion(
    transitions: Transitions, key: Array, counts: Counts, parameters: Any, step: Step
) -> Counts:
    return diffuse(transitions, key, counts, parameters, step.start, step.duration, step.h)


def event_by_event(
    transitions: Transitions, key: Array, counts: Counts, parameters: Any, step: Step
) -> Counts:
    end = step.start + step.duration
    walk = continuous.run(transitions, key, counts, parameters, step.start, end)
    return nan_if_not(walk.sound, walk.book.counts)


def mover_of(model: Model) -> Mover:
    """The mover that a model's `dynamics` and `step` ask for."""
    if model.dynamics == "ode":
        return fixed_step_ode if model.step else adaptive_ode
    movers = {"discrete": chain_multinomial, "sde": diffusion, "continuous": event_by_event}
    return movers[model.dynamics]
