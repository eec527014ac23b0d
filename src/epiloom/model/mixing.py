"""Who meets whom: the prevalence among a person's contacts, contracted one axis at a time."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from epiloom.errors import InputError
from epiloom.model.axes import primed
from epiloom.model.expressions import NON_NEGATIVE, SHARE, Quantity, Range
from epiloom.model.fields import Block, Value
from epiloom.model.layout import Layout
from epiloom.model.reader import Reader
from epiloom.model.strata import STRAIN, Regroup, Stratum
from epiloom.model.trees import Tree, added, built, summed


def _numbers(place: str, value: Value, *labels: Sequence[str]) -> np.ndarray:
    """A table of plain numbers, in the order of these labels."""
    reader = Reader(dict(zip(("row", "column"), map(tuple, labels), strict=False)))
    reader.define(place, "table", value, tuple(reader.levels))
    numbers = reader.numbers.get("table", ())
    if np.shape(numbers) != tuple(map(len, labels)) or np.any(np.less(numbers, 0)):
        raise InputError(place, "needs a plain number in every cell, and none that is negative.")
    return np.asarray(numbers)


def _overlaps(regroup: Regroup) -> np.ndarray:
    """The part of each old band (column) that lies in each new one, if ages are even within it."""
    lows = np.array(regroup.from_)
    widths = np.append(np.diff(lows), 1)
    below = np.clip((np.append(regroup.to, np.inf)[:, None] - lows) / widths, 0, 1)
    return np.diff(below, axis=0)


def _members(place: str, regroup: Regroup) -> np.ndarray:
    place = f"{place}.regroup.population"
    members = _overlaps(regroup) * _numbers(place, regroup.population, regroup.labels)
    if not members.sum(axis=1).all():
        raise InputError(place, "leaves one of the new bands empty.")
    return members


def regrouped_population(place: str, regroup: Regroup) -> Block:
    return Block(_members(place, regroup).sum(axis=1))


class Mixing:
    """Builds the formula of the prevalence that a flow's `by` stands for.

    Attributes:
        quantities: All that the prevalence reads, besides the counts.
    """

    def __init__(self, layout: Layout, reader: Reader) -> None:
        self.layout, self.reader = layout, reader
        self.quantities: list[Quantity] = []
        strata = layout.model.strata
        for name, stratum in strata.items():
            self._check(name, stratum)
        # The longest comes last, which lets an event update it by one column. Settings come later
        # still, so that a weight that varies by place is that of the person at risk.
        order = sorted(strata, key=lambda a: (bool(strata[a].settings), len(strata[a].levels), a))
        self._steps = [self._step(name, strata[name]) for name in order]
        self._pooled = [
            a for a in layout.population if a in strata and strata[a].mixed_by == "mixing"
        ]

    def _check(self, name: str, stratum: Stratum) -> None:
        flows, place = self.layout.model.flows, f"strata.{name}"
        infects = any(flow.by for flow in flows.values())
        key = stratum.mixed_by or (stratum.mixing and "mixing")
        if stratum.mixed_by and flows and not infects:
            raise InputError(f"{place}.{key}", "would have no effect, since no flow has a by.")
        if name not in self.layout.population:
            if key and stratum.mixing != "proportionate":
                raise InputError(f"{place}.{key}", "needs the axis on every compartment.")
        elif infects and not key:
            for mover in (one for one, flow in flows.items() if flow.along == name):
                raise InputError(
                    place,
                    f"flows.{mover} moves people along it, so say who meets whom: give it "
                    'contacts, or mixing = "proportionate" (everyone alike) or '
                    '"separate" (own level only).',
                )

    def _read(self, place: str, value: Value, axes: tuple[str, ...], allowed: Range) -> str:
        self.quantities.append(self.reader.changing_quantity(place, value, axes, allowed))
        return place

    def _contacts(self, name: str, key: str, rows: Value) -> str:
        place, regroup = f"strata.{name}.{key}", self.layout.model.strata[name].regroup
        entries: Any = rows.values() if isinstance(rows, dict) else rows
        nested = isinstance(rows, dict | tuple) and all(
            isinstance(x, tuple | dict) for x in entries
        )
        if not (nested or isinstance(rows, Block)):
            raise InputError(place, "should be a matrix, with a row and a column for each level.")
        if regroup:
            members = _members(f"strata.{name}", regroup)
            contacts = members @ _numbers(place, rows, *[regroup.labels] * 2) @ _overlaps(regroup).T
            rows = Block(contacts / members.sum(axis=1, keepdims=True))
        return self._read(place, rows, primed([name, name]), NON_NEGATIVE)

    def _destinations(self, name: str, value: Value) -> str:
        place, levels = f"strata.{name}.travel.journeys", self.layout.levels[name]
        journeys = _numbers(place, value, levels, levels)
        for origin in np.flatnonzero(journeys.diagonal()):
            problem = "goes to itself. The share who stay is 1 - strength, so remove that."
            raise InputError(place, f"{levels[origin]!r} {problem}")
        for origin in np.flatnonzero(journeys.sum(axis=1) == 0):
            raise InputError(place, f"has no journeys from {levels[origin]!r}. Add some.")
        shares = Block(journeys / journeys.sum(axis=1, keepdims=True))
        return self._read(place, shares, primed([name, name]), NON_NEGATIVE)

    def _step(self, name: str, stratum: Stratum) -> Callable[[ast.expr], ast.expr]:
        """What one axis's mixing does to the prevalence in each cell."""
        place = f"strata.{name}"
        if travel := stratum.travel:
            away = self._read(f"{place}.travel.strength", travel.strength, (name,), SHARE)
            matrix = self._destinations(name, travel.journeys)
            return lambda x: built("(1 - a) * x + a * (M @ x)", a=away, M=matrix, x=x)
        if stratum.contacts is not None:
            matrix = self._contacts(name, "contacts", stratum.contacts)
            return lambda x: built("C @ x", C=matrix, x=x)
        axes = self.layout.population
        pairs = [
            (
                self._read(f"{place}.settings.{key}.weight", setting.weight, axes, NON_NEGATIVE),
                self._contacts(name, f"settings.{key}.contacts", setting.contacts),
            )
            for key, setting in stratum.settings.items()
        ]
        return lambda x: added([built("w * (C @ x)", w=w, C=C, x=x) for w, C in pairs] or [x])

    def prevalence(self, infectious: dict[str, Tree], by_strain: bool) -> ast.expr:
        """The sum over j of contacts[i][j] I[j] / N[j], given each compartment's weighted count."""
        kept = {*self.layout.population, *[STRAIN] * by_strain} - {*self._pooled}
        people = added(
            [
                summed(term, [axis for axis in self.layout.axes[name] if axis not in kept])
                for name, term in infectious.items()
            ]
        )
        tree = built("x * (1 / where(n == 0, 1, n))", x=people, n=summed("N", self._pooled))
        for step in self._steps:
            tree = step(tree)
        return tree
