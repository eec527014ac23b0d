"""Reads from a model's flows who is infected, and where the susceptible are."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from epiloom.errors import InputError
from epiloom.model.causes import causes_in
from epiloom.model.expressions import Function
from epiloom.model.formula import Formula
from epiloom.model.graphs import Edges, backwards, distances
from epiloom.model.scope import Scope
from epiloom.model.structure import Movement, Structure, leaves


@dataclass(frozen=True)
class Infection:
    """The parts that a model's flows and compartments play in its epidemic.

    Attributes:
        flows: The movements that are new infections.
        infected: The compartments from which people can go on to infect.
        homes: For each compartment, the one that its people were in before any infection.
        spared: The compartments that people can be in without having been infected.
        separate: The axes whose levels have epidemics of their own.
    """

    flows: tuple[str, ...]
    infected: tuple[str, ...]
    homes: tuple[tuple[str, str], ...]
    spared: tuple[str, ...]
    separate: tuple[str, ...]


def _transmissions(structure: Structure, causes: dict[str, set[str]]) -> list[Movement]:
    driven = [flow for flow in structure.flows if flow.source and flow.target and causes[flow.name]]

    def is_progression(flow: Movement) -> bool:
        """Whether it moves people who are infected already, at a rate that feels some crowding."""
        return not flow.by and any(
            flow.source in causes[other.name]
            or (flow.source == other.target and causes[flow.name].isdisjoint(causes[other.name]))
            for other in driven
        )

    return [flow for flow in driven if not is_progression(flow)]


def _never_infected(structure: Structure, infections: list[Movement], edges: Edges) -> list[str]:
    """The compartments of those who can be infected and need never have been.

    The flows alone cannot tell recovering to S and being vaccinated from recovering to R and
    waning. So in each connected group the first listed is one, with any as far from infection.
    """
    exposed = [
        x.name for x in structure.compartments if any(f.source == x.name for f in infections)
    ]
    since = distances([flow.target or "" for flow in infections], edges)
    roots = {name for name in exposed if name not in since}
    for name in exposed:
        group = [one for one in exposed if one in distances([name], [*edges, *backwards(edges)])]
        if since.get(name) == since.get(group[0]) and not roots.difference(since) & {*group}:
            roots.add(name)
    infected = {name for flow in infections for name in (flow.target or "", *flow.by)}
    reached = distances(roots, edges, infected)
    return [name for name in exposed if name in reached]


def _homes(structure: Structure, infections: list[Movement]) -> Iterator[tuple[str, str]]:
    edges = structure.edges
    homes = _never_infected(structure, infections, edges)
    for name in (part.name for part in structure.compartments):
        upstream, downstream = (
            sorted((x for x in homes if x in steps), key=steps.__getitem__)
            for steps in (distances([name], backwards(edges)), distances([name], edges))
        )
        yield name, [*upstream, *downstream, name][0]


def _separate(structure: Structure, infected: Collection[str]) -> tuple[str, ...]:
    """An axis is not, if people meet or move across it, or any formula might reach across."""
    definitions = {name: one.expression for name, one in structure.definitions_of.items()}
    driven = [
        flow.quantities[0]
        for flow in structure.flows
        if flow.source or flow.target in infected
        if flow.quantities[0].reads & structure.populations - {"N"}
    ]
    expressions = [
        leaf
        for stated in driven
        for whole in [stated.expression, *(definitions[x] for x in stated.reads & {*definitions})]
        for leaf in leaves(whole)
    ]
    reaching = any(
        isinstance(one, Function)
        or (isinstance(one, Formula) and (one.products or "sum(" in one.text))
        for one in expressions
    )
    crossed = set(structure.crossed_axes)
    crossed |= {axis for stated in driven for axis, _ in getattr(stated.expression, "into", ())}
    crossed |= {axis.name for axis in structure.axes if axis.mixed_by or reaching}
    crossed &= {*structure.population_axes}
    return tuple(axis for axis in structure.mode_axes if axis not in crossed)


def _check_scaling(start: Scope, infections: list[Movement], separate: Collection[str]) -> None:
    for flow in infections:
        if not flow.R0:
            problem = "needs a by and an R0, since another infection has them."
            raise InputError(f"flows.{flow.flow}", f"{problem} Its rate is then a relative one.")
    rate = infections[0].quantities[0]
    if len({flow.flow for flow in infections}) == 1 and rate.place in start.structure.fixed:
        varying = start[rate.place]
        if varying.axes and {*varying.axes} <= {*separate}:
            raise InputError(
                rate.place,
                f"would have no effect, since each {varying.axes[0]} has an epidemic of its own, "
                "which is scaled to R0. Give R0 for each level.",
            )


def find_infection(start: Scope) -> Infection:
    """From a scope with the time and the latents."""
    structure = start.structure
    causes = causes_in(start)
    candidates = _transmissions(structure, causes)
    homes, exposed = dict(_homes(structure, candidates)), {flow.source for flow in candidates}
    # Whatever else takes the susceptible, such as importation, is no step in a case's course.
    outside = {
        x.flow for x in structure.flows if x.source in exposed and homes[x.source or ""] == x.source
    }
    edges = [
        (before, flow.target)
        for flow in structure.flows
        if flow.target and flow not in candidates
        if not (flow.source in exposed and flow.flow in outside)
        for before in ([flow.source] if flow.source else causes[flow.name])  # as in shedding
    ]
    after = distances([flow.target or "" for flow in candidates], edges)
    before = distances([x for flow in candidates for x in causes[flow.name]], backwards(edges))
    infected = tuple(x.name for x in structure.compartments if x.name in after.keys() & before)
    flows = [flow for flow in candidates if flow.target in infected and flow.source not in infected]
    if not flows:
        raise InputError(
            "flows", "none is an infection: one whose rate has a by, or reads infected people."
        )
    shared = set.intersection(*(set(structure.cells_of[name]) for name in infected))
    separate = tuple(axis for axis in _separate(structure, infected) if axis in shared)
    if structure.scales_to_R0:
        _check_scaling(start, flows, separate)
    unexposed = [(a, b) for a, b in structure.edges if b not in infected]
    spared = {*distances([homes[flow.source or ""] for flow in flows], unexposed)}
    spared |= homes.keys() - after.keys()
    return Infection(
        tuple(flow.name for flow in flows),
        infected,
        tuple(_homes(structure, flows)),
        tuple(name for name in homes if name in spared),
        separate,
    )
