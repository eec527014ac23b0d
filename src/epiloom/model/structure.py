"""A checked model without its numbers. Equal structures share one compiled program."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

from epiloom.model.axes import PRIME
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
    weights: tuple[Quantity, ...]  # of the compartments in `by`, unless 1
    prevalence: Formula | None  # which reads those and the contacts, each by its place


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
        expressions = [*self._expressions, *(flow.prevalence for flow in self.flows)]
        return tuple(one for one in expressions if isinstance(one, Formula))

    @cached_property
    def products(self) -> tuple[ast.BinOp, ...]:
        """Each use of @ in any formula."""
        return tuple(dict.fromkeys(node for one in self.formulas for node in one.products))

    @cached_property
    def factors(self) -> dict[ast.AST, str]:
        """Each side of a product that never changes in a run, and its key among the numbers."""
        sides = [Formula.of(side) for node in self.products for side in (node.left, node.right)]
        return {side.tree: f"@ {side.text}" for side in sides if self.fixed.issuperset(side.reads)}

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

    def behind(self, names: Iterable[str]) -> set[str]:
        """These names, and all that they are worked out from."""
        reads = {one.name: one.expression.reads for one in self.definitions}
        reads |= {one.place: one.expression.reads for one in self.quantities}
        found = waiting = set(names)
        while waiting:
            waiting = {inner for name in waiting for inner in reads.get(name, ())} - found
            found = found | waiting
        return found

    def shape(self, axes: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(len(self.levels[axis.removesuffix(PRIME)]) for axis in axes)
