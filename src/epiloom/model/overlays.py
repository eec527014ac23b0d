"""Variants and scenarios: parts of a model file that are laid over a model."""

import functools
import itertools
import numbers
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from epiloom.errors import InputError, listing, require_known
from epiloom.model.changes import TABLES, path_of
from epiloom.model.descriptions import NAMING, Description, with_names

if TYPE_CHECKING:
    from epiloom.model.model import Model

WEIGHT = "weight"
_KINDS = {"prior", "process", "method"}  # a table that states one of these is complete


def _merged(old: Any, new: Any, replaces: bool = True) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    if replaces and new.keys() & _KINDS:
        return new
    return {**old, **{key: _merged(old.get(key), part, replaces) for key, part in new.items()}}


def spelt_out(description: Description, changes: Any) -> Description:
    """Changes as nested tables, from those, dotted paths and the short names of `set`."""
    if not isinstance(changes, Mapping):
        raise InputError("", f"should be a table of changes, but is {changes!r:.60}.")
    whole: Description = {}
    for name, value in changes.items():
        path = str(name).split(".")
        is_table = path[0] in TABLES and (path[1:] or isinstance(value, Mapping))
        path = path if is_table else path_of(description, str(name), place="")
        nested = functools.reduce(lambda inner, key: {key: inner}, reversed(path), value)
        whole = _merged(whole, nested, replaces=False)
    for key in (x for x in TABLES if not isinstance(whole.get(x, {}), Mapping)):
        raise InputError(key, "should be a table of keys and values.")
    return whole


def before(model: "Model", name: str) -> str:
    """What a parameter is called once it has been changed by a formula of itself."""
    taken = {*model.compartments, *(x for kind in NAMING for x in getattr(model, kind))}
    return next(
        new for count in itertools.count(1) if (new := name + "_before" * count) not in taken
    )


def overlaid(model: "Model", changes: Any) -> "Model":
    """A model with some keys changed or added. A parameter's formula may read its old value."""
    description = model.to_dict()
    changes = spelt_out(description, changes)
    old, new = description.get("parameters", {}), changes.get("parameters", {})
    for name in old.keys() & new.keys():
        kept = before(model, name)
        if isinstance(stated := new[name], str | Mapping | list):
            formula = with_names(stated, {name: kept})
            new = new if formula == stated else new | {name: formula, kept: old[name]}
    result = type(model)(**_merged(description, changes | {"parameters": new}))
    for kind in NAMING:
        for name in changes.get(kind, {}).keys() & result.resolved.structure.unread:
            if name not in (known := getattr(model, kind)):
                advice = "Put it in a formula." + f" There are {listing(known)}." * bool(known)
                raise InputError(f"{kind}.{name}", f"is new, and nothing reads it. {advice}")
    return result


def _variant(description: Description, name: str, given: Any) -> Description:
    if not re.fullmatch(r"\w[\w-]*", str(name), re.ASCII):
        raise InputError("", "names a folder, so use only letters, digits, _ and -.")
    changes = dict(given) if isinstance(given, Mapping) else given
    weight = changes.pop(WEIGHT, 1) if isinstance(changes, dict) else 1
    if not (isinstance(weight, numbers.Real) and 0 < float(weight) < float("inf")):
        raise InputError(WEIGHT, f"should be a number above 0, but is {weight!r:.40}.")
    changes = spelt_out(description, changes)
    shared = [*changes.keys() & {"forecast", "backtest", "variants", "tables"}]
    shared += [f"data.{key}" for key in ("where", "without") if key in changes.get("data", ())]
    for key in shared:
        raise InputError(key, "is shared by all the variants. Move it out.")
    return changes | {WEIGHT: weight}


def with_variants_spelt_out(description: Description) -> Description:
    if not isinstance(given := description.get("variants"), Mapping):
        return description
    variants = {}
    for name, changes in given.items():
        try:
            variants[name] = _variant(description, name, changes)
        except InputError as error:
            raise error.within(f"variants.{name}") from None
    return description | {"variants": variants}


def _forecast_cells(model: "Model") -> dict[str, Any]:
    levels = model.resolved.structure.levels
    return {name: {x: levels[x] for x in model.observations[name].per} for name in model.targets}


def variant_of(model: "Model", name: str) -> "Model":
    require_known("variant", "variant", [name], model.variants)
    changes = {key: x for key, x in model.variants[name].items() if key != WEIGHT}
    try:
        variant = overlaid(model.model_copy(update={"variants": {}}), changes)
    except InputError as error:
        raise error.within(f"variants.{name}") from None
    if _forecast_cells(variant) != _forecast_cells(model):
        problem = "must forecast the same observations as the others, by the same levels."
        raise InputError(f"variants.{name}", problem)
    return variant
