"""A named model under one kind of dynamics, as the functions of a `StateSpace`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epiloom.dynamics import latents, queues, wiring
from epiloom.dynamics.beginnings import rounded, worked_out
from epiloom.dynamics.jumps import jumped
from epiloom.dynamics.linearised import Linearised, unit_R0
from epiloom.dynamics.movers import Mover, thinning
from epiloom.dynamics.reports import Report
from epiloom.dynamics.schedule import Step
from epiloom.dynamics.validity import projected, totals
from epiloom.model.expressions import Quantity
from epiloom.model.infection import Infection
from epiloom.model.scope import Guard, Scope
from epiloom.model.structure import CLOCK, ORIGIN, R_EFFECTIVE, UNIT_R0, Process, Structure
from epiloom.numerics.derivatives import nan_unless
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.stand_in import Key, StandIn

State = dict[str, Array]
"""An array for each compartment, hidden compartment and latent."""

Numbers = dict[str, Any]

BEGINNING = "initial state"  # among the numbers, if it was worked out beforehand


def state_axes(structure: Structure) -> dict[str, tuple[str, ...]]:
    """The axes of each array in the state."""
    axes = {part.name: part.axes for part in structure.compartments}
    axes |= {name: one.axes for one in structure.latents for name in latents.held_as(one)}
    axes |= wiring.hidden_axes(structure)
    axes |= {queues.queue(x): (f"{x.name}.age", *x.axes) for x in structure.gauges if x.daily}
    return axes | ({CLOCK: ()} if structure.shows_R else {})


def nan_if_out_of_range(scope: Scope, quantity: Quantity, values: Array) -> Array:
    """The guard for compiled code, which cannot raise."""
    return nan_unless(quantity.range.holds, values)


def _knowing(scope: Scope, latent: Process, state: State) -> Scope:
    return scope.also({latent.name: latents.natural(latent, state[latent.name], scope)})


def _unzipped(pairs: dict[str, tuple[Array, Array]]) -> tuple[State, State]:
    return {name: x[0] for name, x in pairs.items()}, {name: x[1] for name, x in pairs.items()}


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

    def completed(self, numbers: Numbers) -> Numbers:
        """The numbers, with whatever each step or particle would otherwise work out afresh."""
        scope = self._scaled(numbers)
        if not self.structure.beginning or BEGINNING in numbers:
            return scope.numbers
        beginning = worked_out(self.infection, scope.at_medians(), numbers[ORIGIN])
        return scope.numbers | {BEGINNING: beginning}

    def given(self, state: State, numbers: Numbers) -> State:
        """The compartments and latents, as a `Scope` takes them."""
        scope = self._fixed(numbers)
        for latent in self.structure.latents:
            scope = _knowing(scope, latent, state)
        return wiring.present(self.structure, state) | scope.given

    def initial(self, key: Key, numbers: Numbers) -> State:
        scope = self._fixed(numbers)
        if self.structure.beginning:
            state = self.completed(numbers)[BEGINNING]
            if not isinstance(key, StandIn):
                state = rounded(scope, state, uniform(child(key, "rounding")))
        else:
            state = scope.initial_counts()
        state = queues.empty(scope) | wiring.with_hidden(scope, state, self.count_flows)
        if self.structure.shows_R:
            state[CLOCK] = scope.numbers[ORIGIN]
        for latent in self.structure.latents:
            state |= latents.initial(latent, child(key, latent.name), scope)
            scope = _knowing(scope, latent, state)
        return state

    def _restarted(self, state: State, step: Step) -> State:
        """The tallies, with those emptied whose period begins."""
        restarts = {
            gauge.name: step.restarts[stream.name]
            for stream in self.structure.streams
            for gauge in stream.gauges
            if not gauge.occupied
        }
        if self.count_flows:
            restarts |= dict.fromkeys(self.structure.parts_of, step.follows_row)
        tallies = {wiring.tally(name): restart for name, restart in restarts.items()}
        return {name: jnp.where(restart, 0.0, state[name]) for name, restart in tallies.items()}

    def advance(self, key: Key, state: State, numbers: Numbers, step: Step) -> State:
        structure, scope = self.structure, self._scaled(numbers)
        state = state | self._restarted(state, step)
        now = wiring.present(structure, state) | {"t": step.start}
        for latent in structure.latents:
            own, days = child(key, latent.name), step.moves[latent.name]
            state |= latents.moved(latent, own, state, scope.also(now), days)
            scope = _knowing(scope, latent, state)
        hidden = wiring.hidden_axes(structure, self.count_flows)
        counts = wiring.present(structure, state) | {name: state[name] for name in hidden}
        transitions = wiring.transitions_of(structure, self.count_flows)
        if any(flow.at for flow in structure.flows):
            counts = jumped(transitions, child(key, 1), counts, scope, step)
        state |= self.move(transitions, child(key, 0), counts, wiring.settled(scope, counts), step)
        for gauge in (gauge for gauge in structure.gauges if gauge.daily):
            own = child(child(key, 2), gauge.name)
            later = queues.after_a_day(gauge, thinning(self.move), own, state, scope)
            state |= {name: jnp.where(step.ends_day, x, state[name]) for name, x in later.items()}
        return state | ({CLOCK: step.start + step.duration} if CLOCK in state else {})

    def project(self, state: State, numbers: Numbers) -> State:
        return projected(self._fixed(numbers), state)

    def totals(self, state: State, numbers: Numbers) -> dict[str, Array | None]:
        return totals(self._fixed(numbers), state)

    def realised(self, key: Array, state: State, numbers: Numbers) -> State:
        """A state that the dynamics can go on from, near one that a Gaussian filter made."""
        state = self.project(state, numbers)
        others = {CLOCK, *latents.all_held(self.structure)}
        counts = {name: x for name, x in state.items() if name not in others}
        return state | rounded(self._fixed(numbers), counts, uniform(key))

    def describe(self, state: State, numbers: Numbers) -> State:
        structure, given = self.structure, self.given(state, numbers)
        scope = self._fixed(numbers).also(given)
        shown = {name: scope[name].values for name in given}
        if self.infection and structure.shows_R:
            values = {latent.name: given[latent.name] for latent in structure.latents}
            known = self._scaled(numbers).also(values)
            line = Linearised(self.infection, known, state[CLOCK], state, self.infection.infected)
            shown[R_EFFECTIVE] = line.reproduction_number().values
        flows = structure.parts_of if self.count_flows else ()
        return shown | {name: state[wiring.tally(name)] for name in flows}

    def _reports(self, state: State, numbers: Numbers, step: Step) -> dict[str, Report]:
        now = self.given(state, numbers) | {"t": step.start + step.duration}
        scope = self._fixed(numbers).also(now)
        return {stream.name: Report(stream, state, scope) for stream in self.structure.streams}

    def log_density(self, seen: State, state: State, numbers: Numbers, step: Step) -> State:
        reports = self._reports(state, numbers, step)
        return {name: report.log_density(seen[name]) for name, report in reports.items()}

    def draw(self, key: Array, state: State, numbers: Numbers, step: Step) -> State:
        reports = self._reports(state, numbers, step)
        return {name: report.draw(child(key, name)) for name, report in reports.items()}

    def expected(self, state: State, numbers: Numbers, step: Step) -> State:
        return {name: x.expectation for name, x in self._reports(state, numbers, step).items()}

    def moments(self, state: State, numbers: Numbers, step: Step) -> tuple[State, State]:
        reports = self._reports(state, numbers, step)
        return _unzipped({name: report.moments() for name, report in reports.items()})

    def outliers(
        self, seen: State, state: State, numbers: Numbers, step: Step
    ) -> tuple[State, State]:
        reports = self._reports(state, numbers, step)
        return _unzipped({name: report.as_outlier(seen[name]) for name, report in reports.items()})
