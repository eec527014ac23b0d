"""Statistics on the natural scale, from a normal law of the state.

Each value is followed along the direction in which it changes fastest. That is exact for any
increasing function of a sum of the state's numbers, such as a count or a latent behind its link.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads `special` when it is first used
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from epiloom.filtering import gaussian
from epiloom.filtering.engine import Normal, Turn
from epiloom.filtering.sigma_points import continued, flat
from epiloom.filtering.unscented import Unscented
from epiloom.numerics.loops import compile_loop
from epiloom.state_space import Tree

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_VALUES_AT_ONCE = 64


@functools.partial(compile_loop, static_argnums=0)
def _of_state(engine: Unscented, law: Normal, turn: Turn, scores: Array) -> Tree:
    space, parameters, (mean, unravel) = engine.space, turn.parameters, ravel_pytree(law.mean)

    def shown(state: Tree) -> Tree:
        expected = gaussian.measured(space, turn, None, state)[0] if space.moments else None
        return jax.tree.map(
            lambda x: jnp.asarray(x, float), (space.describe(state, parameters), expected)
        )

    whole = engine.through(lambda key, state: shown(state), law, parameters)
    slopes = whole.deviations[: len(mean)].T
    lengths = jnp.linalg.norm(slopes, axis=1, keepdims=True)
    directions = slopes / jnp.where(lengths > 0, lengths, 1) @ law.root.T
    project = flat(lambda state: gaussian.valid(space, state, parameters), unravel)

    def along(index: Array) -> Array:
        def value(point: Array) -> Array:
            return flat(shown, unravel)(point)[index]

        nodes, ends = (mean + z[:, None] * directions[index] for z in (jnp.asarray(_NODES), scores))
        apart = continued(value, project, nodes) - whole.centre[index]
        sd = jnp.sqrt(_WEIGHTS @ jnp.square(apart - _WEIGHTS @ apart))
        return jnp.append(sd, jax.vmap(lambda point: value(project(point)))(ends))

    others = lax.map(along, jnp.arange(len(slopes)), batch_size=min(_VALUES_AT_ONCE, len(slopes)))
    order = jnp.argsort(jnp.argsort(scores))  # a value that is not monotone keeps its order so
    rows = [whole.mean[None], others.T[:1], jnp.sort(others.T[1:], axis=0)[order]]
    return jax.vmap(whole.unravel)(jnp.concatenate(rows))


def of_state(engine: Unscented, law: Normal, turn: Turn, levels: Sequence[float]) -> Tree:
    """The statistics of what the state describes, and of the observation's mean."""
    scores = scipy.special.ndtri(np.clip(np.array(levels, float), 1e-16, 1 - 1e-16))
    return jax.tree.map(np.array, _of_state(engine, law, turn, scores))


@functools.partial(compile_loop, static_argnums=0)
def _of_observation(engine: Unscented, law: Normal, turn: Turn) -> tuple[Tree, Tree]:
    found, unravel = engine.expected(law, turn)[0], ravel_pytree(turn.seen)[1]
    return unravel(found.mean), unravel(jnp.diagonal(found.covariance) + found.noise)


def of_observation(engine: Unscented, law: Normal, turn: Turn) -> tuple[Tree, Tree]:
    """The observation's mean and variance."""
    return jax.device_get(_of_observation(engine, law, turn))
