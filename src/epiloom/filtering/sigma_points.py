"""The unscented transform: a function's mean and covariance, from points on each axis of its input.

The input is the state and then every normal variable that the function asks its key for.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from epiloom.filtering.engine import Normal
from epiloom.numerics.batch import width
from epiloom.numerics.loops import require_room
from epiloom.numerics.stand_in import StandIn
from epiloom.state_space import Tree

Function = Callable[[StandIn, Tree], Tree]
Projection = Callable[[Tree], Tree] | None


class Transformed(NamedTuple):
    """Of a flattened result. Its covariance is `deviations.T @ deviations`."""

    mean: Array
    deviations: Array  # first, its slope along each column of the input's root
    centre: Array  # its value at the input's mean
    unravel: Callable[[Array], Tree]


def _variables(function: Function, state: Tree) -> tuple[dict[Any, slice], Tree]:
    """Where each draw lies among the normal variables, and zeros shaped like the result."""
    places: dict[Any, slice] = {}

    def note(labels: tuple[Any, ...], shape: tuple[int, ...]) -> Array:
        first = max((place.stop for place in places.values()), default=0)
        places.setdefault((labels, shape), slice(first, first + math.prod(shape)))
        return jnp.zeros(shape)

    shapes = jax.eval_shape(lambda state: function(StandIn(note), state), state)
    return places, jax.tree.map(lambda x: np.zeros(x.shape), shapes)


def continued(
    function: Callable[..., Array],
    project: Callable[[Array], Array] | None,
    points: Array,
    *more: Array,
) -> Array:
    """A function at each row of `points`, though it is only ever given valid ones.

    Beyond the edge it is continued by reflection, which is exact if it is linear. Clipping alone
    would raise the mean of a small count at every step, so that no epidemic could die out.
    """
    if not project:
        return jax.vmap(function)(points, *more)
    edge = jax.vmap(project)(points)
    mirrored = jax.vmap(project)(edge + (edge - points))
    twice = [jnp.concatenate([x, x]) for x in more]
    at_edge, inside = jnp.split(jax.vmap(function)(jnp.concatenate([edge, mirrored]), *twice), 2)
    return at_edge + (at_edge - inside)


def flat(
    function: Callable[[Tree], Tree], unravel: Callable[[Array], Tree]
) -> Callable[[Array], Array]:
    """A function of states as one of vectors."""
    return lambda vector: ravel_pytree(function(unravel(vector)))[0]


def transformed(function: Function, law: Normal, project: Projection, weights: str) -> Transformed:
    """The moments of a random function of a state.

    "central" weights are Nørgaard, Poulsen and Ravn's divided differences (2000). They are exact
    for a sum of quadratics, and give a semi-definite covariance in any dimension.
    """
    mean, unravel = ravel_pytree(law.mean)
    places, result = _variables(function, law.mean)
    states = len(mean)
    size = states + max((place.stop for place in places.values()), default=0)
    numbers = 8 * size * (size + width(result))
    require_room("the unscented filter", numbers, "Use the ensemble filter.")
    reach = math.sqrt(3 if weights == "central" else max(size, 1))

    def at(state: Array, variables: Array) -> Array:
        key = StandIn(lambda labels, shape: variables[places[labels, shape]].reshape(shape))
        return ravel_pytree(function(key, unravel(state)))[0]

    def star(rows: Array, before: int) -> Array:
        rows = reach * jnp.pad(rows, ((before, size - before - len(rows)), (0, 0)))
        return jnp.concatenate([jnp.zeros((1, rows.shape[1])), rows, -rows])

    points, variables = mean + star(law.root.T, 0), star(jnp.eye(size - states), states)
    values = continued(at, flat(project, unravel) if project else None, points, variables)
    centre, up, down = values[0], values[1 : size + 1], values[size + 1 :]
    slopes, bends = (up - down) / (2 * reach), ((up - centre) + (down - centre)) / 2
    if weights == "central":
        shift, rest = bends.sum(axis=0) / 3, bends * (math.sqrt(2) / 3)
    else:
        shift = bends.sum(axis=0) / (size + 0.5)
        rest = jnp.concatenate([bends - shift, shift[None] / math.sqrt(2)]) / reach
    return Transformed(
        centre + shift, jnp.concatenate([slopes, rest]), centre, ravel_pytree(result)[1]
    )
