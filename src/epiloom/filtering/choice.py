"""From a filter's settings to its engine."""

import jax
import numpy as np

from epiloom.errors import InputError
from epiloom.filtering.block import Blockwise
from epiloom.filtering.engine import Engine
from epiloom.filtering.ensemble import Ensemble, Neighbourhoods
from epiloom.filtering.members import flat_labels
from epiloom.filtering.particle import Bootstrap
from epiloom.filtering.unscented import Unscented
from epiloom.numerics.loops import require_room
from epiloom.settings import BlockFilter, EnsembleFilter, Filter, ParticleFilter, UnscentedFilter
from epiloom.state_space import SHARED, StateSpace, Tree


def _blocks(
    space: StateSpace, parameters: Tree, seen: Tree
) -> tuple[np.ndarray, np.ndarray, int, Tree]:
    if not space.blocks:
        raise InputError("blocks", "is missing from the state space, and this filter needs it.")
    blocks = space.blocks(parameters)
    state = jax.eval_shape(space.initial, jax.random.key(0), parameters)
    states, observations = flat_labels(blocks, state, seen)
    return states, observations, int(max(states.max(), observations.max(), 0)) + 1, blocks.distances


def _ensemble(
    space: StateSpace, method: EnsembleFilter, parameters: Tree, seen: Tree
) -> tuple[Engine, Tree]:
    areas, shares = None, True
    if method.localise or method.radius or (method.localise is None and space.blocks):
        states, observations, count, distances = _blocks(space, parameters, seen)
        if method.radius and distances is None:
            raise InputError("filter.radius", "needs the distances between the blocks.")
        require_room("filter.localise", count * len(observations), "Use fewer levels.")
        closeness = np.eye(count)
        if method.radius:
            closeness = np.maximum(1 - np.square(np.asarray(distances) / method.radius), closeness)
        areas = Neighbourhoods.of(states, observations, closeness)
        shares = SHARED in states or SHARED in observations
    return Ensemble(space, method.members, method.inflation, method.lag, shares), areas


def engine_for(
    space: StateSpace, method: Filter, parameters: Tree, seen: Tree
) -> tuple[Engine, Tree]:
    """The engine and its tuning. `seen` is any one observation."""
    match method:
        case ParticleFilter():
            return Bootstrap(space, method.particles), method.resample_below
        case UnscentedFilter():
            return Unscented(space, method.weights), None
        case EnsembleFilter():
            return _ensemble(space, method, parameters, seen)
    assert isinstance(method, BlockFilter)
    states, observations, count, _ = _blocks(space, parameters, seen)
    if SHARED in states or SHARED in observations:
        problem = "has something that all share, which the block filter cannot treat."
        raise InputError("blocks", f"{problem} Use the ensemble filter.")
    return Blockwise(space, method.particles, count, method.lag), (states, observations)
