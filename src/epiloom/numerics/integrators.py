"""Runge-Kutta integrators for quantities that cannot be negative.

A step that would make any component negative is retaken with a shorter one; nothing is clipped.
A solution that cannot be continued comes back as NaN.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.numerics.batch import any_in_batch, in_one_loop
from epiloom.numerics.elementary import log

Field = Callable[[Array, Any], Any]
"""(time, state) -> the state's rate of change; both are pytrees of one structure."""

MOST_ATTEMPTS = 20_000  # per call of `adaptive`
MOST_HALVINGS = 10  # per call of `refined_rk4`

# A thousandth of the 1e-6 promised for a whole run. The absolute part is next to nothing,
# because an epidemic can regrow from a trough of any depth.
_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-40
_SHORTEST_STEP = 1e-11

# Stages read the clock just inside their step, so a rate that jumps at a step's end, such as
# `where(t < 30, a, b)`, is seen only from the proper side.
_INSIDE = 1e-9


def _weighted(weights: Iterable[float], slopes: Sequence[Any], h: Array) -> Any:
    def combine(*parts: Array) -> Array:
        terms = [
            (h * weight) * part for weight, part in zip(weights, parts, strict=False) if weight
        ]
        return functools.reduce(jnp.add, terms)

    return jax.tree.map(combine, *slopes)


def _step(method: Any, field: Field, t: Array, state: Any, h: Array) -> tuple[Any, list[Any]]:
    """The state after one step of a tableau (A, B, C), and the slopes on the way."""
    field = jax.jit(field)  # traced once for all the stages
    slopes: list[Any] = []

    def moved(weights: Iterable[float]) -> Any:
        return jax.tree.map(jnp.add, state, _weighted(weights, slopes, h)) if slopes else state

    for node, weights in zip(np.clip(method.C, _INSIDE, 1 - _INSIDE), method.A, strict=True):
        slopes.append(field(t + node * h, moved(weights)))
    return moved(method.B), slopes


class _RK4:
    A = ((), (1 / 2,), (0, 1 / 2), (0, 0, 1))
    B = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
    C = (0, 1 / 2, 1 / 2, 1)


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

    def step(index: Array, state: Any) -> Any:
        return in_one_loop(_step(_RK4, field, start + index * h, state, h)[0])

    return lax.fori_loop(0, steps, step, state)


def refined_rk4(field: Field, start: Array, state: Any, duration: Array, steps: Array) -> Any:
    """`rk4`, done again with the step halved for as long as its result is out of range."""

    def retake(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        halvings, result = carry
        finer = rk4(field, start, state, duration, steps << halvings)
        return halvings + 1, _choose(
            _in_range(result), result, _nan_unless(_in_range(finer), finer)
        )

    def unfinished(carry: tuple[Array, Any]) -> Array:
        halvings, result = carry
        return any_in_batch(~_in_range(result)) & (halvings <= MOST_HALVINGS)

    first = rk4(field, start, state, duration, steps)
    return lax.while_loop(unfinished, retake, (jnp.asarray(1), first))[1]


class _Progress(NamedTuple):
    attempts: Array
    remaining: Array  # time left; NaN once the solution cannot be continued
    h: Array
    state: Any


def adaptive(field: Field, start: Array, state: Any, duration: Array) -> Any:
    """Dormand and Prince's method of order 8, controlling the relative error of every component.

    The error estimate is that of Hairer's DOP853, whose coefficients SciPy holds.
    """
    from scipy.integrate import DOP853  # slow to import, and only this needs it

    def stored_field(t: Array, state: Any) -> Any:
        return in_one_loop(field(t, state))

    def error_ratio(fifth: Array, third: Array, before: Array, after: Array) -> Array:
        allowed = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * jnp.maximum(before, after)
        square, other = (fifth / allowed) ** 2, (third / allowed) ** 2
        return jnp.max(square * lax.rsqrt(square + 0.01 * other + 1e-30))

    def attempt(now: _Progress) -> _Progress:
        h = jnp.minimum(now.h, now.remaining)
        t = start + (duration - now.remaining)
        after, slopes = _step(DOP853, stored_field, t, now.state, h)
        errors = [_weighted(weights, slopes, h) for weights in (DOP853.E5, DOP853.E3)]
        after, errors = in_one_loop((after, errors))
        ratios = jax.tree.leaves(jax.tree.map(error_ratio, *errors, now.state, after))
        ratio = jnp.where(_in_range(after), functools.reduce(jnp.maximum, ratios), jnp.inf)
        # No step is accurate, relatively, across a jump into an empty component: pass it with
        # the shortest.
        accepted = (ratio <= 1) | ((h <= _SHORTEST_STEP) & (ratio < jnp.inf))
        growth = jnp.fmin(jnp.fmax(0.85 * jnp.exp(-log(ratio) / 8), 0.1), 5.0)
        next_h = jnp.where(accepted, jnp.maximum(h * growth, _SHORTEST_STEP), h * growth)
        remaining = jnp.where(accepted, now.remaining - h, now.remaining)
        stuck = next_h < _SHORTEST_STEP * 1e-4
        remaining = jnp.where(stuck & (remaining > 0), jnp.nan, remaining)
        kept = _choose(accepted & (now.remaining > 0), after, now.state)
        return in_one_loop(_Progress(now.attempts + 1, remaining, next_h, kept))

    def unfinished(now: _Progress) -> Array:
        return any_in_batch(now.remaining > 0) & (now.attempts < MOST_ATTEMPTS)

    end = lax.while_loop(unfinished, attempt, _Progress(jnp.asarray(0), duration, duration, state))
    return _nan_unless(end.remaining == 0, end.state)
