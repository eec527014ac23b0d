"""Transitions as a chain multinomial: whole people, moving in steps of fixed length."""

import functools
import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics.transitions import Counts, Transition, Transitions, add_to
from epiloom.numerics import draws
from epiloom.numerics.densities import count_log_mean, log_factorial_ratio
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


def _fanned_out(key: Array, people: Array, weights: Array) -> Array:
    """A multinomial draw along the first dimension of `weights`, by halving it again and again."""
    size = len(weights)
    if size == 1:
        return people[None]
    pairs = jnp.pad(weights, [(0, size % 2)] + [(0, 0)] * people.ndim).reshape(-1, 2, *people.shape)
    totals = pairs.sum(axis=1)
    both = _fanned_out(child(key, 0), people, totals)
    first = draws.binomial(child(key, 1), both, pairs[:, 0] / jnp.where(totals == 0, 1.0, totals))
    return jnp.stack([first, both - first], axis=1).reshape(-1, *people.shape)[:size]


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
            exits = _exits(transitions)[flow.source]
            totals = {one.name: one.departures(hazards[one.name]) for one in exits}
            moved |= _competing_exits(own, counts[flow.source], totals)
            for name in (one.name for one in exits if one.fan):
                weights = hazards[name].reshape(-1, *moved[name].shape)
                split = _fanned_out(child(child(key, name), "fan"), moved[name], weights)
                moved[name] = split.reshape(hazards[name].shape)
            if flow.prompt:
                moved[flow.name] += _passing_through(
                    child(own, 1), arrived[flow.source], hazards[flow.name]
                )
        for name, gain in flow.arrivals(moved[flow.name]):
            add_to(arrived, name, gain)
    return moved


def _exits(transitions: Transitions) -> dict[str, list[Transition]]:
    exits: dict[str, list[Transition]] = {}
    for flow in transitions.flows:
        if flow.source:
            exits.setdefault(flow.source, []).append(flow)
    return exits


def _leaving(exits: list[Transition], by_flow: Counts) -> Array:
    return functools.reduce(jnp.add, [flow.departures(by_flow[flow.name]) for flow in exits])


def _chance_per_hazard(total: Array) -> Array:
    """(1 - exp(-total)) / total, with the right slope at 0."""
    small = total < 1e-5
    safe = jnp.where(small, 1.0, total)
    return jnp.where(small, 1 - total / 2 + total**2 / 6, -jnp.expm1(-safe) / safe)


def chances(transitions: Transitions, rates: Counts, h: Array) -> tuple[Counts, Counts]:
    """One person's chance of taking each exit in a step, and of staying in each source."""
    leaving: Counts = {}
    staying: Counts = {}
    for source, exits in _exits(transitions).items():
        total = h * _leaving(exits, rates)
        staying[source] = jnp.exp(-total)
        leaving |= {flow.name: h * rates[flow.name] * _chance_per_hazard(total) for flow in exits}
    return leaving, staying


def log_chances(
    transitions: Transitions, rates: Counts, counts: Counts, moved: Counts, h: Array
) -> list[Array]:
    """The part of `log_prob` that reads the rates, by cell of each source and of each inflow."""
    inflows = [flow.name for flow in transitions.flows if not flow.source]
    terms = [count_log_mean(moved[name], h * rates[name]) - h * rates[name] for name in inflows]
    leaving, _ = chances(transitions, rates, h)
    for source, exits in _exits(transitions).items():
        stayed = counts[source] - _leaving(exits, moved)
        own = {flow.name: count_log_mean(moved[flow.name], leaving[flow.name]) for flow in exits}
        terms.append(_leaving(exits, own) - stayed * h * _leaving(exits, rates))
    return terms


def log_ways(people: Array, leaving: Array) -> Array:
    """Of choosing, in order, those who leave."""
    stayed = people - leaving
    return log_factorial_ratio(people, jnp.maximum(stayed, 0)) + jnp.where(stayed < 0, -jnp.inf, 0)


def log_prob(
    transitions: Transitions, rates: Counts, counts: Counts, moved: Counts, h: Array
) -> Array:
    """The log-probability that `events` gives these in one step. No flow may be `prompt`."""
    terms = log_chances(transitions, rates, counts, moved, h)
    terms += [log_ways(counts[x], _leaving(own, moved)) for x, own in _exits(transitions).items()]
    terms += [-log_factorial_ratio(moved[flow.name]) for flow in transitions.flows]
    return functools.reduce(jnp.add, map(jnp.sum, terms), jnp.zeros(()))
