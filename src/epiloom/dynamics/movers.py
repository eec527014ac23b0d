"""Each kind of dynamics, as one way of moving counts across one step of a schedule."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from epiloom.dynamics import continuous, discrete
from epiloom.dynamics.diffusion import diffuse, thinned, with_linear_noise
from epiloom.dynamics.ode import in_fixed_steps, vector_field
from epiloom.dynamics.queues import Thin
from epiloom.dynamics.schedule import Step
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.model.model import Model
from epiloom.numerics import draws
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.integrators import adaptive, piecewise, refined_rk4
from epiloom.numerics.keys import child
from epiloom.numerics.stand_in import Key, StandIn

Mover = Callable[[Transitions, Key, Counts, Any, Step], Counts]


def chain_multinomial(
    transitions: Transitions, key: Key, counts: Counts, parameters: Any, step: Step
) -> Counts:
    def move(index: Any, counts: Counts) -> Counts:
        time = step.start + step.duration * index / step.substeps
        moved = discrete.events(transitions, child(key, index), time, counts, parameters, step.h)
        return transitions.after(counts, moved)

    if isinstance(key, StandIn):  # which cannot follow a loop, and so is given single substeps
        moved = move(0, counts)
        return {name: jnp.where(step.substeps == 0, x, moved[name]) for name, x in counts.items()}
    return lax.fori_loop(0, step.substeps, move, counts)


def adaptive_ode(
    transitions: Transitions, key: Key, counts: Counts, parameters: Any, step: Step
) -> Counts:
    field = vector_field(transitions, parameters, counts)
    return piecewise(Partial(adaptive), field, step.start, counts, step.duration)


def fixed_step_ode(
    transitions: Transitions, key: Key, counts: Counts, parameters: Any, step: Step
) -> Counts:
    field = vector_field(transitions, parameters, counts)
    has_particles = bool(parameters.structure.latents) and not isinstance(key, StandIn)
    method = functools.partial(refined_rk4, in_pairs=has_particles)
    return in_fixed_steps(method, field, step.start, counts, step.duration, step.h)


def diffusion(
    transitions: Transitions, key: Key, counts: Counts, parameters: Any, step: Step
) -> Counts:
    if isinstance(key, StandIn):
        return with_linear_noise(transitions, key, counts, parameters, step.start, step.duration)
    return diffuse(transitions, key, counts, parameters, step.start, step.duration, step.h)


def event_by_event(
    transitions: Transitions, key: Key, counts: Counts, parameters: Any, step: Step
) -> Counts:
    if isinstance(key, StandIn):
        return diffusion(transitions, key, counts, parameters, step)
    end = step.start + step.duration
    walk = continuous.run(transitions, key, counts, parameters, step.start, end)
    return nan_if_not(walk.sound, walk.book.counts)


def mover_of(model: Model) -> Mover:
    """The mover that a model's `dynamics` and `step` ask for."""
    if model.dynamics == "ode":
        return fixed_step_ode if model.step else adaptive_ode
    movers = {"discrete": chain_multinomial, "sde": diffusion, "continuous": event_by_event}
    return movers[model.dynamics]


def thinning(move: Mover) -> Thin:
    """How these dynamics take each of a count with some chance."""
    if move in (chain_multinomial, event_by_event):
        return draws.binomial
    return thinned if move is diffusion else lambda key, count, chance: count * chance
