"""Integrators for quantities that cannot be negative.

A step that would make any component negative is retaken with a shorter one; nothing is clipped.
A solution that cannot be continued comes back as NaN.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.numerics.batch import any_in_batch, in_one_loop
from epiloom.numerics.derivatives import nan_if_not, repeat
from epiloom.numerics.elementary import log
from epiloom.numerics.methods import EXPLICIT, STIFF, Method, classical
from epiloom.numerics.switches import Switches
from epiloom.numerics.traced import Traced

Integrator = Callable[[Traced, Array, Any, Array], Any]
"""(field, start, state, duration) -> the state then. The field gives d state / dt at (t, state)."""

MOST_ATTEMPTS = 20_000  # per call of `adaptive`
MOST_PIECES = 20_000  # per call of `piecewise`
MOST_HALVINGS = 10  # per call of `refined_rk4`

RELATIVE_TOLERANCE = 1e-9  # a thousandth of what is promised for a whole run
ABSOLUTE_TOLERANCE = 1e-40  # next to nothing, because an epidemic can regrow from any trough
_SHORTEST_STEP = 1e-11


def _in_range(state: Any) -> Array:
    flags = [jnp.all((leaf >= 0) & (leaf < jnp.inf)) for leaf in jax.tree.leaves(state)]
    return functools.reduce(jnp.logical_and, flags)


def _choose(flag: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), chosen, other)


def rk4(
    field: Traced,
    start: Array,
    state: Any,
    duration: Array,
    step: Array,
    halvings: Any = 0,
    in_pairs: bool = False,
) -> Any:
    """The classical fourth-order method in equal steps of at most `step`, with no safeguard.

    XLA copies the state at each turn of a loop with one step, but not of one with two. So steps
    `in_pairs` save a large batch a tenth of its time, and take longer to compile.
    """
    steps = jnp.fmax(jnp.ceil(duration / step - 1e-9), 1).astype(int) << halvings
    h = duration / steps

    def advance(index: Array, state: Any) -> Any:
        return in_one_loop(classical(field, start + index * h, state, h))

    if not in_pairs:
        return lax.fori_loop(0, steps, advance, state)
    state = lax.fori_loop(0, steps // 2, lambda i, x: advance(2 * i + 1, advance(2 * i, x)), state)
    return lax.fori_loop(steps - steps % 2, steps, advance, state)


def refined_rk4(
    field: Traced, start: Array, state: Any, duration: Array, step: Array, in_pairs: bool = False
) -> Any:
    """`rk4`, done again with the step halved for as long as its result is out of range."""

    def retake(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        halvings, result = carry
        finer = rk4(field, start, state, duration, step, halvings)
        return halvings + 1, _choose(_in_range(result), result, nan_if_not(_in_range(finer), finer))

    def unfinished(carry: tuple[Array, Any]) -> Array:
        halvings, result = carry
        return any_in_batch(~_in_range(result)) & (halvings <= MOST_HALVINGS)

    first = rk4(field, start, state, duration, step, in_pairs=in_pairs)
    return lax.while_loop(unfinished, retake, (jnp.asarray(1), first))[1]


class _Task(NamedTuple):
    field: Traced
    start: Array
    duration: Array
    rtol: Any
    atol: Any


class _Progress(NamedTuple):
    remaining: Array  # time left; NaN once the solution cannot be continued
    h: Array
    state: Any


def _take(method: Method, task: _Task, now: _Progress, h: Array) -> tuple[Any, Any]:
    return method.step(task.field, task.start + (task.duration - now.remaining), now.state, h)


def _error_ratio(method: Method, task: _Task, before: Any, after: Any, differences: Any) -> Array:
    """The largest error of any component, over what the tolerances allow it."""

    def ratio(before: Array, after: Array, *differences: Array) -> Array:
        allowed = task.atol + task.rtol * jnp.maximum(jnp.abs(before), jnp.abs(after))
        return jnp.max(method.error(*differences) / allowed)

    ratios = jax.tree.leaves(jax.tree.map(ratio, before, after, *differences))
    return functools.reduce(jnp.maximum, ratios)


def _attempt(method: Method, task: _Task, now: _Progress) -> _Progress:
    h = jnp.minimum(now.h, now.remaining)
    after, differences = in_one_loop(_take(method, task, now, h))
    return _judged(method, now, h, after, _error_ratio(method, task, now.state, after, differences))


def _nudge(leaf: Array, index: int) -> Any:
    """An uneven change in some numbers, in proportion to their sizes."""
    if leaf.dtype != float:
        return np.zeros(leaf.shape, jax.dtypes.float0)
    uneven = 1 + jnp.sin((index + jnp.arange(leaf.size)) ** 2).reshape(leaf.shape) / 2
    return uneven * jnp.where((leaf == 0) | jnp.isinf(leaf), 0.01, leaf)


def _probing_attempt(method: Method, task: _Task, now: _Progress) -> _Progress:
    """Also judges the step by a derivative, which can change fast while the values rest."""

    def step(field: Traced, state: Any) -> Any:
        return _take(method, task._replace(field=field), now._replace(state=state), h)

    h, given = jnp.minimum(now.h, now.remaining), jax.tree.map(jnp.asarray, (task.field, now.state))
    leaves, structure = jax.tree.flatten(given)
    nudged = jax.tree.unflatten(structure, map(_nudge, leaves, itertools.count()))
    values, slopes = jax.jvp(step, given, nudged)
    of_slopes = _error_ratio(method, task, nudged[1], *slopes) / 10
    ratio = jnp.maximum(_error_ratio(method, task, now.state, *values), jnp.nan_to_num(of_slopes))
    return _judged(method, now, h, values[0], ratio)


def _judged(method: Method, now: _Progress, h: Array, after: Any, ratio: Array) -> _Progress:
    ratio = jnp.where(_in_range(after), ratio, jnp.inf)
    # No step is accurate, relatively, across a jump into an empty component: pass it with the
    # shortest.
    accepted = (ratio <= 1) | ((h <= _SHORTEST_STEP) & (ratio < jnp.inf))
    growth = jnp.fmin(jnp.fmax(0.85 * jnp.exp(-log(ratio) / method.order), 0.1), 5.0)
    next_h = jnp.where(accepted, jnp.maximum(h * growth, _SHORTEST_STEP), h * growth)
    remaining = jnp.where(accepted, now.remaining - h, now.remaining)
    stuck = next_h < _SHORTEST_STEP * 1e-4
    remaining = jnp.where(stuck & (remaining > 0), jnp.nan, remaining)
    kept = _choose(accepted & (now.remaining > 0), after, now.state)
    return in_one_loop(_Progress(remaining, next_h, kept))


def _smooth_attempt(method: Method, task: _Task, now: _Progress) -> _Progress:
    """Takes an accepted step again, so that no derivative passes through a rejected one's NaN."""
    judged = lax.stop_gradient(_probing_attempt(method, *lax.stop_gradient((task, now))))
    h = jnp.where(now.h < now.remaining, lax.stop_gradient(now.h), now.remaining)
    h = jnp.where(judged.remaining < now.remaining, h, 0)
    remaining = jnp.where(jnp.isnan(judged.remaining), jnp.nan, now.remaining - h)
    return _Progress(remaining, judged.h, _take(method, task, now, h)[0])


