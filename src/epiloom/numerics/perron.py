"""The leading eigenvalue of matrices with no negative entry off the diagonal, from products alone.

Arrays are (block, entry): each block is a matrix of its own, and `apply` serves all at once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.derivatives import nan_if_not

Operator = Callable[[Array], Array]

_BASIS = 24
_MOST_RESTARTS = 300
_MOST_SWEEPS = 100_000
_SQUARINGS = 48


class _Ritz(NamedTuple):
    value: Array
    vector: Array
    residual: Array  # relative


class _Sweeps(NamedTuple):
    done: Array
    days: Array  # spent in each cell so far
    waiting: Array  # those who have entered a cell, and not yet been followed out of it


def _arnoldi(apply: Operator, start: Array) -> tuple[Array, Array]:
    """An orthonormal Krylov basis, which is zero once it is exhausted, and the matrix in it."""
    size = min(start.shape[1], _BASIS)

    def extend(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, matrix = carry
        image = rest = apply(basis[:, index])
        for _ in range(2):
            rest -= jnp.einsum("bk,bkn->bn", jnp.einsum("bkn,bn->bk", basis, rest), basis)
        length = jnp.linalg.norm(rest, axis=1, keepdims=True)
        new = length > 1e-13 * jnp.linalg.norm(image, axis=1, keepdims=True)
        basis = basis.at[:, index + 1].set(jnp.where(new, rest / length, 0), mode="drop")
        return basis, matrix.at[:, :, index].set(jnp.einsum("bkn,bn->bk", basis, image))

    first = start / jnp.linalg.norm(start, axis=1, keepdims=True)
    basis = jnp.zeros((len(start), size, start.shape[1])).at[:, 0].set(first)
    return lax.fori_loop(0, size, extend, (basis, jnp.zeros((len(start), size, size))))


def _improved(apply: Operator, vector: Array) -> _Ritz:
    """The rightmost Ritz pair, found by squaring a shifted matrix."""
    basis, matrix = _arnoldi(apply, vector)
    scale = jnp.abs(matrix).sum(axis=2).max(axis=1) + 1e-100
    shift = 2 * jnp.any(basis != 0, axis=2)[:, None] * np.eye(matrix.shape[1])

    def square(_: Array, power: Array) -> Array:
        power = power @ power
        return power / jnp.abs(power).max(axis=(1, 2), keepdims=True)

    power = lax.fori_loop(0, _SQUARINGS, square, matrix / scale[:, None, None] + shift)
    vector = jnp.abs(jnp.einsum("bk,bkn->bn", power[:, :, 0], basis))
    vector /= vector.sum(axis=1, keepdims=True)
    image = apply(vector)
    value = (image * vector).sum(axis=1) / (vector**2).sum(axis=1)
    return _Ritz(value, vector, jnp.abs(image - value[:, None] * vector).sum(axis=1) / scale)


def _solve_densely(linear: Callable[[Any], Any], right: Any) -> Any:
    flat, unravel = ravel_pytree(right)
    matrix = jax.jacfwd(lambda x: ravel_pytree(linear(unravel(x)))[0])(flat)
    return unravel(jnp.linalg.solve(matrix, flat))


def leading(apply: Operator, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Each block's rightmost eigenvalue, and its vector with a sum of 1; NaN if not found."""
    even = jnp.full(shape, 1 / shape[1])
    if shape[1] == 1:
        return apply(even)[:, 0], even

    def defect(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        value, vector = pair
        return vector.sum(axis=1) - 1, apply(vector) - value[:, None] * vector

    def solve(_: Any, guess: tuple[Array, Array]) -> tuple[Array, Array]:
        _, (value, vector, error) = lax.while_loop(
            lambda now: any_in_batch(now[1].residual > 1e-12) & (now[0] < _MOST_RESTARTS),
            lambda now: (now[0] + 1, _improved(apply, now[1].vector)),
            (0, _Ritz(*guess, jnp.ones(shape[0]))),
        )
        return nan_if_not(error < 1e-6, value), nan_if_not(error[:, None] < 1e-6, vector)

    return lax.custom_root(defect, (jnp.zeros(shape[0]), even), solve, _solve_densely)


def occupancy(transfer: Operator, exits: Array, entries: Array) -> Array:
    """The x with `exits` × x = `entries` + `transfer`(x), by following people move by move."""

    def by_sweeps(net: Operator, right: Array) -> Array:
        def unsettled(now: _Sweeps) -> Array:
            return jnp.abs(now.waiting).sum(axis=1) > 1e-14 * jnp.abs(exits * now.days).sum(axis=1)

        def sweep(now: _Sweeps) -> _Sweeps:
            done, days, waiting = now
            return _Sweeps(done + 1, days + waiting / exits, waiting - net(waiting / exits))

        end = lax.while_loop(
            lambda now: any_in_batch(unsettled(now)) & (now.done < _MOST_SWEEPS),
            sweep,
            _Sweeps(jnp.asarray(0), jnp.zeros_like(right), right),
        )
        return nan_if_not(~unsettled(end)[:, None], end.days)

    return lax.custom_linear_solve(lambda x: exits * x - transfer(x), entries, by_sweeps, by_sweeps)
