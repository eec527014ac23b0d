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


@custom_vmap
def still(going: Array) -> Array:
    """This flag, inside a loop that runs while it is `any_in_batch`.

    With no batch it is known to be set, so the processor need not wait until it is worked out.
    """
    return jnp.ones_like(going)


@still.def_vmap
def _still_in_batch(size: int, batched: list[bool], going: Array) -> tuple[Array, bool]:
    return (still(going[0]), False) if size == 1 else (going, True)


def on_a_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _larger(these: list[Array], those: list[Array]) -> list[Array]:
    return list(map(lax.max, these, those))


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
        results = lax.reduce(copies, lowest, _larger, (0,))
        for index, leaf in zip(group, results, strict=True):
            leaves[index] = leaf
    return jax.tree.unflatten(structure, leaves)


in_one_loop.defjvp(lambda primals, tangents: (in_one_loop(*primals), *tangents))


def stored(values: Array) -> Array:
    """The same floats, from a loop of their own.

    XLA would merge that with one that gathers, which is not vectorised and may repeat them.
    """
    return in_one_loop((values, -values))[0]


def divided_up(count: int, by: int) -> int:
    """The quotient, rounded up."""
    return -(-count // by)


def tiles_in(batch: Any, scratch: int = 1) -> int:
    """Into how many tiles to cut a batch, for the temporaries of each to stay in a CPU's cache.

    XLA runs each operation over its whole input before the next. `scratch` is how many times more
    temporaries the work keeps than a plain step does.
    """
    if not on_a_cpu():
        return 1
    count = len(jax.tree.leaves(batch)[0])
    return divided_up(count, max(TILE_NUMBERS * count // (scratch * width(batch)), SMALLEST_TILE))


def tile_size(count: int, tiles: int) -> int:
    return min(divided_up(count, 16 * tiles) * 16, count)  # whole SIMD vectors


def tiled(function: Callable[[Array], Any], batch: Any, size: int, tiles: Any) -> Any:
    """A batch whose member i is now `function(i)`, in its first `tiles` of this size."""

    def fill(tile: Array, batch: Any) -> Any:
        # The last tile overlaps the one before, so that all have one shape and compile once.
        first = jnp.minimum(tile * size, len(jax.tree.leaves(batch)[0]) - size)
        part = jax.vmap(function)(first + jnp.arange(size))
        store = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(store, batch, part)

    return lax.fori_loop(0, tiles, fill, batch)


def map_in_tiles(function: Callable[[Array], Any], like: Any, scratch: int = 1) -> Any:
    """A batch shaped `like` another, whose member i is `function(i)`, made a tile at a time."""
    count = len(jax.tree.leaves(like)[0])
    if count == 1:  # `vmap` would trace each loop several times over
        return jax.tree.map(lambda x: jnp.asarray(x)[None], function(jnp.zeros((), int)))
    if (tiles := tiles_in(like, scratch)) == 1:
        return jax.vmap(function)(jnp.arange(count))
    size = tile_size(count, tiles)
    return tiled(function, jax.tree.map(jnp.zeros_like, like), size, divided_up(count, size))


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
