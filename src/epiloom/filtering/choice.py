"""From a filter's settings to its engine."""

import jax
import numpy as np

from epiloom.errors import InputError
from epiloom.filtering.block import Blockwise
from epiloom.filtering.engine import Engine
from epiloom.filtering.ensemble import Ensemble
from epiloom.filtering.localisation import Areas
from epiloom.filtering.members import flat_labels
from epiloom.filtering.particle import Bootstrap
from epiloom.filtering.unscented import Unscented
from epiloom.numerics.batch import width
from epiloom.numerics.loops import require_room
from epiloom.settings import BlockFilter, EnsembleFilter, Filter, ParticleFilter, UnscentedFilter
from epiloom.state_space import SHARED, StateSpace, Tree

_MEMBERS_FOR_EACH_VALUE = 20  # that revises the past; chance then narrows it by under 3% in sd
_SHORTEST_LAG = 3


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
    areas, values = None, float(width(seen))
    require_room("the ensemble filter", 4 * width(seen) ** 2, "Use the block filter.")
    if method.localise or method.radius or (method.localise is None and space.blocks):
        states, observations, _, distances = _blocks(space, parameters, seen)
        if method.radius and distances is None:
            raise InputError("filter.radius", "needs the distances between the blocks.")
        areas = Areas.of(np.concatenate([observations, states]), distances, method.radius)
        values = 1 + values * np.square(areas.closeness).mean()  # and one for what is common
    bearable = max(int(method.members / (_MEMBERS_FOR_EACH_VALUE * max(values, 1))), _SHORTEST_LAG)
    lag = bearable if method.lag is None else method.lag
    return Ensemble(space, method.members, method.inflation, lag, method.scale == "log"), areas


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