def adaptive(
    field: Traced,
    start: Array,
    state: Any,
    duration: Array,
    rtol: Any = RELATIVE_TOLERANCE,
    atol: Any = ABSOLUTE_TOLERANCE,
    method: Method = EXPLICIT,
) -> Any:
    """Steps of whatever length holds the error of every component within the tolerances."""
    task = _Task(field, start, duration, rtol, atol)
    end = repeat(
        lambda _, now: now.remaining > 0,
        functools.partial(_attempt, method),
        functools.partial(_smooth_attempt, method),
        MOST_ATTEMPTS,
        task,
        _Progress(duration, duration, state),
    )
    return nan_if_not(end.remaining == 0, end.state)


stiff = functools.partial(adaptive, method=STIFF)


class _Pieces(NamedTuple):
    integrate: Integrator
    field: Traced
    end: Array
    longest: Any


def _piece(pieces: _Pieces, carry: tuple[Array, Any], smooth: bool = False) -> tuple[Array, Any]:
    (now, state), field = carry, pieces.field
    switches, furthest = Switches(field), jnp.minimum(now + pieces.longest, pieces.end)
    before, after = lax.stop_gradient(switches.bracket(now, furthest))
    until = jnp.where(after < pieces.end, after, pieces.end)
    state = pieces.integrate(field, now, state, until - now)
    if smooth and switches.exist:  # a later switch means more of the slope before it
        state = jax.tree.map(jnp.add, state, switches.delayed(before, after, state))
    return until, state


def piecewise(
    integrate: Integrator,
    field: Traced,
    start: Array,
    state: Any,
    duration: Array,
    longest: Any = 1.0,
    even_if_smooth: bool = False,
) -> Any:
    """`integrate`, a pytree, from each of the field's switches in time to the next.

    If it has any, or `even_if_smooth` and it varies with time, no piece is longer than `longest`.
    """
    if not (field.program.reads_first_argument if even_if_smooth else Switches(field).exist):
        return integrate(field, start, state, duration)
    pieces = _Pieces(integrate, field, start + duration, longest)
    reached, state = repeat(
        lambda pieces, carry: carry[0] < pieces.end,
        _piece,
        functools.partial(_piece, smooth=True),
        MOST_PIECES,
        pieces,
        (jnp.asarray(start, float), state),
    )
    return nan_if_not(reached == pieces.end, state)
