"""Checks a model's parts against each other, and separates its structure from its numbers."""

import ast
import functools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from epiloom.errors import TOP_LEVEL, InputError, require_known
from epiloom.model.axes import PRIME, primed
from epiloom.model.expressions import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    PROPORTION,
    WHOLE,
    Quantity,
    Range,
)
from epiloom.model.fields import MOST_AXES, Block, Value
from epiloom.model.formula import Formula, parse
from epiloom.model.names import check_names
from epiloom.model.parts import MOST_CELLS, Flow, Latent, Observation, require_distinct
from epiloom.model.priors import Prior
from epiloom.model.reader import Reader
from epiloom.model.scope import Scope
from epiloom.model.structure import Axis, Compartment, Movement, Process, Stream, Structure
from epiloom.numerics.matrices import Matrix

if TYPE_CHECKING:
    from epiloom.model.model import Model

_MEDIAN_RANGE = {"log": POSITIVE, "logit": PROPORTION, "identity": FINITE}


@dataclass(frozen=True, eq=False)
class Resolved:
    structure: Structure
    numbers: dict[str, Any]  # parameters and arrays by name, other constants by place

    @cached_property
    def _matrices(self) -> dict[ast.AST, dict[str, Matrix]]:
        scope, matrices = Scope(self.structure, self.numbers, {}), {}
        for side in self.structure.factors:
            value = scope.evaluate("", Formula.of(side))
            scope.settled = {side: value}
            if value.axes and set(value.axes) == set(primed([axis := min(value.axes)] * 2)):
                matrices[side] = {axis: scope.matrix(side, axis)}
        return matrices

    def with_matrices(self, varying: Collection[str] = ()) -> dict[str, Any]:
        """The numbers, and each coupling that reads none of `varying`, worked out once."""
        structure = self.structure
        return self.numbers | {
            structure.factors[side]: matrix
            for side, matrix in self._matrices.items()
            if structure.behind(Formula.of(side).reads).isdisjoint(varying)
        }

    def at_start(self, time: float, checked: bool = True) -> Scope:
        """The initial counts, with each latent at its median."""
        scope = Scope(self.structure, self.with_matrices() if checked else self.numbers, {})
        medians = {
            latent.name: np.broadcast_to(
                scope.value(latent.median), self.structure.shape(latent.axes)
            )
            for latent in self.structure.latents
        }
        return scope.also(scope.initial_counts() | medians | {"t": np.float64(time)})


class _Resolver:
    def __init__(self, model: "Model") -> None:
        self.model = model
        self.axes = tuple(model.strata)
        levels = {name: stratum.levels for name, stratum in model.strata.items()}
        self.reader = Reader(levels, [*model.compartments, *model.latents])
        self.state = self.reader.changing - {"count"}

    def changing(self, place: str, value: Value, axes: tuple[str, ...]) -> Quantity:
        return self.reader.quantity(place, value, axes, NON_NEGATIVE, self.state)

    def per(self, place: str, axes: tuple[str, ...]) -> tuple[str, ...]:
        require_known(f"{place}.per", "axis", axes, self.axes)
        require_distinct(f"{place}.per", axes)
        return axes

    def define(self) -> None:
        for name, value in self.model.parameters.items():
            stated = value.stated_value if isinstance(value, Prior) else value
            self.reader.define(f"parameters.{name}", name, stated, self.axes)
        for name, array in self.model.arrays.items():
            if any(axis.endswith(2 * PRIME) for axis in primed(array.axes)):
                raise InputError(f"arrays.{name}.axes", "can have an axis at most twice.")
            self.reader.define(f"arrays.{name}.values", name, array.values, primed(array.axes))
        for name, distances in self.model.distances.items():
            self.reader.define_distances(name, distances)
        for definition in self.reader.definitions.values():
            place, expression = definition.place, definition.expression
            reads = self.reader.reach(place, expression, (definition.name,))
            self.reader.require_only(place, reads, self.state)

    def fixed(self, quantities: Collection[Quantity]) -> frozenset[str]:
        reader = self.reader
        places = [quantity.place for quantity in quantities if not quantity.reads & reader.changing]
        return frozenset(["pi", *places]) | {
            name
            for name, definition in reader.definitions.items()
            if not reader.reach(definition.place, definition.expression) & reader.changing
        }

    def axis(self, name: str) -> Axis:
        stratum, place = self.model.strata[name], f"strata.{name}.contacts"
        if stratum.contacts is None:
            return Axis(name, stratum.levels, None)
        rows = stratum.contacts
        entries = rows.values() if isinstance(rows, dict) else rows
        nested = isinstance(entries, Collection) and all(
            isinstance(x, tuple | dict) for x in entries
        )
        if not (nested or isinstance(rows, Block)):
            raise InputError(place, "should be a matrix, with a row and a column for each level.")
        return Axis(name, stratum.levels, self.changing(place, rows, primed([name, name])))

    def compartment(self, name: str) -> Compartment:
        value = self.model.initial.get(name, 0.0)
        allowed = WHOLE if self.model.moves_whole_people else NON_NEGATIVE
        initial = self.reader.quantity(f"initial.{name}", value, self.axes, allowed)
        return Compartment(name, self.axes, initial)

    def latent(self, name: str, latent: Latent) -> Process:
        place = f"latents.{name}"
        axes = self.per(place, latent.per)

        def fixed(key: str, allowed: Range) -> Quantity:
            return self.reader.quantity(f"{place}.{key}", getattr(latent, key), axes, allowed)

        sigma = fixed("sigma", NON_NEGATIVE)
        return Process(
            name=name,
            axes=axes,
            link=latent.link,
            median=fixed("median", _MEDIAN_RANGE[latent.link]),
            tau=fixed("tau", POSITIVE),
            sigma=sigma,
            initial_sd=sigma if latent.initial_sd is None else fixed("initial_sd", NON_NEGATIVE),
        )

    def flow(self, name: str, flow: Flow) -> Movement:
        place, by = f"flows.{name}", flow.by or {}
        for key, named in [("from", flow.from_), ("to", flow.to), *(("by", one) for one in by)]:
            if named is not None:
                require_known(f"{place}.{key}", "compartment", [named], self.model.compartments)
        weights = {
            source: self.changing(f"{place}.by.{source}", weight, self.axes)
            for source, weight in by.items()
            if weight != 1
        }
        rate = self.changing(f"{place}.rate", flow.rate, self.axes)
        prevalence = self.prevalence(by, weights) if by else None
        return Movement(name, flow.from_, flow.to, rate, tuple(weights.values()), prevalence)

    def prevalence(self, by: Collection[str], weights: dict[str, Quantity]) -> Formula:
        """The sum over j of contacts[i][j] I[j] / N[j], one axis at a time and the longest last."""
        terms: list[ast.expr] = [
            ast.BinOp(ast.Name(name), ast.Mult(), ast.Name(weights[name].place))
            if name in weights
            else ast.Name(name)
            for name in by
        ]
        people = functools.reduce(lambda a, b: ast.BinOp(a, ast.Add(), b), terms)
        share: Any = parse("1 / where(N == 0, 1, N)").tree
        tree = ast.BinOp(people, ast.Mult(), share)
        for name, stratum in sorted(
            self.model.strata.items(), key=lambda item: len(item[1].levels)
        ):
            if stratum.contacts is not None:
                tree = ast.BinOp(ast.Name(f"strata.{name}.contacts"), ast.MatMult(), tree)
        return Formula.of(tree)

    def stream(self, name: str, seen: Observation) -> Stream:
        place = f"observations.{name}"
        require_known(f"{place}.flow", "flow", seen.flow, self.model.flows)
        for key in ("compartment", "occupancy"):
            require_known(
                f"{place}.{key}", "compartment", getattr(seen, key), self.model.compartments
            )
        axes = self.per(place, seen.per)

        def noise(key: str, allowed: Range) -> Quantity:
            value = getattr(seen, key)
            return self.reader.quantity(
                f"{place}.{key}", value, axes, allowed, self.reader.changing
            )

        delay = None
        if seen.delay:
            delay = self.reader.quantity(
                f"{place}.delay.mean", seen.delay.mean, axes, POSITIVE, self.state
            )
        rate = None if seen.rate is None else self.changing(f"{place}.rate", seen.rate, self.axes)
        return Stream(
            name=name,
            axes=axes,
            flows=seen.flow,
            sampled=seen.compartment,
            occupied=seen.occupancy,
            sampling_rate=rate,
            stages=seen.delay.stages if seen.delay else 0,
            delay=delay,
            mean=noise("mean", NON_NEGATIVE),
            noise=seen.noise,
            dispersion=None if seen.dispersion is None else noise("dispersion", POSITIVE),
        )


