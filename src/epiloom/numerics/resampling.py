"""Systematic resampling in linear time."""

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


def systematic(u: Array, reached: Array) -> Array:
    """The parent of each new particle, in ascending order, for one uniform `u`.

    `reached` is the running total of the weights, on any scale. A particle with a share w of the
    weight has floor(n w) or ceil(n w) children, so one of no weight has none.
    """
    count = len(reached)
    children_so_far = jnp.ceil(reached * (count / reached[-1]) - u).astype(jnp.int32)
    children_so_far = jnp.where(reached < reached[-1], children_so_far, count)
    # A child's parent is the number of particles whose children all come before it.
    finished = jnp.zeros(count, jnp.uint32).at[children_so_far].add(1, mode="drop")
    return running_total(finished)
