"""The chain multinomial, as a distribution over counts of events."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import Distribution, constraints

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
    rate_fault,
    require,
    require_state,
)
from epiloom.distributions.network import Network, RateFunctions
from epiloom.dynamics import discrete
from epiloom.dynamics.transitions import Counts
from epiloom.errors import InputError
from epiloom.model.expressions import FINITE, POSITIVE
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.keys import child
from epiloom.numerics.loops import require_room
from epiloom.numerics.resampling import running_total


class _Chain(NamedTuple):
    network: Network
    state: Array
    start: Array
    h: Array

    @property
    def counts(self) -> Counts:
        return self.network.split(self.state, self.network.states)

    @property
    def sound(self) -> Array:
        return COUNT.holds(self.state).all() & FINITE.holds(self.start) & POSITIVE.holds(self.h)

    def times(self, steps: int) -> Array:
        return self.start + self.h * np.arange(steps)

    def counts_by_step(self, events: Array) -> Counts:
        """The counts before each step, and after the last."""
        transitions, _ = self.network.bind(self.counts)
        so_far = running_total(jnp.concatenate([jnp.zeros((1, *events.shape[1:])), events]))
        counts = {name: lax.broadcast(x, (len(so_far),)) for name, x in self.counts.items()}
        return jax.vmap(transitions.after)(counts, self.network.split(so_far, self.network.flows))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _sample(chain: _Chain, key: Array, steps: int, shape: tuple[int, ...]) -> Array:
    network = chain.network
    transitions, parameters = network.bind(chain.counts)

    def draw(key: Array) -> Array:
        def step(counts: Counts, now: tuple[Array, Array]) -> tuple[Counts, Counts]:
            moved = discrete.events(
                transitions, child(key, now[0]), now[1], counts, parameters, chain.h
            )
            return transitions.after(counts, moved), moved

        moved = lax.scan(step, chain.counts, (jnp.arange(steps), chain.times(steps)))[1]
        return network.joined(moved, network.flows, (steps,))

    return nan_if_not(chain.sound, for_each_draw(draw, key, shape))


def _log_terms(chain: _Chain, events: Array) -> Array:
    network = chain.network
    transitions, parameters = network.bind(chain.counts)

    def term(time: Array, counts: Counts, moved: Counts) -> Array:
        rates = transitions.rates(time, counts, parameters)
        return discrete.log_prob(transitions, rates, counts, moved, chain.h)

    before = {name: x[:-1] for name, x in chain.counts_by_step(events).items()}
    return jax.vmap(term)(chain.times(len(events)), before, network.split(events, network.flows))


@jax.jit
def _log_prob(chain: _Chain, events: Array) -> Array:
    def of_one(events: Array) -> Array:
        total = first_failure_or_sum(_log_terms(chain, events))
        return nan_if_not(chain.sound & COUNT.holds(events).all() & ~jnp.isnan(total), total)

    return over_leading(of_one, events.shape[:-3], events)


@jax.jit
def _states(chain: _Chain, events: Array) -> Array:
    def of_one(events: Array) -> Array:
        states = chain.network.joined(
            chain.counts_by_step(events), chain.network.states, (len(events) + 1,)
        )
        return nan_if_not(chain.sound & COUNT.holds(events).all(), states)

    return over_leading(of_one, events.shape[:-3], events)


@jax.jit
def _matrices(chain: _Chain, states: Array) -> Array:
    network = chain.network
    transitions, parameters = network.bind(chain.counts)

    def at(time: Array, state: Array) -> Array:
        rates = transitions.rates(time, network.split(state, network.states), parameters)
        leaving, staying = discrete.chances(transitions, rates, chain.h)
        diagonal = network.joined(
            dict.fromkeys(network.states, jnp.ones(())) | staying, network.states
        )
        matrix = diagonal[..., None] * np.eye(len(network.states))
        for name, (source, target) in zip(network.flows, network.ends, strict=True):
            if source is not None and target is not None:
                matrix = matrix.at[:, source, target].add(network.joined(leaving, [name])[:, 0])
        return nan_if_not(chain.sound & COUNT.holds(state).all(), matrix)

    times = chain.times(states.shape[-3])
    return over_leading(lambda states: jax.vmap(at)(times, states), states.shape[:-3], states)


class DiscreteTimeStateTransitionModel(StateTransitionDistribution):
    """Events [step, unit, transition], drawn in each step at the rates at its start.

    Args:
        transition_rate_fn: A function of `(t, state)` for each transition, which gives a scalar or
            one rate for each unit. A rate is per person in the source; a birth's is per unit.
        incidence_matrix: [state, transition], with -1 at the source and 1 at the destination.
        initial_state: Counts, [unit, state].
        num_steps: How many steps.
        initial_step: The time at which the first step starts.
        time_delta: The length of a step.
        validate_args: Has no effect, nor has `allow_nan_stats`: input is always checked.
    """

    pytree_data_fields = ("initial_step", "time_delta")
    support = constraints.independent(constraints.nonnegative_integer, 3)
    dtype = np.dtype(float)

    def __init__(
        self,
        transition_rate_fn: RateFunctions,
        incidence_matrix: Any,
        initial_state: Any,
        num_steps: int,
        initial_step: Any = 0,
        time_delta: Any = 1.0,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "DiscreteTimeStateTransitionModel",
    ) -> None:
        super().__init__(transition_rate_fn, incidence_matrix, initial_state, name)
        self.initial_step = as_scalar("initial_step", initial_step, FINITE)
        self.time_delta = as_scalar("time_delta", time_delta, POSITIVE)
        shape = (as_size("num_steps", num_steps), self.num_units, len(self._network.flows))
        Distribution.__init__(self, event_shape=shape, validate_args=False)

    @property
    def num_steps(self) -> int:
        return self.event_shape[0]

    @property
    def _chain(self) -> _Chain:
        return _Chain(self._network, self.initial_state, self.initial_step, self.time_delta)

    def _time(self, step: int) -> Any:
        return self.initial_step + step * self.time_delta

    def _checked(self, events: Any) -> Array:
        events = as_floats("events", events)
        if events.shape[-3:] != self.event_shape:
            problem = f"has the shape {events.shape}, but must end in {self.event_shape}"
            raise InputError("events", f"{problem}: steps, units and transitions.")

        def place(*at: int) -> str:
            step, unit, flow = at[-3:]
            return f"events, {self._network.place(flow, unit, self._time(step))}"

        require(events, COUNT, place)
        return events

    def _fault(self, events: Any, step: int) -> InputError:
        state = _states(self._chain, events[:step])[-1]
        return rate_fault(self._network, state, self._time(step), "a count overflows.")

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        require_room("sample_shape", np.prod(self.shape(shape), dtype=object), "Draw fewer.")
        events = _sample(self._chain, key, self.num_steps, shape)
        if at := first_nan(events):
            raise self._fault(events[at[:-3]], at[-3])
        return events

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log-probability of events [..., step, unit, transition]; -inf if impossible."""
        events = self._checked(value)
        result = _log_prob(self._chain, events)
        if (at := first_nan(result)) is not None:
            step = np.isnan(jax.jit(_log_terms)(self._chain, events[at])).argmax()
            raise self._fault(events[at], int(step))
        return result

    def compute_state(self, events: Any, include_final_state: bool = False) -> Array:
        """The state before each step, [..., step, unit, state]."""
        states = _states(self._chain, self._checked(events))
        return states if include_final_state else states[..., :-1, :, :]

    def transition_prob_matrix(self, events: Any = None) -> Array:
        """One person's chances in each step, [..., step, unit, from, to].

        Without events it is [unit, from, to], for the first step. A row falls short of 1 by the
        chance of leaving the population.
        """
        states = self.initial_state[None] if events is None else self.compute_state(events)
        require_state(self._network, states, COUNT, "the state after these events")
        matrices = _matrices(self._chain, states)
        if at := first_nan(matrices):
            raise rate_fault(
                self._network, states[at[:-3]], self._time(at[-4]), "a rate overflows."
            )
        return matrices[0] if events is None else matrices
