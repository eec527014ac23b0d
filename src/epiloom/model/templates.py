"""The usual chains of compartments, written out from their names."""

import itertools
from collections.abc import Mapping
from typing import Any

from epiloom.errors import InputError, require_known

TEMPLATES = ("SI", "SIS", "SIR", "SIRS", "SEI", "SEIS", "SEIR", "SEIRS")

# The flow out of each compartment, and the two parameters that can each state it.
_FLOWS = {
    "S": ("infection", "beta", "R0"),
    "E": ("onset", "sigma", "latent_period"),
    "I": ("recovery", "gamma", "infectious_period"),
    "R": ("waning", "omega", "immune_period"),
}


def _table(description: Mapping[str, Any], key: str) -> dict[str, Any]:
    table = description.get(key, {})
    if not isinstance(table, Mapping):
        raise InputError(key, "should be a table of keys and values.")
    return dict(table)


def _pace(description: Mapping[str, Any], source: str) -> dict[str, str]:
    name, rate, other = _FLOWS[source]
    tables = (_table(description, key) for key in ("parameters", "arrays", "latents", "covariates"))
    stated = {rate, other} & set().union(*tables)
    stages = _table(description, "stages").get(source, {})
    if not stated and (stages.get("mean") if isinstance(stages, Mapping) else stages.mean):
        return {}
    if len(stated) != 1:
        raise InputError("parameters", f"needs one of {rate} and {other}, for the flow {name}.")
    if rate in stated:
        return {"rate": rate}
    return {"R0": other} if source == "S" else {"rate": f"1 / {other}"}


def written_out(description: Mapping[str, Any]) -> dict[str, Any]:
    """A description with its template's compartments and flows, before any of its own.

    A table of keys under the name of one of those flows changes only these keys.
    """
    rest = dict(description)
    if (chain := rest.pop("template", None)) is None:
        return rest
    require_known("template", "template", [str(chain)], TEMPLATES)
    own, flows = _table(rest, "flows"), {}
    for source, target in itertools.pairwise(chain):
        name = _FLOWS[source][0]
        given = own.pop(name, {})
        if isinstance(given, Mapping):
            given = {"from" if key == "from_" else key: value for key, value in given.items()}
            pace = {} if given.keys() & {"rate", "R0"} else _pace(rest, source)
            by = {"by": "I"} if source == "S" else {}
            given = {"from": source, "to": target, **by, **pace, **given}
        flows[name] = given
    more = [name for name in rest.get("compartments", ()) if name not in tuple(chain)]
    return rest | {"compartments": [*dict.fromkeys(chain), *more], "flows": flows | own}
