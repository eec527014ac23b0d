"""The hazards of all possible events, kept up to date as events happen.

Three keepers do the same job at different costs. `Afresh` recomputes every rate. `ByColumn` adds
one column of each coupling to the pressure on the units. `Nearby` also touches only the units in
that column, which a sparse coupling makes few.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.dynamics.transitions import Counts, Linear, Transitions
from epiloom.numerics.choice import BLOCK, in_blocks, one_of, pick, total
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.matrices import scaled
from epiloom.numerics.switches import Switches
from epiloom.numerics.traced import traced

# Adding and taking away columns leaves a rounding error where the true pressure is 0. Below this
# share of its own peak, a pressure is read as 0.
_RESIDUE = 1e-11
_FEWEST_NEARBY = 2000  # units


class Event(NamedTuple):
    """One person moving. A `flow` past the last is no event."""

    flow: Array
    cell: Array  # counted through the flow's whole shape


class _Totals(NamedTuple):
    """Hazards, added up at the rates of one time."""

    by_unit: Array
    by_block: Array  # of units
    time: Array


class Book(NamedTuple):
    """The counts, and whatever a keeper has worked out from them."""

    counts: Counts
    pressures: Sequence[Array] = ()
    peaks: Sequence[Array] = ()
    totals: Any = None  # `Nearby`'s `_Totals`


def _sum(parts: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, parts, jnp.zeros(()))


def _choose(key: Array, table: Counts) -> tuple[Array, Event]:
    totals = [total(hazards.ravel()) for hazards in table.values()]
    flow = one_of(uniform(key), totals)
    size = max(hazards.size for hazards in table.values())
    rows = [jnp.pad(hazards.ravel(), (0, size - hazards.size)) for hazards in table.values()]
    return _sum(totals), Event(flow, pick(child(key, 0), lax.select_n(flow, *rows)))


def _look_up(table: Counts, event: Event) -> Array:
    entries = [jnp.take(hazards.ravel(), event.cell, mode="clip") for hazards in table.values()]
    return _sum([jnp.where(event.flow == index, entry, 0) for index, entry in enumerate(entries)])


class Afresh:
    def __init__(self, transitions: Transitions, parameters: Any, like: Counts) -> None:
        self.transitions, self.parameters = transitions, parameters
        table = functools.partial(transitions.hazards_at, parameters=parameters)
        self.switches = Switches(traced(table, np.float64(0), like))
        shapes = jax.eval_shape(table, np.float64(0), like)
        self.shapes = {flow.name: shapes[flow.name].shape for flow in transitions.flows}

    @property
    def no_event(self) -> Event:
        return Event(jnp.int32(len(self.shapes)), jnp.int32(0))

    @property
    def vary_in_time(self) -> bool:
        return self.switches.exist or self.switches.drifts

    def open(self, counts: Counts) -> Book:
        return Book(counts)

    def hold(self, book: Book, time: Array) -> Book:
        """The book, ready for a stretch over which the rates are those at `time`."""
        return book

    def table(self, book: Book, time: Array) -> Counts:
        """The hazard of each flow in each cell."""
        return self.transitions.hazards_at(time, book.counts, self.parameters)

    def total(self, book: Book, time: Array) -> Array:
        table = self.table(book, time).values()
        alike = [
            [x for x in table if x.shape == shape] for shape in dict.fromkeys(self.shapes.values())
        ]
        return _sum([total(_sum(group).ravel()) for group in alike])

    def choose(self, key: Array, book: Book, time: Array) -> tuple[Array, Event]:
        """The total hazard, and an event drawn in proportion to its own."""
        return _choose(key, self.table(book, time))

    def of(self, event: Event, book: Book, time: Array) -> Array:
        """One event's hazard, to full relative precision."""
        return _look_up(self.table(book, time), event)

    def after(self, event: Event, book: Book) -> Book:
        return Book(self.transitions.after(book.counts, self._moved(event, self._cells())))

    def _cells(self) -> Counts:
        return {
            name: jnp.arange(math.prod(shape), dtype=jnp.int32).reshape(shape)
            for name, shape in self.shapes.items()
        }

    def _moved(self, event: Event, cells: Counts) -> Counts:
        return {
            name: jnp.where((event.flow == index) & (cells[name] == event.cell), 1.0, 0.0)
            for index, name in enumerate(self.shapes)
        }


