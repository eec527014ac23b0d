"""How a few more infected people would spread: reproduction numbers and the growing mode."""

import functools
import operator
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.dynamics import wiring
from epiloom.dynamics.packing import Packing
from epiloom.dynamics.transitions import Counts, add_to
from epiloom.model.axes import Labelled
from epiloom.model.cells import laid_out
from epiloom.model.formula import parse
from epiloom.model.infection import Infection
from epiloom.model.scope import Scope
from epiloom.model.shares import Spread, shares_name
from epiloom.model.strata import HISTORY
from epiloom.model.structure import Movement
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.perron import leading, occupancy

_SLOWEST_EXIT = 1e-30  # stands for none, so that the stay is long but finite
_ENDLESS = 1e20
_FEW = 1e-12

Rates = Callable[[Counts], Counts]


def _feels(flow: Movement, members: Collection[str]) -> bool:
    """Whether a rate that these compartments drive may be other than linear in them."""
    reads = {name for one in (*flow.quantities, flow.R0) if one for name in one.reads}
    return flow.source not in members and not reads.isdisjoint(members)


def _averaged(
    rates: Rates, people: Counts, now: Counts, slopes: Rates, flows: Collection[str]
) -> Rates:
    """Slopes by which these people cause the whole of some rates.

    Where incidence saturates or behaviour changes, each infective causes the average and not the
    margin. It is shared among them as it would be if they were few.
    """
    early = jax.linearize(rates, jax.tree.map(lambda count: _FEW * count, people))[1]
    without, shares = rates(jax.tree.map(jnp.zeros_like, people)), early(people)

    def averaged(more: Counts) -> Counts:
        result, added = slopes(more), early(more)
        for name in flows:
            some = shares[name] > 0
            each = (now[name] - without[name]) / jnp.where(some, shares[name], 1)
            result[name] = jnp.where(some, each * added[name], result[name])
        return result

    return averaged


class Linearised:
    """The flows of some further people in `members`, at the rates of a given state."""

    def __init__(
        self,
        infection: Infection,
        known: Scope,
        time: Any,
        counts: Counts,
        members: Collection[str],
    ) -> None:
        structure = known.structure
        self.infection, self.scope = infection, known
        self.transitions = wiring.transitions_of(structure)
        axes_of = {name: structure.cells_of[name] for name in members}
        self.packing = Packing(known, axes_of, infection.separate)
        self.counts = counts = jax.tree.map(jnp.asarray, counts)
        self._alive = known.also(wiring.present(structure, counts))["N"]
        known = known.also({"N": self._alive.values})
        own = {name: counts[name] for name in members}

        def rates(own: Counts) -> Counts:
            return self.transitions.rates(jnp.asarray(time, float), counts | own, known)

        self.rates, self._slopes = jax.linearize(rates, own)
        if crowded := [flow.name for flow in structure.flows if _feels(flow, own.keys())]:
            self._slopes = _averaged(rates, own, self.rates, self._slopes, crowded)

    def gains(self, more: Counts, by_infection: bool) -> Counts:
        """What each compartment gains a day, by new infections or else by all other flows."""
        slopes = self._slopes(more)
        gains: Counts = {}
        for flow in self.transitions.flows:
            if (flow.name in self.infection.flows) != by_infection:
                continue
            if flow.source in more:
                flux = self.rates[flow.name] * more[flow.source]
            elif by_infection or not flow.source:
                flux = slopes[flow.name] * (self.counts[flow.source] if flow.source else 1)
            else:
                continue
            for name, gain in flow.arrivals(flux):
                add_to(gains, name, gain)
        return gains

    @functools.cached_property
    def _exits(self) -> Array:
        exits: Counts = {}
        for flow in self.transitions.flows:
            if flow.source in self.packing.axes_of:
                ones = jnp.ones(self.scope.shape(self.packing.axes_of[flow.source]))
                add_to(exits, flow.source, flow.departures(self.rates[flow.name] * ones))
        return jnp.maximum(self.packing.packed(exits), _SLOWEST_EXIT)

    def _gains(self, more: Array, by_infection: bool) -> Array:
        return self.packing.packed(self.gains(self.packing.unpacked(more), by_infection))

    def _unbounded(self) -> Array:
        """For each block, whether the infected move to an empty stratum that others meet.

        Alone there, any number of them is a prevalence of 1, so nothing is linear.
        """
        structure, axes_of = self.scope.structure, self.packing.axes_of
        pooled = [axis.name for axis in structure.axes if axis.mixed_by == "mixing"]
        met = self._alive.total([axis for axis in self._alive.axes if axis in pooled])
        moves = {one.axis for f in structure.flows if f.source in axes_of for one in f.relabels}
        if moves.isdisjoint(met.axes) or not any(flow.by for flow in structure.flows):
            return jnp.zeros(self.packing.shape[0], bool)
        nobody = {name: 1.0 * (met.along(axes) == 0) for name, axes in axes_of.items()}
        empty = self.packing.packed(nobody)
        days = occupancy(functools.partial(self._gains, by_infection=False), self._exits, 1 - empty)
        return self._gains(days * empty, True).sum(axis=1) > 0

    def reproduction_number(self) -> Labelled:
        """The spectral radius of the next-generation matrix, on the cells that infection enters."""
        structure, exits = self.scope.structure, self._exits
        targets = [
            flow.target or "" for flow in structure.flows if flow.name in self.infection.flows
        ]
        axes_of = {name: structure.axes_of[name] for name in targets}
        entered = Packing(self.scope, axes_of, self.infection.separate)

        def next_generation(cases: Array) -> Array:
            parts = entered.unpacked(cases).items()
            entries = {
                name: laid_out(structure, Labelled(x, axes_of[name]), name) for name, x in parts
            }
            transfer = functools.partial(self._gains, by_infection=False)
            days = occupancy(transfer, exits, self.packing.packed(entries))
            new = self.scope.also(self.gains(self.packing.unpacked(days), True))
            return entered.packed({name: new[name].values for name in axes_of})

        value = leading(next_generation, entered.shape)[0]
        return self._by_block(jnp.where((value > _ENDLESS) | self._unbounded(), jnp.inf, value))

    def growing_mode(self) -> tuple[Labelled, Counts]:
        """The growth rate per day, and the counts that keep their proportions as they grow."""
        exits = self._exits
        value, vector = leading(
            lambda x: self._gains(x, True) + self._gains(x, False) - exits * x, self.packing.shape
        )
        value, vector = nan_if_not(~self._unbounded().any(), (value, vector))
        return self._by_block(value), self.packing.unpacked(vector)

    def _by_block(self, values: Array) -> Labelled:
        separate = self.infection.separate
        return Labelled(values.reshape(self.scope.shape(separate)), separate)


