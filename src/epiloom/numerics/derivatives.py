"""Derivatives where JAX gives none, or gives NaN beside a finite value."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.traced import Operation

_NESTING = 3
_ARITHMETIC = ("mul", "div", "pow", "integer_pow", "sqrt", "rsqrt", "log", "exp")


def finite_slopes(function: Any) -> Callable[..., Array]:
    """An elementwise function whose slope is taken as 0 wherever it is infinite or NaN.

    Otherwise I / N in an empty stratum would spoil every gradient, even where it is masked out.
    """

    def derivative(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        value = function(*primals)
        total = jnp.zeros_like(value)
        for index, tangent in enumerate(tangents):
            if not isinstance(tangent, SymbolicZero):

                def along(x: Array, index: int = index) -> Array:
                    return function(*primals[:index], x, *primals[index + 1 :])

                slope = jax.jvp(along, (primals[index],), (jnp.ones_like(primals[index]),))[1]
                total += jnp.where(jnp.isfinite(slope), slope, 0) * tangent
        return value, total

    tamed = jax.custom_jvp(lambda *primals: function(*primals))
    tamed.defjvp(derivative, symbolic_zeros=True)
    return tamed


def with_finite_slopes(operation: Operation, *operands: Array) -> Any:
    """Performs an operation of a `Traced` function, under `finite_slopes` if it is arithmetic."""
    risky = operation.primitive.name in _ARITHMETIC and operands[0].dtype == float
    return (finite_slopes(operation) if risky else operation)(*operands)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def nan_unless(holds: Callable[[Array], Array], values: Array) -> Array:
    """NaN in place of each value that fails a test, which `Switches` does not take for a switch."""
    return jnp.where(holds(values), values, jnp.nan)


nan_unless.defjvp(lambda holds, primals, tangents: (nan_unless(holds, *primals), tangents[0]))


def nan_if_not(flag: Any, tree: Any) -> Any:
    """The arrays, or else NaN whose derivatives are NaN too."""
    return jax.tree.map(lambda leaf: leaf * jnp.where(flag, 1.0, jnp.nan), tree)


def _differentiate(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` that spends nothing on the arguments whose tangents are known to be zero."""
    (leaves, structure), slopes = jax.tree.flatten(primals), jax.tree.leaves(tangents)
    moving = [index for index, slope in enumerate(slopes) if not isinstance(slope, SymbolicZero)]

    def of_moving(*changed: Array) -> Any:
        merged = dict(enumerate(leaves)) | dict(zip(moving, changed, strict=True))
        return function(*jax.tree.unflatten(structure, merged.values()))

    return jax.jvp(of_moving, [leaves[i] for i in moving], [slopes[i] for i in moving])


def repeat(
    unfinished: Callable[[Any, Any], Array],
    step: Callable[[Any, Any], Any],
    smooth_step: Callable[[Any, Any], Any],
    most: int,
    given: Any,
    carry: Any,
) -> Any:
    """A while loop of about `most` steps at most, differentiable in both modes.

    The functions take `(given, carry)` and close over no traced value. A step must change nothing
    once the loop has finished. Derivatives go through `smooth_step`, which gives the same values.
    """

    def plain(given: Any, carry: Any) -> Any:
        return lax.while_loop(
            lambda now: any_in_batch(unfinished(given, now[1])) & (now[0] < most),
            lambda now: (now[0] + 1, step(given, now[1])),
            (0, carry),
        )[1]

    # Reverse mode needs a fixed length. Nested scans skip what is not needed in large strides,
    # and keep only a few carries for each level.
    def nested(given: Any, carry: Any, level: int = _NESTING) -> Any:
        if not level:
            return smooth_step(given, carry)
        inner = jax.checkpoint(lambda carry: nested(given, carry, level - 1), prevent_cse=False)

        def stride(carry: Any, _: None) -> tuple[Any, None]:
            going = any_in_batch(lax.stop_gradient(unfinished(given, carry)))
            return lax.cond(going, inner, lambda carry: carry, carry), None

        return lax.scan(stride, carry, length=math.ceil(most ** (1 / _NESTING)))[0]

    looped = jax.custom_jvp(plain)
    looped.defjvp(functools.partial(_differentiate, nested), symbolic_zeros=True)
    return looped(given, carry)


def by_forward_mode(function: Callable[[Any], Array]) -> Callable[[Any], Array]:
    """A scalar function that has loops of unknown length, made differentiable in both modes.

    A gradient costs one pass for each number of the argument, and no memory for the loops.
    """

    def derivative(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Array, Array]:
        slopes, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(*primals)
        return value, sum(jax.tree.leaves(jax.tree.map(jnp.vdot, slopes, *tangents)), jnp.zeros(()))

    differentiable = jax.custom_jvp(function)
    differentiable.defjvp(derivative)
    return differentiable
