"""The ledgers of the chain multinomial and of the event process."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.distributions.continuous import ContinuousTimeStateTransitionModel
from epiloom.distributions.discrete import DiscreteTimeStateTransitionModel
from epiloom.distributions.events import NO_UNIT, EventList
from epiloom.dynamics import discrete
from epiloom.dynamics.event_density import hazards_and_exposures
from epiloom.dynamics.hazards import Event
from epiloom.dynamics.transitions import Counts
from epiloom.errors import InputError
from epiloom.mcmc.ledger import Change, History, Ledger, in_lanes, summed, sums_of
from epiloom.numerics.batch import in_one_loop
from epiloom.numerics.elementary import log
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.resampling import running_total

STEPS = 128  # into which the time of a continuous distribution is cut


class StepLedger(Ledger):
    def open(self, value: Any) -> History:
        return self.history_of(jnp.moveaxis(value, 2, 0))

    def value(self, history: History) -> Any:
        return jnp.moveaxis(history.events, 0, 2)

    def placed(self, key: Array, events: Array, order: np.ndarray, room: int) -> Any:
        return jnp.moveaxis(events, 0, 2)

    def own(self, events: Array, counts: Any) -> Array:
        triples = zip(counts, sums_of(self.exits, events), map(np.any, self.exits), strict=True)
        # Stored first, since XLA does not vectorise a loop that reads very many arrays.
        pairs = [in_one_loop((people, leaving)) for people, leaving, left in triples if left]
        return sum((discrete.log_ways(*pair) for pair in pairs), jnp.zeros(events.shape[1:]))

    def of_rates(self, history: History, by_unit: bool) -> Array:
        (transitions, parameters), network = self.bound, self.network
        h = (self.edges[-1] - self.edges[0]) / self.shape[1]

        def terms(time: Array, counts: Counts, moved: Counts) -> Array:
            rates = transitions.rates(time, counts, parameters)
            parts = discrete.log_chances(transitions, rates, counts, moved, h)
            return summed(parts).ravel()

        before = self.named(history.counts[:, :-1], network.states)
        found = jax.vmap(terms)(self.edges[:-1], before, self.named(history.events, network.flows))
        return found if by_unit else found.sum(axis=1, keepdims=True)


class _Rows(NamedTuple):
    """Events in any order. A vacant row has the time +inf."""

    time: Array
    flow: Array
    unit: Array
    step: Array


class TimeLedger(Ledger):
    """Given the counts, a proposal draws the times uniformly within their steps."""

    has_times = True

    def open(self, value: Any) -> History:
        time, flow, unit = value
        step = jnp.searchsorted(self.edges[1:], jnp.where(time < self.edges[0], jnp.inf, time))
        rows = _Rows(time, *(x.astype(jnp.int32) for x in (flow, unit, step)))
        events = jnp.zeros(self.shape).at[rows.flow, rows.step, rows.unit].add(1, mode="drop")
        return self.history_of(events, rows)

    def value(self, history: History) -> Any:
        time, flow, unit = lax.sort(history.rows[:3], num_keys=1)
        used = time < jnp.inf
        return EventList(time, jnp.where(used, flow, self.shape[0]), jnp.where(used, unit, NO_UNIT))

    def _filled(
        self, key: Array, rows: _Rows, units: Array | None, counts: Array, order: Any = None
    ) -> _Rows:
        """With so many new events in the vacant rows. Their times rest on the key and the cell."""
        vacant, reached = rows.time == jnp.inf, running_total(counts.ravel().astype(jnp.int32))
        rank = running_total(vacant.astype(jnp.int32)) - 1
        cell = jnp.searchsorted(reached, rank, side="right").clip(max=counts.size - 1)
        flow, step, lane = (x.astype(jnp.int32) for x in jnp.unravel_index(cell, counts.shape))
        share = jax.vmap(lambda *x: uniform(child(child(key, x[0]), x[1])))(
            cell, reached[cell] - rank
        )
        if order is not None:
            share = (jnp.take(order, flow) + share) / len(order)
        time = self.edges[step + 1] - (1 - share) * jnp.diff(self.edges)[step]
        new = _Rows(time, flow, lane if units is None else units[step, lane], step)
        return _Rows._make(
            map(functools.partial(jnp.where, vacant & (rank < reached[-1])), new, rows)
        )

    def placed(self, key: Array, events: Array, order: np.ndarray, room: int) -> Any:
        empty = _Rows(jnp.full(room, jnp.inf), *[jnp.zeros(room, jnp.int32)] * 3)
        return self.value(History(events, events, self._filled(key, empty, None, events, order)))

    def after(self, key: Array, history: History, change: Change) -> History:
        later, rows, units = super().after(key, history, change), history.rows, change.units
        if units is None:
            gone = change.touched[rows.flow, rows.step, rows.unit]
        else:
            gone = change.touched[rows.flow, rows.step] & (units[rows.step] == rows.unit[:, None])
            gone = gone.any(axis=1)
        rows = rows._replace(time=jnp.where(gone, jnp.inf, rows.time))
        fresh = jnp.where(change.touched, in_lanes(later.events, units), 0)
        return later._replace(rows=self._filled(key, rows, units, jnp.maximum(fresh, 0)))

    def is_crowded(self, history: History, more: Array) -> Any:
        return more > (history.rows.time == jnp.inf).sum()

    def log_prob(self, history: History) -> Array:
        listed = (history.rows.time < jnp.inf).sum()  # including any that lie outside its time
        return jnp.where(listed == history.events.sum(), super().log_prob(history), -jnp.inf)

    def own(self, events: Array, counts: Any) -> Array:
        terms = summed(events) * log(jnp.diff(self.edges))[:, None]
        pairs = zip(counts, sums_of(self.incidence, events), strict=True)
        return jnp.where(summed([before + gain < 0 for before, gain in pairs]), -jnp.inf, terms)

    def of_rates(self, history: History, by_unit: bool) -> Array:
        (flows, steps, _), rows = self.shape, history.rows
        used = rows.time < jnp.inf
        rows = rows._replace(
            flow=jnp.where(used, rows.flow, flows), unit=jnp.where(used, rows.unit, 0)
        )
        # A row with no event ends each step, so that no exposure lies in two.
        ends = self.edges[1:], np.full(steps, flows), np.zeros(steps), np.arange(steps)
        both = [jnp.append(x, jnp.asarray(y, x.dtype)) for x, y in zip(rows, ends, strict=True)]
        time, flow, unit, step = lax.sort(both, num_keys=1)
        transitions, parameters = self.bound
        given = self.edges[0], jnp.minimum(time, self.edges[-1]), Event(flow, unit), by_unit
        own, exposures = hazards_and_exposures(transitions, self.first_counts, parameters, *given)
        step = jnp.where(time < jnp.inf, step, steps)
        terms = jax.ops.segment_sum(-exposures.reshape(len(time), -1), step, steps, True)
        own = log(jnp.where(flow < flows, own, 1))
        return terms.at[step, unit if by_unit else 0].add(own, mode="drop")


def ledger_of(name: str, law: Any) -> Ledger:
    """That of a state-transition distribution."""
    if isinstance(law, DiscreteTimeStateTransitionModel):
        edges = law.initial_step + law.time_delta * jnp.arange(law.num_steps + 1)
        return StepLedger(law._network, jnp.asarray(law.initial_state), edges)
    if not isinstance(law, ContinuousTimeStateTransitionModel):
        problem = f"should have a discrete or continuous state-transition model, not {law!r:.60}."
        raise InputError(name, problem)
    if law.end_time is None:
        raise InputError(
            name, "needs an end_time: the time until which events could have happened."
        )
    edges = jnp.linspace(law.initial_time, law.end_time, STEPS + 1)
    return TimeLedger(law._network, jnp.asarray(law.initial_state), edges)
