"""Covariates: values in time from a table, which formulas read."""

import datetime
from typing import Any, Literal, Self

import numpy as np
from pydantic import field_validator

from epiloom.data.clock import as_days, as_moments
from epiloom.data.fields import MomentField, OneOrMore
from epiloom.data.series import read_series
from epiloom.data.settings import DataSettings
from epiloom.data.shapes import Wanted
from epiloom.data.sources import is_frame, read_table
from epiloom.data.tables import Table
from epiloom.data.timed import TIME_COLUMNS
from epiloom.errors import InputError, listing, require_known
from epiloom.model.fields import as_array
from epiloom.model.parts import Levels, TableField, from_file
from epiloom.model.reader import Reader
from epiloom.model.timed import ENTRY, Joined, Stepped
from epiloom.settings import Section


def _filled(times: np.ndarray, values: np.ndarray, interpolation: str) -> np.ndarray:
    """One level's values, with those between its own rows interpolated."""
    known = np.flatnonzero(~np.isnan(values))
    if interpolation == "linear":
        return np.interp(times, times[known], values[known])
    rows = np.arange(len(times))
    before = np.searchsorted(known, rows, "right") - 1
    return values[known[before if interpolation == "previous" else np.searchsorted(known, rows)]]


class Covariate(Section):
    """A `column` of the table at the path `values`, or else `values` at `times`.

    Attributes:
        interpolation: "linear" joins the rows. With "previous" a row holds from its time on, and
            with "next" it covers the period that ends there, as a row of the data does.
        outside: Whether a run may go past the table, with its first or last value.
        time: The table's time column, if it is not date, day or time.
        per: Axes, each of which is a column too.
    """

    values: TableField
    interpolation: Literal["linear", "previous", "next"]
    times: tuple[MomentField, ...] = ()
    column: str | None = None
    time: str | None = None
    per: OneOrMore = ()
    outside: Literal["refuse", "hold"] = "refuse"

    @field_validator("values", mode="before")
    @classmethod
    def _from_frame(cls, values: Any) -> Any:
        return read_table(values) if is_frame(values) else values

    def inline(self, levels_of: Levels, name: str) -> Self:
        """The same covariate with its file read."""
        require_known("per", "axis", self.per, levels_of)
        if not isinstance(self.values, str | Table):
            return self
        levels = {axis: levels_of[axis] for axis in self.per}
        wanted = {name: Wanted(self.column or name, levels, "real")}
        settings = DataSettings(time=(self.time,) if self.time else ())
        names = [*TIME_COLUMNS, *settings.time, self.column or name, *self.per]
        series = from_file(
            lambda path: read_series(read_table(path, names=names), settings, wanted), self.values
        )
        times, values = (x[series.given[name]] for x in (series.times, series.values[name]))
        for cell in np.argwhere(np.isnan(values[:1]) | np.isnan(values[-1:])):
            lacking = listing(own[i] for own, i in zip(levels.values(), cell[1:], strict=True))
            raise InputError("values", f"has nothing for {lacking} at its first or last time.")
        if len(times):
            values = np.apply_along_axis(lambda x: _filled(times, x, self.interpolation), 0, values)
        return self.model_copy(update={"times": as_moments(times, series.dated), "values": values})


def define_covariate(reader: Reader, name: str, part: Covariate) -> None:
    """Let formulas read a covariate, and note the times that it covers."""
    place = f"covariates.{name}"
    if len(part.times) < 2:
        raise InputError(place, "needs values at two or more times: a table, or times and values.")
    dated = isinstance(part.times[0], datetime.date)
    times = np.array([as_days(f"{place}.times", moment, dated) for moment in part.times])
    if (np.diff(times) <= 0).any():
        raise InputError(f"{place}.times", "must increase.")
    times -= reader.day_zero(place) if dated else 0
    shape = (len(times), *(len(reader.levels[axis]) for axis in part.per))
    values = as_array(part.values)
    if values.shape != shape:
        raise InputError(f"{place}.values", f"needs numbers of the shape {shape}, with time first.")
    sequence, key = reader.constant(f"{place}.values", values, (ENTRY, *part.per)), f"{place}.times"
    expression: Joined | Stepped
    if part.interpolation == "linear":
        expression, edges = Joined(reader.constant(key, times), sequence), times
    else:
        if forwards := part.interpolation == "previous":  # a date begins a day before its row's t
            edges = np.append(times, 2 * times[-1] - times[-2]) - dated
        else:
            edges = np.append(2 * times[0] - times[1], times)
        expression = Stepped(reader.constant(key, edges[1:-1]), sequence, dated or not forwards)
    reader.name(place, name, expression)
    if part.outside == "refuse":
        reader.covered[name] = edges[0], edges[-1]
