"""Liu and West's filter (2001): every particle carries parameters of its own.

Resampling leaves copies, so the parameters then shrink towards their mean and are jittered, by
amounts that keep the cloud's mean and covariance. That move is not the model's, so the result is
approximate, and the more so the more often it is made.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.filtering.particle import Bootstrap, Cloud
from epiloom.filtering.run import Problem, Run
from epiloom.filtering.summaries import weighted_statistics
from epiloom.inference.charts import Chart, Pooled, all_natural, charts_of
from epiloom.inference.posterior import Posterior
from epiloom.model.priors import Prior
from epiloom.numerics import draws
from epiloom.numerics.batch import member
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.loops import Progress
from epiloom.numerics.resampling import systematic
from epiloom.settings import LiuWest, ParticleFilter
from epiloom.state_space import Carrier, StateSpace, Tree, with_own_parameters


class _Shared(NamedTuple):
    fixed: dict[str, Tree]
    charts: dict[str, Chart | Pooled]
    shrinkage: float
    jitter_floor: float
    at_every_observation: bool


def _from_prior(key: Array, shared: _Shared) -> dict[str, Array]:
    shapes = {name: jnp.shape(shared.fixed[name]) for name in shared.charts}
    return {name: draws.normal(child(key, name), shape) for name, shape in shapes.items()}


def _values(shared: _Shared, coordinates: dict[str, Array]) -> dict[str, Array]:
    return all_natural(shared.charts, coordinates, shared.fixed)


def _parameters(shared: _Shared, coordinates: dict[str, Array]) -> dict[str, Tree]:
    return shared.fixed | _values(shared, coordinates)


def _jittered(key: Array, particles: Carrier, weights: Array, shared: _Shared) -> Carrier:
    rows = [x.reshape(len(weights), -1).T for x in particles.own.values()]
    cloud, ends = jnp.concatenate(rows), np.cumsum(list(map(len, rows)))
    mean = (cloud @ weights)[:, None]
    jitter = (1 - shared.shrinkage**2) * ((cloud - mean) * weights) @ (cloud - mean).T
    jitter += jnp.diag(jnp.maximum(shared.jitter_floor - jnp.diag(jitter), 0))
    variances, directions = jnp.linalg.eigh(jitter)
    root = directions * jnp.sqrt(jnp.maximum(variances, 0))
    moved = mean + shared.shrinkage * (cloud - mean) + root @ draws.normal(key, cloud.shape)
    parts = zip(particles.own.items(), jnp.split(moved, ends[:-1]), strict=True)
    return particles._replace(own={name: x.T.reshape(old.shape) for (name, old), x in parts})


def _move(key: Array, cloud: Cloud, resampled: Array, shared: _Shared) -> Carrier:
    return lax.cond(
        resampled | (cloud.observed & shared.at_every_observation),
        lambda: _jittered(key, cloud.particles, jnp.exp(cloud.log_weights), shared),
        lambda: cloud.particles,
    )


def run_liu_west(
    space: StateSpace,
    priors: Mapping[str, Prior],
    method: LiuWest,
    settings: ParticleFilter,
    key: Array,
    parameters: dict[str, Tree],
    steps: Tree,
    observations: Tree,
    progress: Progress | None = None,
) -> Run:
    """Filter with each of `priors` in place of the entry of `parameters` that it names."""
    shared = _Shared(
        fixed=parameters,
        charts=charts_of(priors),
        shrinkage=(3 * method.discount - 1) / (2 * method.discount),
        jitter_floor=method.jitter_floor,
        at_every_observation=method.move_after == "observation",
    )
    carrying = with_own_parameters(space, _parameters, _from_prior)
    engine = Bootstrap(carrying, settings.particles, _move if priors else None)
    return Run(engine, Problem(key, shared, steps, observations, settings.resample_below), progress)


def held_by_floor(run: Run) -> list[str]:
    """The parameters whose last jitter, and so whose spread, was set by the floor."""
    shared, weights = run.problem.parameters, np.exp(run.last.log_weights)
    share = 1 - float(shared.shrinkage) ** 2
    return [
        name
        for name, coordinates in run.last.particles.own.items()
        if share * weighted_statistics(coordinates, weights, ())[1].min() ** 2
        < float(shared.jitter_floor)
    ]


@jax.jit
def _resampled(key: Array, cloud: Cloud, shared: _Shared) -> Carrier:
    parents = systematic(uniform(child(key, 0)), cloud.reached)
    chosen = member(cloud.particles, parents[jnp.argsort(uniform(child(key, 1), parents.shape))])
    return jax.vmap(lambda one: one._replace(own=_values(shared, one.own)))(chosen)


def posterior_of(run: Run) -> Posterior:
    """The last cloud of a run as equally weighted draws."""
    key, shared = child(run.problem.key, "posterior"), run.problem.parameters
    chosen = jax.device_get(_resampled(key, run.last, shared))
    return Posterior(chosen.own, chosen.state)
