"""The steps on which a model's events are counted, and where its data fall on them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epiloom.data.grids import has_values
from epiloom.data.timeline import distinct, nearest
from epiloom.distributions.named_network import Positions
from epiloom.distributions.network import most_events, words_for
from epiloom.dynamics import wiring
from epiloom.dynamics.diffusion import fastest_exit
from epiloom.dynamics.schedule import substeps
from epiloom.errors import InputError
from epiloom.inference.target import Target
from epiloom.model.axes import Labelled
from epiloom.model.scope import Scope
from epiloom.model.structure import Stream, Structure

MOST_CELLS = 5_000_000  # steps × units × transitions
_MOST_ROUNDS = 16
_FEWEST_STEPS, _MOST_STEPS = 30, 2000  # in continuous time, unless the rows need more


@dataclass(frozen=True, eq=False)
class Grid:
    target: Target

    @property
    def structure(self) -> Structure:
        return self.target.model.resolved.structure

    @property
    def has_times(self) -> bool:
        return self.target.model.dynamics == "continuous"

    @cached_property
    def start(self) -> Scope:
        """The model at its start, with its stated values."""
        target = self.target
        given = target.model.resolved.at_start(target.timeline.origin).given
        return Scope(
            self.structure, target.prepared.system.completed(target.prepared.numbers), given
        )

    @cached_property
    def positions(self) -> Positions:
        return Positions.of(self.target.model.resolved.at_start(self.target.timeline.origin, False))

    @cached_property
    def stated_state(self) -> np.ndarray:
        return self.positions.state_of(self.start.given, np)

    @cached_property
    def initial_entries(self) -> tuple[int, ...]:
        """The entries of the parameters that the initial state rests on."""
        atlas, priors = self.target.atlas, self.target.model.priors
        if self.structure.beginning:
            return tuple(range(atlas.size + 1))  # the one more rounds it to whole people
        names = {name for part in self.structure.compartments for name in part.initial.reads}
        for _ in priors:  # each turn adds one more generation of parents
            names |= {x for name, prior in priors.items() if name in names for x in prior.parents}
        return tuple(index for index, owner in enumerate(atlas.owners) if owner in names)

    @property
    def has_quick_cycles(self) -> bool:
        """Whether someone might make the same move twice in a step."""
        ends = tuple(pair for pair in self.positions.ends if pair[0] is not None)
        return self.has_times and most_events(ends, self.stated_state) is None

    def _rounds(self) -> int:
        """A start moves each person round a cycle once a step, so a row may need several steps."""
        most = max(np.nanmax(x, initial=0) for x in self.target.seen.values())
        fewest = max(self.stated_state.sum(axis=1).min(), 1)
        return min(math.ceil(2 * most / fewest), _MOST_ROUNDS) if self.has_quick_cycles else 0

    @cached_property
    def edges(self) -> np.ndarray:
        """In continuous time, steps are short enough that times within them hardly matter."""
        schedule, start = self.target.prepared.schedule, self.start
        if self.has_times:
            transitions = wiring.transitions_of(self.structure)
            days = schedule.steps.duration
            rates = transitions.rates(start.given["t"], start.given, start)
            wanted = 2 * float(fastest_exit(transitions, rates)) * days.sum()
            parts = substeps(days, days.sum() / np.clip(wanted, _FEWEST_STEPS, _MOST_STEPS))
            parts = np.maximum(parts, self._rounds() * (parts > 0))
            schedule = replace(schedule, steps=schedule.steps._replace(substeps=parts))
        return distinct(np.append(schedule.by_substep().steps.start, schedule.timeline.times[-1]))

    @property
    def shape(self) -> tuple[int, int, int]:
        units = math.prod(self.structure.shape(self.positions.units))
        return len(self.positions.flows), len(self.edges) - 1, units

    @cached_property
    def closes(self) -> np.ndarray:
        """The edge of each row."""
        return nearest(self.edges, self.target.timeline.times)

    @cached_property
    def opens(self) -> dict[str, np.ndarray]:
        """By stream: the edge from which its tallies have counted at each row."""
        schedule = self.target.prepared.schedule
        starts = nearest(self.edges, schedule.steps.start)
        restarts = schedule.steps.restarts.items()
        return {name: np.maximum.accumulate(starts * x)[schedule.rows] for name, x in restarts}

    def _spans(self, stream: Stream) -> Iterator[tuple[int, int, int]]:
        """The row, and the two edges, of each count."""
        values = self.target.seen[stream.name]
        for row in np.flatnonzero(has_values(values)):
            yield int(row), self.opens[stream.name][row], self.closes[row]

    def cuts(self, streams: list[Stream]) -> np.ndarray:
        """The edges that none of their counts straddles."""
        cuts = np.ones(len(self.edges), bool)
        for stream in (x for x in streams if any(gauge.flows for gauge in x.gauges)):
            for _, first, last in self._spans(stream):
                cuts[first + 1 : last] = False
        return cuts

    def labels(self, stream: Stream) -> np.ndarray:
        """[transition, step, unit]: which of a stream's values counts each cell, from 1, or 0."""
        (gauge,), values, structure = stream.gauges, self.target.seen[stream.name], self.structure
        numbers = np.where(np.isnan(values), 0, 1 + np.arange(values.size).reshape(values.shape))
        by_step = np.zeros((self.shape[1], *values.shape[1:]), np.int32)
        for row, first, last in self._spans(stream):
            by_step[first:last] = numbers[row]
        counted = {part.name for name in gauge.flows for part in structure.parts_of[name]}
        labels = np.zeros(self.shape, np.int32)
        for index, slot in enumerate(self.positions.flows):
            if slot.whole in counted:
                axes = structure.cells_of[slot.whole]
                spread = Labelled(by_step, ("time", *stream.axes)).along(("time", *axes))
                whole = np.broadcast_to(spread, (len(by_step), *structure.shape(axes)))
                labels[index] = whole[:, *slot.part].reshape(self.shape[1:])
        return labels

    def place(self, stream: Stream, label: int) -> str:
        """One value of the data, for a message."""
        timeline, levels = self.target.timeline, {x: self.structure.levels[x] for x in stream.axes}
        row, cell = divmod(label - 1, math.prod(self.structure.shape(stream.axes)))
        words = stream.name, *words_for(levels, cell), timeline.clock.name(timeline.times[row])
        return ", ".join(words)

    def require_small(self) -> None:
        if (cells := math.prod(self.shape)) > MOST_CELLS:
            problem = (
                f"events would keep {cells:,} counts in a history, and the limit is {MOST_CELLS:,}."
            )
            raise InputError("fit.method", f"{problem} Use longer steps, or another method.")
        if not self.shape[1]:
            raise InputError(
                "start", "is the time of the last row, so no event is hidden. Start earlier."
            )
