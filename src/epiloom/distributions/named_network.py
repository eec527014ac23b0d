"""A named model by position: its strata are the units, and its flows the transitions."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.distributions.network import STATIC, Ends, Network, transitions_between
from epiloom.dynamics import wiring
from epiloom.dynamics.system import nan_if_out_of_range
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.errors import InputError
from epiloom.model.flat import Flat
from epiloom.model.scope import Scope, unguarded
from epiloom.model.structure import Structure

MOST_TRANSITIONS = 2000


class Slot(NamedTuple):
    """A state or a transition: the part of a compartment or a movement at one index."""

    name: str
    whole: str
    cell: tuple[int | None, ...]  # None along each axis of the units

    @property
    def part(self) -> tuple[Any, ...]:
        return tuple(slice(None) if level is None else level for level in self.cell)


class Positions(NamedTuple):
    """The units are the cells of the axes that every compartment has and nobody moves along.

    Each cell of any other axis is a state of its own.
    """

    units: tuple[str, ...]
    states: tuple[Slot, ...]
    flows: tuple[Slot, ...]
    ends: Ends

    @classmethod
    def of(cls, start: Scope) -> "Positions":
        structure, units = start.structure, start.structure.unit_axes
        flat = Flat(start, units)

        def slots(name: str, cells: np.ndarray) -> list[Slot]:
            axes = structure.cells_of[name]
            return [
                Slot(
                    flat.label(name, axes, cell),
                    name,
                    tuple(None if a in units else int(i) for a, i in zip(axes, cell, strict=True)),
                )
                for cell in cells
            ]

        events = {flow.name: flat.events(flow) for flow in structure.flows}
        if (count := sum(len(own.cells) for own in events.values())) > MOST_TRANSITIONS:
            problem = f"has {count:,} transitions in each unit. The limit is {MOST_TRANSITIONS:,}."
            raise InputError("model", problem)
        pairs = [pair for x in events.values() for pair in zip(x.sources, x.targets, strict=True)]
        return cls(
            units,
            tuple(slot for name, cells in flat.cells.items() for slot in slots(name, cells)),
            tuple(slot for name, own in events.items() for slot in slots(name, own.cells)),
            tuple((None if a < 0 else int(a), None if b < 0 else int(b)) for a, b in pairs),
        )

    def state_of(self, counts: Counts, xp: Any) -> Any:
        """The model's own counts as [unit, state]."""
        parts = [counts[slot.whole][slot.part] for slot in self.states]
        return xp.stack(parts, axis=-1).reshape(-1, len(parts))

    def levels(self, structure: Structure) -> dict[str, tuple[str, ...]]:
        return {axis: structure.levels[axis] for axis in self.units}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NamedNetwork(Network):
    numbers: dict[str, Any]
    structure: Structure = field(metadata=STATIC)
    positions: Positions = field(metadata=STATIC)
    behaviour: Hashable = field(metadata=STATIC)

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(slot.name for slot in self.positions.states)

    @property
    def flows(self) -> tuple[str, ...]:
        return tuple(slot.name for slot in self.positions.flows)

    @property
    def ends(self) -> Ends:
        return self.positions.ends

    @property
    def cells(self) -> tuple[int, ...]:
        return self.structure.shape(self.positions.units)

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        return self.positions.levels(self.structure)

    @property
    def read_states(self) -> list[int]:
        structure = self.structure
        rates = [x for flow in structure.flows for x in (flow.rate, flow.scaling) if x]
        read = structure.behind(name for rate in rates for name in rate.reads)
        everyone = "N" in read and not structure.keeps_N
        return [i for i, slot in enumerate(self.positions.states) if everyone or slot.whole in read]

    def gathered(self, arrays: Counts, slots: tuple[Slot, ...]) -> Counts:
        """The model's own arrays, from those of some states or transitions. The others are 0."""
        structure = self.structure
        wholes = {name: jnp.zeros(structure.shape(x)) for name, x in structure.cells_of.items()}
        for slot in slots:
            wholes[slot.whole] = wholes[slot.whole].at[slot.part].set(arrays[slot.name])
        return wholes

    def bind(self, counts: Counts, guarded: bool = True) -> tuple[Transitions, Any]:
        structure, numbers = self.structure, jax.tree.map(jnp.asarray, self.numbers)
        scope = Scope(structure, numbers, {}, jnp, nan_if_out_of_range if guarded else unguarded)
        own = wiring.transitions_of(structure)
        if self.positions.units == tuple(structure.levels):
            return own, wiring.settled(scope, counts)

        def rates(time: Array, counts: Counts, known: Scope) -> Counts:
            given = own.rates(time, self.gathered(counts, self.positions.states), known)
            wholes = {
                name: jnp.broadcast_to(rate, structure.shape(structure.cells_of[name]))
                for name, rate in given.items()
            }
            return {slot.name: wholes[slot.whole][slot.part] for slot in self.positions.flows}

        known = wiring.settled(scope, self.gathered(counts, self.positions.states))
        return Transitions(transitions_between(self), rates), known
