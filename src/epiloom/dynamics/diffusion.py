"""Transitions as a diffusion: the ODE, plus noise on each flow with the variance of its events.

Steps of the ODE alternate with shocks, which fall midway through each step (Strang's splitting).
So the mean is the ODE's own as the population grows, whatever the step.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from epiloom.dynamics.ode import in_fixed_steps, vector_field
from epiloom.dynamics.transitions import Counts, Route, Transitions
from epiloom.numerics import draws
from epiloom.numerics.integrators import refined_rk4
from epiloom.numerics.keys import child

_FAR = 1e5  # sds; a limit beyond this makes no difference


def _shock(key: Array, variance: Array, back: Array, forth: Array) -> Array:
    """A draw of mean 0 and this variance, between -back and forth.

    It is a rescaled binomial: Gaussian when both limits are far, and able to reach the nearer
    one, so that counts die out but never go negative. Limits too close for the variance cap it.
    """
    far = _FAR * jnp.sqrt(variance)
    back, forth = jnp.minimum(back, far), jnp.minimum(forth, far)
    near, other = jnp.minimum(back, forth), jnp.maximum(back, forth)
    idle = near == 0
    trials = jnp.where(idle, 1, jnp.maximum(jnp.floor(near * other / variance), 1))
    other = jnp.where(idle, 1, jnp.minimum(other, trials * variance / near))
    away = draws.binomial(key, trials, near / (near + other))
    shock = jnp.where(idle, 0, jnp.minimum((near + other) * away / trials - near, other))
    return jnp.where(back <= forth, shock, -shock)


def _share(route: Route, count: Array, variance: Array) -> Array:
    """How many of a destination's count each cell of a flow may take back."""
    pooled, spread = jax.vjp(route.cells, variance)
    return variance * spread(count / jnp.where(pooled > 0, pooled, 1) * (1 - 1e-12))[0]


def _shaken(transitions: Transitions, key: Array, counts: Counts, variances: Counts) -> Counts:
    for flow in transitions.flows:
        variance = variances[flow.name]
        shares = [_share(route, counts[route.compartment], variance) for route in flow.routes]
        back = functools.reduce(jnp.minimum, shares, jnp.asarray(jnp.inf))
        forth = counts[flow.source] if flow.source else jnp.asarray(jnp.inf)
        if flow.source and flow.fan:
            forth = _share(Route(flow.source, flow.departures), forth, variance)
        if any(route.compartment == flow.source for route in flow.routes):
            back, forth = back / 2, forth / 2  # a cell may give both ways at once
        counts = flow.after(counts, _shock(child(key, flow.name), variance, back, forth))
    return counts


def diffuse(
    transitions: Transitions,
    key: Array,
    counts: Counts,
    parameters: Any,
    start: Array,
    h: Array,
    steps: Array,
) -> Counts:
    """The counts after some steps of `h` days."""
    field = vector_field(transitions, parameters, counts)

    def half_to_half(index: Array, counts: Counts) -> Counts:
        since, until = (start + h * jnp.clip(index + half, 0, steps) for half in (-0.5, 0.5))
        counts = in_fixed_steps(refined_rk4, field, since, counts, until - since, h)

        def shake() -> Counts:
            hazards = transitions.hazards(transitions.rates(until, counts, parameters), counts)
            variances = {name: hazard * h for name, hazard in hazards.items()}
            return _shaken(transitions, child(key, index), counts, variances)

        return lax.cond(index < steps, shake, lambda: counts)

    return lax.fori_loop(0, jnp.where(steps > 0, steps + 1, 0), half_to_half, counts)
