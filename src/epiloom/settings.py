"""Checked tables of settings, and those of the filters. One class serves Python and TOML."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from epiloom.errors import TOP_LEVEL, InputError, counted, listing, require_known, unknown


class _ReadOnly(dict):
    """A dict that refuses changes, which an already checked model would never see."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("A model cannot be changed in place. Make a copy with model.set(...).")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict]]:
        return _ReadOnly, (dict(self),)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return _ReadOnly({key: _frozen(part) for key, part in value.items()})
    return value


class Section(BaseModel):
    """A frozen table of named fields that refuses bad input with one `InputError`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        validate_default=True,
        defer_build=True,
    )

    def __init__(self, /, *unnamed: Any, **fields: Any) -> None:
        if unnamed:
            keys = listing(type(self).model_fields)
            raise InputError(type(self).__name__, f"takes only named arguments: {keys}.")
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise self._first_fault(error) from None

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with some fields replaced, checked like any other."""
        return type(self)(**{**self.stated, **(update or {})})

    @property
    def stated(self) -> dict[str, Any]:
        """The fields that were given."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def require_keys(self, what: str, needed: Iterable[str], optional: Iterable[str] = ()) -> None:
        """Refuse a key that does not go with some choice, or the lack of one that it needs."""
        given = {name for name, value in self.stated.items() if value is not None}
        for key in sorted(given.difference(needed, optional)):
            raise InputError(key, f"does not go with {what}. Remove it.")
        for key in sorted(key for key in needed if getattr(self, key) is None):
            raise InputError(key, f"is missing, and {what} needs it. Add it.")

    @field_validator("*")
    @classmethod
    def _freeze(cls, value: Any) -> Any:
        return _frozen(value)

    @classmethod
    def _first_fault(cls, error: ValidationError) -> InputError:
        # A misspelt key also leaves the right one missing, so it is reported first.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        place = ".".join(str(part) for part in fault["loc"] if part != "[key]")
        context = fault.get("ctx", {})
        if isinstance(inner := context.get("error"), InputError):
            return inner.within(place)
        match fault["type"]:
            case "extra_forbidden" if fault["loc"][-1] in ("step", "start", "dynamics", "day_zero"):
                return InputError(place, TOP_LEVEL)
            case "extra_forbidden":
                keys = [field.alias or name for name, field in cls.model_fields.items()]
                return unknown(place, "key", fault["loc"][-1], keys)
            case "literal_error":
                return unknown(
                    place, "choice", fault["input"], context["expected"].split("'")[1::2]
                )
            case "missing":
                return InputError(place, "is missing. Add it.")
            case "model_type" | "dict_type":
                problem = "should be a table of keys and values"
            case _:
                problem = fault["msg"].removeprefix("Input ")
        return InputError(place, f"{problem}, but is {fault['input']!r:.80}.")


Kind = TypeVar("Kind", bound=Section)


class Filter(Section):
    """The settings of any filter; `[filter]` in a model file."""

    method: str

    @property
    def is_gaussian(self) -> bool:
        return self.method in ("ukf", "enkf")

    @property
    def size(self) -> int:
        """How many particles or members it has."""
        return getattr(self, "particles", None) or getattr(self, "members", 1)

    @property
    def axis(self) -> str | None:
        """The axis whose levels it treats apart."""
        chosen = getattr(self, "blocks", None) or getattr(self, "localise", None)
        return chosen if isinstance(chosen, str) else None

    @property
    def wording(self) -> str:
        """What it is, for a sentence."""
        return {
            "particle": counted(self.size, "particle"),
            "block": f"{self.size:,} particles in blocks",
            "ukf": "the unscented Kalman filter",
            "enkf": f"an ensemble of {self.size:,} members",
        }[self.method] + f", taking each {self.axis} apart" * bool(self.axis)


class ParticleFilter(Filter):
    """The bootstrap particle filter.

    It resamples after an observation that leaves an effective sample size (ESS) of at most
    `resample_below` times the number of particles: 1 is always and 0 is never.
    """

    method: Literal["particle"] = "particle"
    particles: int = Field(default=10_000, ge=1)
    resample_below: float = Field(default=0.5, ge=0, le=1)


class BlockFilter(Filter):
    """A particle filter that weighs and resamples each level of the axis `blocks` on its own.

    By default that is the observed axis with the most levels. Smoothing looks `lag` rows ahead.
    """

    method: Literal["block"] = "block"
    particles: int = Field(default=2000, ge=1)
    blocks: str | None = None
    lag: int = Field(default=20, ge=0)


class UnscentedFilter(Filter):
    """The unscented Kalman filter.

    "central" sigma points lie sqrt(3) sds from the mean, however large the state. "equal" ones are
    ConfigurableEpi's, which lie further out the more there are.
    """

    method: Literal["ukf"] = "ukf"
    weights: Literal["central", "equal"] = "central"


class EnsembleFilter(Filter):
    """The ensemble Kalman filter, with perturbed observations.

    Attributes:
        scale: On the "log" scale, counts and positive values are updated by factors.
        inflation: Widens the ensemble by this factor before each observation.
        localise: An axis, whose levels are then correlated only by what moves them all together.
            By default it is on where a row has more than one value for every 50 members.
        radius: Also keeps the correlations of levels up to this far apart, the less the further.
        lag: How many rows ahead smoothing looks. By default, as many as the ensemble can bear.
    """

    method: Literal["enkf"] = "enkf"
    members: int = Field(default=2000, ge=10)
    scale: Literal["natural", "log"] = "natural"
    inflation: float = Field(default=1.0, ge=1, le=10)
    localise: str | bool | None = None
    radius: float | None = Field(default=None, gt=0)
    lag: int | None = Field(default=None, ge=0)


FILTERS: dict[str, type[Filter]] = {
    "particle": ParticleFilter,
    "ukf": UnscentedFilter,
    "enkf": EnsembleFilter,
    "block": BlockFilter,
}


def as_one_of(kinds: Mapping[str, type[Kind]], given: Any, example: str) -> Kind:
    """Settings, from those, a method's name or a table of keys. The first kind is the default."""
    if isinstance(given, Section) and type(given) in kinds.values():
        given = given.stated | {"method": dict(given)["method"]}
    if not isinstance(given, str | Mapping):
        advice = f"Pass a name or settings, such as epiloom.{example}(...)."
        raise InputError("method", f"cannot be {given!r:.60}. {advice}")
    keys = {"method": given} if isinstance(given, str) else given
    require_known("method", "choice", [name := str(keys.get("method", next(iter(kinds))))], kinds)
    return kinds[name](**keys)


def as_filter(given: Any) -> Filter:
    return as_one_of(FILTERS, given, "ParticleFilter")
