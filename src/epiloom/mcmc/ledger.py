"""A history of events on a grid of steps, scored step by step.

Kernels see a history only as counts of events in each step, and so serve both kinds of time. Its
log density is split so that a proposal pays for little more than it changes:

    Σ `shared` terms, which read the rates and so may feel other units
  + Σ `own` terms, which read one unit's counts alone
  - Σ log(events!), which cancels against most proposals.

In continuous time that is the density of the counts and of each event's place within its step.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.distributions.network import Network
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.numerics.densities import log_factorial_ratio
from epiloom.numerics.resampling import running_total


class History(NamedTuple):
    events: Array  # [transition, step, unit]
    counts: Array  # [state, edge, unit]
    rows: Any = None  # each event with its time, in continuous time


class Change(NamedTuple):
    """New events for some units of each step, which are its lanes.

    Wherever a lane passes to another unit, the changes so far must have left the counts as they
    were. In continuous time, the events of each `touched` cell take new times.
    """

    units: Array | None  # [step, lane]; None for all of them
    events: Array  # to be added, [transition, step, lane]
    counts: Array  # to be added after each step, [state, step, lane]
    touched: Array

    def only(self, kept: Array) -> "Change":
        """Its part in some whole windows, given by step and lane."""
        events, counts = (jnp.where(kept, x, 0) for x in (self.events, self.counts))
        return Change(self.units, events, counts, self.touched & kept)


def in_lanes(array: Array, units: Array | None) -> Array:
    """The entries of [..., step, unit] that belong to these lanes."""
    if units is None:
        return array
    return array.at[..., np.arange(len(units))[:, None], units].get(mode="promise_in_bounds")


def _added(array: Array, first: int, units: Array | None, more: Array) -> Array:
    if units is None:
        return array + jnp.pad(more, [(0, 0), (first, 0), (0, 0)])
    steps = first + np.arange(len(units))[:, None]
    return array.at[:, steps, units].add(more, mode="promise_in_bounds")


def summed(arrays: Any) -> Array:
    """Along a short first dimension. On a CPU, XLA fuses additions but not a reduction."""
    return functools.reduce(jnp.add, arrays)


def sums_of(matrix: np.ndarray, arrays: Any) -> list[Array]:
    """A sparse matrix of small whole numbers times the first dimension, as plain sums."""
    rows = [[row[index] * arrays[index] for index in np.flatnonzero(row)] for row in matrix]
    return [functools.reduce(jnp.add, terms, jnp.zeros(arrays[0].shape)) for terms in rows]


def combined(matrix: np.ndarray, arrays: Any) -> Array:
    """The same as one array, which keeps XLA from vectorising whatever it is fused into."""
    return jnp.stack(sums_of(matrix, arrays))


@dataclass(frozen=True, eq=False)
class Ledger(ABC):
    """One distribution's way of scoring histories.

    Attributes:
        initial: Counts, [unit, state].
        edges: The times at which steps begin, and then the end.
        ties: For each count of events, 0 if it is free, or a label of those whose sum is known.
        reports: The terms of noisy data, like `shared`, each at the last step that it reads.
        cuts: The edges that no such term straddles, with the first and the last.
        floor: Added to every rate, so that a search can pass through impossible histories.
    """

    network: Network
    initial: Array
    edges: Array
    ties: Array | None = None
    reports: Callable[[Array, Array, bool], Array] | None = None
    cuts: Array | None = None
    floor: Array | None = None

    has_times = False

    @abstractmethod
    def open(self, value: Any) -> History:
        """From a value of the distribution."""

    @abstractmethod
    def value(self, history: History) -> Any: ...

    @abstractmethod
    def placed(self, key: Array, events: Array, order: np.ndarray, room: int) -> Any:
        """A value with these counts, in which a step's transitions come in the given order."""

    @abstractmethod
    def own(self, events: Array, counts: Any) -> Array:
        """[step, lane], from some lanes' events and their counts before each step."""

    @abstractmethod
    def of_rates(self, history: History, by_unit: bool) -> Array:
        """[step, unit], or [step, 1]."""

    def is_crowded(self, history: History, more: Array) -> Any:
        """Whether it lacks room for so many more events."""
        return False

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.network.flows), len(self.edges) - 1, len(self.initial)

    @property
    def incidence(self) -> np.ndarray:
        return self.network.incidence_matrix

    @property
    def exits(self) -> np.ndarray:
        """[state, transition]: 1 at each source."""
        return np.maximum(-self.incidence, 0)

    @property
    def ends(self) -> np.ndarray:
        """The transitions' sources and their targets, where one past the last state is outside."""
        outside = len(self.network.states)
        return np.array(
            [[outside if x is None else x for x in ends] for ends in self.network.ends]
        ).T

    def ties_in(self, units: Array | None) -> Array:
        shape = (*self.shape[:2], self.shape[2] if units is None else units.shape[1])
        return jnp.zeros(shape, jnp.int32) if self.ties is None else in_lanes(self.ties, units)

    def named(self, arrays: Any, names: Sequence[str]) -> Counts:
        """[name, ..., unit] as the network's arrays."""
        shape = (*arrays[0].shape[:-1], *self.network.cells)
        return {name: array.reshape(shape) for name, array in zip(names, arrays, strict=True)}

    @cached_property
    def first_counts(self) -> Counts:
        return self.named(self.initial.T, self.network.states)

    @cached_property
    def bound(self) -> tuple[Transitions, Any]:
        """The transitions and their parameters."""
        transitions, parameters = self.network.bind(self.first_counts)
        if (floor := self.floor) is None:
            return transitions, parameters

        def raised(rates: Callable[..., Counts]) -> Callable[..., Counts]:
            return lambda *given: {name: x + floor for name, x in rates(*given).items()}

        def linear(*given: Any) -> Any:
            found = transitions.linear(*given)
            return found and replace(found, rates=raised(found.rates))

        return Transitions(transitions.flows, raised(transitions.rates), linear), parameters

    def gains(self, events: Array) -> Array:
        """What each state has gained by the end of each step."""
        so_far = running_total(jnp.moveaxis(events, 1, 0))
        return combined(self.incidence, jnp.moveaxis(so_far, 0, 1))

    def history_of(self, events: Array, rows: Any = None) -> History:
        gains = jnp.pad(self.gains(events), [(0, 0), (1, 0), (0, 0)])
        return History(events, self.initial.T[:, None] + gains, rows)

    def after(self, key: Array, history: History, change: Change) -> History:
        """With the same key, a part of a change gives the same times as the whole does."""
        return history._replace(
            events=_added(history.events, 0, change.units, change.events),
            counts=_added(history.counts, 1, change.units, change.counts),
        )

    def own_change(self, history: History, change: Change) -> Array:
        """By how much a change raises the `own` terms, [step, lane]."""
        events = in_lanes(history.events, change.units)
        counts = in_lanes(history.counts[:, :-1], change.units)
        pairs = zip(counts + change.counts, sums_of(self.incidence, change.events), strict=True)
        later = self.own(events + change.events, [after - gain for after, gain in pairs])
        return later - self.own(events, counts)

    def shared(self, history: History, by_unit: bool = False) -> Array:
        """[step, unit], or [step, 1]."""
        terms = self.of_rates(history, by_unit)
        return terms + self.reports(*history[:2], by_unit) if self.reports else terms

    def of_counts(self, history: History) -> Array:
        """All but the shared terms."""
        own = self.own(history.events, history.counts[:, :-1])
        return own.sum() - log_factorial_ratio(history.events).sum()

    def log_prob(self, history: History) -> Array:
        """That of its value. An impossible one has -inf, whatever rates would follow from it."""
        total = self.shared(history).sum() + (0 if self.has_times else self.of_counts(history))
        possible = ~((history.counts < 0).any() | (history.events < 0).any())
        return jnp.where(possible, total, -jnp.inf)

    @property
    def quiet(self) -> list[int]:
        """The transitions whose events no rate or report feels, so that units cannot interact."""
        felt = self.incidence[list(self.network.read_states)].any(axis=0) | bool(self.reports)
        return np.flatnonzero(~felt).tolist()
