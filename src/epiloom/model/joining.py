"""Joins the plain descriptions of models on the compartments that they share."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from epiloom.errors import InputError, require_known
from epiloom.model.fields import Block, as_value
from epiloom.model.names import REST
from epiloom.model.strata import HISTORY, STRAIN

if TYPE_CHECKING:
    from epiloom.model.model import Model

Description = dict[str, Any]

_NAMING = ("parameters", "arrays", "distances", "latents", "flows", "observations")
_BY_NAME = (*_NAMING, "initial", "stages", "strata")
_WORDS = {  # keys whose text is never the name of a part
    *("levels", "axes", "axis", "per", "along", "between", "moves", "mixing", "geometry", "column"),
    *("columns", "prior", "process", "link", "noise", "period", "history", "method", "regroup"),
}


def _with_names(value: Any, names: Mapping[str, str], key: str = "") -> Any:
    if key in _WORDS:
        return value
    if isinstance(value, str):
        return names.get(value) or re.sub(r"\w+", lambda word: names.get(word[0], word[0]), value)
    if isinstance(value, Mapping):
        return {
            names.get(inner, inner) if key == "by" else inner: _with_names(part, names, inner)
            for inner, part in value.items()
        }
    if callable(value) and names.keys() & value.__code__.co_varnames:
        raise InputError("rename", "cannot change what a Python function reads.")
    return [_with_names(part, names) for part in value] if isinstance(value, list) else value


def renamed(description: Description, names: Mapping[str, str]) -> Description:
    """A description with other names for some of its parts, in its formulas too."""
    own = [name for key in ("compartments", *_NAMING) for name in description.get(key, ())]
    require_known("rename", "name", names, own)
    result = dict(description)
    for key in description.keys() & {"compartments", "strains", "initialise"}:
        result[key] = _with_names(description[key], names)
    for key in description.keys() & {*_BY_NAME}:
        parts = {names.get(k, k): _with_names(part, names) for k, part in description[key].items()}
        if len(parts) < len(description[key]):
            raise InputError("rename", f"gives two of the {key} one name, so one would be lost.")
        result[key] = parts
    return result


def pinned(description: Description, axes: Sequence[str]) -> Description:
    """A description whose values by level name their axes, and so keep them beside further ones."""
    partial = {
        axis: stratum["compartments"]
        for axis, stratum in description.get("strata", {}).items()
        if stratum.get("compartments")
    }

    def pin(value: Any, *compartments: Any) -> Any:
        named = isinstance(value, Mapping) and value.keys() & {"prior", "axes"}
        if named or not isinstance(value, list | Mapping | Block):
            return value
        own = [
            a for a in axes if not compartments or {*compartments} & {*partial.get(a, compartments)}
        ]
        return {"axes": own, "values": value}

    def in_flow(flow: Description) -> Description:
        ends = [*_listed(flow.get("from")), *_listed(flow.get("to"))]
        keys = flow.keys() & {"rate", "R0"} if "between" not in flow else ()
        flow = flow | {key: pin(flow[key], *ends * ("*" not in ends)) for key in keys}
        if isinstance(flow.get("by"), Mapping):
            flow["by"] = {name: pin(weight, name) for name, weight in flow["by"].items()}
        return flow

    changes = {
        "parameters": lambda name, value: pin(value),
        "initial": lambda name, value: pin(value, name),
        "flows": lambda name, flow: in_flow(flow),
        "stages": lambda name, one: (
            one | ({"mean": pin(one["mean"], name)} if "mean" in one else {})
        ),
        "observations": lambda name, one: (
            one | ({"rate": pin(one["rate"])} if "rate" in one else {})
        ),
    }
    return description | {
        key: {name: change(name, part) for name, part in description[key].items()}
        for key, change in changes.items()
        if key in description
    }


def _listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _canonical(value: Any) -> Any:
    """A form in which the same thing, as a file or a model would give it, compares equal."""
    if isinstance(value, Mapping):
        if value.keys() == {"axes", "values"}:
            return _canonical(value["values"])
        listed = {"by": dict.fromkeys(_listed(value["by"]), 1)} if "by" in value else {}
        value = {**value, **({} if isinstance(value.get("by"), Mapping) else listed)}
        return {key: _canonical(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return _canonical(value[0]) if len(value) == 1 else tuple(map(_canonical, value))
    return as_value(value) if hasattr(value, "tolist") else value


def _route(flow: Any) -> set[tuple[Any, ...]]:
    if not isinstance(flow, Mapping):
        return set()
    way = flow.get("to"), flow.get("along") or flow.get("between"), tuple(_listed(flow.get("by")))
    return {(source, *way) for source in _listed(flow.get("from")) or [""]}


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


def joined(first: Description, second: Description) -> Description:
    """Every part of both. Where their settings differ, the first's hold."""
    _require_no_twins(first, second)
    names = [*first.get("compartments", ()), *second.get("compartments", ())]
    result = second | first | {"compartments": list(dict.fromkeys(names))}
    tables = {key: (first.get(key, {}), second.get(key, {})) for key in _BY_NAME}
    for key, (ours, theirs) in (tables | {"": (first, second)}).items():
        for name in (
            ours.keys() & theirs.keys() if key else {"strains", "initialise"} & {*ours} & {*theirs}
        ):
            a, b = _canonical(ours[name]), _canonical(theirs[name])
            if key == "strata" and isinstance(a, dict) and isinstance(b, dict):
                a, b = ({k: x[k] for k in a.keys() & b.keys()} for x in (a, b))
            if a != b:
                raise InputError(
                    f"{key}.{name}".lstrip("."),
                    "differs between the models, so one would be lost. Make them the same, or "
                    "give one another name with rename.",
                )
        if key and (ours or theirs):
            result[key] = {**ours, **theirs, **ours}
    for name in tables["strata"][0].keys() & tables["strata"][1].keys():
        result["strata"][name] = {**second["strata"][name], **first["strata"][name]}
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


def axes_in(description: Description) -> list[str]:
    """The axes that a description declares, in the order of its lists."""
    strains = description.get("strains") or {}
    partial = strains.get("cross_immunity", "none") not in ("none", "complete")
    remembers = strains.get("history") or partial
    return [*[STRAIN] * bool(strains), *[HISTORY] * bool(remembers), *description.get("strata", ())]
