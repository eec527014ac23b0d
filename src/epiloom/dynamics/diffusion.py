"""Transitions as a diffusion: the ODE, plus noise on each flow with the variance of its events.

Steps of the ODE alternate with shocks, which fall midway through each step (Strang's splitting).
So the mean is the ODE's own as the population grows, whatever the step.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from epiloom.dynamics.ode import in_fixed_steps, vector_field
from epiloom.dynamics.transitions import Counts, Route, Transitions, add_to
from epiloom.numerics import draws
from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.integrators import refined_rk4
from epiloom.numerics.keys import child
from epiloom.numerics.stand_in import Key, StandIn
from epiloom.numerics.switches import Switches

MOST_LEAVING = 0.25  # rate × step; the variance is then within 1%
_MOST_CUTS = 10_000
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


class _Leg(NamedTuple):
    number: Array
    solved_to: Array  # the middle of the last step
    decided_to: Array  # its end
    longest: Array  # that it could have been
    counts: Counts


def fastest_exit(transitions: Transitions, rates: Counts) -> Array:
    """The highest rate at which anybody leaves their compartment."""
    exits: Counts = {}
    for flow in transitions.flows:
        if flow.source:
            add_to(exits, flow.source, flow.departures(rates[flow.name]))
    return functools.reduce(jnp.maximum, map(jnp.max, exits.values()), jnp.zeros(()))


def diffuse(
    transitions: Transitions,
    key: Array,
    counts: Counts,
    parameters: Any,
    start: Array,
    duration: Array,
    h: Array,
) -> Counts:
    """The counts after some steps of at most `h` days, each ending at any switch in the rates."""
    field, end = vector_field(transitions, parameters, counts), start + duration
    switches = Switches(field)

    def half_to_half(leg: _Leg) -> _Leg:
        now, counts = leg.decided_to, leg.counts
        fastest = fastest_exit(transitions, transitions.rates(now, counts, parameters))
        longest = jnp.where(now < end, jnp.minimum(h, MOST_LEAVING / fastest), h)
        longest = jnp.where(longest < h / _MOST_CUTS, jnp.nan, longest)
        parts = jnp.ceil((end - now) / longest - 1e-9)
        until = switches.bracket(now, jnp.where(parts <= 1, end, now + (end - now) / parts))[1]
        middle, step = (now + until) / 2, jnp.minimum(leg.longest, longest)
        days = middle - leg.solved_to
        solved = in_fixed_steps(refined_rk4, field, leg.solved_to, counts, days, step)

        def shake() -> Counts:
            hazards = transitions.hazards_at(middle, solved, parameters)
            variances = {name: x * (until - now) for name, x in hazards.items()}
            return _shaken(transitions, child(key, leg.number), solved, variances)

        counts = lax.cond(any_in_batch(now < end), shake, lambda: solved)
        return _Leg(leg.number + 1, middle, until, longest, counts)

    first = _Leg(jnp.asarray(0), start, start, h, counts)
    last = lax.while_loop(lambda leg: any_in_batch(leg.solved_to < end), half_to_half, first)
    return nan_if_not(last.solved_to == end, last.counts)


def thinned(key: Key, count: Array, chance: Array) -> Array:
    """A part of a count that need not be whole, with the binomial's mean and variance."""
    if isinstance(key, StandIn):
        return draws.binomial(key, count, chance)
    mean = count * chance
    return jnp.clip(mean + _shock(key, mean * (1 - chance), mean, count - mean), 0, count)


def with_linear_noise(
    transitions: Transitions, key: StandIn, counts: Counts, parameters: Any, start: Array, h: Array
) -> Counts:
    """One step of the ODE, plus a normal shock from its middle that the linearised ODE carries on.

    The shock may leave a count negative, so that it changes no mean.
    """
    field, time = vector_field(transitions, parameters, counts), start + h / 2
    end = in_fixed_steps(refined_rk4, field, start, counts, h, h)
    middle = jax.tree.map(lambda a, b: (a + b) / 2, counts, end)
    hazards = transitions.hazards_at(time, middle, parameters)
    events = {name: child(key, name).matching(0.0, h * x) for name, x in hazards.items()}
    shock = carried = transitions.after(jax.tree.map(jnp.zeros_like, counts), events)
    slope = jax.linearize(functools.partial(field, time), middle)[1]
    for order in (2, 1):  # Taylor's series of the exponential
        carried = jax.tree.map(lambda x, y, k=order: x + h / (2 * k) * y, shock, slope(carried))
    return jax.tree.map(jnp.add, end, carried)
