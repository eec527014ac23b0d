"""The same transitions, solved as an ODE."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epiloom.distributions.base import Positional, as_shape, first_nan, over_leading
from epiloom.distributions.checks import (
    as_floats,
    as_scalar,
    as_size,
    known,
    rate_fault,
    require,
    require_state,
)
from epiloom.distributions.network import Network, RateFunctions, network_of
from epiloom.dynamics.ode import vector_field
from epiloom.dynamics.transitions import Counts, Route
from epiloom.dynamics.wiring import tally
from epiloom.errors import InputError, require_known
from epiloom.model.expressions import FINITE, NON_NEGATIVE, POSITIVE
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.integrators import MOST_PIECES, Integrator, adaptive, piecewise, stiff

_SOLVERS = {"DormandPrince": adaptive, "stiff": stiff, "BDF": stiff}


class Solution(NamedTuple):
    times: Array
    states: Array  # [..., time, unit, state]
    cumulative_flows: Array  # [..., time, unit, transition], since the initial time


class States(NamedTuple):
    times: Array
    states: Array


def _solve_one(
    network: Network, integrate: Integrator, edges: Array, state: Array
) -> tuple[Array, Array]:
    counts, tallies = network.split(state, network.states), [tally(name) for name in network.flows]
    transitions, parameters = network.bind(counts)
    counted = [replace(f, routes=(*f.routes, Route(tally(f.name)))) for f in transitions.flows]
    counts |= dict.fromkeys(tallies, jnp.zeros(network.cells))
    field = vector_field(replace(transitions, flows=tuple(counted)), parameters, counts)

    def advance(counts: Counts, span: tuple[Array, Array]) -> tuple[Counts, Counts]:
        start, days = span[0], span[1] - span[0]
        longest = jnp.maximum(1, days / 1000)
        counts = piecewise(integrate, field, start, counts, days, longest, even_if_smooth=True)
        return counts, counts

    sound = NON_NEGATIVE.holds(state).all() & NON_NEGATIVE.holds(jnp.diff(edges)).all()
    edges = jnp.where(sound, edges, 0)
    path = nan_if_not(sound, lax.scan(advance, counts, (edges[:-1], edges[1:]))[1])
    leading = (len(edges) - 1,)
    return network.joined(path, network.states, leading), network.joined(path, tallies, leading)


@jax.jit
def _solve(
    network: Network, integrate: Integrator, edges: Array, state: Array
) -> tuple[Array, Array]:
    """The states and cumulative flows at each of `edges` but the first, which is the start."""
    return over_leading(
        functools.partial(_solve_one, network, integrate, edges), state.shape[:-2], state
    )


class DeterministicStateTransitionModel(Positional):
    """The ODE in which each transition flows at its rate times the count in its source.

    Args:
        transition_rate_fn: A function of `(t, state)` for each transition, which gives a scalar or
            one rate for each unit. A rate is per person in the source; a birth's is per unit.
        incidence_matrix: [state, transition], with -1 at the source and 1 at the destination.
        initial_state: [..., unit, state]. Leading dimensions are a batch.
        num_steps: How many times, `time_delta` apart, the first being `initial_time`.
        times: Ascending times, in place of `num_steps`.
        solver: "DormandPrince", or "stiff", which gemlib calls "BDF".
        solver_kwargs: `rtol` and `atol`, for each step. The defaults give 1e-6 over a whole run.
    """

    def __init__(
        self,
        transition_rate_fn: RateFunctions,
        incidence_matrix: Any,
        initial_state: Any,
        num_steps: int | None = None,
        initial_time: Any = 0.0,
        time_delta: Any = 1.0,
        times: Any = None,
        solver: str = "DormandPrince",
        solver_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.transition_rate_fn, self.solver = transition_rate_fn, solver
        self.initial_state = state = as_floats("initial_state", initial_state)
        self._network = network_of(transition_rate_fn, incidence_matrix, state.shape[-2:])
        require_state(self._network, state, NON_NEGATIVE)
        self.initial_time = as_scalar("initial_time", initial_time, FINITE)
        self.time_delta = as_scalar("time_delta", time_delta, POSITIVE)
        if (num_steps is None) == (times is None):
            raise InputError("num_steps", "give either it or times.")
        if times is None:
            times = self.initial_time + self.time_delta * np.arange(as_size("num_steps", num_steps))
        self.times = as_floats("times", times)
        if self.times.ndim != 1 or not self.times.size:
            raise InputError("times", f"should be a vector, but has the shape {self.times.shape}.")
        self.num_steps = len(self.times)
        self._edges = (np if known(self.initial_time, self.times) else jnp).append(
            self.initial_time, self.times
        )
        gaps = self._edges[1:] - self._edges[:-1]
        require(gaps, NON_NEGATIVE, "times[{}], less the time before it or initial_time".format)
        require_known("solver", "solver", [solver], _SOLVERS)
        require_known("solver_kwargs", "key", solver_kwargs or {}, ["rtol", "atol"])
        self.solver_kwargs = {
            key: as_scalar(f"solver_kwargs, {key}", value, POSITIVE)
            for key, value in (solver_kwargs or {}).items()
        }

    def solve(self) -> Solution:
        """The state, and how many have moved along each transition, at each time."""
        integrate = Partial(_SOLVERS[self.solver], **self.solver_kwargs)
        states, flows = _solve(self._network, integrate, self._edges, self.initial_state)
        if at := first_nan(states):
            path = np.concatenate([self.initial_state[at[:-3]][None], states[at[:-3]]])
            raise self._fault(integrate, self._edges[at[-3] : at[-3] + 2], path[at[-3]])
        return Solution(jnp.asarray(self.times), states, flows)

    def sample(self, sample_shape: Any = (), seed: Any = None) -> Solution:
        """The solution, repeated: so that this can stand where a stochastic model does."""
        times, *arrays = self.solve()
        return Solution(times, *(lax.broadcast(x, as_shape(sample_shape)) for x in arrays))

    def _fault(self, integrate: Integrator, span: Any, state: Any) -> InputError:
        """Narrows down where a solution failed, and looks at the rates just past that."""
        for _ in range(3):
            edges = np.linspace(span[0], span[1], 101)
            path = np.concatenate([state[None], _solve(self._network, integrate, edges, state)[0]])
            last = min(np.isfinite(path).all(axis=(1, 2)).sum(), 100) - 1
            span, state = edges[last : last + 2], path[last]
        rates = np.column_stack(self._network(span[0], state))
        people = np.column_stack([state, np.ones(len(state))])[:, self.source_states]
        ahead = np.nan_to_num(2 * np.ptp(span) * (rates * people) @ self.incidence_matrix.T)
        advice = (
            f"the solution overflows, is too fast to follow, or meets over {MOST_PIECES:,} "
            'switches between two times. Try solver="stiff", or more times.'
        )
        return rate_fault(self._network, np.maximum(state + ahead, 0), span, advice)


def ode_model(*arguments: Any, **keywords: Any) -> States:
    """The `times` and `states` of a `DeterministicStateTransitionModel`, as gemlib returns them."""
    return States(*DeterministicStateTransitionModel(*arguments, **keywords).solve()[:2])
