"""A particle filter whose particles each carry coordinates of the parameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.dynamics.prepare import Prepared
from epiloom.filtering.particle import Bootstrap, Refresh, first_particles
from epiloom.filtering.problem import Problem
from epiloom.inference.charts import Atlas, Named
from epiloom.inference.target import Target
from epiloom.model.model import Model
from epiloom.settings import ParticleFilter
from epiloom.state_space import Carrier, with_own_parameters


class Shared(NamedTuple):
    """What all the particles have in common."""

    numbers: Named
    atlas: Atlas
    tuning: Any = None  # the engine's own
    reach: float = jnp.inf  # a coordinate beyond it is read as that


def _parameters(shared: Shared, coordinates: Named) -> Named:
    within = {name: x.clip(-shared.reach, shared.reach) for name, x in coordinates.items()}
    return shared.numbers | shared.atlas.natural(within)


def _prior_coordinates(key: Array, shared: Shared) -> Named:
    return shared.atlas.drawn(key)


def from_prior(
    model: Model, prepared: Prepared, key: Array, count: int
) -> tuple[Prepared, Carrier, Named]:
    """For simulating: the model, first states with parameters from the prior, and their values."""
    shared = Shared(prepared.numbers, atlas := Atlas.of(model.priors, prepared.numbers))
    space = with_own_parameters(prepared.space, _parameters, _prior_coordinates)
    first = jax.device_get(first_particles(space, key, shared, count))
    values = atlas.values(atlas.joined(first.own, count))
    return replace(prepared, space=space, numbers=shared), first, values


def swarm(
    target: Target,
    method: ParticleFilter,
    move: Refresh | None,
    tuning: Any,
    first: Callable[[Array, Shared], Named] = _prior_coordinates,
) -> tuple[Bootstrap, Problem]:
    prepared = target.prepared
    shared = Shared(prepared.numbers, target.atlas, tuning)
    arrays = prepared.schedule.steps, target.observations(prepared), method.resample_below
    space = with_own_parameters(prepared.space, _parameters, first)
    return Bootstrap(space, method.particles, move), Problem(target.key, shared, *arrays).padded()


def columns(particles: Carrier, shared: Shared, count: int) -> Array:
    """The coordinates, with a column for each particle."""
    parts = [particles.own[name].reshape(count, -1).T for name, _ in shared.atlas.shapes]
    return jnp.concatenate(parts)


def with_columns(particles: Carrier, shared: Shared, matrix: Array) -> Carrier:
    return particles._replace(own=shared.atlas.split(matrix.T))
