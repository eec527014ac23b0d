"""When a run starts, when it reports, and which stretch of time each report covers.

A row is labelled by the end of its window: a weekly count dated day 14 covers (7, 14].
"""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from epiloom.data.clock import TOLERANCE, Clock, Moment, as_days
from epiloom.data.series import Series
from epiloom.errors import InputError

MOST_STEPS = 10_000_000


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

    def spacing(self, name: str, every: float | None) -> float:
        """Days between a stream's future reports."""
        period = self.period(name)
        spacing = every if period is None else max(period, self.gap or 0)
        if spacing is None:
            raise InputError(
                "forecast.every",
                f"is missing, and {name} has no regular period. Give the days between forecasts.",
            )
        if every is not None and abs(every - spacing) > TOLERANCE:
            raise InputError(
                "forecast.every",
                f"is {every:g}, but {name} is reported, and so forecast, every {spacing:g} days. "
                "Remove it.",
            )
        return spacing

    def ahead(self, horizon: int, every: float | None) -> "Timeline":
        """The next `horizon` reports of each stream, continuing its own rhythm."""
        require_few_steps(horizon)
        ends = {
            name: self.times[self.reports(name)].max(initial=self.start)
            + self.spacing(name, every) * np.arange(1, horizon + 1)
            for name in self.streams
        }
        times = distinct(np.concatenate(list(ends.values())))
        opens = {name: np.full(len(times), np.nan) for name in ends}
        for name, own in ends.items():
            opens[name][nearest(times, own)] = own - (self.period(name) or every)
        return Timeline(
            self.clock, self.origin, self.times[-1], times, opens, self.streams, self.gap
        )


def require_few_steps(count: float) -> None:
    """Refuse a run that is too long, before its steps take memory."""
    if count > MOST_STEPS:
        raise InputError(
            "",
            f"the run would take {count:.3g} steps, and the limit is {MOST_STEPS:,}. Check that "
            "times are in days; then shorten the run or lengthen the step.",
        )


def distinct(times: np.ndarray) -> np.ndarray:
    """Sorted times, without those that repeat within the tolerance."""
    times = np.sort(times)
    return times[np.diff(times, prepend=-np.inf) > TOLERANCE]


def nearest(grid: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The positions of `times` in a grid that `distinct` made from them and others."""
    return np.searchsorted(grid, times + TOLERANCE / 2, side="right") - 1


def off_grid(days: np.ndarray, spacing: float) -> np.ndarray:
    """Which of `days` are not a multiple of `spacing`."""
    return np.abs(days - np.round(days / spacing) * spacing) > TOLERANCE


def _period(stream: Reporting, gap: float | None) -> float | None:
    return None if isinstance(stream.period, str) else stream.period or gap


def _regular_gap(times: np.ndarray) -> float | None:
    gaps = np.diff(times)
    return None if not gaps.size or off_grid(gaps, gaps.min()).any() else float(gaps.min())


def _needs_period(name: str, times: np.ndarray, clock: Clock) -> InputError:
    gaps = np.diff(times)
    cause = "the data have one time only"
    if gaps.size:
        odd, least = off_grid(gaps, gaps.min()).argmax(), gaps.argmin()
        cause = (
            f"the gap before {clock.name(times[odd + 1])} is {gaps[odd]:g} days, which is no "
            f"multiple of the {gaps[least]:g} before {clock.name(times[least + 1])}"
        )
    return InputError(
        f"observations.{name}.period",
        f'is needed, since {cause}. Give the days that each count covers, or "since_previous".',
    )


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
    name: str, times: np.ndarray, opens: np.ndarray, given: np.ndarray, start: float, clock: Clock
) -> np.ndarray:
    """`opens` at the rows with a value, and at each blank row whose window overlaps no other."""
    free_until = np.minimum.accumulate(np.where(given, opens, np.inf)[::-1])[::-1]
    kept, free_from = np.full(len(times), np.nan), start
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
        if given[row] or (clear and end < free_until[row] + TOLERANCE):
            kept[row], free_from = opening, end
    return kept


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
        period = _period(stream, gap)
        begins = times - period if period else np.append(start, times[:-1])
        opens[name] = (
            _windows(name, times, begins, given[name], start, clock)
            if stream.accumulates
            else times
        )
    return Timeline(clock, start, start, times, opens, streams, gap)


def timeline_of_data(
    series: Series, streams: Mapping[str, Reporting], start: Moment | None
) -> Timeline:
    """The timeline that meets each value of `series` with its own window."""
    times, given, gap = series.times, series.given, _regular_gap(series.times)
    raw_clock = Clock(0.0 if series.dated else None)
    periods = {name: _period(stream, gap) for name, stream in streams.items()}
    for name, stream in streams.items():
        if stream.accumulates and not (stream.period or gap):
            raise _needs_period(name, times, raw_clock)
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
    streams: Mapping[str, Reporting], start: Moment | None, days: float, every: float
) -> Timeline:
    """Rows from the start to `days` after it. Nothing has been counted yet at the first."""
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
