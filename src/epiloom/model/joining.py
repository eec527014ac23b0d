"""Joins the plain descriptions of models on the compartments that they share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from epiloom.errors import InputError
from epiloom.model.descriptions import BY_NAME, Description, listed
from epiloom.model.fields import as_value
from epiloom.model.names import REST

if TYPE_CHECKING:
    from epiloom.model.model import Model


def _canonical(value: Any) -> Any:
    """A form in which the same thing, as a file or a model would give it, compares equal."""
    if isinstance(value, Mapping):
        if value.keys() == {"axes", "values"}:
            return _canonical(value["values"])
        weighted = {"by": dict.fromkeys(listed(value["by"]), 1)} if "by" in value else {}
        value = {**value, **({} if isinstance(value.get("by"), Mapping) else weighted)}
        return {key: _canonical(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return _canonical(value[0]) if len(value) == 1 else tuple(map(_canonical, value))
    return as_value(value) if hasattr(value, "tolist") else value


def _route(flow: Any) -> set[tuple[Any, ...]]:
    if not isinstance(flow, Mapping):
        return set()
    by = frozenset(listed(flow.get("by")))
    way = flow.get("to"), flow.get("along") or flow.get("between"), by
    return {(source, *way) for source in listed(flow.get("from")) or [""]}


def _require_no_twins(first: Description, second: Description) -> None:
    ours, theirs = first.get("flows", {}), second.get("flows", {})
    for name in theirs.keys() - ours.keys():
        for other in ours.keys() - theirs.keys():
            routes = _route(theirs[name]), _route(ours[other])
            everyone = {route[1:] for side in routes for route in side if route[0] == "*"}
            ways = [{route[1:] for route in side} for side in routes]
            if routes[0] & routes[1] or everyone & ways[0] & ways[1]:
                raise InputError(
                    f"flows.{name}",
                    f"would duplicate flows.{other}, which moves the same people the same way. "
                    "Give them one name if they are one flow, or write both in one model.",
                )


def _require_same(place: str, ours: Any, theirs: Any) -> None:
    if _canonical(ours) != _canonical(theirs):
        raise InputError(
            place,
            "differs between the models, so one would be lost. Make them the same, or give one "
            "another name with rename.",
        )


def _merged(place: str, ours: Description, theirs: Description) -> Description:
    for name in (name for name in ours if name in theirs):
        _require_same(f"{place}.{name}", ours[name], theirs[name])
    return {**ours, **theirs, **ours}


def joined(first: Description, second: Description) -> Description:
    """Every part of both. Where their settings differ, the first's hold."""
    _require_no_twins(first, second)
    for key in {"strains", "initialise"} & first.keys() & second.keys():
        _require_same(key, first[key], second[key])
    names = [*first.get("compartments", ()), *second.get("compartments", ())]
    result = second | first | {"compartments": list(dict.fromkeys(names))}
    for key in (key for key in (*BY_NAME, "tables") if key in first and key in second):
        ours, theirs = first[key], second[key]
        if key == "strata":  # one of them may say more about an axis
            both = {x: _merged(f"strata.{x}", ours[x], theirs[x]) for x in ours if x in theirs}
            ours, theirs = {**ours, **both}, {**theirs, **both}
        result[key] = _merged(key, ours, theirs)
    return result


def require_no_copies(model: "Model", parts: Sequence[Description]) -> None:
    """Refuse an axis of one part that would repeat another's people, or inflows, in every level."""
    structure, start = model.resolved.structure, model.resolved.at_start(model.origin, False)
    for part in parts:
        foreign = [
            axis
            for axis, stratum in model.strata.items()
            if axis not in part.get("strata", {}) and stratum.shares is None and not stratum.regroup
        ]
        totals = [
            (one.initial, one.axes)
            for one in structure.compartments
            if part.get("initial", {}).get(one.name, 0) not in (0, REST)
        ]
        totals += [
            (one.quantities[0], one.axes)
            for one in structure.flows
            if not one.source and one.flow in part.get("flows", {})
        ]
        for quantity, axes in totals:
            varying = start.evaluate(quantity.place, quantity.expression).axes
            for axis in {*foreign} & {*axes} - {*varying}:
                problem = f"would be repeated in every level of {axis}, and so duplicated."
                raise InputError(quantity.place, f"{problem} Give strata.{axis} its shares.")