class ByColumn(Afresh):
    def __init__(self, afresh: Afresh, linear: Linear) -> None:
        vars(self).update(vars(afresh))  # so that the rates are not traced again
        self.linear = linear

    def open(self, counts: Counts) -> Book:
        pairs = zip(self.linear.matrices, self.linear.operands(counts, None), strict=True)
        pressures = [matrix.times(operand) for matrix, operand in pairs]
        return Book(counts, pressures, [lax.stop_gradient(jnp.abs(x)) for x in pressures])

    def _pressures(self, book: Book, units: Array | None = None) -> list[Array]:
        pairs = zip(*jax.tree.map(_taker(units), (book.pressures, book.peaks)), strict=True)
        return [
            x - lax.stop_gradient(jnp.where(jnp.abs(x) <= _RESIDUE * peak, x, 0))
            for x, peak in pairs
        ]

    def _table(
        self, book: Book, time: Array, pressures: list[Array], units: Array | None = None
    ) -> Counts:
        counts = self._at(book.counts, units)
        return self.transitions.hazards(self.linear.rates(time, counts, pressures, units), counts)

    def table(self, book: Book, time: Array) -> Counts:
        return self._table(book, time, self._pressures(book))

    def of(self, event: Event, book: Book, time: Array) -> Array:
        unit = self._unit(event)
        exact = []  # from each matrix's row, since a running pressure may have cancelled
        for index, matrix in enumerate(self.linear.matrices):
            others, row = matrix.row(unit)
            operand = self.linear.operands(self._at(book.counts, others), others)[index]
            exact.append(total(jnp.moveaxis(scaled(row, operand), 0, -1))[None])
        if self.linear.local:
            table = self._table(book, time, exact, unit[None])
            moved = self._moved(event, self._at(self._cells(), unit[None]))
            return _sum([(table[name] * moved[name]).sum() for name in table])
        pairs = zip(self._pressures(book), exact, strict=True)
        pressures = [lax.dynamic_update_slice_in_dim(x, own, unit, 0) for x, own in pairs]
        return _look_up(self._table(book, time, pressures), event)

    def after(self, event: Event, book: Book) -> Book:
        unit, linear = self._unit(event), self.linear
        moved = self._moved(event, self._at(self._cells(), unit[None]))
        gains = jax.tree.map(jnp.zeros_like, self._at(book.counts, unit[None]))
        gains = self.transitions.after(gains, moved)
        counts = {
            name: self._added(name, book.counts[name], gain, unit) for name, gain in gains.items()
        }
        # Only what has been written is read, or else XLA would copy whole arrays to be safe.
        now = self._at(counts, unit[None])
        before = jax.tree.map(jnp.subtract, now, gains)
        changes = map(jnp.subtract, *(linear.operands(own, unit[None]) for own in (now, before)))
        pressures, peaks = [], []
        for matrix, change, pressure, peak in zip(
            linear.matrices, changes, book.pressures, book.peaks, strict=True
        ):
            others, column = matrix.T.row(unit)
            if others is None:
                pressures.append(pressure + scaled(column, change))
                peaks.append(jnp.maximum(peak, jnp.abs(pressures[-1])))
            else:
                pressures.append(pressure.at[others].add(scaled(column, change)))
                peaks.append(peak.at[others].max(lax.stop_gradient(jnp.abs(pressures[-1][others]))))
        return Book(counts, pressures, lax.stop_gradient(peaks), book.totals)

    def _added(self, name: str, whole: Array, gain: Array, unit: Array) -> Array:
        if (dimension := self.linear.dimensions.get(name)) is None:
            return whole + gain
        part = (*[slice(None)] * dimension, unit[None])
        return whole.at[part].add(gain, mode="promise_in_bounds")

    def _at(self, arrays: Counts, units: Array | None) -> Counts:
        """The parts of some compartments' or flows' arrays that belong to these units."""
        dimensions = self.linear.dimensions
        return {
            name: _taker(units, dimensions[name])(array) if name in dimensions else array
            for name, array in arrays.items()
        }

    def _unit(self, event: Event) -> Array:
        unit = jnp.zeros((), jnp.int32)
        for index, (name, shape) in enumerate(self.shapes.items()):
            if name in self.linear.dimensions:
                dimension = self.linear.dimensions[name]
                own = lax.div(event.cell, np.int32(math.prod(shape[dimension + 1 :])))
                own = lax.rem(own, np.int32(shape[dimension])) if dimension else own
                unit = jnp.where(event.flow == index, own, unit)
        return unit


