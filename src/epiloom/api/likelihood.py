"""`log_likelihood`: a filter as a plain JAX function of the parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.api.tasks import task_of
from epiloom.data.tables import Source
from epiloom.dynamics.derived import completed, without_stale
from epiloom.errors import InputError, require_known
from epiloom.filtering import run
from epiloom.model.delays import all_fit
from epiloom.model.model import Model
from epiloom.model.scope import Scope, unguarded
from epiloom.numerics.derivatives import by_forward_mode, nan_if_not
from epiloom.settings import Filter
from epiloom.state_space import StateSpace, Tree


def _numbers(model: Model, stated: dict[str, Any], values: Any) -> dict[str, Any]:
    """The model's numbers, with these values and all that follows from them."""
    if not isinstance(values, Mapping):
        raise InputError("parameters", 'should be values by name, such as {"beta": 0.3}.')
    plain = [name for name in (*model.parameters, *model.arrays) if name in stated]
    require_known("parameters", "name of a number or a prior", values, plain)
    numbers = without_stale(model.resolved, stated, values)
    for name, value in values.items():
        shape = np.shape(stated[name])
        if value.shape not in ((), shape):
            raise InputError(
                f"parameters.{name}", f"has the shape {value.shape}, but needs {shape}."
            )
        numbers[name] = jnp.broadcast_to(value, shape)
    return completed(model.resolved, model.resolved.structure, numbers)


def _no_derivative(*arguments: Any) -> Any:
    problem = "resamples, so its log-likelihood has no derivative."
    raise InputError("a particle filter", f'{problem} Use "ukf" or "enkf".')


def log_likelihood(
    model: Model | StateSpace,
    data: Source | Tree,
    method: Filter | str | None = None,
    *,
    seed: int = 0,
    parameters: Tree = None,
    steps: Tree = None,
) -> Callable[[Tree], Array]:
    """What `filter` gives as `log_likelihood`, as a compiled function with the seed held fixed.

    For a `Model` it takes any of the parameters by name, and for a `StateSpace` the whole of them.
    That of a Gaussian filter can be differentiated. A value out of range gives NaN.
    """
    task = task_of(model, data, method, parameters, steps)
    engine, problem = task.posed(seed)
    problem = problem._replace(
        **jax.device_put({"steps": task.steps, "observations": task.observations})
    )

    def total(values: Tree) -> Array:
        sound = True
        if task.observed:
            values = _numbers(task.observed.model, task.parameters, values)
            structure = task.observed.model.resolved.structure
            sound = all_fit(Scope(structure, values, {}, jnp, unguarded))
        return nan_if_not(sound, run.log_likelihood(engine, problem._replace(parameters=values)))

    if task.method.is_gaussian:
        function = by_forward_mode(total)
    else:
        function = jax.custom_jvp(total)
        function.defjvp(_no_derivative)
    return jax.jit(lambda values: function(jax.tree.map(lambda x: jnp.asarray(x, float), values)))
