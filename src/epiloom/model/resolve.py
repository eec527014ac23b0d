"""Checks a model's parts against each other, and separates its structure from its numbers."""

import ast
import datetime
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from epiloom.data.shapes import VALUE_COLUMNS
from epiloom.data.timed import TIME_COLUMNS
from epiloom.errors import TOP_LEVEL, InputError, require_known
from epiloom.model.axes import PRIME
from epiloom.model.delays import require_room_for_delays, with_longest_delays
from epiloom.model.formula import Formula
from epiloom.model.infection import Infection, find_infection
from epiloom.model.names import REST, check_names
from epiloom.model.parts import require_distinct
from epiloom.model.resolver import flow_names, structure_of
from epiloom.model.scope import Scope
from epiloom.model.shares import as_stated
from epiloom.model.strata import levels_of
from epiloom.model.structure import ORIGIN, Compartment, Structure
from epiloom.numerics.matrices import Matrix

if TYPE_CHECKING:
    from epiloom.model.model import Model


@dataclass(frozen=True, eq=False)
class Resolved:
    structure: Structure
    numbers: dict[str, Any]  # parameters and arrays by name, other constants by place
    undated: tuple[str, ...]  # the places that need the date of t = 0, while it is unknown
    covered: dict[str, tuple[float, float]]  # the times at which each covariate may be read

    @cached_property
    def _matrices(self) -> dict[ast.AST, dict[str, Matrix]]:
        scope, matrices = Scope(self.structure, self.numbers, {}), {}
        for side in self.structure.factors:
            value = scope.evaluate("", Formula.of(side))
            scope.settled = {side: value}
            axis = min(value.axes, default="")
            if set(value.axes) == {axis, axis + PRIME}:
                matrices[side] = {axis: scope.matrix(side, axis)}
        return matrices

    @cached_property
    def infection(self) -> Infection:
        return find_infection(self.at_start(0.0, checked=False))

    def with_matrices(self) -> dict[str, Any]:
        """The numbers, and each coupling that never changes in a run, worked out once."""
        keys = self.structure.factors
        return self.numbers | {keys[side]: matrix for side, matrix in self._matrices.items()}

    def at_start(self, time: float, checked: bool = True) -> Scope:
        """The initial counts, with each latent at its median."""
        numbers = self.with_matrices() if checked else self.numbers
        scope = Scope(self.structure, numbers | {ORIGIN: np.float64(time)}, {})
        return scope.at_medians().also(scope.initial_counts() | {"t": np.float64(time)})


def _check_outline(model: "Model") -> None:
    require_distinct("compartments", model.compartments)
    kinds = (
        "strata",
        "compartments",
        "parameters",
        "arrays",
        "distances",
        "covariates",
        "seasons",
        "interventions",
        "latents",
        "flows",
        "observations",
    )
    axes = list(levels_of(model.strata, model.strains))
    implied = {"strata": axes, "flows": flow_names(model)}
    signals = (name for seen in model.observations.values() for name in seen.signals)
    implied["signals"] = list(dict.fromkeys(signals))
    if model.day_zero and isinstance(model.start, datetime.date):
        raise InputError("day_zero", "is for numbered days, but this run has dates. Remove it.")
    check_names({kind: list(getattr(model, kind)) for kind in kinds} | implied)
    require_known("stages", "compartment", model.stages, model.compartments)
    if len(rest := [name for name, value in model.initial.items() if value == REST]) > 1:
        raise InputError(f"initial.{rest[1]}", f"cannot be the rest, since {rest[0]} is.")
    require_known("initial", "compartment", model.initial, model.compartments)
    columns = [seen.column or name for name, seen in model.observations.items()]
    names = [*TIME_COLUMNS, *VALUE_COLUMNS, *model.data.time, *axes, *columns, *model.data.where]
    names += [*model.data.without, model.backtest.each or "date"]
    names += itertools.chain(*levels_of(model.strata, model.strains).values())
    require_known("data.columns", "name", model.data.columns, names)
    _check_settings(model)


