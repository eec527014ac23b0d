"""`Model`: the whole description, checked when it is made."""

import datetime
import operator
from collections.abc import Mapping
from functools import cached_property, partial, reduce
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import Field, PlainValidator, ValidationInfo, field_validator, model_validator

from epiloom.data.fields import MomentField
from epiloom.data.settings import DataSettings
from epiloom.errors import InputError
from epiloom.methods import METHODS, Automatic, Method, as_method
from epiloom.model.changes import with_changes
from epiloom.model.covariates import Covariate
from epiloom.model.descriptions import pinned, renamed
from epiloom.model.doubts import doubts
from epiloom.model.fields import Days, Value, ValueField, WrittenValue, as_value
from epiloom.model.forecast_settings import BacktestSettings, ForecastSettings
from epiloom.model.joining import joined, require_no_copies
from epiloom.model.latents import Latent
from epiloom.model.observations import Observation, with_weekday_priors
from epiloom.model.overlays import WEIGHT, variant_of, with_variants_spelt_out
from epiloom.model.parts import (
    Array,
    Distances,
    Flow,
    Initialise,
)
from epiloom.model.priors import Prior
from epiloom.model.resolve import Resolved, resolve
from epiloom.model.seasons import Intervention, Season
from epiloom.model.strata import Stages, Strains, Stratum, levels_of
from epiloom.model.templates import written_out
from epiloom.model.views import diagram, petri, text
from epiloom.settings import FILTERS, Filter, ParticleFilter, Section, as_filter

_TAKEN = "is there already, and would be lost. Change it with set."


def _as_parameter(given: Any) -> Prior | Value:
    if isinstance(given, Mapping) and given.keys() & {"prior", "value", "mean", "sd"}:
        return Prior(**given)
    return given if isinstance(given, Prior) else as_value(given)


_Parameter = Annotated[Prior | Value, PlainValidator(_as_parameter, Prior | WrittenValue)]


def _any_of(kinds: Mapping[str, type]) -> Any:
    """A method's name, or its table of keys."""
    return reduce(operator.or_, kinds.values(), Literal[tuple(kinds)])


def _plain(part: Any) -> Any:
    if isinstance(part, Section):
        fields = type(part).model_fields
        return _plain({fields[name].alias or name: value for name, value in part.stated.items()})
    if isinstance(part, dict):
        return {key: _plain(value) for key, value in part.items()}
    return list(map(_plain, part)) if isinstance(part, tuple) else part


