"""Transitions as ordinary differential equations."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics.transitions import Counts, Transitions, add_to
from epiloom.numerics.integrators import Field


def vector_field(transitions: Transitions, parameters: Any) -> Field:
    """Each compartment's inflows less its outflows."""

    def field(time: Array, counts: Counts) -> Counts:
        rates = transitions.rates(time, counts, parameters)
        change: Counts = {}
        for flow in transitions.flows:
            flux = rates[flow.name]
            if flow.source:
                flux = flux * counts[flow.source]
                add_to(change, flow.source, -flux)
            for name, gain in flow.arrivals(flux):
                add_to(change, name, gain)
        return {name: change.get(name, jnp.zeros_like(count)) for name, count in counts.items()}

    return field
