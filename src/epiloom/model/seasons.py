"""What the calendar decides: seasons that come every year, and interventions between dates.

A row's time is the end of its day, so the date D runs from t(D) - 1 to t(D).
"""

import datetime
import re
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from epiloom.data.arrays import read_knots
from epiloom.data.clock import Moment, as_days
from epiloom.data.fields import MomentField, OneOrMore
from epiloom.errors import InputError, require_known
from epiloom.model.expressions import Expression
from epiloom.model.fields import Value, ValueField, WrittenValue, as_value
from epiloom.model.formula import Formula
from epiloom.model.parts import Levels, TableField, from_file
from epiloom.model.reader import Reader
from epiloom.model.timed import ENTRY, Spline, Stepped
from epiloom.model.trees import added, built
from epiloom.settings import Section

YEAR = 365.2425  # days, on average; such a year keeps within a day of the calendar's
_NEW_YEAR = 10957.4  # that of 2000, in days since 1970, centred among the leap years' shifts
_YEARS = np.arange("1600", "2400", dtype="datetime64[Y]")
_FAR = 1e15
MOST_KNOTS = 366


def _as_day(given: Any) -> str:
    try:
        return f"{datetime.date.fromisoformat(f'2001-{given}'):%m-%d}"
    except ValueError:
        problem = f'should be a day of any year, such as "09-01", but is {given!r:.80}.'
        raise InputError("", problem) from None


def _day_number(day: str) -> int:
    return datetime.date.fromisoformat(f"2001-{day}").timetuple().tm_yday


def _as_peak(given: Any) -> Value:
    is_day = isinstance(given, str) and re.fullmatch(r"\d+-\d+", given)  # and not a subtraction
    return float(_day_number(_as_day(given))) if is_day else as_value(given)


Day = Annotated[str, PlainValidator(_as_day, str)]


class Harmonic(Section):
    """A wave whose first `peak` is a day such as "01-15", or that day's number in the year."""

    amplitude: ValueField
    peak: Annotated[Value, PlainValidator(_as_peak, WrittenValue)]


class Season(Section):
    """A yearly pattern, given in one of three ways.

    Attributes:
        harmonics: 1 plus waves that turn once, twice and so on in a year.
        spline: Values at evenly spaced knots, scaled to a mean of 1; or the path of a table with
            `knot`, `value` and a column for each axis in `per`.
        terms: The first and last days of each. It is 1 in term and 0 outside or, with a `factor`,
            that in term and 1 outside.
    """

    harmonics: tuple[Harmonic, ...] = Field(default=(), max_length=20)
    spline: TableField | None = None
    per: OneOrMore = ()
    terms: tuple[tuple[Day, Day], ...] = ()
    factor: ValueField | None = None

    @property
    def way(self) -> str:
        """The key that gives it."""
        ways = [key for key in ("harmonics", "spline", "terms") if getattr(self, key)]
        if len(ways) != 1:
            raise InputError("", "needs exactly one of harmonics, spline and terms.")
        return ways[0]

    @model_validator(mode="after")
    def _check(self) -> Self:
        optional = {"spline": ["per"], "terms": ["factor"]}
        self.require_keys(self.way, [self.way], optional.get(self.way, ()))
        return self

    def inline(self, levels_of: Levels, name: str) -> Self:
        """The same season with its file read."""
        require_known("per", "axis", self.per, levels_of)
        if not isinstance(self.spline, str):
            return self
        knots = from_file(read_knots, self.spline, {axis: levels_of[axis] for axis in self.per})
        return self.model_copy(update={"spline": knots.tolist()})


class Intervention(Section):
    """It is 1 from `start` to `stop` and 0 otherwise or, with a `factor`, that and 1.

    Both dates are included. Numbers are instants of `t`. Either may be left open.
    """

    start: MomentField | None = None
    stop: MomentField | None = None
    factor: ValueField | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.start is None and self.stop is None:
            raise InputError("", "needs a start, a stop or both.")
        return self


def _part(reader: Reader, place: str, value: Value, axes: tuple[str, ...]) -> str:
    reader.define(place, place, value, axes)
    return place


def _in_force(
    reader: Reader, place: str, breaks: Any, factor: Value | None, axes: tuple[str, ...]
) -> Expression:
    """What is switched on and off in turn at these times."""
    flags = reader.constant(f"{place}.flags", np.arange(len(breaks) + 1) % 2, (ENTRY,))
    switched = Stepped(reader.constant(f"{place}.breaks", breaks), flags)
    if factor is None:
        return switched
    reader.name(place, place, switched)
    factor = _part(reader, f"{place}.factor", factor, axes)
    return Formula.of(built("where(on, factor, 1)", on=place, factor=factor))


def _term_breaks(place: str, terms: tuple[tuple[str, str], ...]) -> np.ndarray:
    """When each term of each year begins and ends, in days since 1970."""

    def dates(day: str, years_on: int = 0) -> np.ndarray:
        months = _YEARS + np.timedelta64(12 * years_on + int(day[:2]) - 1, "M")
        return months.astype("datetime64[D]").astype(float) + int(day[3:]) - 1

    spans = [[dates(first) - 1, dates(last, last < first)] for first, last in sorted(terms)]
    breaks = np.transpose(spans, (2, 0, 1)).ravel()
    if (np.diff(breaks) < 0).any():
        raise InputError(f"{place}.terms", "overlap. Give each day to one term at most.")
    return breaks


def define_season(reader: Reader, name: str, season: Season, axes: tuple[str, ...]) -> None:
    """Let formulas read a season."""
    place = f"seasons.{name}"
    zero = reader.day_zero(place)
    if season.terms:
        breaks = _term_breaks(place, season.terms) - zero
        return reader.name(place, name, _in_force(reader, place, breaks, season.factor, axes))
    offset = _part(reader, f"{place}.day", (zero + 1 - _NEW_YEAR) % YEAR, ())
    years = built(f"(t + offset) / {YEAR}", offset=offset)
    if season.spline:
        if not isinstance(season.spline, tuple) or not 3 <= len(season.spline) <= MOST_KNOTS:
            raise InputError(f"{place}.spline", f"needs a list of 3 to {MOST_KNOTS} values.")
        knots = reader.sequence(f"{place}.spline", season.spline, season.per or axes)
        return reader.name(place, name, Spline(knots, Formula.of(years)))
    waves = []
    for turns, wave in enumerate(season.harmonics, 1):
        keys = {key: _part(reader, f"{place}.harmonics.{turns}.{key}", x, axes) for key, x in wave}
        shape = f"amplitude * cos({2 * turns} * pi * (years - (peak - 0.5) / {YEAR}))"
        waves.append(built(shape, years=years, **keys))
    return reader.name(place, name, Formula.of(added([built("1"), *waves])))


def define_intervention(
    reader: Reader, name: str, part: Intervention, axes: tuple[str, ...]
) -> None:
    """Let formulas read an intervention."""
    place = f"interventions.{name}"

    def time(moment: Moment | None, default: float, days_back: int) -> float:
        if isinstance(moment, datetime.date):
            return as_days(place, moment, dated=True) - reader.day_zero(place) - days_back
        return default if moment is None else moment

    breaks = time(part.start, -_FAR, 1), time(part.stop, _FAR, 0)
    if breaks[0] >= breaks[1]:
        raise InputError(f"{place}.stop", "must come after start.")
    reader.name(place, name, _in_force(reader, place, breaks, part.factor, axes))
