"""Running one-particle code over many particles at full speed."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

TILE_NUMBERS = 80_000  # of state in one tile; smaller ones lose more by copying than they gain
SMALLEST_TILE = 64


@custom_vmap
def any_in_batch(flags: Array) -> Array:
    """Whether any flag is set, here or in any member of an enclosing `vmap`.

    A branch on a batched predicate runs both sides, and a loop on one masks every update.
    This predicate is never batched, so they stay a real branch and a plain loop.
    """
    return jnp.any(flags)


@any_in_batch.def_vmap
def _any_in_larger_batch(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags), False


@jax.custom_jvp
def in_one_loop(tree: Any) -> Any:
    """The same arrays, with all the floats of one shape computed by one loop and then stored.

    On a CPU, XLA gives every output a loop of its own, and each repeats the arithmetic that they
    share. Only a reduction can have several outputs, so this takes the maximum of two copies.
    """
    leaves, structure = jax.tree.flatten(tree)
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, leaf in enumerate(leaves):
        if leaf.dtype == jnp.float64:
            groups.setdefault(leaf.shape, []).append(index)
    for group in (group for group in groups.values() if len(group) > 1):
        copies = [lax.broadcast(leaves[index], (2,)) for index in group]
        lowest = [-np.inf] * len(group)
        stored = lax.reduce(copies, lowest, lambda a, b: list(map(lax.max, a, b)), (0,))
        for index, leaf in zip(group, stored, strict=True):
            leaves[index] = leaf
    return jax.tree.unflatten(structure, leaves)


in_one_loop.defjvp(lambda primals, tangents: (in_one_loop(*primals), *tangents))


def map_in_tiles(function: Callable[[Array], Any], like: Any, scratch: int = 1) -> Any:
    """A batch shaped `like` another, whose member i is `function(i)`, made a tile at a time.

    XLA runs each operation over its whole input before the next, so on a CPU tiles keep the
    temporaries in cache, and their memory independent of the size of the batch. `scratch` is how
    many times more temporaries the function keeps than a plain step does.
    """
    count = len(jax.tree.leaves(like)[0])
    tiles = -(-count // max(TILE_NUMBERS * count // (scratch * width(like)), SMALLEST_TILE))
    if tiles == 1 or jax.default_backend() != "cpu":
        return jax.vmap(function)(jnp.arange(count))
    size = min(-(-count // (16 * tiles)) * 16, count)  # whole SIMD vectors

    def fill(tile: Array, batch: Any) -> Any:
        # The last tile overlaps the one before, so that all have one shape and compile once.
        first = jnp.minimum(tile * size, count - size)
        part = jax.vmap(function)(first + jnp.arange(size))
        store = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(store, batch, part)

    return lax.fori_loop(0, -(-count // size), fill, jax.tree.map(jnp.zeros_like, like))


def holds_nan(tree: Any) -> Array:
    """For each member of a batch, whether any of its numbers is NaN."""
    flags = [jnp.isnan(leaf).reshape(len(leaf), -1).any(axis=1) for leaf in jax.tree.leaves(tree)]
    return functools.reduce(operator.or_, flags)


def member(tree: Any, index: Any) -> Any:
    """One entry, along the first dimension, of every array in a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def width(tree: Any) -> int:
    """How many numbers a pytree holds."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def stacked(trees: Iterable[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def joined(trees: Iterable[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)
