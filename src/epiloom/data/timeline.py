"""When a run starts, when it reports, and which stretch of time each report covers.

A row is labelled by the end of its window: a weekly count dated day 14 covers (7, 14].
"""

import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from epiloom.data.clock import TOLERANCE, Clock, Moment, as_days, off_grid, require_few_steps
from epiloom.data.series import Series
from epiloom.errors import InputError

DEFAULT_DAYS = 100  # rounded up to whole rows


class Reporting(NamedTuple):
    """How one stream is reported."""

    accumulates: bool  # it counts over a window, rather than reading an instant
    period: float | Literal["since_previous"] | None = None


@dataclass(frozen=True)
class Timeline:
    """A run from `start` through the rows at `times`."""

    clock: Clock
    origin: float  # where the model started, which is before `start` in a forecast
    start: float
    times: np.ndarray
    opens: dict[str, np.ndarray]  # when each row's window opens; NaN if a stream skips the row
    streams: Mapping[str, Reporting]
    gap: float | None  # the spacing of the data's rows, if they have one

    @property
    def labels(self) -> np.ndarray:
        return self.clock.labels(self.times)

    def reports(self, name: str) -> np.ndarray:
        """The rows at which a stream has a value to compare or to draw."""
        return ~np.isnan(self.opens[name])

    def period(self, name: str) -> float | None:
        """A stream's period in days, unless it varies."""
        return _period(self.streams[name], self.gap)

    def restarts(self, name: str) -> np.ndarray:
        """When a stream's windows open, with that of a forecast's first, which may be under way."""
        opens = self.opens[name]
        if period := self.period(name):
            opens = np.append(opens, self._next_report(name, None) - period)
        return opens[(opens > self.start - TOLERANCE) & (opens < self.times[-1] + TOLERANCE)]

    def spacing(self, name: str, every: float | None) -> float:
        """Days between a stream's future reports. `every` serves those with no regular period."""
        period = self.period(name)
        spacing = every if period is None else max(period, self.gap or 0)
        if spacing is None:
            raise InputError(
                "forecast.every",
                f"is missing, and {name} has no regular period. Give the days between forecasts.",
            )
        return spacing

    def _next_report(self, name: str, every: float | None) -> float:
        spacing, now = self.spacing(name, every), self.times[-1]
        last = self.times[self.reports(name)].max(initial=self.start) if self.period(name) else now
        return last + spacing * (np.floor((now - last + TOLERANCE) / spacing) + 1)

    def after(self, rows: int) -> "Timeline":
        """The rest of the run, from the end of so many rows."""
        opens = {name: values[rows:] for name, values in self.opens.items()}
        return replace(self, start=self.times[rows - 1], times=self.times[rows:], opens=opens)

    def ahead(self, horizon: int, every: float | None) -> "Timeline":
        """The next `horizon` reports of each stream, continuing its own rhythm."""
        require_few_steps(horizon)
        spacings = {name: self.spacing(name, every) for name in self.streams}
        if every and all(abs(every - spacing) > TOLERANCE for spacing in spacings.values()):
            raise InputError(
                "forecast.every",
                f"is {every:g}, but each stream is forecast in its own period. Remove it.",
            )
        ends = {
            name: self._next_report(name, every) + spacing * np.arange(horizon)
            for name, spacing in spacings.items()
        }
        times = distinct(np.concatenate(list(ends.values())))
        opens = {name: np.full(len(times), np.nan) for name in ends}
        for name, own in ends.items():
            opens[name][nearest(times, own)] = own - (self.period(name) or spacings[name])
        return Timeline(
            self.clock, self.origin, self.times[-1], times, opens, self.streams, self.gap
        )


def distinct(times: np.ndarray) -> np.ndarray:
    """Sorted times, without those that repeat within the tolerance."""
    times = np.sort(times)
    return times[np.diff(times, prepend=-np.inf) > TOLERANCE]