class Model(Section):
    """A compartmental model, with the fields of a model file. It never changes: see `set`.

    Attributes:
        step: In days: the discrete step, or a fixed one for "ode" and "sde".
        start: The date or day of the initial counts. By default, one period before the data.
        day_zero: The date that ends at t = 0, where the data have numbered days.
        R_effective: Whether results hold the effective reproduction number.
        parameters: Numbers, formulas, or priors, which a fit estimates.
        initial: A value for each compartment, or "rest" for one.
        variants: Changes, each of which gives a model of its own. Their forecasts are pooled.
    """

    compartments: tuple[str, ...] = Field(min_length=1)
    dynamics: Literal["ode", "sde", "discrete", "continuous"] = "ode"
    step: Days | None = None
    start: MomentField | None = None
    day_zero: datetime.date | None = None
    R_effective: bool = False
    strata: dict[str, Stratum] = {}
    strains: Strains | None = None
    stages: dict[str, Stages] = {}
    arrays: dict[str, Array] = {}
    distances: dict[str, Distances] = {}
    parameters: dict[str, _Parameter] = {}
    initial: dict[str, ValueField] = {}
    initialise: Initialise | None = None
    covariates: dict[str, Covariate] = {}
    seasons: dict[str, Season] = {}
    interventions: dict[str, Intervention] = {}
    latents: dict[str, Latent] = {}
    flows: dict[str, Flow] = {}
    observations: dict[str, Observation] = {}
    data: DataSettings = DataSettings()
    filter: Annotated[Filter, PlainValidator(as_filter, _any_of(FILTERS))] = ParticleFilter()
    fit: Annotated[Method, PlainValidator(as_method, _any_of(METHODS))] = Automatic()
    forecast: ForecastSettings = ForecastSettings()
    backtest: BacktestSettings = BacktestSettings()
    variants: dict[str, dict[str, Any]] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_template(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            return fields
        return with_variants_spelt_out(with_weekday_priors(written_out(fields)))

    @field_validator("arrays", "distances", "covariates", "seasons")
    @classmethod
    def _read_files(cls, parts: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        def inline(name: str, part: Any) -> Section:
            try:
                levels = levels_of(info.data.get("strata", {}), info.data.get("strains"))
                return part.inline(levels, name)
            except InputError as error:
                raise error.within(name) from None

        return type(parts)({name: inline(name, part) for name, part in parts.items()})

    def model_post_init(self, context: Any) -> None:
        _ = self.resolved

    def __str__(self) -> str:
        return self.equations()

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
    def origin(self) -> float:
        """The value of `t` at the start, where no data say otherwise."""
        return self.start if isinstance(self.start, float) else 0.0

    @property
    def date_of_zero(self) -> datetime.date | None:
        """The date that ends at t = 0, if the model states it."""
        return self.start if isinstance(self.start, datetime.date) else self.day_zero

    @property
    def moves_whole_people(self) -> bool:
        return self.dynamics in ("discrete", "continuous")

    @property
    def is_deterministic(self) -> bool:
        return self.dynamics == "ode" and not self.latents

    @property
    def doubts(self) -> tuple[str, ...]:
        """What is allowed, but is more often a slip."""
        return tuple(doubts(self))

    @property
    def targets(self) -> dict[str, str]:
        """The observations that a hub's table holds, and their names there."""
        return self.forecast.targets(self.observations)

    @property
    def weights(self) -> dict[str, float]:
        """Each variant's share of a forecast."""
        stated = {name: changes[WEIGHT] for name, changes in self.variants.items()}
        return {name: weight / sum(stated.values()) for name, weight in stated.items()}

    def variant(self, name: str) -> "Model":
        """One of the `variants`, as a model of its own."""
        return variant_of(self, name)

    def to_dict(self) -> dict[str, Any]:
        """The stated fields as plain data, with tables inline: `Model(**d)` rebuilds the model."""
        return _plain(self)

    def set(self, changes: Mapping[str, Any] | None = None, /, **more: Any) -> "Model":
        """A copy with other values, as `--set` gives on the command line.

        A name is a parameter, an array, a top-level key or a dotted path such as `initial.S`.
        A number replaces a parameter's prior; `beta.value` keeps it.
        """
        return Model(**with_changes(self.to_dict(), {**(changes or {}), **more}))

    def _with(self, key: str, name: str | None, part: Section) -> "Model":
        """A copy with a further part, which may bring a further axis."""
        description = self.to_dict()
        if name in description.get(key, ()) if name else key in description:
            raise InputError(".".join(filter(None, [key, name])), _TAKEN)
        description = description if key == "stages" else pinned(description)
        description[key] = {**description.get(key, {}), name: part} if name else part
        return Model(**description)

    def stratify(self, name: str, levels: Any, **keys: Any) -> "Model":
        """A copy with a further axis, given the keys of a `Stratum`.

        Initial counts and inflows are divided among its levels, by `shares` or else equally.
        """
        equally: dict[str, Any] = {} if keys.keys() & {"shares", "regroup"} else {"shares": 1}
        return self._with("strata", name, Stratum(levels=levels, **equally, **keys))

    def with_stages(self, compartment: str, count: int, mean: Any = None, **keys: Any) -> "Model":
        """A copy in which a compartment has Erlang `Stages`. Its name still means all of them."""
        timed = {} if mean is None else {"mean": mean}
        return self._with("stages", compartment, Stages(count=count, **timed, **keys))

    def with_strains(self, levels: Any, cross_immunity: Any, **keys: Any) -> "Model":
        """A copy with `Strains`. One number of initial infectives is that of each strain."""
        return self._with(
            "strains", None, Strains(levels=levels, cross_immunity=cross_immunity, **keys)
        )

    def with_flows(self, **flows: Any) -> "Model":
        """A copy with further flows."""
        for name in flows.keys() & self.flows.keys():
            raise InputError(f"flows.{name}", _TAKEN)
        return self.model_copy(update={"flows": {**self.flows, **flows}})

    def join(self, other: "Model", rename: Mapping[str, str] | None = None) -> "Model":
        """One model of both, on the compartments that have the same names.

        `rename` first gives other names to parts of `other`. Any other name that both have must
        mean the same in both. Settings such as `dynamics` are this model's, where it states them.
        """
        if not isinstance(other, Model):
            raise InputError("other", f"should be a Model, but is {other!r:.60}.")
        parts = [self.to_dict(), renamed(other.to_dict(), rename or {})]
        model = Model(**joined(*map(pinned, parts)))
        require_no_copies(model, parts)
        return model

    def flows_table(self) -> pd.DataFrame:
        """A row for each flow, however it is stratified."""
        return text.flows_table(self)

    def equations(self) -> str:
        """The ODE, with a line for each compartment and then one for each flow."""
        return text.equations(self)

    def diagram(self) -> str:
        """The compartments and flows as SVG, which is also how a notebook shows a model."""
        return diagram.diagram(self)

    def _repr_svg_(self) -> str:
        return self.diagram()

    def petri_net(self) -> petri.PetriNet:
        """The flat view, with a species for each cell."""
        return petri.petri_net(self)
