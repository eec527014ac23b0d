"""The steady state that an ODE settles to, by implicit Euler steps of growing length.

Unlike Newton's method, such steps keep whatever the ODE conserves.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.traced import Traced

_LONGEST = 1e7  # days; rounding errors in what is conserved grow with it
_MOST_STEPS = 2000
_RESEEDING = 1e-7
_POLISHING = 8


class _Search(NamedTuple):
    steps: Array
    x: Array
    h: Array
    settled: Array


def steady_state(field: Traced, time: Any, state: Any) -> Any:
    """Where the field at this time leads from this state, or NaN if nowhere."""
    start, unravel = ravel_pytree(state)
    fixed, seed = lax.stop_gradient((field, start))
    size = seed.sum() / len(seed) + 1

    def step(field: Traced, x: Array, h: Any) -> Array:
        def slope(x: Array) -> Array:
            return ravel_pytree(field(time, unravel(x)))[0]

        return x + jnp.linalg.solve(jnp.eye(len(x)) / h - jax.jacfwd(slope)(x), slope(x))

    def close(a: Array, b: Array, tolerance: float) -> Array:
        return jnp.all(jnp.abs(a - b) <= tolerance * (b + 1e-4 * size))

    # A trace of the first state is kept, so that an epidemic never vanishes in a trough. A step
    # too long to follow its growth then makes it negative, and is taken again.
    def attempt(now: _Search) -> _Search:
        steps, x, h, _ = now
        after = step(fixed, x, h)
        good = jnp.all(after >= -1e-13 * size)
        after = jnp.where(good, (1 - _RESEEDING) * jnp.maximum(after, 0) + _RESEEDING * seed, x)
        longer = jnp.where(good, jnp.minimum(2 * h, _LONGEST), h / 3)
        return _Search(steps + 1, after, longer, good & (h == _LONGEST) & close(x, after, 1e-5))

    def unfinished(now: _Search) -> Array:
        return any_in_batch(~now.settled & (now.h > 1e-9)) & (now.steps < _MOST_STEPS)

    first = _Search(jnp.asarray(0), seed, jnp.asarray(0.1), jnp.asarray(False))
    _, found, _, settled = lax.while_loop(unfinished, attempt, first)

    def polish(x: Array, _: None) -> tuple[Array, Array]:
        return step(field, x, _LONGEST), x

    # Derivatives pass through these last steps alone.
    end, earlier = lax.scan(polish, found + (start - seed), length=_POLISHING)
    end = jnp.where(end < 1e-14 * size, 0, end)
    return unravel(nan_if_not(settled & close(earlier[-1], end, 1e-6), end))
