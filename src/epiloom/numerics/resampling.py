"""Sums of weights, and systematic resampling in linear time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax


def relative_weights(log_weights: Array, top: Array) -> Array:
    """Weights over the largest, whose logarithm is `top`."""
    # Weights too small to matter are zeroed: their squares would be slow denormal numbers.
    return jnp.where(log_weights <= top - 300, 0.0, jnp.exp(log_weights - top))


def running_total(values: Array) -> Array:
    """The cumulative sum along the first dimension."""

    def one_by_one(values: Array) -> Array:
        unroll = 8 if values.ndim == 1 else 1
        zero = jnp.zeros(values.shape[1:], values.dtype)
        return lax.scan(lambda total, value: (total + value,) * 2, zero, values, unroll=unroll)[1]

    # On a CPU, XLA compiles this scan to one plain loop, three times as fast as its cumsum.
    return lax.platform_dependent(values, cpu=one_by_one, default=lax.cumsum)


class Sums(NamedTuple):
    """Of some weights, each taken over the largest."""

    top: Array  # the logarithm of that one
    total: Array
    squares: Array


def summed(log_weights: Array) -> tuple[Array, Sums]:
    """The running total of the weights, and their sums."""
    top = log_weights.max()
    weights = relative_weights(log_weights, top)
    reached = running_total(weights)
    return reached, Sums(top, reached[-1], weights @ weights)


def pooled(reached: Array, sums: Sums) -> tuple[Array, Sums]:
    """What `summed` gives for a whole, from what it gave for each of its consecutive parts."""
    top = sums.top.max()
    scales = relative_weights(sums.top, top)
    ends = running_total(scales * sums.total)[:, None]
    starts = jnp.pad(ends[:-1], ((1, 0), (0, 0)))
    # However it is rounded, a part ends where the next starts, so a weight of 0 stays one.
    within = jnp.minimum(starts + scales[:, None] * reached, ends)
    whole = jnp.where(reached < sums.total[:, None], within, ends).ravel()
    return whole, Sums(top, ends[-1, 0], jnp.square(scales) @ sums.squares)


def systematic(
    u: Array, reached: Array, count: int | None = None, first: Any = 0, size: int | None = None
) -> Array:
    """The parent of each new particle, in ascending order, for one uniform `u`.

    `reached` is the running total of the weights, on any scale. A particle with a share w of the
    weight has floor(n w) or ceil(n w) of the n children, so one of no weight has none. By default
    n is the number of parents. With a `size`, only so many children are given, from the `first`.
    """
    count = count or len(reached)
    children_so_far = jnp.ceil(reached * (count / reached[-1]) - u).astype(jnp.int32)
    children_so_far = jnp.where(reached < reached[-1], children_so_far, count)
    # A child's parent is the number of particles whose children all come before it.
    places = jnp.maximum(children_so_far - jnp.int32(first), 0)
    return running_total(jnp.zeros(size or count, jnp.uint32).at[places].add(1, mode="drop"))
