"""Which compartments drive a flow, found by trying its rate with and without their people."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from epiloom.model.scope import Scope
from epiloom.model.shares import as_stated
from epiloom.model.structure import Movement

# A rate may be switched off for a while. These cover every scale, and neighbours are far apart.
_TIMES = np.append(0, np.geomspace(0.1, 1e5, 1009)[np.arange(1009) * 623 % 1009])
_COUNTS = (1.0, 1e9)


def _probe(start: Scope) -> Scope:
    """One person in each cell, and no parameter or latent so exactly 0 or 1 as to hide a cause."""
    structure = start.structure

    def moved(values: Mapping[str, Any], parts: Iterable[Any]) -> dict[str, Any]:
        chosen = {part.name: values[part.name] for part in parts if part.name in values}
        return {k: x + 1e-3 * (x == 0) - 1e-3 * (x == 1) for k, x in chosen.items() if x.ndim < 2}

    numbers = start.numbers | moved(start.numbers, structure.definitions)
    ones = {part.name: np.ones(start.shape(part.axes)) for part in structure.compartments}
    return Scope(structure, numbers, start.given | moved(start.given, structure.latents) | ones)


def _rises(flow: Movement, probe: Scope, name: str, empty: Collection[str] = ()) -> bool:
    """Whether people in a compartment raise a flow's rate, with nobody in some others."""
    stated = flow.quantities[0]

    def rate(time: float, count: float) -> float:
        sizes = dict.fromkeys(empty, 0.0) | {name: count}
        scope = probe.also({x: size * probe.given[x] for x, size in sizes.items()} | {"t": time})
        return np.nansum(scope.evaluate(stated.place, as_stated(stated.expression)).values)

    for time in _TIMES if "t" in stated.reads else _TIMES[:1]:
        without = rate(time, 0.0)
        for count in _COUNTS:
            if not math.isclose(found := rate(time, count), without):
                return found > without
    return False


def causes_in(start: Scope) -> dict[str, set[str]]:
    """For each movement, those that raise its rate, less any that only magnify others' effect."""
    structure, probe = start.structure, _probe(start)

    def causes(flow: Movement) -> set[str]:
        read = flow.quantities[0].reads & structure.populations - {"N", flow.source}
        raising = {name for name in read if _rises(flow, probe, name)}
        alone = {
            name for name in raising if len(raising) > 1 and _rises(flow, probe, name, raising)
        }
        return alone or raising

    return {flow.name: set() if flow.at else {*flow.by} or causes(flow) for flow in structure.flows}
