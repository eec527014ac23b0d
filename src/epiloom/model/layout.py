"""Which axes each compartment has, and which compartments each flow leaves."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from epiloom.errors import InputError, listing, require_known
from epiloom.model.graphs import backwards, distances
from epiloom.model.parts import EVERY, Flow, require_distinct
from epiloom.model.strata import HISTORY, STRAIN, levels_of
from epiloom.model.structure import stage_axis

if TYPE_CHECKING:
    from epiloom.model.model import Model


class Layout:
    """A model's axes, and who has them.

    Attributes:
        levels: Those of every axis that users can name.
        stages: Those of the axis of each compartment that has several.
        axes: Each compartment's, without its stages.
        population: The axes of N. They are those that all compartments have, but for `history`.
        sources: Each flow's compartments; None is the outside.
        carriers: The compartments whose people have one strain each.
        recovered: Those whose people have had a strain, and will not pass it on.
    """

    def __init__(self, model: "Model") -> None:
        self.model, self.levels = model, levels_of(model.strata, model.strains)
        self.stages = {
            stage_axis(name): tuple(str(stage + 1) for stage in range(stages.count))
            for name, stages in model.stages.items()
            if stages.count > 1
        }
        having = {
            name: self._known(f"strata.{name}", s.compartments) for name, s in model.strata.items()
        }
        self.sources = {
            name: self._sources(name, flow, having) for name, flow in model.flows.items()
        }
        self.carriers: Collection[str] = ()
        self.recovered: Collection[str] = ()
        strains = model.strains
        remembers = bool(strains and strains.memory)
        if strains and (remembers or strains.cross_immunity == "complete"):
            self.carriers = self._find_carriers(strains.compartments, remembers)
        having |= {STRAIN: self.carriers or model.compartments} if strains else {}
        self.axes = {
            name: tuple(axis for axis in self.levels if name in having.get(axis, [name]))
            for name in model.compartments
        }
        self.population = tuple(
            axis for axis in self.common(model.compartments) if axis != HISTORY or not remembers
        )

    def cells(self, name: str) -> tuple[str, ...]:
        """The axes of a compartment's array, with its stages first if it has several."""
        stage = stage_axis(name)
        return (stage, *self.axes[name]) if stage in self.stages else self.axes[name]

    def common(self, compartments: Iterable[str]) -> tuple[str, ...]:
        """The axes that all of these have."""
        groups = [self.axes[name] for name in compartments]
        return tuple(axis for axis in self.levels if all(axis in axes for axes in groups))

    def per(self, place: str, axes: tuple[str, ...]) -> tuple[str, ...]:
        """The axes that a part lists under `per`, checked."""
        require_known(f"{place}.per", "axis", axes, self.levels)
        require_distinct(f"{place}.per", axes)
        return axes

    def _known(self, place: str, names: Collection[str]) -> Collection[str]:
        require_known(f"{place}.compartments", "compartment", names, self.model.compartments)
        return names or self.model.compartments

    def _sources(
        self, name: str, flow: Flow, having: dict[str, Collection[str]]
    ) -> tuple[str | None, ...]:
        place, axis = f"flows.{name}", flow.along or flow.between
        ends = {"from": flow.named_sources, "to": [flow.to] * bool(flow.to), "by": flow.by or ()}
        for key, names in ends.items():
            require_known(f"{place}.{key}", "compartment", names, self.model.compartments)
        if axis:
            require_known(f"{place}.{'along' if flow.along else 'between'}", "axis", [axis], having)
            for end in {*ends["from"], *ends["to"]} - {*having[axis]}:
                raise InputError(place, f"moves people along {axis}, which {end} lacks.")
        if flow.named_sources or not (axis or flow.from_ == EVERY):
            return flow.named_sources or (None,)
        eligible = having[axis] if axis else set(self.model.compartments) - {flow.to}
        return tuple(one for one in self.model.compartments if one in eligible)

    def _find_carriers(self, stated: Collection[str], remembers: bool) -> Collection[str]:
        flows = self.model.flows
        infections = [name for name, flow in flows.items() if flow.by and flow.to]
        if not infections:
            raise InputError("strains", "needs a flow with by, to show where infection happens.")
        edges = [(a, f.to) for name, f in flows.items() for a in self.sources[name] if a and f.to]
        exposed = [source for name in infections for source in self.sources[name] if source]
        entered = [flows[name].to or "" for name in infections]
        found = self._known("strains", stated) if stated else distances(entered, edges, exposed)
        for name in infections:
            for one in {flows[name].to, *(flows[name].by or ())} - {*found}:
                raise InputError("strains.compartments", f"must hold {one}, for flows.{name}.")
        leaves = [(a, b) for a, b in edges if a in found and b not in found]
        infectious = [one for name in infections for one in flows[name].by or ()]
        self.recovered = {*found} - {*distances(infectious, backwards(edges), exposed)}
        if not remembers or any(b in distances(exposed, backwards(edges)) for _, b in leaves):
            return set(found)
        # Nobody becomes susceptible again, so it is the recovered whom another strain can infect.
        ends = {b for _, b in leaves} if stated else {*found} - {a for a, _ in edges}
        recovered = ends.difference(*(flows[name].by or () for name in infections))
        if len(recovered) != 1:
            raise InputError(
                "strains",
                "a history needs a flow back to the susceptible, or one last compartment of "
                f"recovered people, but there is {listing(sorted(recovered)) or 'none'}. Add "
                "such a flow, or write deaths as exits.",
            )
        carriers, self.recovered = set(found) - recovered, {*self.recovered, *recovered}
        self._expose(recovered.pop(), {*exposed}, carriers)
        return carriers

    def _expose(self, recovered: str, susceptible: set[str], carriers: set[str]) -> None:
        """Let whatever infects the susceptible infect the recovered too."""
        if len(susceptible) > 1:
            raise InputError(
                "strains",
                f"cannot tell whether {recovered} is infected again as "
                f"{' or as '.join(sorted(susceptible))} is. Add {recovered} to the from of the "
                "flows that reach it.",
            )
        for name, flow in self.model.flows.items():
            if flow.to == recovered and {*self.sources[name]} - carriers - {recovered}:
                raise InputError(
                    f"flows.{name}",
                    f"would protect nobody, since {recovered} is immune only to the strains in "
                    "its history. Give these people a compartment of their own.",
                )
            if flow.to in carriers and susceptible & {*self.sources[name]}:
                self.sources[name] += (recovered,) * (recovered not in self.sources[name])
