"""The event process, as a distribution over lists of events."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from numpyro.distributions import Distribution, constraints

from epiloom.distributions import event_tables
from epiloom.distributions.base import (
    StateTransitionDistribution,
    first_failure_or_sum,
    first_nan,
    for_each_draw,
    over_leading,
)
from epiloom.distributions.checks import (
    COUNT,
    as_floats,
    as_scalar,
    as_size,
    known,
    rate_fault,
    require,
)
from epiloom.distributions.events import NO_UNIT, EventList
from epiloom.distributions.network import Network, RateFunctions, most_events
from epiloom.dynamics import continuous
from epiloom.dynamics.event_density import hazards_and_exposures
from epiloom.dynamics.hazards import Event
from epiloom.dynamics.transitions import Counts
from epiloom.errors import InputError
from epiloom.model.expressions import FINITE, Range
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.loops import require_room
from epiloom.numerics.resampling import running_total

_FIRST_BUDGET = 4096  # events, where none is stated


class _Process(NamedTuple):
    network: Network
    state: Any
    start: Any
    end: Any  # or None

    @property
    def counts(self) -> Counts:
        return self.network.split(self.state, self.network.states)

    @property
    def sound(self) -> Array:
        ends = True if self.end is None else (self.end >= self.start) & FINITE.holds(self.end)
        return COUNT.holds(self.state).all() & FINITE.holds(self.start) & ends

    def faults(self, events: EventList, xp: Any) -> dict[str, Any]:
        """The rows at which each kind of fault stands."""
        time, flow, unit = events
        used, earlier = time != np.inf, xp.concatenate([time[..., :1], time[..., :-1]], axis=-1)
        known_flow = COUNT.holds(flow) & (flow < len(self.network.flows))
        return {
            "is not at or after the initial time.": ~(time >= self.start),
            "is earlier than the row before. Sort the events by time.": time < earlier,
            "is after end_time.": used & (time > (np.inf if self.end is None else self.end)),
            "names no transition of the model.": used & ~known_flow,
            "names no unit of the model.": used & ~(COUNT.holds(unit) & (unit < len(self.state))),
        }

    def accepts(self, events: EventList) -> Array:
        return self.sound & ~jnp.stack(list(self.faults(events, jnp).values())).any()


@functools.partial(jax.jit, static_argnums=(2, 3))
def _sample(
    process: _Process, key: Array, rows: int, shape: tuple[int, ...]
) -> tuple[EventList, Any]:
    """Lists of events, and the time and the state at which each stopped."""
    process = lax.stop_gradient(process)
    network, counts = process.network, process.counts
    transitions, parameters = network.bind(counts)

    def draw(key: Array) -> tuple[EventList, Any]:
        walk = continuous.run(
            transitions, key, counts, parameters, process.start, process.end, rows
        )
        assert walk.log is not None
        time, flow, cell = (column[:rows] for column in walk.log)
        cut_after = (walk.events > rows) & (jnp.arange(rows) == rows - 1)
        unit = jnp.where(time == jnp.inf, NO_UNIT, cell)
        events = EventList(nan_if_not(walk.sound & process.sound, time), flow, unit, cut_after)
        return events, (walk.time, network.joined(walk.book.counts, network.states))

    return for_each_draw(draw, key, shape)


def _log_terms(process: _Process, events: EventList) -> Array:
    """A term for each row, and one for what follows the last event."""
    used, flows = events.time != jnp.inf, len(process.network.flows)
    last = jnp.max(events.time, where=used, initial=process.start)
    times = jnp.append(
        jnp.where(used, events.time, last), last if process.end is None else process.end
    )
    used = jnp.append(used, False)
    flow, unit = (jnp.append(x, 0).astype(jnp.int32) for x in (events.transition, events.unit))
    transitions, parameters = process.network.bind(process.counts)
    own, exposures = hazards_and_exposures(
        transitions,
        process.counts,
        parameters,
        process.start,
        times,
        Event(jnp.where(used, flow, flows), jnp.where(used, unit, 0)),
    )
    terms = jnp.log(jnp.where(used, own, 1)) - exposures
    if process.end is None:
        return terms
    # A truncated list says that another event came before the end, and not that none did.
    another = jnp.log(-jnp.expm1(-jnp.where(events.truncated, exposures[-1], 1)))
    return terms.at[-1].set(jnp.where(events.truncated, another, terms[-1]))


@jax.jit
def _log_prob(process: _Process, events: EventList) -> Array:
    def of_one(events: EventList) -> Array:
        total = first_failure_or_sum(_log_terms(process, events))
        return nan_if_not(process.accepts(events) & ~jnp.isnan(total), total)

    return over_leading(of_one, events.shape[:-1], events)


def _states_by(process: _Process, events: EventList, first: Array, count: int) -> Array:
    """`count` states, of which number `first[row]` is the first to include that row's event."""
    place = jnp.where(events.time == jnp.inf, count, first), events.unit.astype(int)
    changes = jnp.take(
        process.network.incidence_matrix.T, events.transition.astype(int), 0, mode="clip"
    )
    by_state = jnp.zeros((count, *process.state.shape)).at[place].add(changes, mode="drop")
    return nan_if_not(process.accepts(events), process.state + running_total(by_state))


