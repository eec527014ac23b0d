"""Settings of the engines. One class serves both Python and a table of the model file."""

from collections.abc import Mapping
from typing import Any, Literal, NoReturn, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from epiloom.errors import TOP_LEVEL, InputError, unknown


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

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise self._first_fault(error) from None

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with some fields replaced, checked like any other."""
        stated = {name: value for name, value in self if name in self.model_fields_set}
        return type(self)(**{**stated, **(update or {})})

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
            return InputError(".".join(filter(None, [place, inner.place])), inner.problem)
        match fault["type"]:
            case "extra_forbidden" if fault["loc"][-1] in ("step", "start", "dynamics"):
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


class ParticleFilter(Section):
    """The bootstrap particle filter; `[filter]` in a model file.

    It resamples after an observation that leaves an effective sample size (ESS) of at most
    `resample_below` times the number of particles: 1 is always and 0 is never.
    """

    method: Literal["particle"] = "particle"
    particles: int = Field(default=10_000, ge=1)
    resample_below: float = Field(default=0.5, ge=0, le=1)


class LiuWest(Section):
    """Fitting by a particle filter whose particles carry parameters; `[fit]` in a model file.

    The parameters are jittered after each resampling or, as in ConfigurableEpi, each observation.
    A lower `discount` moves them further. `jitter_floor` is the least variance of a move, as a
    share of the prior's variance.
    """

    method: Literal["liu-west"] = "liu-west"
    discount: float = Field(default=0.95, ge=1 / 3, le=1)
    jitter_floor: float = Field(default=0.001, ge=0, le=1)
    move_after: Literal["resampling", "observation"] = "resampling"
