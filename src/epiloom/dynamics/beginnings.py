"""Initial states that are worked out: on the growing mode, at equilibrium, or after a spin-up."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epiloom.dynamics import queues, wiring
from epiloom.dynamics.linearised import Blocks, Linearised, at_home, susceptible
from epiloom.dynamics.ode import vector_field
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.model.axes import Labelled, elementwise
from epiloom.model.expressions import NON_NEGATIVE
from epiloom.model.infection import Infection
from epiloom.model.layout import backwards, distances
from epiloom.model.scope import Scope
from epiloom.model.structure import Gauge, Stream, Structure
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.integrators import adaptive, piecewise
from epiloom.numerics.steady import steady_state

FIRST_COUNTS = "first counts"
_SEEDED = 1e-3  # of the susceptible, to set off towards an endemic state
_LEGS = 100  # of a spin-up


class FirstCounts(NamedTuple):
    """An observation's first rows, with their windows in days since the start."""

    opens: Any
    closes: Any
    values: Any  # NaN where missing


def _untallied(structure: Structure) -> Transitions:
    """The transitions without their tallies, which never come to rest."""
    transitions = wiring.transitions_of(structure)
    tallies = {name for gauge in structure.gauges for name in wiring.chain(gauge)[-1:]}
    flows = [
        replace(flow, routes=tuple(r for r in flow.routes if r.compartment not in tallies))
        for flow in transitions.flows
    ]
    return replace(transitions, flows=tuple(flows))


def equilibrium(infection: Infection, known: Scope, time: Any, endemic: bool) -> Counts:
    """The steady state of the model's stated people, at the rates of one time."""
    structure, transitions = known.structure, _untallied(known.structure)
    protected = [x for x, home in infection.homes if x != home and x in infection.spared]
    counts = susceptible(infection, known, protected)

    def at_rest(transitions: Transitions, counts: Counts) -> Counts:
        field = vector_field(transitions, known, counts)
        return steady_state(field, jnp.asarray(time, float), counts)

    if protected or not endemic:
        closed = {flow.name for flow in structure.flows if flow.target in infection.infected}
        flows = tuple(flow for flow in transitions.flows if flow.name not in closed)
        free = at_rest(replace(transitions, flows=flows), counts)
        if not endemic:
            return free
        # There may be nobody to infect until protection has waned.
        counts = {name: jnp.where(jnp.isnan(x), counts[name], x) for name, x in free.items()}
    for flow, own in zip(structure.flows, transitions.flows, strict=False):
        if flow.name in infection.flows:
            masks = [known[mask].along(flow.axes) for mask in flow.masks]
            share = _SEEDED / math.prod(known.shape(flow.axes[: flow.fan]))
            seeds = share * counts[flow.source or ""] * math.prod(masks)
            counts = own.after(counts, jnp.broadcast_to(seeds, known.shape(flow.axes)))
    return at_rest(transitions, counts)


def _spun_up(known: Scope, time: Any, days: float) -> Counts:
    counts = jax.tree.map(jnp.asarray, wiring.with_hidden(known, known.initial_counts()))
    field, leg = vector_field(_untallied(known.structure), known, counts), days / _LEGS

    def run(counts: Counts, start: Array) -> tuple[Counts, None]:
        longest, span = max(1, leg / 1000), jnp.asarray(leg)
        return piecewise(Partial(adaptive), field, start, counts, span, longest, True), None

    return lax.scan(run, counts, time - days + leg * np.arange(_LEGS))[0]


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
        new = line.blocks.packed(line.gains(mode, True)).sum(axis=1, keepdims=True)
        self.counts = line.blocks.unpacked(line.blocks.packed(mode) / jnp.where(new > 0, new, 1))

    def scaled(self, size: Labelled) -> Counts:
        axes_of = self.line.blocks.axes_of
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


def _growing(infection: Infection, known: Scope, time: Any) -> Counts:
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


def rounded(scope: Scope, counts: Counts, offset: Array) -> Counts:
    """Whole people if need be, with each stratum's total. A uniform `offset` keeps the means."""
    structure = scope.structure
    if not structure.moves_whole_people:
        return counts
    people = {part.name: part.axes for part in structure.compartments}
    strata = Blocks(scope, people, structure.population_axes)
    reached = jnp.cumsum(strata.packed(counts), axis=1)
    total = reached[:, -1:]
    total = jnp.where(jnp.abs(total - total.round()) < 1e-7 * total, total.round(), total)
    reached = jnp.floor(jnp.minimum(reached, total).at[:, -1:].set(total) + offset)
    hidden = {name: jnp.floor(x + offset) for name, x in counts.items() if name not in people}
    return strata.unpacked(jnp.diff(reached, axis=1, prepend=0)) | hidden


def worked_out(infection: Infection | None, known: Scope, time: Any) -> Counts:
    """The initial state that `[initialise]` asks for, hidden compartments included; or NaN."""
    beginning = known.structure.beginning
    assert beginning is not None
    if beginning.days:
        counts = _spun_up(known, time, beginning.days)
    elif infection and beginning.method == "growing":
        counts = _growing(infection, known, time)
    else:
        assert infection is not None
        counts = equilibrium(infection, known, time, endemic=True)
    counts = counts | queues.filled(known, time, jax.tree.map(jnp.asarray, counts))
    sound = jnp.stack([NON_NEGATIVE.holds(x).all() for x in counts.values()]).all()
    return nan_if_not(sound, counts)
