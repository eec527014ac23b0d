"""Turns each flow into a movement out of each of its sources, over the right axes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from epiloom.errors import InputError, require_known
from epiloom.model.axes import PRIME, primed
from epiloom.model.expressions import NON_NEGATIVE, POSITIVE, Expression, Quantity
from epiloom.model.fields import Block, Value
from epiloom.model.formula import Formula
from epiloom.model.histories import WANING, Histories
from epiloom.model.layout import Layout
from epiloom.model.mixing import Mixing
from epiloom.model.parts import Flow
from epiloom.model.reader import Reader
from epiloom.model.shares import Spread, shares_name
from epiloom.model.strata import STRAIN
from epiloom.model.structure import UNIT_R0, Movement, Relabel, stage_axis
from epiloom.model.trees import Tree, added, built, multiplied, summed

_SPLIT = "Give a rate for each level, or say where people go: into = {{ {} = ... }}."


@dataclass
class _Draft:
    """A movement whose rate is the product of `factors`."""

    name: str
    flow: str | None
    source: str | None
    target: str | None
    fan: tuple[str, ...] = ()
    factors: list[Tree] = field(default_factory=list)
    quantities: list[Quantity] = field(default_factory=list)
    masks: list[Quantity] = field(default_factory=list)
    relabels: list[Relabel] = field(default_factory=list)
    by: tuple[str, ...] = ()
    R0: Quantity | None = None
    at: str | None = None

    def times(self, quantity: Quantity) -> None:
        self.factors.append(quantity.place)
        self.quantities.append(quantity)

    def only_where(self, mask: Quantity) -> None:
        self.masks.append(mask)
        self.times(mask)


class Movements:
    def __init__(self, layout: Layout, reader: Reader, histories: Histories | None) -> None:
        self.model, self.layout, self.reader = layout.model, layout, reader
        self.histories, self.mixing = histories, Mixing(layout, reader)
        self.exits = {name: self._exits(name) for name in self.model.stages}

    def __iter__(self) -> Iterator[Movement]:
        drafts = [
            self._draft(name, flow, source)
            for name, flow in self.model.flows.items()
            for source in self.layout.sources[name]
        ]
        for name in self.model.stages:
            exits = [x for x in drafts if x.source == name and x.flow in self.exits[name]]
            drafts += self._in_stages(name, exits)
        return map(self._finished, [*drafts, *self._waning()])

    def _finished(self, draft: _Draft) -> Movement:
        layout = self.layout
        cells = layout.cells(draft.source) if draft.source else layout.axes[draft.target or ""]
        scaling = Formula.of(built("a / b", a=draft.R0.place, b=UNIT_R0)) if draft.R0 else None
        rate = Formula.of(multiplied(draft.factors))
        return Movement(
            name=draft.name,
            flow=draft.flow,
            source=draft.source,
            target=draft.target,
            axes=(*draft.fan, *cells),
            fan=len(draft.fan),
            rate=Formula.of(built("0")) if draft.at else rate,
            quantities=tuple(draft.quantities),
            masks=tuple(mask.place for mask in draft.masks),
            relabels=tuple(draft.relabels),
            by=draft.by,
            R0=draft.R0,
            scaling=scaling,
            at=draft.at,
            jump=rate if draft.at else None,
        )

    def _draft(self, name: str, flow: Flow, source: str | None) -> _Draft:
        layout, place = self.layout, f"flows.{name}"
        target = flow.to or (source if flow.along or flow.between else None)
        have, get = (layout.axes[end] if end else () for end in (source, target))
        gained = tuple(axis for axis in get if axis not in have)
        several = len(layout.sources[name]) > 1
        draft = _Draft(f"{name} from {source}" if several else name, name, source, target)
        draft.fan = (*[f"{flow.between}{PRIME}"] * bool(flow.between), *gained * bool(source))
        axes = tuple(axis for axis in layout.levels if axis in have + get)
        suffix = f" from {source}" * several
        draft.times(self._rate(f"{place}.rate{suffix}", name, flow, draft, axes, gained))
        if flow.by:
            self._infect(place, flow, draft, by_strain=STRAIN in axes)
        if flow.at:
            self._jump(f"{place}.at", flow.at, draft, axes, suffix)
        if flow.R0 is not None:
            draft.R0 = self.reader.changing_quantity(f"{place}.R0{suffix}", flow.R0, axes)
        for axis, level in flow.into.items():
            if level in layout.levels[axis]:
                flags = np.array(layout.levels[axis]) == level
                draft.only_where(self.reader.mask(f"{place}.into.{axis}.level", flags, axis))
        if flow.along:
            self._move_along(place, flow.along, flow.moves, draft)
        if flow.between:
            axis = flow.between
            elsewhere = ~np.eye(len(layout.levels[axis]), dtype=bool)
            draft.only_where(self.reader.mask(f"{place}.between", elsewhere, axis, axis + PRIME))
            draft.relabels.append(Relabel(axis, (axis + PRIME,)))
        if self.histories:
            self._remember(place, self.histories, draft)
        return draft

    def _rate(
        self,
        place: str,
        name: str,
        flow: Flow,
        draft: _Draft,
        axes: tuple[str, ...],
        gained: tuple[str, ...],
    ) -> Quantity:
        """The flow's own rate, divided among the levels of any axis that people gain."""
        reader, value = self.reader, self._stated_rate(name, flow, draft)
        square = primed([flow.between] * 2) if flow.between else ()
        inner = reader.expression(place, value, square or axes)
        require_known(f"flows.{name}.into", "axis that people gain", flow.into, gained)
        into = tuple(self._into(f"flows.{name}.into", *item) for item in flow.into.items())
        inherited = [STRAIN] if flow.by and self.model.strains else []  # from the infector
        free = [axis for axis in gained if axis not in [*flow.into, *inherited]]
        shared = tuple(a for a in free if a != STRAIN and shares_name(a) in reader.definitions)
        needed = tuple(axis for axis in free if draft.source or axis not in self.layout.population)
        if not draft.source and not isinstance(value, dict | tuple | Block):
            for mover, other in self.model.flows.items():
                if other.along in free:
                    problem = f"must say which {other.along} people enter, since flows.{mover}"
                    raise InputError(
                        place, f"{problem} moves them on. {_SPLIT.format(other.along)}"
                    )
        if square:
            inner = Spread(inner, needed=square[1:], advice="Give a matrix, from row to column.")
        if into or shared or needed:
            inner = Spread(inner, into, shared, needed, _SPLIT, per_person=bool(draft.source))
        rate = reader.placed(place, inner, (*axes, *square[1:]), NON_NEGATIVE, reader.state)
        return replace(rate, moves=draft.source, is_inflow=not draft.source)

    def _stated_rate(self, name: str, flow: Flow, draft: _Draft) -> Value:
        source = draft.source or ""
        timed = name in self.exits.get(source, ()) and self.model.stages[source].mean is not None
        if timed and len(self.exits[source]) == 1 and (flow.rate is None or not draft.fan):
            return 1.0  # the stages' mean decides
        if flow.rate is None and flow.R0 is None and not flow.at:
            raise InputError(f"flows.{name}.rate", "is missing. Add it.")
        return 1.0 if flow.rate is None else flow.rate

    def _into(self, place: str, axis: str, shares: Value) -> tuple[str, Expression]:
        levels = self.layout.levels[axis]
        if isinstance(shares, str) and (shares in levels or shares not in self.reader.definitions):
            require_known(f"{place}.{axis}", f"level of {axis}", [shares], levels)
            shares = Block(np.array(levels) == shares)
        return axis, self.reader.expression(f"{place}.{axis}", shares, (axis,))

    def _jump(
        self, place: str, name: str, draft: _Draft, axes: tuple[str, ...], suffix: str
    ) -> None:
        latents = self.model.latents
        arrivals = [key for key, latent in latents.items() if latent.process == "arrivals"]
        require_known(place, "latent of arrivals", [name], arrivals)
        if latents[name].share is not None and not draft.source:
            raise InputError(place, f"needs a from, since {name} moves a share of those there.")
        draft.at = name
        draft.times(self.reader.changing_quantity(place + suffix, name, axes))

    def _infect(self, place: str, flow: Flow, draft: _Draft, by_strain: bool) -> None:
        terms: dict[str, Tree] = {}
        for name, weight in (flow.by or {}).items():
            terms[name] = name
            if weight != 1:
                own = f"{place}.by.{name}"
                axes = self.layout.axes[name]
                draft.quantities.append(self.reader.changing_quantity(own, weight, axes))
                terms[name] = multiplied([name, own])
        draft.by = tuple(terms)
        draft.factors.append(self.mixing.prevalence(terms, by_strain and bool(self.model.strains)))
        draft.quantities += self.mixing.quantities

    def _move_along(self, place: str, axis: str, moves: dict[str, str], draft: _Draft) -> None:
        levels = self.layout.levels[axis]
        require_known(f"{place}.moves", f"level of {axis}", [*moves, *moves.values()], levels)
        moving = [level in (moves or levels[:-1]) for level in levels]
        draft.only_where(self.reader.mask(f"{place}.along", moving, axis))
        table = tuple(levels.index(moves.get(level, level)) for level in levels)
        draft.relabels.append(Relabel(axis, (axis,), table if moves else ()))

    def _remember(self, place: str, histories: Histories, draft: _Draft) -> None:
        carried, carries = (end in self.layout.carriers for end in (draft.source, draft.target))
        if carried and draft.target and not carries:
            draft.relabels.append(histories.recovery)
        if carries and not carried:
            if (
                draft.source
                and draft.quantities[0].reads & {*self.layout.carriers}
                and not draft.by
            ):
                raise InputError(place, "needs by, which adds up the infectious of every history.")
            draft.only_where(histories.novel)
            if draft.source:
                draft.factors.append(histories.susceptibility)
                draft.quantities += histories.protection

    def _waning(self) -> Iterator[_Draft]:
        if not self.histories or (value := self.histories.strains.waning) is None:
            return
        for name in self.model.compartments:
            if name not in self.layout.carriers:
                draft = _Draft(f"{WANING} from {name}", WANING, name, name, (STRAIN,))
                axes = (STRAIN, *self.layout.axes[name])
                place = f"strains.waning from {name}"
                draft.times(self.reader.changing_quantity(place, value, axes))
                draft.only_where(self.histories.remembered)
                draft.relabels.append(self.histories.forgetting)
                yield draft

    def _exits(self, name: str) -> Sequence[str]:
        """The flows that end a stay in a compartment with stages."""
        place, sources, flows = f"stages.{name}", self.layout.sources, self.model.flows
        leaving = [
            key
            for key, flow in flows.items()
            if name in sources[key] and not (flow.by or flow.along or flow.between or flow.at)
        ]
        if stated := self.model.stages[name].exits:
            require_known(f"{place}.exits", f"flow out of {name}", stated, leaving)
            return stated
        own = [key for key in leaving if sources[key] == (name,)]
        for key in leaving:
            if key not in own and {*self.model.compartments} - {*sources[key], flows[key].to}:
                raise InputError(
                    place,
                    f"flows.{key} leaves other compartments too, so it might end the stay or act "
                    "on every stage. List the flows that end the stay as exits.",
                )
        if not own:
            raise InputError(place, "needs exits: the flows that end the stay.")
        return own

    def _in_stages(self, name: str, exits: list[_Draft]) -> list[_Draft]:
        """Make the exits leave from the last stage, and give the movement between stages."""
        stages, axis = self.model.stages[name], stage_axis(name)
        rates = [draft.quantities[0] for draft in exits]
        total = added([summed(draft.factors[0], draft.fan) for draft in exits])
        scale: Tree = built(f"{stages.count}")
        if stages.mean is not None:
            place, axes = f"stages.{name}.mean", self.layout.axes[name]
            rates.append(self.reader.changing_quantity(place, stages.mean, axes, POSITIVE))
            scale = built("n / (mean * where(x == 0, 1, x))", n=scale, mean=place, x=total)
        for draft in exits:
            draft.factors.append(scale)
            draft.quantities += rates
        if stages.count == 1:
            return []
        last = np.arange(stages.count) == stages.count - 1
        for draft in exits:
            draft.only_where(self.reader.mask(f"stages.{name}.last", last, axis))
        onward = _Draft(f"stages of {name}", None, name, name, (), [total, scale], rates)
        onward.only_where(self.reader.mask(f"stages.{name}.earlier", ~last, axis))
        onward.relabels.append(Relabel(axis, (axis,)))
        return [onward]
