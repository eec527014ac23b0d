"""A checked model without its numbers. Equal structures share one compiled program."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any, NamedTuple

from epiloom.model.axes import PRIME
from epiloom.model.expressions import WHOLE, Constant, Expression, Function, Quantity
from epiloom.model.formula import Formula
from epiloom.model.noises import Noise

UNIT_R0 = "unit R0"
"""The name of the reproduction number that the model would have, were each flow's R0 left out."""

R_EFFECTIVE = "R_effective"
ORIGIN = "time of the start"  # among the numbers
CLOCK = "t"  # in the state, where R_effective needs it


def stage_axis(compartment: str) -> str:
    return f"{compartment}.stage"


@dataclass(frozen=True)
class Axis:
    name: str
    levels: tuple[str, ...]
    mixed_by: str | None = None  # the key by which people meet those in other levels


@dataclass(frozen=True)
class Compartment:
    name: str
    axes: tuple[str, ...]  # with its stages first, if it has any
    initial: Quantity
    masks: tuple[Quantity, ...] = ()  # 0 in any cell that does not exist
    rest: Expression | None = None  # if it has the rest of `initial`: how that is laid out
    past: str | None = None  # if its people have had a strain, and it matters which: that axis


@dataclass(frozen=True)
class Definition:
    """A parameter or an array."""

    name: str
    place: str
    expression: Expression


class Relabel(NamedTuple):
    """Those who move take a new level of `axis`, which depends on their levels of `keys`.

    It is the entry of `table`, in C order. Without a table it is the next level or, if the key is
    the axis's column, that column's.
    """

    axis: str
    keys: tuple[str, ...]
    table: tuple[int, ...] = ()


@dataclass(frozen=True)
class Movement:
    """A flow out of one source, or the steps between a compartment's stages."""

    name: str
    flow: str | None  # that it is a part of
    source: str | None
    target: str | None
    axes: tuple[str, ...]  # of its events: `fan` that choose a destination, and then the source's
    fan: int
    rate: Formula  # which reads `quantities`, each by its place
    quantities: tuple[Quantity, ...]  # the first is the rate that the user stated
    masks: tuple[str, ...]  # the places of those that are 0 where there can be no event
    relabels: tuple[Relabel, ...]
    by: tuple[str, ...]
    R0: Quantity | None
    scaling: Formula | None  # of the rate, to give that R0
    at: str | None = None  # the arrivals at which it moves people, if its rate is 0 between them
    jump: Formula | None = None  # how many people or, if their marks are shares, what share


@dataclass(frozen=True)
class Beginning:
    """How the initial state is worked out from the stated counts."""

    method: str
    days: float | None
    size: Quantity | None  # on the growing mode: the incidence, or the scale of `stream`'s counts
    stream: str | None


@dataclass(frozen=True)
class Process:
    """A latent, with whichever of a `Latent`'s keys it has."""

    name: str
    axes: tuple[str, ...]
    kind: str
    link: str
    median: Quantity
    tau: Quantity | None = None
    sigma: Quantity | None = None
    initial_sd: Quantity | None = None
    slope: Quantity | None = None
    slope_sd: Quantity | None = None
    rate: Quantity | None = None
    size: Quantity | None = None
    size_sd: Quantity | None = None
    share: Quantity | None = None
    concentration: Quantity | None = None


@dataclass(frozen=True)
class DailyDelay:
    """A delay in whole days: of a family with this mean and sd, or with given chances."""

    place: str
    distribution: str
    longest: int
    mean: Quantity | None = None
    sd: Quantity | None = None
    waiting: Constant | None = None


@dataclass(frozen=True)
class Gauge:
    """What takes one signal. Exactly one of `flows`, `sampled` and `occupied` has members."""

    name: str
    place: str
    known_as: str  # in the formulas of its stream
    axes: tuple[str, ...]
    flows: tuple[str, ...]
    sampled: tuple[str, ...]
    occupied: tuple[str, ...]
    sampling_rate: Quantity | None = None
    stages: int = 0
    delay: Quantity | None = None  # the mean time through those stages
    daily: DailyDelay | None = None


@dataclass(frozen=True)
class Stream:
    """An observation."""

    name: str
    axes: tuple[str, ...]
    gauges: tuple[Gauge, ...]
    noise: Noise
    mean: Quantity
    factors: tuple[Quantity, ...]  # of that mean
    arguments: tuple[Quantity, ...]  # that the noise takes after it
    outliers: Quantity | None
    knows_trials: bool  # of binomial noise, rather than counting them in the model

    @property
    def of_noise(self) -> tuple[Quantity, ...]:
        """The quantities that may read its signals."""
        return tuple(_quantities_in((self.factors, self.mean, self.arguments, self.outliers)))


