"""Tells whether a model's Python functions still compute what they did."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epiloom.dynamics.system import Numbers
from epiloom.model.resolve import Resolved
from epiloom.model.scope import Scope, unguarded
from epiloom.model.structure import Structure
from epiloom.numerics.traced import traced


def _has_code(structure: Structure) -> bool:
    return structure.has_functions or any(stream.noise.is_custom for stream in structure.streams)


def _everything(structure: Structure, numbers: Numbers, given: Numbers) -> list[Any]:
    """Each quantity, and the density of each noise that the user wrote."""
    scope = Scope(structure, numbers, given, jnp, unguarded)
    values = {quantity: own.unguarded(quantity) for quantity, own in scope.for_each_quantity()}
    noises = [stream for stream in structure.streams if stream.noise.is_custom]
    laws = [[values[one] for one in (x.mean, x.mean, *x.arguments)] for x in noises]
    return [
        *values.values(),
        *(x.noise.log_density(*law) for x, law in zip(noises, laws, strict=True)),
    ]


def behaviour(resolved: Resolved) -> Hashable:
    """What a model's Python functions compute now. A global that one reads may have changed."""
    if not _has_code(resolved.structure):
        return None
    start = resolved.at_start(0.0)
    function = traced(
        functools.partial(_everything, resolved.structure), start.numbers, start.given
    )
    return function.program, hash(tuple(np.asarray(x).tobytes() for x in function.constants))


def fingerprint(resolved: Resolved, times: np.ndarray) -> list[float]:
    """Numbers that tell other Python functions from a model's own, in any process or version."""
    if not _has_code(resolved.structure):
        return []
    start = resolved.at_start(0.0)

    def totals(time: Any) -> Any:
        given = {name: x + 1 for name, x in start.given.items()} | {"t": time}
        return [jnp.sum(x) for x in _everything(resolved.structure, start.numbers, given)]

    times = np.append(times, times[-1] + np.arange(1, 366))  # which a forecast may reach
    return [float(np.nansum(x)) for x in jax.device_get(jax.jit(jax.vmap(totals))(times))]
