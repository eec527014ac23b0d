"""`Model`: the whole description, checked when it is made."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, field_validator

from epiloom.data.fields import MomentField
from epiloom.data.series import DataSettings
from epiloom.errors import InputError
from epiloom.model.changes import with_changes
from epiloom.model.fields import Days, Value, ValueField, as_value
from epiloom.model.parts import (
    Array,
    Distances,
    Flow,
    ForecastSettings,
    Latent,
    Observation,
    Stratum,
)
from epiloom.model.priors import Prior
from epiloom.model.resolve import Resolved, resolve
from epiloom.settings import LiuWest, ParticleFilter, Section


def _as_parameter(given: Any) -> Prior | Value:
    if isinstance(given, Mapping) and given.keys() & {"prior", "value", "mean", "sd"}:
        return Prior(**given)
    return given if isinstance(given, Prior) else as_value(given)


def _plain(part: Any) -> Any:
    if isinstance(part, Section):
        fields = type(part).model_fields
        stated = {
            fields[name].alias or name: value
            for name, value in part
            if name in part.model_fields_set
        }
        return _plain(stated)
    if isinstance(part, dict):
        return {key: _plain(value) for key, value in part.items()}
    return list(map(_plain, part)) if isinstance(part, tuple) else part


class Model(Section):
    """A compartmental model, with the fields of a model file. It never changes: see `set`."""

    compartments: tuple[str, ...] = Field(min_length=1)
    dynamics: Literal["ode", "sde", "discrete", "continuous"] = "ode"
    step: Days | None = None
    start: MomentField | None = None
    strata: dict[str, Stratum] = {}
    arrays: dict[str, Array] = {}
    distances: dict[str, Distances] = {}
    parameters: dict[str, Annotated[Prior | Value, PlainValidator(_as_parameter)]] = {}
    initial: dict[str, ValueField] = {}
    latents: dict[str, Latent] = {}
    flows: dict[str, Flow] = {}
    observations: dict[str, Observation] = {}
    data: DataSettings = DataSettings()
    filter: ParticleFilter = ParticleFilter()
    fit: LiuWest = LiuWest()
    forecast: ForecastSettings = ForecastSettings()

    @field_validator("arrays", "distances")
    @classmethod
    def _read_files(cls, parts: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        def inline(name: str, part: Array | Distances) -> Array | Distances:
            try:
                return part.inline(info.data.get("strata", {}))
            except InputError as error:
                raise InputError(
                    ".".join(filter(None, [name, error.place])), error.problem
                ) from None

        return type(parts)({name: inline(name, part) for name, part in parts.items()})

    def model_post_init(self, context: Any) -> None:
        _ = self.resolved

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Model, **self.to_dict()), ()

    def __deepcopy__(self, memo: Any = None) -> Self:
        return self

    @cached_property
    def resolved(self) -> Resolved:
        """The model as the dynamics see it."""
        return resolve(self)

    @property
    def priors(self) -> dict[str, Prior]:
        """The parameters that a fit estimates."""
        return {name: p for name, p in self.parameters.items() if isinstance(p, Prior)}

    @property
    def moves_whole_people(self) -> bool:
        return self.dynamics in ("discrete", "continuous")

    @property
    def doubts(self) -> tuple[str, ...]:
        """What is allowed, but is more often a slip."""
        structure = self.resolved.structure
        return tuple(
            f"Nothing reads {name}, so the data can say nothing of it. Use it, or remove it."
            for name in [*self.priors, *self.latents]
            if name in structure.unread
        ) + tuple(
            f"{stream.mean.place} does not read count, so it ignores what the observation counts."
            for stream in structure.streams
            if stream.mean.reads <= structure.fixed
        )

    @property
    def targets(self) -> dict[str, str]:
        """The name that each observation has in forecasts."""
        target = self.forecast.target
        if isinstance(target, dict):
            return {name: target.get(name, name) for name in self.observations}
        return {name: target or name for name in self.observations}

    def to_dict(self) -> dict[str, Any]:
        """The stated fields as plain data, with tables inline: `Model(**d)` rebuilds the model."""
        return _plain(self)

    def set(self, changes: Mapping[str, Any] | None = None, /, **more: Any) -> "Model":
        """A copy with other values, as `--set` gives on the command line.

        A name is a parameter, an array, a top-level key or a dotted path such as `initial.S`.
        A number replaces a parameter's prior; `beta.value` keeps it.
        """
        return Model(**with_changes(self.to_dict(), {**(changes or {}), **more}))
