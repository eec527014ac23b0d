"""Turns the values that users write into expressions, checking their shapes and names."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from epiloom.data.clock import as_days
from epiloom.errors import InputError, listing, require_known, unknown
from epiloom.model.axes import PRIME, primed
from epiloom.model.expressions import (
    NON_NEGATIVE,
    ByLevel,
    Constant,
    Expression,
    Function,
    Quantity,
    Range,
)
from epiloom.model.fields import Block, Value, as_array
from epiloom.model.formula import parse
from epiloom.model.names import IN_FORMULAS
from epiloom.model.parts import Distances
from epiloom.model.structure import Definition
from epiloom.model.timed import ENTRY
from epiloom.numerics.distances import between_all, between_near

if TYPE_CHECKING:
    from epiloom.model.model import Model

DEEPEST_DEFINITION = 50


class Reader:
    """Collects a model's numbers and definitions as its values are read."""

    def __init__(self, levels: Mapping[str, tuple[str, ...]], model: "Model | None" = None) -> None:
        self.levels, self._day_zero = levels, model and model.date_of_zero
        self.latents = frozenset(model.latents if model else ())
        self.state = self.latents.union(["t", "N"], model.compartments if model else ())
        observations = model.observations.values() if model else ()
        self.changing = self.state.union(["count"], *(seen.signals for seen in observations))
        self.numbers: dict[str, Any] = {}
        self.definitions: dict[str, Definition] = {}
        self.dated: list[str] = []  # the places that need the calendar
        self.covered: dict[str, tuple[float, float]] = {}  # the times at which a table has values
        self._reach: dict[str, frozenset[str]] = {}

    def day_zero(self, place: str) -> float:
        """The date of t = 0 in days since 1970, or 0 until the data tell it."""
        self.dated.append(place)
        return as_days(place, self._day_zero, dated=True) if self._day_zero else 0.0

    def name(self, place: str, name: str, expression: Expression) -> None:
        """Let formulas read an expression."""
        self.definitions[name] = Definition(name, place, expression)

    def define(self, place: str, name: str, value: Value, axes: Sequence[str]) -> None:
        """Add a parameter or an array."""
        self.name(place, name, self._read(place, value, axes, name))

    def sequence(self, place: str, values: Sequence[Value], axes: Sequence[str]) -> Expression:
        """Values in a row, along the axis `ENTRY`."""
        cells = {str(number): value for number, value in enumerate(values, 1)}
        return self._stacked(place, ENTRY, cells, axes, place)

    def define_distances(self, name: str, part: Distances) -> None:
        """Add the distances between an axis's levels."""
        place, given = f"distances.{name}", part.coordinates
        levels = self.levels[part.axis]
        if isinstance(given, dict):
            given = tuple(self._by_level(f"{place}.coordinates", given, [part.axis])[1].values())
        points = as_array(given)
        if points.ndim != 2 or len(points) != len(levels):
            problem = f"needs a row of numbers for each of the {len(levels)} levels of {part.axis}."
            raise InputError(f"{place}.coordinates", problem)
        try:
            if part.within is None:
                values = between_all(points, points, part.geometry)
            else:
                self.numbers[f"{name}.pairs"], values = between_near(
                    points, part.within, part.geometry
                )
        except InputError as error:
            raise InputError(f"{place}.{error.place}", error.problem) from None
        self.name(place, name, self.constant(name, values, primed([part.axis] * 2)))

    def quantity(
        self,
        place: str,
        value: Value,
        axes: tuple[str, ...],
        allowed: Range,
        may_read: Collection[str] = (),
    ) -> Quantity:
        """A value that may read parameters, arrays and the changing names in `may_read`."""
        return self.placed(place, self.expression(place, value, axes), axes, allowed, may_read)

    def changing_quantity(
        self, place: str, value: Value, axes: tuple[str, ...], allowed: Range = NON_NEGATIVE
    ) -> Quantity:
        """A value that may also read the time, the counts and the latents."""
        return self.quantity(place, value, axes, allowed, self.state)

    def mask(self, place: str, flags: Sequence[bool] | np.ndarray, *axes: str) -> Quantity:
        """1 in the cells that are flagged, and 0 in the others."""
        return self.quantity(place, Block(np.array(flags)), axes, NON_NEGATIVE)

    def expression(self, place: str, value: Value, axes: Sequence[str]) -> Expression:
        return self._read(place, value, axes, place)

    def placed(
        self,
        place: str,
        expression: Expression,
        axes: tuple[str, ...],
        allowed: Range,
        may_read: Collection[str] = (),
    ) -> Quantity:
        reads = self.reach(place, expression)
        self.require_only(place, reads, may_read)
        return Quantity(place, expression, axes, allowed, reads)

    def require_only(self, place: str, reads: frozenset[str], may_read: Collection[str]) -> None:
        """Refuse a changing name that this place cannot know."""
        if forbidden := reads & self.changing - set(may_read):
            name = min(forbidden)
            meaning = f" ({IN_FORMULAS[name]})" if name in IN_FORMULAS else ""
            signal = "Only the noise of an observation that has this signal can."
            advice = "Use parameters." if name in self.state else signal
            raise InputError(place, f"cannot depend on {name}{meaning}. {advice}")

    def reach(
        self, place: str, expression: Expression, via: tuple[str, ...] = ()
    ) -> frozenset[str]:
        """Every name that an expression reads, directly or through definitions."""
        require_known(
            place, "name", expression.reads, [*self.definitions, *sorted(self.changing), "pi"]
        )
        found = set(expression.reads)
        for name in expression.reads:
            if name in via or len(via) > DEEPEST_DEFINITION:
                chain = " -> ".join([*via, name])
                raise InputError(place, f"the definitions never reach a number: {chain}.")
            if name in self.definitions and name not in self._reach:
                inner = self.definitions[name]
                self._reach[name] = self.reach(inner.place, inner.expression, (*via, name))
            found |= self._reach.get(name, frozenset())
        return frozenset(found)

    def _read(self, place: str, value: Value, axes: Sequence[str], key: str) -> Expression:
        if isinstance(value, str):
            try:
                return parse(value)
            except InputError as error:
                raise InputError(place, error.problem) from None
        if callable(value):
            return Function(value)
        if isinstance(value, float):
            return self.constant(key, value, ())
        if isinstance(value, dict) and value.keys() == {"axes", "values"}:
            named = value["axes"]
            own = primed(list(map(str, named if isinstance(named, tuple) else [named])))
            require_known(f"{place}.axes", "axis", own, axes)
            return self._read(place, value["values"], own, key)
        if isinstance(value, Block):
            needed = tuple(len(self.levels[axis.removesuffix(PRIME)]) for axis in axes)
            if value.numbers.shape != needed:
                raise InputError(place, f"has the shape {value.numbers.shape}, but needs {needed}.")
            return self.constant(key, value.numbers, tuple(axes))
        axis, cells = self._by_level(place, value, axes)
        if all(isinstance(cell, float) for cell in cells.values()):
            self._require_complete(place, value, axes)
            return self.constant(key, list(cells.values()), (axis,))
        return self._stacked(place, axis, cells, [other for other in axes if other != axis], key)

    def _stacked(
        self, place: str, axis: str, cells: Mapping[str, Value], others: Sequence[str], key: str
    ) -> Expression:
        parts = [
            self._read(f"{place}.{level}", cell, others, f"{key}[{index}]")
            for index, (level, cell) in enumerate(cells.items())
        ]
        constants = [part for part in parts if isinstance(part, Constant)]
        if len(constants) < len(parts) or len({part.axes for part in constants}) > 1:
            return ByLevel(axis, tuple(parts))
        rows = [self.numbers.pop(part.key) for part in constants]
        return self.constant(key, rows, (axis, *constants[0].axes))

    def constant(self, key: str, numbers: Any, axes: tuple[str, ...] = ()) -> Constant:
        self.numbers[key] = np.asarray(numbers, float)
        return Constant(key, axes)

    def _require_complete(self, place: str, value: Value, axes: Sequence[str]) -> None:
        # Names say which axis they run along. Positions do not, unless they run along them all.
        if isinstance(value, tuple) and len(axes) > 1:
            names = listing(axis.removesuffix(PRIME) for axis in axes)
            raise InputError(place, f"needs a list within a list for each axis ({names}).")

    def _by_level(self, place: str, value: Any, axes: Sequence[str]) -> tuple[str, dict[str, Any]]:
        """The axis that a list or table runs along, and its entries in the order of the levels."""
        if "prior" in value:
            raise InputError(place, "cannot be a prior. Name it under [parameters], and read that.")
        if not axes:
            raise InputError(place, "should be one number or formula: it has no axis to vary by.")
        levels_of = {axis: self.levels[axis.removesuffix(PRIME)] for axis in axes}
        if isinstance(value, tuple):
            axis, levels = axes[0], levels_of[axes[0]]
            if len(value) != len(levels):
                raise InputError(
                    place,
                    f"has {len(value)} entries, but {axis.removesuffix(PRIME)} has {len(levels)} "
                    f"levels ({listing(levels)}). Give one for each.",
                )
            return axis, dict(zip(levels, value, strict=True))
        axis = min(axes, key=lambda axis: len(value.keys() ^ set(levels_of[axis])))
        levels, name = levels_of[axis], axis.removesuffix(PRIME)
        alike = [other for other in axes if set(levels_of[other]) == value.keys()]
        if len(alike) > 1 and not all(isinstance(cell, dict | tuple) for cell in value.values()):
            raise InputError(
                place,
                f"could vary by any of {listing(alike)}, whose levels are the same. Give a table "
                "within a table, or use an array, which names its axes.",
            )
        for level in value.keys() - set(levels):
            raise unknown(place, f"level of {name}", level, levels)
        if missing := [level for level in levels if level not in value]:
            raise InputError(place, f"has nothing for {name} {listing(missing)}. Give every level.")
        return axis, {level: value[level] for level in levels}
