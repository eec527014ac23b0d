"""Single steps of an ODE solver. Each takes (field, t, state, h)."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import lu_factor, lu_solve

from epiloom.numerics.batch import in_one_loop

Field = Callable[[Array, Any], Any]
"""(time, state) -> the state's rate of change; both are pytrees of one structure."""

# Stages read the clock just inside their step, so a rate that jumps at a step's end, such as
# `where(t < 30, a, b)`, is seen only from the proper side.
_INSIDE = 1e-9
_SUBSTEPS = np.arange(1, 7)


@jax.jit  # so that it is traced once for all the leaves of one shape
def _combined(factors: list[Array], *parts: Array) -> Array:
    return functools.reduce(jnp.add, map(jnp.multiply, factors, parts))


def _weighted(weights: Iterable[float], slopes: Sequence[Any], h: Array) -> Any:
    used = [(h * weight, slope) for weight, slope in zip(weights, slopes, strict=False) if weight]
    factors, parts = zip(*used, strict=True)
    return jax.tree.map(functools.partial(_combined, factors), *parts)


def _runge_kutta(
    tableau: Any, field: Field, t: Array, state: Any, h: Array
) -> tuple[Any, list[Any]]:
    """The state after one step of a tableau (A, B, C), and the slopes on the way."""
    slope_at = jax.jit(lambda t, state: field(t, state))  # traced once for all the stages
    slopes: list[Any] = []

    def moved(weights: Iterable[float]) -> Any:
        return jax.tree.map(jnp.add, state, _weighted(weights, slopes, h)) if slopes else state

    for node, weights in zip(np.clip(tableau.C, _INSIDE, 1 - _INSIDE), tableau.A, strict=True):
        slopes.append(slope_at(t + node * h, moved(weights)))
    return moved(tableau.B), slopes


class _RK4:
    A = ((), (1 / 2,), (0, 1 / 2), (0, 0, 1))
    B = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
    C = (0, 1 / 2, 1 / 2, 1)


def classical(field: Field, t: Array, state: Any, h: Array) -> Any:
    """Runge and Kutta's method of order 4."""
    return _runge_kutta(_RK4, field, t, state, h)[0]


class Method(NamedTuple):
    """A step that also gives differences from cruder ones, and the error that those imply."""

    step: Callable[[Field, Array, Any, Array], tuple[Any, list[Any]]]
    error: Callable[..., Array]
    order: int  # of that error in the step's length


def _dormand_prince(field: Field, t: Array, state: Any, h: Array) -> tuple[Any, list[Any]]:
    from scipy.integrate import DOP853  # slow to import, and only this needs it

    after, slopes = _runge_kutta(DOP853, lambda *at: in_one_loop(field(*at)), t, state, h)
    return after, [_weighted(weights, slopes, h) for weights in (DOP853.E5, DOP853.E3)]


def _blend(fifth: Array, third: Array) -> Array:
    return fifth**2 * lax.rsqrt(fifth**2 + 0.01 * third**2 + 1e-290)


def _extrapolation_weights(counts: np.ndarray) -> np.ndarray:
    """Weights that take results with these numbers of substeps to the limit of infinitely many."""
    return np.array([np.prod([n / (n - other) for other in counts if other != n]) for n in counts])


def _linearly_implicit(field: Field, t: Array, state: Any, h: Array) -> tuple[Any, list[Any]]:
    start, unravel = ravel_pytree(state)

    def clipped(x: Array) -> Array:
        return jnp.where(x < 0, 0, x)

    @jax.jit
    def slope(t: Array, x: Array) -> Array:
        return ravel_pytree(field(t, unravel(clipped(x))))[0]

    t = t + _INSIDE * h
    by_time, jacobian = jax.jacfwd(slope, (0, 1))(t, start)
    by_time, jacobian = (jnp.where(jnp.isfinite(x), x, 0) for x in (by_time, jacobian))

    # Rows are scaled by their own size, so that pivoting spills no rounding error into tiny counts.
    sizes = lax.stop_gradient(start + h * jnp.abs(slope(t, start)) + 1e-100)

    def change_in(count: Array) -> Array:
        small = h / count
        factors = lu_factor((jnp.eye(len(start)) - small * jacobian) / sizes[:, None])

        def substep(change: Array, index: Array) -> tuple[Array, None]:
            now, x = t + small * jnp.minimum(index, count - 1), start + change * (index < count)
            more = lu_solve(factors, small * (slope(now, x) + small * by_time) / sizes)
            return jnp.where(index < count, change + more, change), None

        return lax.scan(substep, jnp.zeros_like(start), jnp.arange(len(_SUBSTEPS)))[0]

    changes = jax.vmap(change_in)(jnp.asarray(_SUBSTEPS))
    best = _extrapolation_weights(_SUBSTEPS) @ changes
    error = best - _extrapolation_weights(_SUBSTEPS[1:]) @ changes[1:]
    end = clipped(start + best)
    below_zero = end - (start + best)  # dropped, but only if it passes as an error
    return unravel(end), [unravel(error), unravel(below_zero)]


EXPLICIT = Method(_dormand_prince, _blend, 8)
"""Dormand and Prince's method of order 8, with the error estimate of Hairer's DOP853."""

STIFF = Method(_linearly_implicit, lambda a, b: jnp.abs(a) + jnp.abs(b), 6)
"""The linearly implicit Euler method, extrapolated to order 6 (Deuflhard 1985)."""
