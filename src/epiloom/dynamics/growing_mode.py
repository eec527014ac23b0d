"""An initial state on the growing mode, scaled to an incidence or to the first counts."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from epiloom.dynamics import queues, wiring
from epiloom.dynamics.linearised import Linearised, at_home
from epiloom.dynamics.transitions import Counts
from epiloom.model.axes import Labelled, elementwise
from epiloom.model.graphs import backwards, distances
from epiloom.model.infection import Infection
from epiloom.model.scope import Scope
from epiloom.model.structure import Gauge, Stream, Structure

FIRST_COUNTS = "first counts"  # among the numbers


class FirstCounts(NamedTuple):
    """An observation's first rows, with their windows in days since the start."""

    opens: Any
    closes: Any
    values: Any  # NaN where missing


def on_the_mode(infection: Infection, structure: Structure) -> Iterator[str]:
    """The infected, and those on their way from there to being observed."""
    edges = structure.edges
    exposed = {flow.source for flow in structure.flows if flow.name in infection.flows}
    seen = {name for gauge in structure.gauges for name in gauge.sampled + gauge.occupied}
    for gauge in structure.gauges:
        seen |= {part.source or "" for name in gauge.flows for part in structure.parts_of[name]}
    leaving = {flow.source for flow in structure.flows if flow.flow == flow.name}
    later = distances(infection.infected, edges, {name for name in exposed if name})
    earlier = distances(seen & later.keys() & leaving, backwards(edges))
    for part in structure.compartments:
        shared = {*infection.separate} <= {*part.axes}
        if part.name in infection.infected or (part.name in later.keys() & earlier and shared):
            yield part.name


def _integral(rate: Array, opens: Array, closes: Array) -> Array:
    """That of exp(rate × t) over a window."""
    x = rate * (closes - opens)
    flat = jnp.abs(x) < 1e-8
    mean = jnp.where(flat, 1 + x / 2, jnp.expm1(x) / jnp.where(flat, 1, x))
    return jnp.exp(rate * opens) * (closes - opens) * mean


def _times(*factors: Labelled) -> Labelled:
    return elementwise(lambda *values: math.prod(values), *factors)


class _Mode:
    """The growing mode of each separate epidemic, scaled to one new infection a day."""

    def __init__(self, infection: Infection, known: Scope, time: Any, counts: Counts) -> None:
        structure, self.known, self.time = known.structure, known, time
        members = list(on_the_mode(infection, structure))
        self.line = line = Linearised(infection, known, time, counts, members)
        self.rate, mode = line.growing_mode()
        packing = line.packing
        new = packing.packed(line.gains(mode, by_infection=True)).sum(axis=1, keepdims=True)
        self.counts = packing.unpacked(packing.packed(mode) / jnp.where(new > 0, new, 1))

    def scaled(self, size: Labelled) -> Counts:
        axes_of = self.line.packing.axes_of
        return {name: x * size.along(axes_of[name]) for name, x in self.counts.items()}

    def signals(self, size: Labelled, gauge: Gauge) -> dict[str, Labelled]:
        """By epidemic: the gauge's delay stages, and its events a day or its headcount."""
        line, separate = self.line, self.rate.axes
        blocks = math.prod(self.known.shape(separate))
        pace = line.rates[wiring.chain(gauge)[0]] if gauge.stages else None

        def of_block(flags: Array) -> Counts:
            own = Labelled(flags.reshape(self.known.shape(separate)), separate)
            more, rate = self.scaled(_times(size, own)), _times(self.rate, own).values.sum()
            if gauge.occupied:
                scope = self.known.also(jax.tree.map(jnp.zeros_like, line.counts) | more)
                return {gauge.name: wiring.headcount(gauge, gauge.occupied, scope)}
            stages, first = {}, wiring.chain(gauge)[0]
            flux = sum(line.gains(more, new).get(first, 0.0) for new in (True, False))
            flux = jnp.broadcast_to(flux, self.known.shape(gauge.axes))
            for stage in wiring.chain(gauge)[:-1]:
                stages[stage] = flux / (rate + pace)
                flux = pace * stages[stage]
            if gauge.daily:
                flux = flux * queues.reported_share(gauge, rate, self.known)
            return stages | {gauge.name: flux}

        by_block = lax.map(of_block, jnp.eye(blocks))
        return {name: Labelled(x, ("epidemic", *gauge.axes)) for name, x in by_block.items()}

    def size_for(self, stream: Stream, first: FirstCounts) -> Labelled:
        """The incidence whose expected first counts add up to those seen."""
        known, separate = self.known, self.rate.axes
        (gauge,) = stream.gauges
        signal = self.signals(Labelled(1.0), gauge)[gauge.name]
        rate = self.rate.values.reshape(-1, *[1] * len(stream.axes))

        def row(opens: Array, closes: Array, seen: Array) -> tuple[Array, ...]:
            growth = jnp.exp(rate * closes) if gauge.occupied else _integral(rate, opens, closes)
            expected, at_row = (signal.values * growth).sum(axis=0), {"t": self.time + closes}
            scope = known.also(wiring.present(known.structure, self.line.counts) | at_row)
            counts = [Labelled(jnp.full(seen.shape, count), stream.axes) for count in (0.0, 1.0)]
            base, one = (scope.counting({"count": x}).value(stream.mean) for x in counts)
            return tuple(
                jnp.where(jnp.isnan(seen), 0, x) for x in (seen - base, (one - base) * expected)
            )

        seen, expected = (
            Labelled(x.sum(axis=0), stream.axes).summed_to(separate) for x in jax.vmap(row)(*first)
        )
        # Counts of zero do not show that nobody is infected, so they stand for half a count.
        return elementwise(lambda x, y: jnp.maximum(x, 0.5) / y, seen, expected)


def growing(infection: Infection, known: Scope, time: Any) -> Counts:
    """The stated counts, with the mode's people taken from those who were susceptible."""
    structure, beginning = known.structure, known.structure.beginning
    assert beginning is not None
    assert beginning.size is not None
    counts = wiring.with_hidden(known, known.initial_counts())
    mode, size = _Mode(infection, known, time, counts), known[beginning.size.place]
    for stream in structure.streams:
        if stream.name == beginning.stream:
            size = _times(size, mode.size_for(stream, known.numbers[FIRST_COUNTS]))
    if not beginning.stream:  # one incidence is a total, which the epidemics share equally
        lacking = tuple(axis for axis in infection.separate if axis not in size.axes)
        size = _times(size, Labelled(1 / math.prod(known.shape(lacking))))
    infected = mode.scaled(size)
    for gauge in structure.gauges:
        stages = mode.signals(size, gauge) if gauge.stages else {}
        counts |= {name: stages[name].values.sum(axis=0) for name in wiring.chain(gauge)[:-1]}
    people = [name for name, home in infection.homes if name in infected and home not in infected]
    for home, taken in at_home(infection, known, infected, people).items():
        counts[home] = _less(known, home, counts[home], taken)
    return counts | infected


def _less(scope: Scope, name: str, count: Array, taken: Array) -> Array:
    """A compartment with some people taken from each stratum, in proportion from its cells."""
    axes, kept = scope.structure.cells_of[name], scope.structure.population_axes
    there, taken_there = (Labelled(x, axes).summed_to(kept) for x in (count, taken))
    share = elementwise(
        lambda x, n: jnp.where(x == 0, 0, x / jnp.where(x == 0, 1, n)), taken_there, there
    )
    return count * (1 - share.along(axes))
