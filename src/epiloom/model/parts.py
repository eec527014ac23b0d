"""The parts of a model as users write them, in Python or as tables of a TOML file."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from epiloom.data.arrays import read_array, read_columns, read_labels
from epiloom.data.fields import OneOrMore
from epiloom.errors import InputError, require_known, unknown
from epiloom.model.fields import Days, Positive, ValueField, as_number, as_value
from epiloom.numerics.distances import Geometry
from epiloom.settings import Section

MOST_STAGES = 20
MOST_CELLS = 10_000_000


def _weights(by: Any) -> Any:
    if isinstance(by, Mapping):
        return by
    return dict.fromkeys(map(str, by if isinstance(by, list | tuple) else [by]), 1)


def _path_as_text(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


TableField = Annotated[ValueField, BeforeValidator(_path_as_text)]
"""Values written inline, or the path of a file that holds them."""


def require_distinct(place: str, names: Sequence[str]) -> None:
    """Refuse a list that names something twice."""
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(place, f"has {name!r} twice. Keep one.")
        seen.add(name)


class Stratum(Section):
    """An axis of every compartment. Its `levels` are names, a count, or a table's first column.

    `contacts[i][j]` is the daily contacts that one person in level i has with level j. Without
    contacts, people meet only their own level.
    """

    levels: tuple[str, ...] = Field(min_length=1)
    contacts: TableField | None = None

    @field_validator("levels", mode="before")
    @classmethod
    def _listed(cls, levels: Any) -> Any:
        if isinstance(levels, int) and not isinstance(levels, bool):
            if levels > MOST_CELLS:
                raise InputError("", f"the limit is {MOST_CELLS:,}.")
            return range(levels)
        if isinstance(levels, str | os.PathLike):
            return from_file(read_labels, levels)
        return levels.tolist() if hasattr(levels, "tolist") else levels

    @field_validator("levels")
    @classmethod
    def _distinct(cls, levels: tuple[str, ...]) -> tuple[str, ...]:
        require_distinct("", levels)
        return levels

    @field_validator("contacts")
    @classmethod
    def _read(cls, contacts: Any, info: ValidationInfo) -> Any:
        if isinstance(contacts, str) and "levels" in info.data:
            return as_value(from_file(read_array, contacts, [info.data["levels"]] * 2))
        return contacts


def from_file(reader: Callable[..., Any], path: Any, *arguments: Any) -> Any:
    """What a reader finds in a file, with the file's place folded into any message."""
    try:
        return reader(Path(path), *arguments)
    except InputError as error:
        raise InputError("", str(error)) from None


class Array(Section):
    """Named numbers over one or more axes, for use in formulas.

    With `column`, `values` is the path of a table whose first column holds the levels.
    """

    axes: OneOrMore
    values: TableField
    column: str | None = None

    def inline(self, strata: Mapping[str, Stratum]) -> "Array":
        """The same array with its file read."""
        require_known("axes", "axis", self.axes, strata)
        levels = [strata[axis].levels for axis in self.axes]
        if self.column and not (isinstance(self.values, str) and len(levels) == 1):
            raise InputError("column", "goes with one axis, and with values in a file.")
        if self.column:
            values = from_file(read_columns, self.values, levels[0], [self.column])[:, 0]
        else:
            given = self.values
            values = from_file(read_array, given, levels) if isinstance(given, str) else given
        return Array(axes=self.axes, values=values)


class Distances(Section):
    """The matrix of distances between an axis's levels; with `within`, only up to that distance.

    `coordinates` has a row for each level, or is the path of a table with these `columns`, whose
    first column holds the levels. "lonlat" takes degrees, and gives kilometres.
    """

    axis: str
    geometry: Geometry
    coordinates: TableField
    columns: tuple[str, ...] | None = None
    within: Positive | None = None

    def inline(self, strata: Mapping[str, Stratum]) -> "Distances":
        """The same distances with their file read."""
        require_known("axis", "axis", [self.axis], strata)
        if not isinstance(self.coordinates, str):
            return self
        usual = ("x", "y") if self.geometry == "planar" else ("longitude", "latitude")
        levels, columns = strata[self.axis].levels, self.columns or usual
        points = from_file(read_columns, self.coordinates, levels, columns)
        return self.model_copy(update={"coordinates": points})


class Flow(Section):
    """People moving at `rate` per person in `from`, or entering at `rate` per day without one.

    `by` multiplies the rate by the prevalence of those compartments among a person's contacts;
    as a table, it weights them. In Python, write `from_`.
    """

    from_: str | None = Field(default=None, alias="from")
    to: str | None = None
    by: Annotated[dict[str, ValueField], BeforeValidator(_weights), Field(min_length=1)] | None = (
        None
    )
    rate: ValueField

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.from_ == self.to:
            raise InputError("", "needs a from, a to or both, and they must differ.")
        if self.by and not self.from_:
            raise InputError("by", "needs a from: it is about the contacts of those who leave.")
        return self


class Latent(Section):
    """A mean-reverting process that moves every `every` days.

    `tau` is its correlation time in days. `sigma` is its stationary sd, and `initial_sd` its sd
    before the first move, both on the scale of `link`.
    """

    process: Literal["ar1"]
    median: ValueField
    tau: ValueField
    sigma: ValueField
    initial_sd: ValueField | None = None
    link: Literal["log", "logit", "identity"] = "log"
    every: Days = 1.0
    per: OneOrMore = ()


class Delay(Section):
    """An Erlang delay of `mean` days in all, with sd mean / sqrt(stages)."""

    mean: ValueField
    stages: int = Field(default=1, ge=1, le=MOST_STAGES)


class Observation(Section):
    """A data stream: it counts a `flow`, samples a `compartment` or reads an `occupancy`."""

    flow: OneOrMore = ()
    compartment: OneOrMore = ()
    occupancy: OneOrMore = ()
    rate: ValueField | None = None
    per: OneOrMore = ()
    delay: Delay | None = None
    mean: ValueField = "count"
    noise: Literal["poisson", "negative_binomial", "exact"]
    dispersion: ValueField | None = None
    period: float | Literal["since_previous"] | None = None
    column: str | None = None

    @field_validator("period", mode="before")
    @classmethod
    def _period(cls, period: Any) -> Any:
        if period is None or period == "since_previous":
            return period
        if isinstance(period, str) and period[:1].isalpha():
            raise unknown("", "period", period, ["since_previous", "a number of days"])
        if (days := as_number(period)) < 1e-4:
            raise InputError("", "must be a positive number of days.")
        return days

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, [self.flow, self.compartment, self.occupancy])) != 1:
            raise InputError("", "needs exactly one of flow, compartment and occupancy.")
        require_distinct("", self.flow + self.compartment + self.occupancy)
        if bool(self.compartment) != (self.rate is not None):
            raise InputError(
                "rate",
                "goes with compartment, and only with it. To read how many are in a compartment, "
                'use occupancy; to scale a count, use mean = "0.5 * count".',
            )
        if (self.noise == "negative_binomial") != (self.dispersion is not None):
            raise InputError("dispersion", "goes with negative_binomial noise, and only with it.")
        if self.occupancy and self.delay:
            raise InputError(
                "delay", "applies to events: observe a flow, or sample a compartment at a rate."
            )
        return self


class ForecastSettings(Section):
    """What to forecast and how a hub names it; `[forecast]` in a model file."""

    horizon: int = Field(default=4, ge=1)
    draws: int = Field(default=4000, ge=1)
    target: str | dict[str, str] | None = None
    first_horizon: int = Field(default=1, ge=-1000, le=1000)
    every: Days | None = None
    mean: bool = False
