"""`Transitions`: all that a kind of dynamics knows of a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jax import Array

from epiloom.numerics.matrices import Matrix

Counts = dict[str, Array]
"""An array for each compartment. A tally of events is a compartment that nobody leaves."""


class Route(NamedTuple):
    """Where those who move are added, and how the cells they left map onto that compartment's."""

    compartment: str
    cells: Callable[[Array], Array] = lambda moved: moved


@dataclass(frozen=True)
class Transition:
    """A flow out of `source`, or from outside, whose events are added along every route.

    In discrete time people move at most once a step, except along a `prompt` transition, which
    must be its source's only exit and come after all that feed it.

    Events have the source's shape, after `fan` first dimensions that choose among destinations.
    """

    name: str
    source: str | None
    routes: tuple[Route, ...]
    prompt: bool = False
    fan: int = 0

    def departures(self, moved: Array) -> Array:
        """What the source loses when `moved` people move."""
        return moved.sum(tuple(range(self.fan))) if self.fan else moved

    def arrivals(self, moved: Array) -> Iterator[tuple[str, Array]]:
        """What each compartment gains when `moved` people move."""
        for route in self.routes:
            yield route.compartment, route.cells(moved)

    def after(self, counts: Counts, moved: Array) -> Counts:
        """The counts once `moved` people have moved."""
        if self.source:
            counts = counts | {self.source: counts[self.source] - self.departures(moved)}
        return counts | {name: counts[name] + gain for name, gain in self.arrivals(moved)}


@dataclass(frozen=True)
class Linear:
    """Rates that meet other units only through pressures: a matrix times a local operand.

    The units lie along one dimension of an array, and first in an operand or a pressure. Given the
    indices of some units, each function takes and gives only their parts; given None, the whole.
    """

    units: int
    dimensions: dict[str, int]  # by compartment and flow, for those that have the units
    matrices: tuple[Matrix, ...]
    operands: Callable[[Counts, Array | None], list[Array]]
    rates: Callable[[Array, Counts, Sequence[Array], Array | None], Counts]  # given the pressures
    local: bool  # whether `rates` can be worked out for some units alone


@dataclass(frozen=True)
class Transitions:
    """Flows, and `rates(time, counts, parameters)`, which gives each one's rate by name.

    A rate is per person in the source and broadcasts against it. Without a source it is per day.
    Then, or with a `fan`, it has the full shape of the events.
    """

    flows: tuple[Transition, ...]
    rates: Callable[[Array, Counts, Any], dict[str, Array]]
    # (parameters, the fewest units that make it worth while) -> the same rates, if they are linear
    linear: Callable[[Any, int], Linear | None] = lambda parameters, fewest: None

    def hazards(self, rates: Counts, counts: Counts) -> Counts:
        """The events per day along each flow."""
        return {
            flow.name: rates[flow.name] * counts[flow.source] if flow.source else rates[flow.name]
            for flow in self.flows
        }

    def hazards_at(self, time: Array, counts: Counts, parameters: Any) -> Counts:
        return self.hazards(self.rates(time, counts, parameters), counts)

    def after(self, counts: Counts, moved: Counts) -> Counts:
        """The counts once these events have happened."""
        for flow in self.flows:
            counts = flow.after(counts, moved[flow.name])
        return counts


def add_to(totals: Counts, name: str, amount: Array) -> None:
    """Add to an entry that may not exist yet. Sums are built at trace time, with no zeros."""
    totals[name] = totals[name] + amount if name in totals else amount
