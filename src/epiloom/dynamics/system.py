"""A named model under one kind of dynamics, as the functions of a `StateSpace`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.dynamics import latents, wiring
from epiloom.dynamics.movers import Mover
from epiloom.dynamics.noise import NOISES
from epiloom.dynamics.schedule import Step
from epiloom.model.axes import Labelled
from epiloom.model.expressions import Quantity
from epiloom.model.scope import Guard, Scope
from epiloom.model.structure import Stream, Structure
from epiloom.numerics.derivatives import nan_unless
from epiloom.numerics.keys import child

State = dict[str, Array]
"""An array for each compartment, hidden compartment and latent."""

Numbers = dict[str, Any]


def nan_if_out_of_range(scope: Scope, quantity: Quantity, values: Array) -> Array:
    """The guard for compiled code, which cannot raise."""
    return nan_unless(quantity.range.holds, values)


@dataclass(frozen=True)
class System:
    structure: Structure
    move: Mover
    count_flows: bool = False  # also tally every flow from one row to the next
    behaviour: Hashable = None  # tells apart the programs of equal structures
    guard: Guard = nan_if_out_of_range

    def _fixed(self, numbers: Numbers) -> Scope:
        return Scope(self.structure, jax.tree.map(jnp.asarray, numbers), {}, jnp, self.guard)

    def _scope(self, state: State, numbers: Numbers) -> Scope:
        return self._fixed(numbers).also(self._visible(state, numbers))

    def _visible(self, state: State, numbers: Numbers) -> State:
        scope = self._fixed(numbers)
        return {part.name: state[part.name] for part in self.structure.compartments} | {
            latent.name: latents.natural(latent, state[latent.name], scope)
            for latent in self.structure.latents
        }

    def initial(self, key: Array, numbers: Numbers) -> State:
        scope = self._fixed(numbers)
        state = scope.initial_counts()
        for name, axes in wiring.hidden_axes(self.structure, self.count_flows).items():
            state[name] = jnp.zeros(self.structure.shape(axes))
        for latent in self.structure.latents:
            state[latent.name] = latents.initial(latent, child(key, latent.name), scope)
        return state

    def advance(self, key: Array, state: State, numbers: Numbers, step: Step) -> State:
        structure, counts, fixed = self.structure, dict(state), self._fixed(numbers)
        deviations, known = {}, {}
        for latent in structure.latents:
            name = latent.name
            days = step.moves[name]
            deviations[name] = latents.moved(
                latent, child(key, name), counts.pop(name), fixed, days
            )
            known[name] = latents.natural(latent, deviations[name], fixed)
        restarts = {s.name: step.restarts[s.name] for s in structure.streams if not s.occupied}
        if self.count_flows:
            restarts |= {flow.name: step.follows_row for flow in structure.flows}
        for name, restart in restarts.items():
            counts[wiring.tally(name)] = jnp.where(restart, 0.0, counts[wiring.tally(name)])
        transitions = wiring.transitions_of(structure, self.count_flows)
        scope = wiring.settled(fixed.also(known), counts)
        return self.move(transitions, child(key, 0), counts, scope, step) | deviations

    def describe(self, state: State, numbers: Numbers) -> State:
        flows = self.structure.flows if self.count_flows else ()
        return self._visible(state, numbers) | {f.name: state[wiring.tally(f.name)] for f in flows}

    def _law(self, stream: Stream, state: State, numbers: Numbers, step: Step) -> list[Array]:
        """The mean of a stream's noise and, if it has one, the dispersion."""
        scope = self._scope(state, numbers).also({"t": step.start + step.duration})
        if stream.occupied:
            signal = wiring.headcount(stream, stream.occupied, scope, 1.0)
        else:
            signal = state[wiring.tally(stream.name)]
        scope = scope.counting(Labelled(signal, stream.axes))
        mean = jnp.broadcast_to(scope.value(stream.mean), signal.shape)
        return [mean, scope.value(stream.dispersion)] if stream.dispersion else [mean]

    def log_density(self, seen: State, state: State, numbers: Numbers, step: Step) -> State:
        terms = {}
        for stream in self.structure.streams:
            missing = jnp.isnan(seen[stream.name])
            value = jnp.where(missing, 0.0, seen[stream.name])  # keeps NaN out of gradients
            term = NOISES[stream.noise].log_prob(value, *self._law(stream, state, numbers, step))
            terms[stream.name] = jnp.where(missing, 0.0, term)
        return terms

    def draw(self, key: Array, state: State, numbers: Numbers, step: Step) -> State:
        return {
            stream.name: NOISES[stream.noise].draw(
                child(key, stream.name), *self._law(stream, state, numbers, step)
            )
            for stream in self.structure.streams
        }

    def moments(self, state: State, numbers: Numbers, step: Step) -> tuple[State, State]:
        means, variances = {}, {}
        for stream in self.structure.streams:
            law = self._law(stream, state, numbers, step)
            means[stream.name], variances[stream.name] = law[0], NOISES[stream.noise].variance(*law)
        return means, variances
