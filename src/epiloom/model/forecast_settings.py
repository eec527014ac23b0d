"""`[forecast]` and `[backtest]` in a model file."""

import re
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from epiloom.data.arrays import read_by_label
from epiloom.data.fields import OneOrMore, PathField
from epiloom.data.tables import Table
from epiloom.errors import InputError
from epiloom.model.fields import Days
from epiloom.model.parts import from_file
from epiloom.settings import Section


class ForecastSettings(Section):
    """What to forecast, and how a hub takes it."""

    horizon: int = Field(default=4, ge=1)
    draws: int = Field(default=4000, ge=1)
    every: Days | None = None
    observations: OneOrMore = ()
    target: str | dict[str, str] | None = None
    first_horizon: int = Field(default=1, ge=-1000, le=1000)
    mean: bool = False
    samples: int = Field(default=0, ge=0)
    totals: dict[str, str] = {}
    model_id: str | None = None
    format: Literal["csv", "parquet"] = "csv"
    tasks: PathField | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.samples > self.draws:
            raise InputError("samples", f"cannot be more than the {self.draws:,} draws.")
        if self.model_id and not re.fullmatch(r"[\w+]+-[\w+]+", self.model_id, re.ASCII):
            raise InputError("model_id", "should be TEAM-MODEL, each of letters, digits and _.")
        return self

    @property
    def is_for_a_hub(self) -> bool:
        return bool(self.model_id or self.tasks or self.format != "csv")

    def targets(self, observations: Iterable[str]) -> dict[str, str]:
        names = self.observations or observations
        if isinstance(self.target, dict):
            return {name: self.target.get(name, name) for name in names}
        return {name: self.target or name for name in names}


class BacktestSettings(Section):
    """How a table is cut into rounds and places.

    Attributes:
        release: The column that dates each release, if it is not as_of.
        each: A column, each of whose values is fitted on its own.
        parameters: Their values for each of those: by name, or in a table's column of that name.
    """

    release: str | None = None
    each: str | None = None
    parameters: dict[str, dict[str, float]] = {}

    @field_validator(
        "parameters", mode="before", json_schema_input_type=dict[str, str | dict[str, float]]
    )
    @classmethod
    def _read(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        files = {name: x for name, x in given.items() if isinstance(x, str | Table)}
        return given | {name: from_file(read_by_label, x, name) for name, x in files.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.parameters and not self.each:
            raise InputError("parameters", "goes with each, which names the column of places.")
        return self
