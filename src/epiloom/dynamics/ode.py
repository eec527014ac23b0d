"""Transitions as ordinary differential equations."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from epiloom.dynamics.transitions import Counts, Transitions, add_to
from epiloom.numerics.integrators import piecewise
from epiloom.numerics.traced import Traced, traced


def vector_field(transitions: Transitions, parameters: Any, like: Counts) -> Traced:
    """Each compartment's inflows less its outflows, at a time and counts `like` these."""

    def field(time: Array, counts: Counts) -> Counts:
        fluxes = transitions.hazards_at(time, counts, parameters)
        change: Counts = {}
        for flow in transitions.flows:
            flux = fluxes[flow.name]
            if flow.source:
                add_to(change, flow.source, -flow.departures(flux))
            for name, gain in flow.arrivals(flux):
                add_to(change, name, gain)
        return {name: change.get(name, jnp.zeros_like(count)) for name, count in counts.items()}

    return traced(field, np.float64(0), like)


def in_fixed_steps(
    method: Callable[..., Counts],
    field: Traced,
    start: Array,
    counts: Counts,
    days: Array,
    h: Array,
) -> Counts:
    """Solve by `rk4` or one of its kind, in steps of at most `h`."""
    return piecewise(Partial(method, step=h), field, start, counts, days, longest=jnp.fmax(h, 1))