def _quantities_in(part: Any) -> Iterator[Quantity]:
    if isinstance(part, Quantity):
        yield part
    elif isinstance(part, tuple):
        for item in part:
            yield from _quantities_in(item)
    elif is_dataclass(part):
        yield from _quantities_in(tuple(getattr(part, field.name) for field in fields(part)))


def leaves(expression: Expression) -> Iterator[Expression]:
    """The simplest expressions that one is made of."""
    if not hasattr(expression, "parts"):
        yield expression
    for part in getattr(expression, "parts", ()):
        yield from leaves(part)


@dataclass(frozen=True)
class Structure:
    axes: tuple[Axis, ...]
    population_axes: tuple[str, ...]  # those of N
    mode_axes: tuple[str, ...]  # those and `strain`: all along which epidemics can be separate
    compartments: tuple[Compartment, ...]
    definitions: tuple[Definition, ...]
    latents: tuple[Process, ...]
    flows: tuple[Movement, ...]
    streams: tuple[Stream, ...]
    beginning: Beginning | None
    shows_R: bool
    fixed: frozenset[str]  # the names whose values never change during a run

    @cached_property
    def levels(self) -> dict[str, tuple[str, ...]]:
        return {axis.name: axis.levels for axis in self.axes}

    @cached_property
    def named_axes(self) -> tuple[str, ...]:
        """All but stages."""
        stages = {stage_axis(part.name) for part in self.compartments}
        return tuple(axis for axis in self.levels if axis not in stages)

    @cached_property
    def cells_of(self) -> dict[str, tuple[str, ...]]:
        """The axes of the array that holds each compartment, latent and movement."""
        parts: tuple[Compartment | Process | Movement, ...]
        parts = (*self.compartments, *self.latents, *self.flows)
        return {part.name: part.axes for part in parts}

    @cached_property
    def gauges(self) -> tuple[Gauge, ...]:
        return tuple(gauge for stream in self.streams for gauge in stream.gauges)

    @cached_property
    def definitions_of(self) -> dict[str, Definition]:
        return {one.name: one for one in self.definitions}

    @cached_property
    def parts_of(self) -> dict[str, tuple[Movement, ...]]:
        """The movements of each flow."""
        names = dict.fromkeys(one.flow for one in self.flows if one.flow)
        return {name: tuple(one for one in self.flows if one.flow == name) for name in names}

    @cached_property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """The source and target of each movement that has both."""
        return tuple((one.source, one.target) for one in self.flows if one.source and one.target)

    @cached_property
    def crossed_axes(self) -> frozenset[str]:
        """Those along which anybody moves."""
        return frozenset(relabel.axis for flow in self.flows for relabel in flow.relabels)

    @cached_property
    def unit_axes(self) -> tuple[str, ...]:
        """Those that every compartment has and nobody moves along."""
        return tuple(axis for axis in self.population_axes if axis not in self.crossed_axes)

    @cached_property
    def axes_of(self) -> dict[str, tuple[str, ...]]:
        """The axes of everything that results can show."""
        groups: dict[str, Sequence[Any]] = {one.name: [one] for one in self.compartments}
        shared = {
            name: tuple(a for a in self.named_axes if all(a in part.axes for part in parts))
            for name, parts in (groups | self.parts_of).items()
        }
        own: list[Process | Stream] = [*self.latents, *self.streams]
        first = {name: shared[name] for name in groups}  # only for the order of the results
        return first | {one.name: one.axes for one in own} | shared

    @cached_property
    def quantities(self) -> tuple[Quantity, ...]:
        return tuple({one.place: one for one in _quantities_in(self)}.values())

    @property
    def needs_infection(self) -> bool:
        """Whether running it takes knowing who is infected."""
        return self.scales_to_R0 or self.shows_R or bool(self.beginning and not self.beginning.days)

    @property
    def moves_whole_people(self) -> bool:
        return self.compartments[0].initial.range is WHOLE

    @property
    def keeps_N(self) -> bool:
        """Whether nobody enters or leaves a stratum."""
        closed = all(flow.source and flow.target for flow in self.flows)
        return closed and self.crossed_axes.isdisjoint(self.population_axes)

    @property
    def scales_to_R0(self) -> bool:
        return any(flow.R0 for flow in self.flows)

    @cached_property
    def _expressions(self) -> tuple[Expression, ...]:
        parts: list[Quantity | Definition] = [*self.quantities, *self.definitions]
        return tuple(leaf for part in parts for leaf in leaves(part.expression))

    @cached_property
    def formulas(self) -> tuple[Formula, ...]:
        rates = [formula for flow in self.flows for formula in (flow.rate, flow.scaling, flow.jump)]
        expressions = [*self._expressions, *rates]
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
        names = frozenset(part.name for part in parts if part.name.isidentifier())
        return names.difference(*(quantity.reads for quantity in self.quantities))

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
