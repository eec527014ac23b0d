"""Reduces a named model to `Transitions`, with hidden compartments for what is observed.

A stream's events pass through its delay stages, if any, into its tally.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics.couplings import linear_in
from epiloom.dynamics.transitions import Counts, Route, Transition, Transitions
from epiloom.model.axes import Labelled
from epiloom.model.scope import Scope
from epiloom.model.structure import Stream, Structure


def tally(name: str) -> str:
    """The hidden compartment that counts a stream's or a flow's events."""
    return f"{name}.count"


def chain(stream: Stream) -> list[str]:
    """A stream's hidden compartments, in the order that an event visits them."""
    stages = [f"{stream.name}.stage{stage + 1}" for stage in range(stream.stages)]
    return [] if stream.occupied else [*stages, tally(stream.name)]


def summed_to(stream: Stream, axes: tuple[str, ...]) -> Callable[[Array], Array]:
    """Sums an array with these axes over those that the stream is not reported by."""
    others = [axis for axis in axes if axis not in stream.axes]
    return lambda values: Labelled(values, axes).total(others).along(stream.axes)


def headcount(stream: Stream, names: tuple[str, ...], scope: Scope, rate: Array | float) -> Array:
    """The sum of rate × count over some compartments, for each cell of the stream."""
    parts = [summed_to(stream, scope[name].axes)(rate * scope[name].values) for name in names]
    return functools.reduce(operator.add, parts)


def _flows(structure: Structure, count_flows: bool) -> Iterator[Transition]:
    for flow in structure.flows:
        routes = [Route(flow.target)] if flow.target else []
        routes += [Route(tally(flow.name))] if count_flows else []
        for stream in structure.streams:
            if flow.name in stream.flows:
                routes.append(Route(chain(stream)[0], summed_to(stream, flow.rate.axes)))
        yield Transition(flow.name, flow.source, tuple(routes))
    for stream in structure.streams:
        stages = chain(stream)
        if stream.sampled:
            yield Transition(stream.name, None, (Route(stages[0]),))
        for stage, following in itertools.pairwise(stages):
            yield Transition(stage, stage, (Route(following),), prompt=True)


def _rates(time: Array, counts: Counts, known: Scope) -> Counts:
    present = {part.name: counts[part.name] for part in known.structure.compartments}
    return _rates_in(known.also({"t": time} | present))


def _rates_in(scope: Scope) -> Counts:
    structure = scope.structure
    rates = {}
    for flow in structure.flows:
        rate, shape = scope.rate(flow), scope.shape(flow.rate.axes)
        rates[flow.name] = rate if flow.source else jnp.broadcast_to(rate, shape)
    for stream in structure.streams:
        if stream.sampling_rate:
            rate = scope.value(stream.sampling_rate)
            rates[stream.name] = headcount(stream, stream.sampled, scope, rate)
        if stream.delay:
            rates |= dict.fromkeys(chain(stream)[:-1], stream.stages / scope.value(stream.delay))
    return rates


def transitions_of(structure: Structure, count_flows: bool) -> Transitions:
    """The model's transitions. Their parameters come from `settled`."""
    axes_of = structure.axes_of | hidden_axes(structure, count_flows)
    return Transitions(
        tuple(_flows(structure, count_flows)),
        _rates,
        lambda known, fewest: linear_in(known, _rates_in, axes_of, fewest),
    )


def settled(scope: Scope, counts: Counts) -> Scope:
    """The parameters of a model's transitions, from these counts on, given its latents."""
    structure = scope.structure
    if all(flow.source and flow.target for flow in structure.flows):  # so N is summed only once
        present = {part.name: counts[part.name] for part in structure.compartments}
        scope = scope.also({"N": scope.also(present)["N"].values})
    return scope.settle()


def hidden_axes(structure: Structure, count_flows: bool = False) -> dict[str, tuple[str, ...]]:
    """The axes of each hidden compartment."""
    axes = {name: stream.axes for stream in structure.streams for name in chain(stream)}
    if count_flows:
        axes |= {tally(flow.name): flow.rate.axes for flow in structure.flows}
    return axes