@jax.jit
def _states(process: _Process, events: EventList) -> Array:
    *shape, rows = events.shape
    after_each = functools.partial(
        _states_by, process, first=jnp.arange(1, rows + 1), count=rows + 1
    )
    return over_leading(after_each, tuple(shape), events)


@jax.jit
def _states_at(process: _Process, events: EventList, times: Array) -> Array:
    order = jnp.argsort(times)

    def of_one(events: EventList) -> Array:
        states = _states_by(
            process, events, jnp.searchsorted(times[order], events.time), len(times)
        )
        last = jnp.where(events.truncated, events.time.max(initial=process.start), jnp.inf)
        covered = (times >= process.start) & (times <= last)
        covered &= True if process.end is None else times <= process.end
        return nan_if_not(covered[:, None, None], states[jnp.argsort(order)])

    return over_leading(of_one, events.shape[:-1], events)


class ContinuousTimeStateTransitionModel(StateTransitionDistribution):
    """An `EventList`, each of whose events moves one person. Rates may vary between events.

    Args:
        transition_rate_fn: A function of `(t, state)` for each transition, which gives a scalar or
            one rate for each unit. A rate is per person in the source; a birth's is per unit.
        incidence_matrix: [state, transition], with -1 at the source and 1 at the destination.
        initial_state: Counts, [unit, state].
        num_steps: The most events in a draw; see `EventList.truncated`. None is no limit.
        initial_time: When the process starts.
        validate_args: Has no effect, nor has `allow_nan_stats`: input is always checked.
        end_time: When it stops. The density then includes the chance of no further event by then.
    """

    pytree_data_fields = ("initial_time", "end_time")
    pytree_aux_fields = ("num_steps",)
    support = constraints.real_vector
    dtype = EventList(*map(np.dtype, (float, np.int32, np.int32)))

    def __init__(
        self,
        transition_rate_fn: RateFunctions,
        incidence_matrix: Any,
        initial_state: Any,
        num_steps: int | None,
        initial_time: Any = 0.0,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "ContinuousTimeStateTransitionModel",
        *,
        end_time: Any = None,
    ) -> None:
        super().__init__(transition_rate_fn, incidence_matrix, initial_state, name)
        self.num_steps = None if num_steps is None else as_size("num_steps", num_steps)
        self.initial_time = start = as_scalar("initial_time", initial_time, FINITE)
        later = Range(
            "finite, and not before initial_time", lambda x: FINITE.holds(x) & (x >= start)
        )
        self.end_time = (
            None
            if end_time is None
            else as_scalar("end_time", end_time, later if known(start) else FINITE)
        )
        # NumPyro broadcasts a value against this, so 1 admits a list of any length.
        Distribution.__init__(self, event_shape=(self.num_steps or 1,), validate_args=False)

    @property
    def _process(self) -> _Process:
        return _Process(self._network, self.initial_state, self.initial_time, self.end_time)

    def _checked(self, events: Any) -> EventList:
        try:
            time, flow, unit = (as_floats("events", column) for column in events)
        except (TypeError, ValueError):
            raise InputError("events", "should be an EventList(time, transition, unit).") from None
        if not time.ndim or not time.shape == flow.shape == unit.shape:
            raise InputError("events", "time, transition and unit should be arrays of one shape.")
        events = EventList(time, flow, unit, getattr(events, "cut_after", None))
        if known(events, self.initial_time, self.end_time):
            for problem, rows in self._process.faults(events, np).items():
                for at in map(tuple, np.argwhere(rows)[:1]):
                    event = f"transition {flow[at]:.10g}, unit {unit[at]:.10g}, t = {time[at]:.10g}"
                    raise InputError(f"events, row {at[-1]} ({event})", problem)
        return events

    def _sample(self, key: Array, shape: tuple[int, ...]) -> EventList:
        rows = self.num_steps or self._most_events() or _FIRST_BUDGET
        if self.num_steps is None and known(key, self._process):
            rows = min(rows, _FIRST_BUDGET * 64)
        while True:
            advice = "Draw fewer, or give an end time or a lower num_steps."
            require_room("num_steps", 3 * rows * math.prod(shape), advice)
            events, (times, states) = _sample(self._process, key, rows, shape)
            if at := first_nan(events.time):
                soon = times[at[:-1]] + np.array([0, 1e-9, 1e-6])
                raise rate_fault(
                    self._network, states[at[:-1]], soon, "the rates change too fast to follow."
                )
            if self.num_steps or rows == self._most_events():
                return events
            if not known(events):
                raise InputError(
                    "num_steps",
                    "is needed to draw under jit: the events have no known bound.",
                )
            if not events.truncated.any():
                return events
            rows *= 4

    def _most_events(self) -> int | None:
        state = self.initial_state
        return most_events(self._network.ends, state) if known(state) else None

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log density of each list of events; -inf if it is impossible."""
        events = self._checked(value)
        result = _log_prob(self._process, events)
        if (at := first_nan(result)) is not None:
            one = jax.tree.map(lambda column: column[at], events)
            row = int(np.isnan(jax.jit(_log_terms)(self._process, one)).argmax())
            times = np.append(self.initial_time, one.time[one.time < np.inf])
            since = times[min(row, len(times) - 1)]
            end = since if self.end_time is None else self.end_time
            until = times[row + 1] if row + 1 < len(times) else end
            before = jax.tree.map(lambda column: column[:row], one)
            state = _states_by(self._process, before, jnp.zeros(row, int), 1)[0]
            raise rate_fault(
                self._network,
                state,
                np.linspace(since, until, 257),
                "the rates cannot be integrated.",
            )
        return result

    def compute_state(self, event_list: Any, include_final_state: bool = False) -> Array:
        """The state before each row, [..., row, unit, state]. `state_at` needs far less memory."""
        events = self._checked(event_list)
        require_room("events", math.prod(events.shape) * self.initial_state.size, "Use state_at.")
        states = _states(self._process, events)
        return states if include_final_state else states[..., :-1, :, :]

    def state_at(self, event_list: Any, times: Any) -> Array:
        """The state at each time, [..., time, unit, state], with any event at that very time.

        It is NaN where a list does not reach: after `end_time`, or after a truncated one's end.
        """
        events, times = self._checked(event_list), as_floats("times", times)
        require(times, Range("a number", lambda x: x == x), lambda *_: "times")
        numbers = math.prod(events.shape[:-1]) * times.size * self.initial_state.size
        require_room("times", numbers, "Ask for fewer times.")
        states = _states_at(self._process, events, times.ravel())
        return states.reshape(*events.shape[:-1], *times.shape, *self.initial_state.shape)

    def to_dataframe(self, event_list: Any) -> pd.DataFrame:
        """A row for each event. A named model's has its `flow` and a column for each axis."""
        return event_tables.to_table(self._network, self._checked(event_list))

    def from_dataframe(self, table: Any) -> EventList:
        """One list of events, from a frame or a file with the columns of `to_dataframe`."""
        return self._checked(event_tables.from_table(self._network, table, self.num_steps or 0))