def at_home(infection: Infection, scope: Scope, counts: Counts, names: Collection[str]) -> Counts:
    """The people in some compartments, as they were before any infection."""
    structure, homes = scope.structure, dict(infection.homes)
    gathered: Counts = {}
    remembers = HISTORY not in structure.population_axes
    for name in names:
        home, people = homes[name], scope.also({name: counts[name]})[name]
        axes = [axis for axis in structure.axes_of[home] if axis != HISTORY or not remembers]
        people = people.summed_to(axes)
        lacking = [axis for axis in structure.axes_of[home] if axis not in people.axes]
        shared = tuple(axis for axis in lacking if shares_name(axis) in structure.definitions_of)
        people = Spread(parse("count"), shared=shared).evaluate(scope.counting({"count": people}))
        first = {axis: np.arange(scope.sizes[axis]) == 0 for axis in lacking if axis not in shared}
        for axis, flags in first.items():
            people = scope.apply(operator.mul, people, Labelled(flags, (axis,)))
        add_to(gathered, home, laid_out(structure, people, home))
    return gathered


def susceptible(infection: Infection, known: Scope, staying: Collection[str] = ()) -> Counts:
    """The stated people, had none been infected, but for those `staying`. What is shed is gone."""
    homes, counts = dict(infection.homes), wiring.with_hidden(known, known.initial_counts())
    people = [x for x in homes if homes[x] not in infection.infected and x not in staying]
    kept = {name: jnp.asarray(count) * (name in staying) for name, count in counts.items()}
    for home, gathered in at_home(infection, known, counts, people).items():
        kept[home] += gathered
    return kept


def at_invasion(infection: Infection, known: Scope, time: Any) -> Linearised:
    """About the model's stated people, all susceptible."""
    return Linearised(infection, known, time, susceptible(infection, known), infection.infected)


def unit_R0(infection: Infection, known: Scope, time: Any) -> Array:
    """What each flow's R0 is divided by: the reproduction number with all of them left out."""
    structure = known.structure
    unscaled = replace(structure, flows=tuple(replace(f, scaling=None) for f in structure.flows))
    scope = Scope(unscaled, known.numbers, known.given, known.xp, known.guard)
    unit = at_invasion(infection, scope, time).reproduction_number().along(structure.mode_axes)
    unit = jnp.where(unit == jnp.inf, jnp.nan, jnp.where(unit == 0, 1, unit))  # 0 in an empty level
    return jnp.broadcast_to(unit, structure.shape(structure.mode_axes))
