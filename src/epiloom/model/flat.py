"""A model's cells and events one by one, leaving out those that cannot exist."""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

import jax
import numpy as np

from epiloom.model.axes import PRIME
from epiloom.model.cells import arrivals
from epiloom.model.scope import Scope
from epiloom.model.structure import Movement


class Events(NamedTuple):
    """Those of one movement. A species is given by its number, and the outside is -1."""

    cells: np.ndarray  # (event, axis), with 0 for each axis of the units
    sources: np.ndarray
    targets: np.ndarray


class Flat:
    """A species is a compartment's cell along every axis but those of the `units`.

    Attributes:
        cells: Each compartment's species, as (species, axis).
        numbers: The number of the species in each cell, or -1.
    """

    def __init__(self, scope: Scope, units: Collection[str] = ()) -> None:
        self.scope, self.units = scope, units
        self.cells: dict[str, np.ndarray] = {}
        self.numbers: dict[str, np.ndarray] = {}
        for part in scope.structure.compartments:
            exists = self._exists(part.axes, [mask.place for mask in part.masks])
            first = sum(map(len, self.cells.values()))
            self.cells[part.name] = np.argwhere(exists)
            numbers = np.where(exists, first + np.cumsum(exists).reshape(exists.shape) - 1, -1)
            self.numbers[part.name] = np.broadcast_to(numbers, scope.shape(part.axes))

    def _exists(self, axes: tuple[str, ...], masks: Collection[str]) -> np.ndarray:
        shape = [
            1 if axis in self.units else size
            for axis, size in zip(axes, self.scope.shape(axes), strict=True)
        ]
        flags = math.prod(np.asarray(self.scope[mask].along(axes)) for mask in masks)
        units = tuple(index for index, axis in enumerate(axes) if axis in self.units)
        return np.asarray((flags * np.ones(shape)).any(units, keepdims=True))

    def events(self, flow: Movement) -> Events:
        shape = self.scope.shape(flow.axes)
        sources = targets = np.full(shape, -1)
        if flow.source:
            sources = np.broadcast_to(self.numbers[flow.source], shape)
        if flow.target:  # the transpose of where people arrive says where each came from
            arriving = functools.partial(arrivals, self.scope.structure, flow)
            with jax.ensure_compile_time_eval():
                back = jax.linear_transpose(arriving, np.zeros(shape))
                targets = np.asarray(back(self.numbers[flow.target] + 1.0)[0]).astype(int) - 1
        cells = np.argwhere(self._exists(flow.axes, flow.masks))
        sources, targets = (np.broadcast_to(x[*cells.T], len(cells)) for x in (sources, targets))
        real = (sources != targets) & ((sources >= 0) | (flow.source is None))
        return Events(cells[real], sources[real], targets[real])

    def label(self, name: str, axes: tuple[str, ...], cell: np.ndarray) -> str:
        """A name such as `I[child, stage 2]`."""
        structure = self.scope.structure
        words = [
            ("to " if axis.endswith(PRIME) else "" if axis in structure.named_axes else "stage ")
            + structure.levels[axis.removesuffix(PRIME)][index]
            for axis, index in zip(axes, cell, strict=True)
            if axis not in self.units
        ]
        return f"{name}[{', '.join(words)}]" if words else name

    @property
    def species(self) -> list[str]:
        axes_of = self.scope.structure.cells_of
        return [self.label(name, axes_of[name], x) for name, own in self.cells.items() for x in own]
