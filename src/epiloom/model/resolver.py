"""Turns each of a model's parts into its place in a `Structure`."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from epiloom.errors import InputError, require_known
from epiloom.model.axes import PRIME, primed
from epiloom.model.covariates import define_covariate
from epiloom.model.expressions import NON_NEGATIVE, WHOLE, Constant, Expression, Quantity
from epiloom.model.fields import MOST_AXES, Block, Value
from epiloom.model.formula import parse
from epiloom.model.histories import WANING, Histories
from epiloom.model.latents import process_of
from epiloom.model.layout import Layout
from epiloom.model.mixing import regrouped_population
from epiloom.model.movements import Movements
from epiloom.model.names import REST
from epiloom.model.parts import MOST_CELLS
from epiloom.model.priors import Prior, stated_value
from epiloom.model.reader import Reader
from epiloom.model.seasons import define_intervention, define_season
from epiloom.model.shares import Spread, shares_name
from epiloom.model.strata import HISTORY, STRAIN
from epiloom.model.streams import Streams
from epiloom.model.structure import UNIT_R0, Axis, Beginning, Compartment, Process, Structure

if TYPE_CHECKING:
    from epiloom.model.model import Model


class _Resolver:
    def __init__(self, model: "Model") -> None:
        self.model, self.layout = model, Layout(model)
        self.axes = tuple(self.layout.levels)
        self.reader = Reader(self.layout.levels | self.layout.stages, model)
        strains = model.strains
        self.histories = Histories(strains, self.reader) if strains and strains.memory else None
        cells = sum(
            math.prod(len(self.reader.levels[axis]) for axis in self.layout.cells(name))
            for name in model.compartments
        )
        if cells > MOST_CELLS or len(self.axes) > MOST_AXES:
            problem = f"the limits are {MOST_AXES} axes and {MOST_CELLS:,} cells."
            raise InputError("strata", f"{problem} Merge some levels.")

    def define(self) -> None:
        for name, value in self.model.parameters.items():
            if isinstance(value, Prior):
                self.define_estimated(name, value)
            else:
                self.reader.define(f"parameters.{name}", name, value, self.axes)
        for name, array in self.model.arrays.items():
            if any(axis.endswith(2 * PRIME) for axis in primed(array.axes)):
                raise InputError(f"arrays.{name}.axes", "can have an axis at most twice.")
            self.reader.define(f"arrays.{name}.values", name, array.values, primed(array.axes))
        for name, distances in self.model.distances.items():
            self.reader.define_distances(name, distances)
        for name, covariate in self.model.covariates.items():
            self.layout.per(f"covariates.{name}", covariate.per)
            define_covariate(self.reader, name, covariate)
        for name, season in self.model.seasons.items():
            define_season(self.reader, name, season, self.axes)
        for name, intervention in self.model.interventions.items():
            define_intervention(self.reader, name, intervention, self.axes)
        for axis, levels in self.reader.levels.items():
            if (shares := self.shares(axis, len(levels))) is not None:
                self.reader.define(shares_name(axis), shares_name(axis), shares, (axis,))
        for definition in self.reader.definitions.values():
            place, expression = definition.place, definition.expression
            reads = self.reader.reach(place, expression, (definition.name,))
            self.reader.require_only(place, reads, self.reader.state)

    def define_estimated(self, name: str, prior: Prior) -> None:
        place = f"parameters.{name}"
        axes = self.layout.per(place, prior.per)
        shape = [len(self.layout.levels[axis]) for axis in axes]
        value = stated_value(name, self.model.parameters)
        self.reader.numbers[name] = np.full(shape, value)
        self.reader.name(place, name, Constant(name, axes, prior.parents))

    def shares(self, axis: str, size: int) -> Value | None:
        if stratum := self.model.strata.get(axis):
            regroup = stratum.regroup if stratum.shares is None else None
            return regrouped_population(f"strata.{axis}", regroup) if regroup else stratum.shares
        if axis == STRAIN:
            return 1.0 if self.layout.carriers else None
        return Block(np.arange(size) == 0)  # naive, or a first stage

    def spread(self, total: Expression, axes: Collection[str], strict: bool) -> Expression:
        """A number of people, divided by the shares of each of these axes that it lacks."""
        shared = tuple(axis for axis in axes if shares_name(axis) in self.reader.definitions)
        needed = tuple(axis for axis in axes if strict and axis in self.model.strata)
        advice = "Give a number for each level, or give strata.{} its shares."
        whole = self.model.moves_whole_people
        return Spread(total, (), shared, needed, advice, whole) if shared or needed else total

    def fixed(self, quantities: Collection[Quantity]) -> frozenset[str]:
        reader = self.reader
        places = [quantity.place for quantity in quantities if not quantity.reads & reader.changing]
        return frozenset(["pi", UNIT_R0, *places]) | {
            name
            for name, definition in reader.definitions.items()
            if not reader.reach(definition.place, definition.expression) & reader.changing
        }

    def axis(self, name: str) -> Axis:
        stratum = self.model.strata.get(name)
        return Axis(name, self.reader.levels[name], stratum.mixed_by if stratum else None)

    def compartment(self, name: str) -> Compartment:
        place, value = f"initial.{name}", self.model.initial.get(name, 0.0)
        cells = self.layout.cells(name)
        allowed = WHOLE if self.model.moves_whole_people else NON_NEGATIVE
        masks = (self.histories.novel,) if self.histories and name in self.layout.carriers else ()
        axes, rest = cells, None
        if value == REST:
            if "population" not in self.reader.definitions:
                raise InputError(place, "needs a parameter or an array named population.")
            axes = self.layout.population
            rest = self.spread(parse("count"), [a for a in cells if a not in axes], strict=True)
            place, value = f"{place}, the population", "population"
        total = self.reader.expression(place, value, self.layout.axes[name])
        # One number of infectives seeds each strain.
        divided = [a for a in axes if a != STRAIN or name in self.layout.recovered]
        total = self.spread(total, divided, bool(rest))
        initial = self.reader.placed(place, total, axes, allowed, may_read=["t"])
        if rest:
            initial = replace(
                initial, reads=initial.reads | self.reader.reach(place, rest) - {"count"}
            )
        past = None
        if self.histories and name in self.layout.recovered:
            past = STRAIN if name in self.layout.carriers else HISTORY
        return Compartment(name, cells, initial, masks, rest, past)

    def beginning(self) -> Beginning | None:
        if not (stated := self.model.initialise):
            return None
        if stated.method != "growing":
            return Beginning(stated.method, stated.days, None, None)
        streams, key, stream = list(self.model.observations), "incidence", None
        if stated.incidence is None:
            if not stated.observation and len(streams) != 1:
                raise InputError("initialise", "needs an incidence, or the name of an observation.")
            key, stream = "scale", stated.observation or streams[0]
            require_known("initialise.observation", "observation", [stream], streams)
            if [*self.model.observations[stream].all_signals] != ["count"]:
                problem = f"cannot be scaled to {stream}, which is not a count of one signal."
                raise InputError("initialise", f"{problem} Give an incidence.")
        size = self.reader.quantity(
            f"initialise.{key}", getattr(stated, key), self.axes, NON_NEGATIVE
        )
        return Beginning(stated.method, None, size, stream)

    def latents(self) -> Iterator[Process]:
        names = list(self.model.latents)
        for index, (name, latent) in enumerate(self.model.latents.items()):
            axes = self.layout.per(f"latents.{name}", latent.per)
            yield process_of(self.reader, name, latent, axes, names[:index])


def flow_names(model: "Model") -> list[str]:
    wanes = model.strains and model.strains.waning is not None
    return [*model.flows, *[WANING] * bool(wanes)]


def structure_of(model: "Model") -> tuple[Structure, Reader]:
    """A model's structure, and the reader that holds its numbers."""
    resolver = _Resolver(model)
    resolver.define()
    layout, reader = resolver.layout, resolver.reader
    gauging = Streams(layout, reader, flow_names(model))
    streams = tuple(gauging.stream(*item) for item in model.observations.items())
    structure = Structure(
        axes=tuple(map(resolver.axis, reader.levels)),
        population_axes=layout.population,
        mode_axes=tuple(
            a for a in layout.levels if a in layout.population or (a == STRAIN and model.strains)
        ),
        compartments=tuple(map(resolver.compartment, model.compartments)),
        definitions=tuple(reader.definitions.values()),
        latents=tuple(resolver.latents()),
        flows=tuple(Movements(layout, reader, resolver.histories)),
        streams=streams,
        beginning=resolver.beginning(),
        shows_R=model.R_effective,
        fixed=frozenset(),
    )
    return replace(structure, fixed=resolver.fixed(structure.quantities)), reader
