"""A checked model without its numbers. Equal structures share one compiled program."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

from epiloom.model.expressions import ByLevel, Expression, Function, Quantity
from epiloom.model.formula import Formula


@dataclass(frozen=True)
class Axis:
    name: str
    levels: tuple[str, ...]
    contacts: Quantity | None


@dataclass(frozen=True)
class Compartment:
    name: str
    axes: tuple[str, ...]
    initial: Quantity


@dataclass(frozen=True)
class Definition:
    """A parameter or an array."""

    name: str
    place: str
    expression: Expression


@dataclass(frozen=True)
class Movement:
    """A flow. Its rate has the axes of the people it moves."""

    name: str
    source: str | None
    target: str | None
    rate: Quantity
    by: tuple[tuple[str, Quantity | None], ...]  # each compartment, with its weight unless 1


@dataclass(frozen=True)
class Process:
    """A latent AR(1) process."""

    name: str
    axes: tuple[str, ...]
    link: str
    median: Quantity
    tau: Quantity
    sigma: Quantity
    initial_sd: Quantity


@dataclass(frozen=True)
class Stream:
    """An observation. Exactly one of `flows`, `sampled` and `occupied` has members."""

    name: str
    axes: tuple[str, ...]
    flows: tuple[str, ...]
    sampled: tuple[str, ...]
    occupied: tuple[str, ...]
    sampling_rate: Quantity | None
    stages: int
    delay: Quantity | None
    mean: Quantity
    noise: str
    dispersion: Quantity | None


def _quantities_in(part: Any) -> Iterator[Quantity]:
    if isinstance(part, Quantity):
        yield part
    elif isinstance(part, tuple):
        for item in part:
            yield from _quantities_in(item)
    elif is_dataclass(part):
        yield from _quantities_in(tuple(getattr(part, field.name) for field in fields(part)))


def _leaves(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, ByLevel):
        for part in expression.parts:
            yield from _leaves(part)
    else:
        yield expression


@dataclass(frozen=True)
class Structure:
    axes: tuple[Axis, ...]
    compartments: tuple[Compartment, ...]
    definitions: tuple[Definition, ...]
    latents: tuple[Process, ...]
    flows: tuple[Movement, ...]
    streams: tuple[Stream, ...]
    fixed: frozenset[str]  # the names whose values never change during a run

    @cached_property
    def levels(self) -> dict[str, tuple[str, ...]]:
        return {axis.name: axis.levels for axis in self.axes}

    @cached_property
    def axes_of(self) -> dict[str, tuple[str, ...]]:
        """The axes of everything that results can show."""
        parts: tuple[Compartment | Process | Stream, ...]
        parts = (*self.compartments, *self.latents, *self.streams)
        flows = {flow.name: flow.rate.axes for flow in self.flows}
        return {part.name: part.axes for part in parts} | flows

    @cached_property
    def quantities(self) -> tuple[Quantity, ...]:
        return tuple(_quantities_in(self))

    @cached_property
    def _expressions(self) -> tuple[Expression, ...]:
        parts: list[Quantity | Definition] = [*self.quantities, *self.definitions]
        return tuple(leaf for part in parts for leaf in _leaves(part.expression))

    @cached_property
    def formulas(self) -> tuple[Formula, ...]:
        return tuple(one for one in self._expressions if isinstance(one, Formula))

    @cached_property
    def has_functions(self) -> bool:
        return any(isinstance(one, Function) for one in self._expressions)

    @cached_property
    def unread(self) -> frozenset[str]:
        """The parameters, arrays and latents that have no effect."""
        parts: list[Definition | Process] = [*self.definitions, *self.latents]
        return frozenset(part.name for part in parts).difference(
            *(q.reads for q in self.quantities)
        )

    @cached_property
    def populations(self) -> frozenset[str]:
        """The names whose values depend on the counts."""
        return frozenset(["N", *(compartment.name for compartment in self.compartments)])

    def shape(self, axes: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(len(self.levels[axis]) for axis in axes)
