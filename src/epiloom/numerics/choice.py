"""Choosing one of many in proportion to their weights."""

import functools
import itertools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from epiloom.numerics.keys import child, uniform
from epiloom.numerics.resampling import running_total

BLOCK = 32


def total(weights: Array) -> Array:
    """The sum along the last dimension. On a CPU, XLA vectorises additions but not a reduction."""
    while (size := weights.shape[-1]) >= 64 and size % 8 == 0:
        weights = functools.reduce(jnp.add, jnp.split(weights, 8, axis=-1))
    return weights.sum(axis=-1)


def one_of(u: Array, weights: Sequence[Array]) -> Array:
    """The index of one of a few scalars. It is never one of weight 0, unless all are."""
    *reached, whole = itertools.accumulate(weights)
    passed = ((sum_ <= u * whole) & (sum_ < whole) for sum_ in reached)
    return sum((flag.astype(jnp.int32) for flag in passed), jnp.zeros((), jnp.int32))


def in_blocks(weights: Array) -> Array:
    """A vector as rows of `BLOCK` entries, the last filled up with zeros."""
    return jnp.pad(weights, (0, -len(weights) % BLOCK)).reshape(-1, BLOCK)


def pick(key: Array, weights: Array, block_totals: Array | None = None) -> Array:
    """The index of an entry of a vector: first its block, and then its place in that."""
    if len(weights) <= 4:
        return one_of(uniform(key), list(weights))
    if len(weights) <= BLOCK:
        reached = running_total(weights)
        passed = (reached <= uniform(key) * reached[-1]) & (reached < reached[-1])
        return passed.sum(dtype=jnp.int32)
    blocks = in_blocks(weights)
    block = pick(child(key, 0), total(blocks) if block_totals is None else block_totals)
    return block * BLOCK + pick(key, lax.dynamic_index_in_dim(blocks, block, keepdims=False))
