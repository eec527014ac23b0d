"""Transitions as a chain multinomial: whole people, moving in steps of fixed length."""

import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics.transitions import Counts, Transitions, add_to
from epiloom.numerics import draws
from epiloom.numerics.keys import child


def _competing_exits(key: Array, people: Array, hazards: Counts) -> Counts:
    """One multinomial draw: who leaves at all, and then by which exit."""
    names = list(hazards)
    this_or_later = list(itertools.accumulate(reversed(hazards.values())))[::-1]
    leaving = draws.binomial(child(key, 0), people, -jnp.expm1(-this_or_later[0]))
    moved = {}
    for name, total in zip(names[:-1], this_or_later, strict=False):
        share = hazards[name] / jnp.where(total == 0, 1.0, total)
        moved[name] = draws.binomial(child(key, name), leaving, share)
        leaving = leaving - moved[name]
    return moved | {names[-1]: leaving}


def _passing_through(key: Array, arrivals: Array, hazard: Array) -> Array:
    """Those who arrive at a uniform time in the step and leave again before it ends.

    Counting them makes the mean stay exactly 1 / rate, however long the step.
    """
    chance = jnp.maximum(1 + jnp.expm1(-hazard) / hazard, 0)
    return draws.binomial(key, arrivals, chance)


def events(
    transitions: Transitions, key: Array, time: Array, counts: Counts, parameters: Any, h: Array
) -> Counts:
    """How many move along each flow in a step of `h` days, at the rates at its start."""
    hazards = {name: rate * h for name, rate in transitions.rates(time, counts, parameters).items()}
    moved: Counts = {}
    arrived: Counts = {}
    for flow in transitions.flows:
        own = child(key, flow.name)
        if flow.source is None:
            moved[flow.name] = draws.poisson(own, hazards[flow.name])
        elif flow.name not in moved:
            exits = {f.name: hazards[f.name] for f in transitions.flows if f.source == flow.source}
            moved |= _competing_exits(own, counts[flow.source], exits)
            if flow.prompt:
                moved[flow.name] += _passing_through(
                    child(own, 1), arrived[flow.source], hazards[flow.name]
                )
        for name, gain in flow.arrivals(moved[flow.name]):
            add_to(arrived, name, gain)
    return moved


def after(transitions: Transitions, counts: Counts, moved: Counts) -> Counts:
    """The counts once these events have happened."""
    counts = dict(counts)
    for flow in transitions.flows:
        if flow.source:
            counts[flow.source] -= moved[flow.name]
        for name, gain in flow.arrivals(moved[flow.name]):
            counts[name] += gain
    return counts
