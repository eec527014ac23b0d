"""A named model under one kind of dynamics, as the functions of a `StateSpace`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.dynamics import latents, wiring
from epiloom.dynamics.beginnings import rounded, worked_out
from epiloom.dynamics.linearised import Linearised, unit_R0
from epiloom.dynamics.movers import Mover
from epiloom.dynamics.noise import NOISES
from epiloom.dynamics.schedule import Step
from epiloom.model.axes import Labelled
from epiloom.model.expressions import Quantity
from epiloom.model.infection import Infection
from epiloom.model.scope import Guard, Scope
from epiloom.model.structure import R_EFFECTIVE, UNIT_R0, Stream, Structure
from epiloom.numerics.derivatives import nan_unless
from epiloom.numerics.keys import child, uniform

State = dict[str, Array]
"""An array for each compartment, hidden compartment and latent."""

Numbers = dict[str, Any]

ORIGIN = "time of the start"  # among the numbers
BEGINNING = "initial state"  # there too, if it was worked out beforehand
CLOCK = "t"  # in the state, where R_effective needs it


def nan_if_out_of_range(scope: Scope, quantity: Quantity, values: Array) -> Array:
    """The guard for compiled code, which cannot raise."""
    return nan_unless(quantity.range.holds, values)


@dataclass(frozen=True)
class System:
    structure: Structure
    move: Mover
    count_flows: bool = False  # also tally every flow from one row to the next
    behaviour: Hashable = None  # tells apart the programs of equal structures
    infection: Infection | None = None  # if R0 or the initial state must be worked out
    guard: Guard = nan_if_out_of_range

    def _fixed(self, numbers: Numbers) -> Scope:
        return Scope(self.structure, jax.tree.map(jnp.asarray, numbers), {}, jnp, self.guard)

    def _scaled(self, numbers: Numbers) -> Scope:
        """The same, with what scales transmission to R0."""
        scope = self._fixed(numbers)
        if self.infection and self.structure.scales_to_R0 and UNIT_R0 not in numbers:
            scope.numbers[UNIT_R0] = unit_R0(self.infection, scope.at_medians(), numbers[ORIGIN])
        return scope

    def _scope(self, state: State, numbers: Numbers) -> Scope:
        return self._fixed(numbers).also(self.given(state, numbers))

    def given(self, state: State, numbers: Numbers) -> State:
        """The compartments and latents, as a `Scope` takes them."""
        scope = self._fixed(numbers)
        return wiring.present(self.structure, state) | {
            latent.name: latents.natural(latent, state[latent.name], scope)
            for latent in self.structure.latents
        }

    def initial(self, key: Array, numbers: Numbers) -> State:
        scope = self._fixed(numbers)
        if self.structure.beginning:
            counts = scope.numbers.get(BEGINNING) or worked_out(
                self.infection, self._scaled(numbers).at_medians(), numbers[ORIGIN]
            )
            state = rounded(scope, counts, uniform(child(key, "rounding")))
        else:
            state = scope.initial_counts()
        state = wiring.with_hidden(scope, state, self.count_flows)
        if self.structure.shows_R:
            state[CLOCK] = scope.numbers[ORIGIN]
        for latent in self.structure.latents:
            state[latent.name] = latents.initial(latent, child(key, latent.name), scope)
        return state

    def advance(self, key: Array, state: State, numbers: Numbers, step: Step) -> State:
        structure, counts, fixed = self.structure, dict(state), self._scaled(numbers)
        deviations, known = {}, {}
        clock = {CLOCK: step.start + step.duration} if counts.pop(CLOCK, None) is not None else {}
        for latent in structure.latents:
            name = latent.name
            days = step.moves[name]
            deviations[name] = latents.moved(
                latent, child(key, name), counts.pop(name), fixed, days
            )
            known[name] = latents.natural(latent, deviations[name], fixed)
        restarts = {s.name: step.restarts[s.name] for s in structure.streams if not s.occupied}
        if self.count_flows:
            restarts |= dict.fromkeys(structure.parts_of, step.follows_row)
        for name, restart in restarts.items():
            counts[wiring.tally(name)] = jnp.where(restart, 0.0, counts[wiring.tally(name)])
        transitions = wiring.transitions_of(structure, self.count_flows)
        scope = wiring.settled(fixed.also(known), counts)
        return self.move(transitions, child(key, 0), counts, scope, step) | deviations | clock

    def describe(self, state: State, numbers: Numbers) -> State:
        structure, given = self.structure, self.given(state, numbers)
        scope, flows = (
            self._fixed(numbers).also(given),
            structure.parts_of if self.count_flows else (),
        )
        shown = {name: scope[name].values for name in given}
        if self.infection and structure.shows_R:
            known = self._scaled(numbers).also(
                {one.name: given[one.name] for one in structure.latents}
            )
            line = Linearised(self.infection, known, state[CLOCK], state, self.infection.infected)
            shown[R_EFFECTIVE] = line.reproduction_number().values
        return shown | {name: state[wiring.tally(name)] for name in flows}

    def _law(self, stream: Stream, state: State, numbers: Numbers, step: Step) -> list[Array]:
        """The mean of a stream's noise and, if it has one, the dispersion."""
        scope = self._scope(state, numbers).also({"t": step.start + step.duration})
        if stream.occupied:
            signal = wiring.headcount(stream, stream.occupied, scope)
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
