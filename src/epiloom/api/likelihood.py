"""`log_likelihood`: a filter as a plain JAX function of the parameters, or a NumPyro factor."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.api.inputs import require_model
from epiloom.api.tasks import chosen_filter, task_of
from epiloom.data.sources import Source
from epiloom.dynamics.derived import completed, without_stale
from epiloom.errors import InputError, require_known
from epiloom.filtering.passes import swept
from epiloom.model.delays import all_fit
from epiloom.model.model import Model
from epiloom.model.scope import Scope, unguarded
from epiloom.numerics.derivatives import by_forward_mode, nan_if_not
from epiloom.settings import Filter, ParticleFilter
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


def _without_derivative(function: Callable[[Tree], Array]) -> Callable[[Tree], Array]:
    def refuse(*arguments: Any) -> Any:
        problem = "resamples, so its log-likelihood has no derivative."
        raise InputError("a particle filter", f'{problem} Use "ukf" or "enkf".')

    guarded = jax.custom_jvp(function)
    guarded.defjvp(refuse)
    return guarded


def log_likelihood(
    model: Model | StateSpace,
    data: Source | Tree,
    method: Filter | str | None = None,
    *,
    seed: int = 0,
    parameters: Tree = None,
    steps: Tree = None,
) -> Callable[..., Array]:
    """What `filter` gives as `log_likelihood`, as a compiled function of the parameters.

    For a `Model` it takes any of them by name, and for a `StateSpace` the whole of them. The seed
    is held fixed, unless a JAX key follows. A value out of range gives NaN. That of a Gaussian
    filter or of a deterministic model can be differentiated.
    """
    task = task_of(model, data, method, parameters, steps)
    exact = task.observed and task.observed.model.is_deterministic and not task.method.is_gaussian
    engine, problem = (replace(task, method=ParticleFilter(particles=1)) if exact else task).posed(
        seed
    )
    problem = problem._replace(
        **jax.device_put({"steps": task.steps, "observations": task.observations})
    )

    def total(key: Array, values: Tree) -> Array:
        sound = True
        if task.observed:
            values = _numbers(task.observed.model, task.parameters, values)
            structure = task.observed.model.resolved.structure
            sound = all_fit(Scope(structure, values, {}, jnp, unguarded))
        return nan_if_not(sound, swept(engine, problem._replace(key=key, parameters=values))[0])

    def function(values: Tree, key: Array | None = None) -> Array:
        own = functools.partial(total, problem.key if key is None else key)
        smooth = by_forward_mode if exact or task.method.is_gaussian else _without_derivative
        return smooth(own)(jax.tree.map(lambda x: jnp.asarray(x, float), values))

    return jax.jit(function)


def likelihood_factor(
    model: Model, data: Source, method: Filter | str | None = None, *, seed: int = 0
) -> Callable[[str, Mapping[str, Any]], None]:
    """`log_likelihood` for a NumPyro model: a function of a site's name and the parameters.

    A random model needs a Gaussian filter, which is the unscented one unless it names another.
    """
    import numpyro

    require_model(model)
    if method is None and not (model.is_deterministic or model.filter.is_gaussian):
        method = "ukf"
    if not (model.is_deterministic or chosen_filter(model, method).is_gaussian):
        problem = "a particle filter's noise would mislead NumPyro's samplers."
        raise InputError("method", f'{problem} Use "ukf" or "enkf", or fit by pmmh.')
    function = log_likelihood(model, data, method, seed=seed)
    return lambda name, values: numpyro.factor(name, function(values))
