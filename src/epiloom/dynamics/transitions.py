"""`Transitions`: all that a kind of dynamics knows of a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from jax import Array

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
    """

    name: str
    source: str | None
    routes: tuple[Route, ...]
    prompt: bool = False

    def arrivals(self, moved: Array) -> Iterator[tuple[str, Array]]:
        """What each compartment gains when `moved` people move."""
        for route in self.routes:
            yield route.compartment, route.cells(moved)


@dataclass(frozen=True)
class Transitions:
    """Flows, and `rates(time, counts, parameters)`, which gives each one's rate by name.

    A rate is per person in the source and broadcasts against it. Without a source it is per day,
    and has the full shape of the events.
    """

    flows: tuple[Transition, ...]
    rates: Callable[[Array, Counts, Any], dict[str, Array]]


def add_to(totals: Counts, name: str, amount: Array) -> None:
    """Add to an entry that may not exist yet. Sums are built at trace time, with no zeros."""
    totals[name] = totals[name] + amount if name in totals else amount