def _taker(units: Array | None, dimension: int = 0) -> Any:
    if units is None:
        return lambda array: array
    if len(units) == 1:
        return lambda array: lax.dynamic_slice_in_dim(array, units[0], 1, dimension)
    return lambda array: jnp.take(array, units, dimension, mode="clip")


class Nearby(ByColumn):
    def _by_unit(self, book: Book, time: Array, units: Array | None) -> Array:
        table = self._table(book, time, self._pressures(book, units), units)
        first = [jnp.moveaxis(x, self.linear.dimensions[name], 0) for name, x in table.items()]
        return _sum([x.reshape(len(x), -1).sum(axis=1) for x in first])

    def hold(self, book: Book, time: Array) -> Book:
        blocks = in_blocks(self._by_unit(book, time, None))
        totals = _Totals(blocks.ravel(), total(blocks), jnp.asarray(time, float))
        return book._replace(totals=totals)

    def total(self, book: Book, time: Array) -> Array:
        return total(book.totals.by_block)

    def choose(self, key: Array, book: Book, time: Array) -> tuple[Array, Event]:
        unit = pick(child(key, 1), book.totals.by_unit, book.totals.by_block)[None]
        table = self._table(book, book.totals.time, self._pressures(book, unit), unit)
        flow, own = _choose(key, table)[1]
        cell = _look_up(self._at(self._cells(), unit), Event(flow, own))
        return self.total(book, time), Event(flow, cell.astype(jnp.int32))

    def after(self, event: Event, book: Book) -> Book:
        book, unit = super().after(event, book), self._unit(event)
        columns: list[Any] = [matrix.T.row(unit)[0] for matrix in self.linear.matrices]
        touched = jnp.hstack([unit, *columns])
        by_unit, by_block, time = book.totals
        by_unit = by_unit.at[touched].set(self._by_unit(book, time, touched))
        blocks = touched // BLOCK
        by_block = by_block.at[blocks].set(total(by_unit.reshape(-1, BLOCK)[blocks]))
        return book._replace(totals=_Totals(by_unit, by_block, time))


def keeper(
    transitions: Transitions, parameters: Any, like: Counts, fewest_units: int, holds: bool = True
) -> Afresh:
    """The cheapest keeper for a model. `holds` says whether the caller will `hold` at switches."""
    afresh = Afresh(transitions, parameters, like)
    linear = transitions.linear(parameters, fewest_units)
    if linear is None:
        return afresh
    steady = not (afresh.switches.drifts or (afresh.switches.exist and not holds))
    sparse = all(matrix.pairs for matrix in linear.matrices)
    if steady and sparse and linear.local and linear.units >= _FEWEST_NEARBY:
        return Nearby(afresh, linear)
    return ByColumn(afresh, linear) if linear.matrices else afresh
