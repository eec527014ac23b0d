"""Reduces a named model to `Transitions`, with hidden compartments for what is observed.

A signal's events pass through its delay stages, if any, into its tally.
"""

import functools
import itertools
import operator
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics.couplings import linear_in
from epiloom.dynamics.transitions import Counts, Route, Transition, Transitions
from epiloom.model.axes import Labelled, elementwise
from epiloom.model.cells import arrivals
from epiloom.model.expressions import Quantity
from epiloom.model.scope import Scope
from epiloom.model.structure import Gauge, Movement, Structure


def tally(name: str) -> str:
    """The hidden compartment that counts a signal's or a flow's events."""
    return f"{name}.count"


def chain(gauge: Gauge) -> list[str]:
    """A gauge's hidden compartments, in the order that an event visits them."""
    if gauge.daily:  # whose queue fills its tally
        return [f"{gauge.name}.today"]
    stages = [f"{gauge.name}.stage{stage + 1}" for stage in range(gauge.stages)]
    return [] if gauge.occupied else [*stages, tally(gauge.name)]


def _counted_in(name: str, kept: tuple[str, ...], flow: Movement) -> Route:
    """The route into a hidden compartment that has only some of a flow's axes."""
    return Route(name, lambda moved: Labelled(moved, flow.axes).summed_to(kept).along(kept))


def headcount(
    gauge: Gauge, names: tuple[str, ...], scope: Scope, rate: Quantity | None = None
) -> Array:
    """The sum of some compartments, each times any rate, for each cell of the gauge."""
    axes, parts = gauge.axes, [scope[name] for name in names]
    parts = [elementwise(operator.mul, x, scope[rate.place]) if rate else x for x in parts]
    return functools.reduce(operator.add, [x.summed_to(axes).along(axes) for x in parts])


def present(structure: Structure, counts: Counts) -> Counts:
    """The counts without the hidden compartments."""
    return {part.name: counts[part.name] for part in structure.compartments}


def with_hidden(scope: Scope, counts: Counts, count_flows: bool = False) -> Counts:
    """The counts, and any hidden compartments that they lack, empty."""
    hidden = hidden_axes(scope.structure, count_flows).items()
    return {name: jnp.zeros(scope.shape(axes)) for name, axes in hidden} | counts


def _flows(structure: Structure, count_flows: bool) -> Iterator[Transition]:
    for flow in structure.flows:
        arriving = functools.partial(arrivals, structure, flow)
        routes = [Route(flow.target, arriving)] if flow.target else []
        if count_flows and flow.flow:
            routes.append(_counted_in(tally(flow.flow), structure.axes_of[flow.flow], flow))
        for gauge in structure.gauges:
            if flow.flow in gauge.flows:
                routes.append(_counted_in(chain(gauge)[0], gauge.axes, flow))
        yield Transition(flow.name, flow.source, tuple(routes), fan=flow.fan)
    for gauge in structure.gauges:
        stages = chain(gauge)
        if gauge.sampled:
            yield Transition(gauge.name, None, (Route(stages[0]),))
        for stage, following in itertools.pairwise(stages):
            yield Transition(stage, stage, (Route(following),), prompt=True)


def _rates(time: Array, counts: Counts, known: Scope) -> Counts:
    return _rates_in(known.also({"t": time} | present(known.structure, counts)))


def _rates_in(scope: Scope) -> Counts:
    structure = scope.structure
    rates = {}
    for flow in structure.flows:
        rate, shape = scope.rate(flow), scope.shape(flow.axes)
        rates[flow.name] = rate if flow.source and not flow.fan else jnp.broadcast_to(rate, shape)
    for gauge in structure.gauges:
        if gauge.sampling_rate:
            rates[gauge.name] = headcount(gauge, gauge.sampled, scope, gauge.sampling_rate)
        if gauge.delay:
            rates |= dict.fromkeys(chain(gauge)[:-1], gauge.stages / scope.value(gauge.delay))
    return rates


def transitions_of(structure: Structure, count_flows: bool = False) -> Transitions:
    """The model's transitions. Their parameters come from `settled`."""
    axes_of = structure.axes_of | structure.cells_of | hidden_axes(structure, count_flows)
    return Transitions(
        tuple(_flows(structure, count_flows)),
        _rates,
        lambda known, fewest: linear_in(known, _rates_in, axes_of, fewest),
    )


def settled(scope: Scope, counts: Counts) -> Scope:
    """The parameters of a model's transitions, from these counts on, given its latents."""
    structure = scope.structure
    if structure.keeps_N:  # so it is summed only once
        scope = scope.also({"N": scope.also(present(structure, counts))["N"].values})
    return scope.settle()


def hidden_axes(structure: Structure, count_flows: bool = False) -> dict[str, tuple[str, ...]]:
    """The axes of each hidden compartment."""
    axes = {name: gauge.axes for gauge in structure.gauges for name in chain(gauge)}
    axes |= {tally(gauge.name): gauge.axes for gauge in structure.gauges if gauge.daily}
    if count_flows:
        axes |= {tally(name): structure.axes_of[name] for name in structure.parts_of}
    return axes