def nearest(grid: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The positions of `times` in a grid that `distinct` made from them and others."""
    return np.searchsorted(grid, times + TOLERANCE / 2, side="right") - 1


def _period(stream: Reporting, gap: float | None) -> float | None:
    return None if isinstance(stream.period, str) else stream.period or gap


def _regular_gap(times: np.ndarray) -> float | None:
    gaps = np.diff(times)
    return None if not gaps.size or off_grid(gaps, gaps.min()).any() else float(gaps.min())


def _irregularity(times: np.ndarray, clock: Clock) -> str | None:
    """Why the smallest gap between rows cannot be taken as their period, if it cannot."""
    gaps = np.diff(times)
    if not gaps.size:
        return "the data have one time only"
    least = f"the {gaps.min():g} before {clock.name(times[gaps.argmin() + 1])}"
    if (odd := off_grid(gaps, gaps.min())).any():
        gap = f"the gap before {clock.name(times[1:][odd][0])} is {gaps[odd][0]:g} days"
        return f"{gap}, which is no multiple of {least}"
    usual = np.median(gaps)
    if usual > 6.5 * gaps.min() and np.isclose(gaps, usual).sum() > max(2, gaps.size / 2):
        return f"most rows are {usual:g} days apart, unlike {least}"
    return None


def _default_start(
    times: np.ndarray, periods: Mapping[str, float | None], given: Mapping[str, np.ndarray]
) -> float:
    known = {name: period for name, period in periods.items() if period}
    if not known:
        raise InputError(
            "start",
            "is needed, since the data have no regular period to go back by. Give the time at "
            "which the model starts, and the first count with it, at the top of the model file.",
        )
    firsts = [times[given[name]].min(initial=np.inf) - period for name, period in known.items()]
    return min(times[0] - min(known.values()), *firsts)


def _windows(
    name: str, times: np.ndarray, period: float, given: np.ndarray, start: float, clock: Clock
) -> np.ndarray:
    """When each value's window opens, and that of each blank row which fits their rhythm."""
    opens = times - period
    free_until = np.minimum.accumulate(np.where(given, opens, np.inf)[::-1])[::-1]
    kept, free_from = np.full(len(times), np.nan), start
    beat = times[given.argmax()] if given.any() else start
    for row, (opening, end) in enumerate(zip(opens, times, strict=True)):
        clear = opening > free_from - TOLERANCE
        if given[row] and not clear:
            other = "the model's start" if free_from == start else "the count before it"
            raise InputError(
                f"observations.{name}",
                f"the count of {clock.name(end)} covers the time since {clock.name(opening)}, "
                f"which is earlier than {other} ({clock.name(free_from)}). Correct the period, "
                "the start or the data.",
            )
        free = clear and end < free_until[row] + TOLERANCE
        if given[row] or (free and not off_grid(end - beat, period)):
            kept[row], free_from, beat = opening, end, end
    return kept


def _since_previous(times: np.ndarray, given: np.ndarray, start: float) -> np.ndarray:
    """Each value's window opens at the value before. Blank rows after the last follow on."""
    rows = given | (times > times[given].max(initial=-np.inf))
    opens = np.full(len(times), np.nan)
    opens[rows] = np.append(start, times[rows][:-1])
    return opens


def _timeline(
    clock: Clock,
    start: float,
    times: np.ndarray,
    gap: float | None,
    streams: Mapping[str, Reporting],
    given: Mapping[str, np.ndarray],
) -> Timeline:
    opens = {}
    for name, stream in streams.items():
        if not stream.accumulates:
            opens[name] = times
        elif period := _period(stream, gap):
            opens[name] = _windows(name, times, period, given[name], start, clock)
        else:
            opens[name] = _since_previous(times, given[name], start)
    return Timeline(clock, start, start, times, opens, streams, gap)


def _require_clear_periods(series: Series, streams: Mapping[str, Reporting], clock: Clock) -> None:
    times = series.times
    for name, stream in streams.items():
        if stream == Reporting(accumulates=True) and (cause := _irregularity(times, clock)):
            raise InputError(
                f"observations.{name}.period",
                f"is needed, since {cause}. Give the days that each count covers, or "
                '"since_previous".',
            )
        partly = series.given[name] & np.isnan(series.values[name]).reshape(len(times), -1).any(1)
        if stream == Reporting(True, "since_previous") and partly.any():
            raise InputError(
                f"observations.{name}.period",
                f"is since_previous, but only some levels have a value at "
                f"{clock.name(times[partly][0])}. Give a number of days, or an observation for "
                "each rhythm.",
            )


def timeline_of_data(
    series: Series, streams: Mapping[str, Reporting], start: Moment | None
) -> Timeline:
    """The timeline that meets each value of `series` with its own window."""
    times, given, gap = series.times, series.given, _regular_gap(series.times)
    raw_clock = Clock.of_data(series.dated)
    periods = {name: _period(stream, gap) for name, stream in streams.items()}
    _require_clear_periods(series, streams, raw_clock)
    first = (
        _default_start(times, periods, given)
        if start is None
        else as_days("start", start, series.dated)
    )
    if first > times[0] + TOLERANCE:
        raise InputError(
            "start",
            f"is {raw_clock.name(first)}, after the first row ({raw_clock.name(times[0])}). "
            "Start earlier, or leave rows out with [data] since.",
        )
    if series.dated:
        return _timeline(Clock(first), 0.0, times - first, gap, streams, given)
    return _timeline(raw_clock, first, times, gap, streams, given)


def regular_timeline(
    streams: Mapping[str, Reporting], start: Moment | None, days: float | None, every: float
) -> Timeline:
    """Rows from the start to `days` after it. Nothing has been counted yet at the first."""
    days = days or every * math.ceil(DEFAULT_DAYS / every - TOLERANCE)
    require_few_steps(days / every)
    if off_grid(np.array(days), every):
        raise InputError("days", f"{days:g} is not a multiple of every, {every:g}. Change either.")
    clock = Clock(as_days("start", start, dated=True) if isinstance(start, datetime.date) else None)
    first = start if isinstance(start, float) else 0.0
    times = first + every * np.arange(round(days / every) + 1)
    blank = dict.fromkeys(streams, np.zeros(len(times), bool))
    timeline = _timeline(clock, first, times, every, streams, blank)
    for opens in timeline.opens.values():
        opens[0] = first
    return timeline
