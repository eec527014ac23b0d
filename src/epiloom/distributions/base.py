"""What the three state-transition classes share."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from epiloom.distributions.checks import COUNT, as_floats, known, require_state
from epiloom.distributions.network import Network, RateFunctions, network_of
from epiloom.errors import InputError
from epiloom.numerics.keys import child, seed_key


class Positional:
    """The properties of a model whose state is [unit, state]."""

    _network: Network
    initial_state: Any

    @property
    def incidence_matrix(self) -> np.ndarray:
        return self._network.incidence_matrix

    @property
    def source_states(self) -> np.ndarray:
        """Each transition's source, or -1 for a birth."""
        return np.array([-1 if source is None else source for source, _ in self._network.ends])

    @property
    def num_units(self) -> int:
        return self.initial_state.shape[-2]

    @property
    def num_states(self) -> int:
        return self.initial_state.shape[-1]


def over_leading(function: Callable[..., Any], shape: tuple[int, ...], *trees: Any) -> Any:
    """`function`, mapped over leading dimensions of this shape."""
    if not shape:
        return function(*trees)
    flat = jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), trees)
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), jax.vmap(function)(*flat))


def for_each_draw(draw: Callable[[Array], Any], key: Array, shape: tuple[int, ...]) -> Any:
    """Independent draws. The first ones do not depend on how many there are."""
    indices = jnp.arange(math.prod(shape)).reshape(shape)
    return over_leading(lambda index: draw(child(key, index)), shape, indices)


def as_shape(shape: Any) -> tuple[int, ...]:
    sizes = np.ravel(shape).tolist()
    if not all(size >= 0 and size % 1 == 0 for size in sizes):
        raise InputError("sample_shape", f"should be whole numbers, but is {shape!r}.")
    return tuple(map(int, sizes))


def _is_key(given: Any) -> bool:
    dtype = getattr(given, "dtype", np.dtype(object))
    return jnp.issubdtype(dtype, jax.dtypes.prng_key) or (
        dtype == np.uint32 and given.shape == (2,)
    )


def _as_key(seed: Any) -> Array:
    if _is_key(seed) and jax.random.key_data(seed).ndim == 1:
        return seed
    if not known(seed) and not seed.ndim:
        return child(jax.random.key(seed), "sample")
    number = np.asarray(seed).tolist() if not _is_key(seed) else None
    if not isinstance(number, numbers.Integral):
        raise InputError("seed", f"should be a whole number or one JAX key, but is {seed!r:.60}.")
    return seed_key(int(number), "sample")


class StateTransitionDistribution(Positional, Distribution):
    """A law of histories, for NumPyro and for callers who know gemlib."""

    pytree_data_fields: tuple[str, ...] = ("_network", "initial_state")

    def __init__(
        self,
        transition_rate_fn: RateFunctions,
        incidence_matrix: Any,
        initial_state: Any,
        name: str,
    ) -> None:
        self.transition_rate_fn, self.name = transition_rate_fn, name
        self.initial_state = as_floats("initial_state", initial_state)
        self._network = network_of(transition_rate_fn, incidence_matrix, self.initial_state.shape)
        require_state(self._network, self.initial_state, COUNT)

    def sample(
        self, *arguments: Any, sample_shape: Any = (), seed: Any = None, key: Any = None
    ) -> Any:
        """Draw histories, as `sample(sample_shape, seed=...)` or NumPyro's `sample(key, shape)`."""
        given = {"sample_shape": sample_shape, "seed": seed if key is None else key}
        order = ("seed", "sample_shape") if arguments and _is_key(arguments[0]) else tuple(given)
        given.update(zip(order, arguments, strict=False))
        return self._sample(_as_key(given["seed"]), as_shape(given["sample_shape"]))

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def prob(self, value: Any) -> Array:
        return jnp.exp(self.log_prob(value))


def first_failure_or_sum(terms: Array) -> Array:
    """The sum of a history's log terms, unless one is -inf: later states then mean nothing."""
    first = terms[jnp.argmin(jnp.isfinite(terms))]
    return jnp.where(first == -jnp.inf, -jnp.inf, terms.sum())


def first_nan(values: Any) -> tuple[int, ...] | None:
    """The index of the first NaN, if the values are known and there is one."""
    if not known(values) or not (faulty := np.isnan(values)).any():
        return None
    return tuple(map(int, np.unravel_index(faulty.argmax(), faulty.shape)))
