"""Runge-Kutta integrators for quantities that cannot be negative.

A step that would make any component negative is retaken with a shorter one; nothing is clipped.
A solution that cannot be continued comes back as NaN.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.elementary import log

Field = Callable[[Array, Any], Any]
"""(time, state) -> the state's rate of change; both are pytrees of one structure."""

MOST_ATTEMPTS = 20_000  # per call of `adaptive`
MOST_HALVINGS = 10  # per call of `refined_rk4`

# A hundredth of the 1e-6 promised for a whole run. The absolute part is next to nothing,
# because an epidemic can regrow from a trough of any depth.
_RELATIVE_TOLERANCE = 1e-8
_ABSOLUTE_TOLERANCE = 1e-40
_SHORTEST_STEP = 1e-11

# Stages read the clock just inside their step, so a rate that jumps at a step's end, such as
# `where(t < 30, a, b)`, is seen only from the proper side.
_INSIDE = 1e-9


class _Tableau(NamedTuple):
    nodes: Sequence[float]
    stages: Sequence[Sequence[float]]  # the last row gives the step's result


_RK4 = _Tableau(
    nodes=(1 / 2, 1 / 2, 1 - _INSIDE),
    stages=((1 / 2,), (0, 1 / 2), (0, 0, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
)
_DORMAND_PRINCE = _Tableau(
    nodes=(1 / 5, 3 / 10, 4 / 5, 8 / 9, 1 - _INSIDE),
    stages=(
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
        (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
    ),
)
_ERROR_WEIGHTS = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def _weighted(weights: Sequence[float], slopes: Sequence[Any], h: Array) -> Any:
    def combine(*parts: Array) -> Array:
        terms = [(h * weight) * part for weight, part in zip(weights, parts, strict=True) if weight]
        return functools.reduce(jnp.add, terms)

    return jax.tree.map(combine, *slopes)


def _step(method: _Tableau, field: Field, t: Array, state: Any, h: Array) -> tuple[Any, list[Any]]:
    """The state after one step, and the slopes that gave it."""
    slopes = [field(t + _INSIDE * h, state)]

    def moved(weights: Sequence[float]) -> Any:
        return jax.tree.map(jnp.add, state, _weighted(weights, slopes, h))

    for node, weights in zip(method.nodes, method.stages, strict=False):
        slopes.append(field(t + node * h, moved(weights)))
    return moved(method.stages[-1]), slopes


def _in_range(state: Any) -> Array:
    flags = [jnp.all((leaf >= 0) & (leaf < jnp.inf)) for leaf in jax.tree.leaves(state)]
    return functools.reduce(jnp.logical_and, flags)


def _choose(flag: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), chosen, other)


def _nan_unless(flag: Array, state: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.where(flag, leaf, jnp.nan), state)


def rk4(field: Field, start: Array, state: Any, duration: Array, steps: Array) -> Any:
    """The classical fourth-order method in equal steps, with no safeguard."""
    h = duration / steps
    return lax.fori_loop(0, steps, lambda i, y: _step(_RK4, field, start + i * h, y, h)[0], state)


def refined_rk4(field: Field, start: Array, state: Any, duration: Array, steps: Array) -> Any:
    """`rk4`, done again with the step halved for as long as its result is out of range."""

    def attempt(carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        halvings, result, done = carry
        result = _choose(done, result, rk4(field, start, state, duration, steps << halvings))
        return halvings + 1, result, _in_range(result)

    def unfinished(carry: tuple[Array, Any, Array]) -> Array:
        halvings, _, done = carry
        return any_in_batch(~done) & (halvings <= MOST_HALVINGS)

    _, result, done = lax.while_loop(unfinished, attempt, (jnp.asarray(0), state, jnp.array(False)))
    return _nan_unless(done, result)


class _Progress(NamedTuple):
    attempts: Array
    remaining: Array  # time left; NaN once the solution cannot be continued
    h: Array
    state: Any


def adaptive(field: Field, start: Array, state: Any, duration: Array) -> Any:
    """Dormand and Prince's 5(4) pair, controlling the relative error of every component."""

    def error_ratio(error: Array, before: Array, after: Array) -> Array:
        allowed = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * jnp.maximum(before, after)
        return jnp.max(jnp.abs(error) / allowed)

    def attempt(now: _Progress) -> _Progress:
        h = jnp.minimum(now.h, now.remaining)
        t = start + (duration - now.remaining)
        after, slopes = _step(_DORMAND_PRINCE, field, t, now.state, h)
        errors = _weighted(_ERROR_WEIGHTS, [*slopes, field(t + (1 - _INSIDE) * h, after)], h)
        ratios = jax.tree.leaves(jax.tree.map(error_ratio, errors, now.state, after))
        ratio = jnp.where(_in_range(after), functools.reduce(jnp.maximum, ratios), jnp.inf)
        # No step is accurate, relatively, across a jump into an empty component: pass it with
        # the shortest.
        accepted = (ratio <= 1) | ((h <= _SHORTEST_STEP) & (ratio < jnp.inf))
        growth = jnp.fmin(jnp.fmax(0.9 * jnp.exp(-0.2 * log(ratio)), 0.1), 5.0)
        next_h = jnp.where(accepted, jnp.maximum(h * growth, _SHORTEST_STEP), h * growth)
        remaining = jnp.where(accepted, now.remaining - h, now.remaining)
        stuck = next_h < _SHORTEST_STEP * 1e-4
        return _Progress(
            attempts=now.attempts + 1,
            remaining=jnp.where(stuck & (remaining > 0), jnp.nan, remaining),
            h=next_h,
            state=_choose(accepted & (now.remaining > 0), after, now.state),
        )

    def unfinished(now: _Progress) -> Array:
        return any_in_batch(now.remaining > 0) & (now.attempts < MOST_ATTEMPTS)

    end = lax.while_loop(unfinished, attempt, _Progress(jnp.asarray(0), duration, duration, state))
    return _nan_unless(end.remaining == 0, end.state)
