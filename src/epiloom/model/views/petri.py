"""The flat Petri net: a species for each cell, and a transition for each kind of event."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from epiloom.errors import InputError
from epiloom.model.flat import Events, Flat
from epiloom.model.structure import Movement
from epiloom.numerics.loops import require_room

if TYPE_CHECKING:
    from epiloom.model.model import Model

MOST_TRANSITIONS = 5_000_000


@dataclass(frozen=True, eq=False)
class PetriNet:
    """A model, cell by cell.

    Attributes:
        species: The name of each, such as `I[child]`.
        transitions: A row for each, with its `flow` and the species `from`, `to` and `by`. An
            infection has one for each species that can cause it, which is both input and output.
    """

    species: list[str]
    transitions: pd.DataFrame

    def __repr__(self) -> str:
        return (
            f"Petri net of {len(self.species):,} species and {len(self.transitions):,} transitions"
        )

    def _arcs(self, *columns: str) -> pd.DataFrame:
        size = len(self.species), len(self.transitions)
        require_room("the Petri net", size[0] * size[1], "Use its table of transitions.")
        counts = np.zeros(size, np.int8)
        for column in columns:
            rows = self.transitions[column].cat.codes.to_numpy()
            counts[rows[rows >= 0], np.flatnonzero(rows >= 0)] += 1
        return pd.DataFrame(
            counts, pd.Index(self.species, name="species"), self.transitions["name"]
        )

    @property
    def inputs(self) -> pd.DataFrame:
        return self._arcs("from", "by")

    @property
    def outputs(self) -> pd.DataFrame:
        return self._arcs("to", "by")

    @property
    def incidence_matrix(self) -> pd.DataFrame:
        """The change in each species (row) when each transition (column) fires."""
        return self._arcs("to") - self._arcs("from")


def _infectors(flat: Flat, flow: Movement, events: Events) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of an event's row and a species that can cause it."""
    structure = flat.scope.structure
    apart = [x.name for x in structure.axes if x.name in structure.mode_axes and not x.mixed_by]
    pairs = []
    for name in flow.by:
        axes, cells = structure.cells_of[name], flat.cells[name]
        if len(events.cells) * len(cells) > 100 * MOST_TRANSITIONS:
            raise _too_many()
        meet = np.ones((len(events.cells), len(cells)), bool)
        for axis in set(apart) & {*axes} & {*flow.axes}:
            meet &= events.cells[:, flow.axes.index(axis), None] == cells[:, axes.index(axis)]
        if meet.sum() > MOST_TRANSITIONS:
            raise _too_many()
        rows, columns = meet.nonzero()
        pairs.append((rows, np.ravel(flat.numbers[name][*cells.T])[columns]))
    return np.concatenate([x for x, _ in pairs]), np.concatenate([x for _, x in pairs])


def _too_many() -> InputError:
    problem = f"would have more than {MOST_TRANSITIONS:,} transitions. Use the table of flows."
    return InputError("the Petri net", problem)


def petri_net(model: "Model") -> PetriNet:
    flat = Flat(model.resolved.at_start(model.origin, checked=False))
    species, tables = flat.species, []
    suffixes = np.array([f" by {name}" for name in species] + [""], object)
    for flow in flat.scope.structure.flows:
        events = flat.events(flow)
        rows = np.arange(len(events.cells))
        rows, causes = _infectors(flat, flow, events) if flow.by else (rows, np.full(len(rows), -1))
        names = np.array([flat.label(flow.name, flow.axes, x) for x in events.cells], object)
        ends = {"from": events.sources[rows], "to": events.targets[rows], "by": causes}
        columns = {key: pd.Categorical.from_codes(x, species) for key, x in ends.items()}
        labels = {"name": names[rows] + suffixes[causes], "flow": flow.flow or flow.name}
        tables.append(pd.DataFrame(labels | columns))
    none = pd.DataFrame(columns=["name", "flow", "from", "to", "by"], dtype="category")
    return PetriNet(species, pd.concat(tables or [none], ignore_index=True))
