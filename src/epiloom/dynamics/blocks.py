"""Labels each number of the state and the observations with its level of one axis."""

import numpy as np

from epiloom.dynamics.system import Numbers, state_axes
from epiloom.model.axes import Labelled
from epiloom.model.scope import Scope
from epiloom.model.structure import CLOCK, Structure
from epiloom.state_space import SHARED, Blocks


def _distances(scope: Scope, name: str, size: int) -> np.ndarray:
    values, _, pairs = scope[name]
    if not pairs:
        return values
    whole = np.full((size, size), np.inf)
    whole[pairs.rows, pairs.columns] = values
    return whole


def blocks_along(
    structure: Structure, axis: str, distances: str | None, numbers: Numbers
) -> Blocks:
    """Whatever lacks the axis is shared."""
    size = len(structure.levels[axis])

    def labels(axes: tuple[str, ...]) -> np.ndarray:
        return Labelled(np.arange(size), (axis,)).along(axes) if axis in axes else np.array(SHARED)

    states = {name: labels(axes) for name, axes in state_axes(structure).items()}
    if CLOCK in states:  # it is the same in every particle, so any block may hold it
        states[CLOCK] = np.array(0)
    observations = {stream.name: labels(stream.axes) for stream in structure.streams}
    apart = _distances(Scope(structure, numbers, {}), distances, size) if distances else None
    return Blocks(states, observations, apart)
