"""The rules for what a model's parts may be called."""

import keyword
import unicodedata
from collections.abc import Iterable, Mapping

from epiloom.errors import InputError

REST = "rest"
IN_FORMULAS = {
    REST: "the rest of the population, as a whole initial value",
    "t": "the time",
    "pi": "3.14159...",
    "N": "everyone alive in the stratum",
    "count": "an observation's signal",
}
_IN_RESULTS = dict.fromkeys(
    (
        "time",
        "date",
        "draw",
        "chain",
        "particle",
        "weight",
        "statistic",
        "quantile",
        "R_effective",
        "given_until",
        "distinct",
    ),
    "a column of results",
)
_IN_TABLES = dict.fromkeys(
    ("name", "kind", "mean", "sd", "value", "target", "horizon", "output_type", "output_type_id"),
    "a column of results",
) | dict.fromkeys(("reference_date", "target_end_date"), "a column of forecasts")

_FORMULA_KINDS = (
    *("compartments", "parameters", "arrays", "distances", "latents"),
    *("covariates", "seasons", "interventions", "signals"),
)
_RESULT_KINDS = ("strata", "compartments", "latents", "flows", "observations")


def _require_unique(
    names: Mapping[str, Iterable[str]], kinds: Iterable[str], reserved: Mapping[str, str]
) -> None:
    taken = dict(reserved)
    for kind in kinds:
        for name in names[kind]:
            if name in taken:
                hint = " Its column key can still name the data." if kind == "observations" else ""
                problem = f"the name {name!r} is already {taken[name]}. Choose another.{hint}"
                raise InputError(f"{kind}.{name}", problem)
            taken[name] = f"one of the {kind}"


def check_names(names: Mapping[str, Iterable[str]]) -> None:
    """Refuse names that a formula could not read, or that would clash in formulas or results."""
    for kind, group in names.items():
        for name in group:
            place = f"{kind}.{name}"
            if kind in ("flows", "observations"):
                if not name or not all(letter.isalnum() or letter in "_- " for letter in name):
                    raise InputError(place, "a name has letters, digits, spaces, _ and - only.")
                if name.startswith("-"):
                    raise InputError(place, "a name cannot start with -.")
            elif keyword.iskeyword(name):
                raise InputError(place, f"formulas cannot read {name!r}. Call it {name}_.")
            elif not name.isidentifier():
                raise InputError(place, "a name has letters, digits and _, and no digit first.")
            elif (plain := unicodedata.normalize("NFKC", name)) != name:
                raise InputError(place, f"formulas read this name as {plain!r}. Spell it so.")
    _require_unique(names, _FORMULA_KINDS, IN_FORMULAS)
    _require_unique(names, _RESULT_KINDS, _IN_RESULTS)
    _require_unique(names, ["strata"], _IN_TABLES)
    _require_unique(names, ["parameters"], {name: _IN_RESULTS[name] for name in ("draw", "chain")})
