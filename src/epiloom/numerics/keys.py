"""Uniforms and child keys from a counter hash of a JAX key.

The hash is SplitMix64's (Steele, Lea and Flood 2014), five times as fast as JAX's own
generator. Children are ordinary JAX keys, so a user's code may pass them to `jax.random`.
"""

import functools
import math
import numbers
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from epiloom.errors import InputError
from epiloom.numerics.stand_in import Key, StandIn

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(0xD1342543DE82EF95)  # Steele and Vigna's, for congruential generators
_BITS_OF_ONE = np.float64(1).view(np.uint64)


def _mix(word: Array) -> Array:
    word = (word ^ (word >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> 27)) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> 31)


def _scrambled(key: Array) -> Array:
    halves = jax.random.key_data(key).astype(jnp.uint64)
    return ((halves[0] << 32) | halves[1]) * _MULTIPLIER


def _sequence(index: ArrayLike) -> Array:
    return _GOLDEN_GAMMA * (jnp.asarray(index).astype(jnp.uint64) + 1)


def _number_of(name: str) -> int:
    return zlib.crc32(name.encode())


def child(key: Key, label: ArrayLike | str) -> Key:
    """An independent key for each integer or name.

    A name keeps its numbers when other parts of a model are added or removed.
    """
    if isinstance(key, StandIn):
        return key.child(label)
    return _child(key, _number_of(label) if isinstance(label, str) else label)


@jax.jit  # so that it is traced once
def _child(key: Array, number: ArrayLike) -> Array:
    # Only the label is hashed, so that particles which share a label share that work. The
    # multiplication makes the order of labels matter, and `uniform` hashes the whole.
    word = _scrambled(key) + _mix(_sequence(number))
    halves = (word >> np.array([32, 0], np.uint64)).astype(jnp.uint32)
    return jax.random.wrap_key_data(halves, impl="threefry2x32")


def uniform(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """Uniform draws on a grid of 2^52 points that is symmetric and excludes 0 and 1."""
    if isinstance(key, StandIn):
        return key.matching(jnp.full(shape, 1 / 2), 1 / 12)
    return _uniform(key, tuple(shape))


@functools.partial(jax.jit, static_argnums=1)
def _uniform(key: Array, shape: tuple[int, ...]) -> Array:
    bits = _mix(_scrambled(key) + _sequence(jnp.arange(math.prod(shape)).reshape(shape)))
    return lax.bitcast_convert_type((bits >> 12) | _BITS_OF_ONE, jnp.float64) - (1 - 2.0**-53)


@jax.jit
def _key_of(seed: int, purpose: int) -> Array:
    return child(jax.random.key(seed), purpose)


def seed_key(seed: int, purpose: str) -> Array:
    """The key of a seed. Each purpose has its own, so a filter never replays a simulation."""
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**63:
        raise InputError("seed", f"should be a whole number from 0 to 2^63 - 1, but is {seed!r}.")
    return _key_of(int(seed), _number_of(purpose))
