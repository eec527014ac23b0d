"""The parts of a model as users write them, in Python or as tables of a TOML file."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from epiloom.data.arrays import read_array, read_columns, read_long
from epiloom.data.fields import OneOrMore, path_as_text
from epiloom.data.tables import Table
from epiloom.errors import InputError, require_known
from epiloom.model.fields import Days, Positive, ValueField, WrittenValue, as_value
from epiloom.numerics.distances import Geometry
from epiloom.settings import Section

MOST_STAGES = 20
MOST_CELLS = 10_000_000
EVERY = "*"


def _weights(by: Any) -> Any:
    if isinstance(by, Mapping):
        return by
    return dict.fromkeys(map(str, by if isinstance(by, list | tuple) else [by]), 1)


_Weights = Annotated[
    dict[str, ValueField],
    Field(min_length=1),
    BeforeValidator(_weights, str | list[str] | dict[str, Any]),
]


def _as_table(given: Any) -> Any:
    return given if isinstance(given, Table) else as_value(path_as_text(given))


TableField = Annotated[Any, PlainValidator(_as_table, WrittenValue)]
"""Values written inline, or the path of a file that holds them, or a model file's named table."""


def require_distinct(place: str, names: Sequence[str]) -> None:
    """Refuse a list that names something twice."""
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(place, f"has {name!r} twice. Keep one.")
        seen.add(name)


def from_file(reader: Callable[..., Any], path: Any, *arguments: Any, plain: bool = False) -> Any:
    """What a reader finds in a file, with the file's place folded into any message."""
    try:
        found = reader(Path(path) if isinstance(path, str | os.PathLike) else path, *arguments)
    except InputError as error:
        raise InputError("", str(error)) from None
    return as_value(found) if plain else found


Levels = Mapping[str, tuple[str, ...]]


class Array(Section):
    """Named numbers over one or more axes, for use in formulas.

    With `column`, `values` is the path of a table whose first column holds the levels or, for
    several axes, which has a column named for each.
    """

    axes: OneOrMore = Field(min_length=1)
    values: TableField
    column: str | None = None

    def inline(self, levels_of: Levels, name: str) -> "Array":
        """The same array with its file read."""
        require_known("axes", "axis", self.axes, levels_of)
        levels = [levels_of[axis] for axis in self.axes]
        if isinstance(self.values, Table) and not self.column:
            raise InputError("column", "is missing, and a named table needs it. Add it.")
        in_file = isinstance(self.values, str | Table)
        if self.column and not (in_file and len({*self.axes}) == len(levels)):
            raise InputError("column", "goes with values in a file, and with distinct axes.")
        if self.column and len(levels) > 1:
            labels = dict(zip(self.axes, levels, strict=True))
            values = from_file(read_long, self.values, labels, self.column)
        elif self.column:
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

    def inline(self, levels_of: Levels, name: str) -> "Distances":
        """The same distances with their file read."""
        require_known("axis", "axis", [self.axis], levels_of)
        if not isinstance(self.coordinates, str | Table):
            return self
        usual = ("x", "y") if self.geometry == "planar" else ("longitude", "latitude")
        levels, columns = levels_of[self.axis], self.columns or usual
        points = from_file(read_columns, self.coordinates, levels, columns)
        return self.model_copy(update={"coordinates": points})


class Flow(Section):
    """People moving at `rate` per person in `from`, or entering at `rate` per day without one.

    Attributes:
        from_: A compartment, several, or "*" for all. It is `from` in a file.
        by: Multiplies the rate by the prevalence of these compartments among a person's contacts;
            as a table, it weights them.
        R0: Scales the rate of a flow with `by`, to give this reproduction number.
        along: An axis. People go to its next level, or to the one that `moves` gives for theirs.
        between: An axis. The rate is then a matrix, from each level (row) to each other.
        into: For each axis that people gain, a level or shares.
        at: A latent of arrivals. People then move only at those, and `rate` multiplies the mark.
    """

    from_: str | tuple[str, ...] | None = Field(default=None, alias="from")
    to: str | None = None
    by: _Weights | None = None
    rate: ValueField | None = None
    R0: ValueField | None = None
    along: str | None = None
    moves: dict[str, str] = {}
    between: str | None = None
    into: dict[str, ValueField] = {}
    at: str | None = None

    @property
    def named_sources(self) -> tuple[str, ...]:
        if isinstance(self.from_, str):
            return () if self.from_ == EVERY else (self.from_,)
        return self.from_ or ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct("from", self.named_sources)
        if self.along and self.between:
            raise InputError("", "has both along and between. Keep one.")
        stays = self.along or self.between
        if self.from_ == () or not (stays or self.from_ or self.to):
            raise InputError("", "needs a from, a to or both, and they must differ.")
        if self.to in self.named_sources and not stays:
            raise InputError("", "needs a from, a to or both, and they must differ.")
        if self.by and not self.from_:
            raise InputError("by", "needs a from: it is about the contacts of those who leave.")
        if self.by and self.at:
            raise InputError("by", "does not go with at. Let the rate of arrivals read the counts.")
        if self.moves and not self.along:
            raise InputError("moves", "goes with along, which names the axis.")
        if self.R0 is not None and not self.by:
            raise InputError("R0", "goes with by, which names the infectious compartments.")
        return self


class Initialise(Section):
    """How the initial state is worked out from the counts in `[initial]` and the parameters.

    "growing" adds infections on the growing mode: `incidence` a day, or else as many as give the
    first `rows` counts of an `observation`, times `scale`. "spin-up" first runs for `days`.
    """

    method: Literal["growing", "equilibrium", "spin-up"]
    incidence: ValueField | None = None
    observation: str | None = None
    rows: int = Field(default=3, ge=1, le=1000)
    scale: ValueField = 1.0
    days: Days | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        own = {"growing": {"incidence", "observation", "rows", "scale"}}
        needed = ["method", "days"] if self.method == "spin-up" else ["method"]
        self.require_keys(f"the method {self.method}", needed, own.get(self.method, ()))
        if self.incidence is not None and self.model_fields_set & {"observation", "rows"}:
            raise InputError("incidence", "takes the place of observation and rows. Keep either.")
        return self
