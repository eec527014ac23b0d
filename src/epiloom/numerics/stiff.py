"""An implicit integrator, for flows whose speeds differ by many orders of magnitude."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.numerics.integrators import MOST_ATTEMPTS, RELATIVE_TOLERANCE
from epiloom.numerics.traced import Traced

ABSOLUTE_TOLERANCE = 1e-14  # Newton's method mixes rounding errors between components


def _slope(t: Any, state: Any, given: tuple[Traced, Array, Array]) -> Any:
    field, first, last = given
    return field(jnp.clip(t, first, last), _not_negative(state))


def _not_negative(state: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.where(leaf < 0, 0, leaf), state)


def implicit(
    field: Traced,
    start: Array,
    state: Any,
    duration: Array,
    rtol: Any = RELATIVE_TOLERANCE,
    atol: Any = ABSOLUTE_TOLERANCE,
) -> Any:
    """Kvaerno's L-stable method of order 5. What falls below 0, within `atol`, is returned as 0."""
    import diffrax

    inside = jax.lax.stop_gradient((start + 1e-12 * duration, start + (1 - 1e-12) * duration))
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(_slope),
        diffrax.Kvaerno5(),
        start,
        start + duration,
        None,
        state,
        (field, *inside),
        stepsize_controller=diffrax.PIDController(rtol, atol, norm=_largest),
        adjoint=diffrax.DirectAdjoint(),  # the one that differentiates in both modes
        max_steps=MOST_ATTEMPTS,
        throw=False,
    )
    sound = jnp.where(solution.result == diffrax.RESULTS.successful, 1.0, jnp.nan)
    return jax.tree.map(lambda leaf: leaf[0] * sound, _not_negative(solution.ys))


def _largest(errors: Any) -> Array:
    return jnp.max(jnp.hstack([jnp.abs(leaf).ravel() for leaf in jax.tree.leaves(errors)]))