def _check_settings(model: "Model") -> None:
    data, forecast, seen = model.data, model.forecast, model.observations
    for key in ("files", "blank", "cumulative", "absent_as_zero"):
        require_known(f"data.{key}", "observation", names := getattr(data, key), seen)
        if names and data.line_list:
            raise InputError(f"data.{key}", "does not go with a line list. Remove it.")
    if data.line_list and "duplicates" in data.stated:
        raise InputError("data.duplicates", "does not go with a line list, whose rows all count.")
    for name in data.cumulative:
        if all(signal.occupancy for signal in seen[name].all_signals.values()):
            raise InputError("data.cumulative", f"{name} counts no events. Let it count a flow.")
    if data.files and len(data.files) == len(seen):
        raise InputError("data.files", "leaves no observation to the data. Pass one file as those.")
    require_known("forecast.observations", "observation", forecast.observations, seen)
    if isinstance(forecast.target, dict):
        require_known("forecast.target", "observation", forecast.target, seen)
    elif forecast.target and len(model.targets) > 1:
        raise InputError("forecast.target", "should be a table, with a name for each observation.")
    require_distinct("forecast.target", list(model.targets.values()))
    levels = levels_of(model.strata, model.strains)
    axes = dict.fromkeys(axis for name in model.targets for axis in seen[name].per)
    require_known("forecast.totals", "axis of a forecast observation", forecast.totals, axes)
    for axis, label in forecast.totals.items():
        if label in levels.get(axis, ()):
            raise InputError(
                f"forecast.totals.{axis}", f"{label!r} is a level. Choose another name."
            )
    require_known("backtest.parameters", "parameter", model.backtest.parameters, model.parameters)
    if model.backtest.each in levels:
        problem = "is an axis, whose levels are fitted together. Remove either."
        raise InputError("backtest.each", problem)


def _check_streams(structure: Structure) -> None:
    for gauge in structure.gauges:
        for name in gauge.flows + gauge.sampled + gauge.occupied:
            for axis in set(gauge.axes) - set(structure.axes_of[name]):
                raise InputError(f"{gauge.place}.per", f"{name} has no axis {axis}.")


def _check_immunity(part: Compartment, start: Scope) -> None:
    """With a history, nobody has a strain twice, and it matters which the recovered have had."""
    counts, initial = start.given[part.name], part.initial
    for mask in part.masks:
        if (counts * (1 - start[mask.place].along(part.axes))).any():
            raise InputError(initial.place, "gives people a strain that they have had.")
    if part.past and counts.any():
        stated = start.evaluate(initial.place, as_stated(initial.expression))
        if part.past not in stated.axes:
            raise InputError(
                f"initial.{part.name}",
                "does not say which strain these people have had. Give a number for each "
                f"level of {part.past}; in Python, set that after adding the strains.",
            )


def _check_values(resolved: Resolved, origin: float) -> None:
    """Evaluate everything once. What depends on time can only be judged during a run."""
    structure = resolved.structure
    start = resolved.at_start(origin, checked=False)
    for definition in structure.definitions:
        start.evaluate(definition.place, definition.expression)
    for part in structure.compartments:
        _check_immunity(part, start)
    running = structure.populations | {"t", *(gauge.known_as for gauge in structure.gauges)}
    for quantity, scope in start.for_each_quantity():
        (scope.unguarded if quantity.reads & running else scope.value)(quantity)


def _extremes(model: "Model", numbers: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The numbers, with each prior in turn at either end of its usual range."""
    for name, prior in model.priors.items():
        stated = numbers[name]
        for value in (stated / 2, stated * 2) if prior.parents else prior.law.usual_range:
            yield numbers | {name: np.full(np.shape(stated), value)}


def resolve(model: "Model") -> Resolved:
    """The structure and numbers of a model, or the first fault in it."""
    _check_outline(model)
    structure, reader = structure_of(model)
    _check_streams(structure)
    for name in structure.unread & {"step", "start", "dynamics", "day_zero"}:
        raise InputError(f"parameters.{name}", TOP_LEVEL)
    if any(gauge.daily for gauge in structure.gauges):
        structure = with_longest_delays(
            structure, [reader.numbers, *_extremes(model, reader.numbers)]
        )
        require_room_for_delays(Scope(structure, reader.numbers, {}), "the stated values")
    undated = () if model.date_of_zero else tuple(reader.dated)
    resolved = Resolved(structure, reader.numbers, undated, reader.covered)
    _check_values(resolved, model.origin)
    return resolved
