"""Rewrites the plain description of a model, so that it can meet other parts."""

import re
from collections.abc import Mapping
from typing import Any

from epiloom.errors import InputError, require_known
from epiloom.model.expressions import Function
from epiloom.model.fields import Block
from epiloom.model.strata import HISTORY, STRAIN

Description = dict[str, Any]

NAMING = (
    *("parameters", "arrays", "distances", "latents", "flows", "observations"),
    *("covariates", "seasons", "interventions"),
)
BY_NAME = (*NAMING, "initial", "stages", "strata")
_WORDS = {  # keys whose text is never the name of a part
    *("levels", "axes", "axis", "per", "along", "between", "moves", "mixing", "geometry", "column"),
    *("columns", "prior", "process", "link", "noise", "period", "history", "method", "regroup"),
    *("interpolation", "outside", "time", "distribution", "terms", "release", "vintages"),
}


def with_names(value: Any, names: Mapping[str, str], key: str = "") -> Any:
    if key in _WORDS:
        return value
    if isinstance(value, str):
        return names.get(value) or re.sub(r"\w+", lambda word: names.get(word[0], word[0]), value)
    if isinstance(value, Mapping):
        return {
            names.get(inner, inner) if key == "by" else inner: with_names(part, names, inner)
            for inner, part in value.items()
        }
    if callable(value) and names.keys() & Function(value).reads:
        raise InputError("rename", "cannot change what a Python function reads.")
    return [with_names(part, names) for part in value] if isinstance(value, list) else value


def well_formed(description: Description) -> Description:
    """The same, once it is known to have the tables and lists that rewriting it relies on."""
    names = description.get("compartments", ())
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError("compartments", f"should be a list of names, but is {names!r:.60}.")
    for key in (key for key in (*BY_NAME, "strains") if key in description):
        if not isinstance(description[key], Mapping):
            raise InputError(key, "should be a table of keys and values.")
    return description


def renamed(description: Description, names: Mapping[str, str]) -> Description:
    """A description with other names for some of its parts, in its formulas too."""
    own = [name for key in ("compartments", *NAMING) for name in description.get(key, ())]
    require_known("rename", "name", names, own)
    result = dict(description)
    for key in description.keys() & {"compartments", "strains", "initialise"}:
        result[key] = with_names(description[key], names)
    for key in description.keys() & {*BY_NAME}:
        parts = {names.get(k, k): with_names(part, names) for k, part in description[key].items()}
        if len(parts) < len(description[key]):
            raise InputError("rename", f"gives two of the {key} one name, so one would be lost.")
        result[key] = parts
    return result


def _axes_in(description: Description) -> list[str]:
    """The axes that a description declares, in the order of its lists."""
    strains = description.get("strains") or {}
    partial = strains.get("cross_immunity", "none") not in ("none", "complete")
    remembers = strains.get("history") or partial
    return [*[STRAIN] * bool(strains), *[HISTORY] * bool(remembers), *description.get("strata", ())]


def pinned(description: Description) -> Description:
    """A description whose values by level name their axes, and so keep them beside further ones."""
    if not (axes := _axes_in(description)):
        return description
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
        ends = [*listed(flow.get("from")), *listed(flow.get("to"))]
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


def listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
