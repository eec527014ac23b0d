"""Transitions as a chain multinomial: whole people, moving in steps of fixed length."""

import functools
import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics.transitions import Counts, Transitions, add_to
from epiloom.numerics import draws
from epiloom.numerics.densities import count_log_mean, log_factorial_ratio, poisson_log_prob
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
            exits = _exits(transitions, hazards)[flow.source]
            moved |= _competing_exits(own, counts[flow.source], exits)
            if flow.prompt:
                moved[flow.name] += _passing_through(
                    child(own, 1), arrived[flow.source], hazards[flow.name]
                )
        for name, gain in flow.arrivals(moved[flow.name]):
            add_to(arrived, name, gain)
    return moved


def _exits(transitions: Transitions, hazards: Counts) -> dict[str, Counts]:
    """The hazards of each compartment's exits."""
    exits: dict[str, Counts] = {}
    for flow in transitions.flows:
        if flow.source:
            exits.setdefault(flow.source, {})[flow.name] = hazards[flow.name]
    return exits


def _chance_per_hazard(total: Array) -> Array:
    """(1 - exp(-total)) / total, with the right slope at 0."""
    small = total < 1e-5
    safe = jnp.where(small, 1.0, total)
    return jnp.where(small, 1 - total / 2 + total**2 / 6, -jnp.expm1(-safe) / safe)


def chances(transitions: Transitions, rates: Counts, h: Array) -> tuple[Counts, Counts]:
    """One person's chance of taking each exit in a step, and of staying in each source."""
    leaving: Counts = {}
    staying: Counts = {}
    for source, exits in _exits(transitions, rates).items():
        total = h * functools.reduce(jnp.add, exits.values())
        staying[source] = jnp.exp(-total)
        leaving |= {name: h * rate * _chance_per_hazard(total) for name, rate in exits.items()}
    return leaving, staying


def log_prob(
    transitions: Transitions, rates: Counts, counts: Counts, moved: Counts, h: Array
) -> Array:
    """The log-probability that `events` gives these in one step. No flow may be `prompt`."""
    terms = [
        poisson_log_prob(moved[f.name], h * rates[f.name])
        for f in transitions.flows
        if not f.source
    ]
    leaving, _ = chances(transitions, rates, h)
    for source, exits in _exits(transitions, rates).items():
        stayed = counts[source] - functools.reduce(jnp.add, [moved[name] for name in exits])
        term = log_factorial_ratio(counts[source], jnp.maximum(stayed, 0))
        for name, rate in exits.items():
            term += count_log_mean(moved[name], leaving[name]) - log_factorial_ratio(moved[name])
            term -= stayed * h * rate
        terms.append(term + jnp.where(stayed < 0, -jnp.inf, 0))
    return functools.reduce(jnp.add, map(jnp.sum, terms), jnp.zeros(()))