def _check_outline(model: "Model") -> None:
    require_distinct("compartments", model.compartments)
    kinds = (
        "strata",
        "compartments",
        "parameters",
        "arrays",
        "distances",
        "latents",
        "flows",
        "observations",
    )
    check_names({kind: list(getattr(model, kind)) for kind in kinds})
    require_known("initial", "compartment", model.initial, model.compartments)
    columns = [seen.column or name for name, seen in model.observations.items()]
    names = ["date", "day", "time", model.data.time, *model.strata, *columns, *model.data.where]
    require_known("data.columns", "name", model.data.columns, filter(None, names))
    if isinstance(target := model.forecast.target, dict):
        require_known("forecast.target", "observation", target, model.observations)
    elif target and len(model.observations) > 1:
        raise InputError("forecast.target", "should be a table, with a name for each observation.")
    require_distinct("forecast.target", list(model.targets.values()))
    cells = len(model.compartments) * math.prod(len(s.levels) for s in model.strata.values())
    if cells > MOST_CELLS or len(model.strata) > MOST_AXES:
        problem = f"the limits are {MOST_AXES} axes and {MOST_CELLS:,} cells. Merge some levels."
        raise InputError("strata", problem)


def _check_values(resolved: Resolved) -> None:
    """Evaluate everything once. What depends on time can only be judged during a run."""
    structure = resolved.structure
    start = resolved.at_start(0.0, checked=False)
    for definition in structure.definitions:
        start.evaluate(definition.place, definition.expression)
    running = structure.populations | {"t", "count"}
    for quantity, scope in start.for_each_quantity():
        (scope.unguarded if quantity.reads & running else scope.value)(quantity)


def resolve(model: "Model") -> Resolved:
    """The structure and numbers of a model, or the first fault in it."""
    _check_outline(model)
    resolver = _Resolver(model)
    resolver.define()
    structure = Structure(
        axes=tuple(map(resolver.axis, model.strata)),
        compartments=tuple(map(resolver.compartment, model.compartments)),
        definitions=tuple(resolver.reader.definitions.values()),
        latents=tuple(resolver.latent(*item) for item in model.latents.items()),
        flows=tuple(resolver.flow(*item) for item in model.flows.items()),
        streams=tuple(resolver.stream(*item) for item in model.observations.items()),
        fixed=frozenset(),
    )
    structure = replace(structure, fixed=resolver.fixed(structure.quantities))
    for name in structure.unread & {"step", "start", "dynamics"}:
        raise InputError(f"parameters.{name}", TOP_LEVEL)
    resolved = Resolved(structure, resolver.reader.numbers)
    _check_values(resolved)
    return resolved
