"""Several compartments as one array."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.dynamics.transitions import Counts
from epiloom.model.axes import Labelled
from epiloom.model.scope import Scope


class Packing:
    """To and from an array (block, entry), with a block for each cell of the `separate` axes."""

    def __init__(self, scope: Scope, axes_of: dict[str, tuple[str, ...]], separate: Sequence[str]):
        self.axes_of, self._shape = axes_of, scope.shape
        self._orders = {
            name: (*separate, *(axis for axis in axes if axis not in separate))
            for name, axes in axes_of.items()
        }
        blocks = math.prod(scope.shape(tuple(separate)))
        self._widths = [math.prod(scope.shape(axes)) // blocks for axes in axes_of.values()]
        self.shape = blocks, sum(self._widths)

    def packed(self, counts: Counts) -> Array:
        parts = []
        for name, axes in self.axes_of.items():
            values = jnp.broadcast_to(counts.get(name, 0.0), self._shape(axes))
            ordered = Labelled(values, axes).along(self._orders[name])
            parts.append(ordered.reshape(self.shape[0], -1))
        return jnp.concatenate(parts, axis=1)

    def unpacked(self, array: Array) -> Counts:
        parts = jnp.split(array, np.cumsum(self._widths)[:-1], axis=1)
        return {
            name: Labelled(part.reshape(self._shape(order)), order).along(self.axes_of[name])
            for (name, order), part in zip(self._orders.items(), parts, strict=True)
        }
