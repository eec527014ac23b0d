"""Which models have histories that the chains can explore."""

from collections.abc import Iterator

import numpy as np

from epiloom.errors import InputError
from epiloom.inference.events.grid import Grid
from epiloom.inference.target import Target
from epiloom.model.model import Model
from epiloom.model.structure import Stream

_ELSE = "or use the default method."


def counts_flows(stream: Stream) -> bool:
    """Whether each of its values rests on one sum of events."""
    return [(bool(x.flows), x.axes) for x in stream.gauges] == [(True, stream.axes)]


def exact_streams(model: Model) -> list[Stream]:
    streams = model.resolved.structure.streams
    return [stream for stream in streams if model.observations[stream.name].noise == "exact"]


def _obstacles(model: Model) -> Iterator[tuple[str, str]]:
    structure = model.resolved.structure
    if not model.moves_whole_people:
        yield (
            "dynamics",
            f"is {model.dynamics}, which has no events. Make it discrete or continuous,",
        )
    if not structure.flows:
        yield "flows", "are missing, so nothing is hidden. Add one,"
    for flow in structure.flows:
        if flow.at:
            yield f"flows.{flow.flow}.at", "moves people in jumps. Give the flow a rate,"
        if flow.source == flow.target and not (flow.relabels or flow.fan):
            yield f"flows.{flow.flow}", "leads back to its own source. Remove it,"
    for name, latent in model.latents.items():
        reads = [x.reads for x in structure.quantities if x.place.startswith(f"latents.{name}.")]
        if latent.median is None:
            yield f"latents.{name}", f"is {latent.process}. Make it an ar1 or a random walk,"
        if not set(model.latents).isdisjoint(frozenset().union(*reads)):
            yield f"latents.{name}", "reads another latent. Combine the two in the rate,"
    for gauge in structure.gauges:
        if gauge.stages or gauge.daily:
            yield f"{gauge.place}.delay", "hides further events. Make the wait a compartment,"
        if gauge.sampled:
            yield f"{gauge.place}.compartment", "hides further events. Observe its occupancy,"
    counted: set[str] = set()
    for stream in exact_streams(model):
        seen, place = model.observations[stream.name], f"observations.{stream.name}"
        if not counts_flows(stream) or seen.mean != "count" or seen.weekday or seen.reported:
            yield place, "is exact, but is not the plain count of a flow. Give it some noise,"
        if not counted.isdisjoint(seen.flow):
            yield place, "counts a flow exactly that another observation does too. Keep one,"
        counted.update(seen.flow)


def require_events(grid: Grid) -> None:
    """Refuse a model that the method cannot fit."""
    model = grid.target.model
    for place, problem in _obstacles(model):
        raise InputError(place, f"the method events cannot fit this: it {problem} {_ELSE}")
    grid.require_small()
    for stream in exact_streams(model):
        flows_of_sums = [np.unique(labels[labels > 0]) for labels in grid.labels(stream)]
        if len(np.unique(sums := np.concatenate(flows_of_sums))) < len(sums):
            raise InputError(
                f"observations.{stream.name}",
                "the method events cannot fit this: it is an exact sum over several flows, "
                "sources, strains or levels that people move between. Count them apart, add some "
                f"noise, {_ELSE}",
            )


def can_fit(target: Target) -> bool:
    try:
        require_events(Grid(target))
    except InputError:
        return False
    return True
