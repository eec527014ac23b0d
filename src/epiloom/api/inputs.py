"""Brings a model and its data together."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from epiloom.api.labels import Labels
from epiloom.data.clock import as_days, as_moments
from epiloom.data.dates import read_times
from epiloom.data.grids import has_values
from epiloom.data.line_lists import read_line_list
from epiloom.data.series import Series, read_data, read_series
from epiloom.data.shapes import Wanted
from epiloom.data.sources import Source
from epiloom.data.tables import Table
from epiloom.data.timeline import Reporting, Timeline, timeline_of_data
from epiloom.data.totals import looks_cumulative
from epiloom.data.vintages import Release, known_by, read_releases, reported_shares
from epiloom.data.weekdays import weekday_factors
from epiloom.dynamics.schedule import Schedule, reporting
from epiloom.errors import InputError
from epiloom.model.model import Model
from epiloom.model.observations import FROM_DATA, Vintages


def require_instance(place: str, given: Any, kind: type, advice: str) -> None:
    if not isinstance(given, kind):
        raise InputError(place, f"should be a {kind.__name__}, but is {given!r:.60}. {advice}")


def require_model(model: Any) -> None:
    require_instance("model", model, Model, "Read a model file with epiloom.load.")


@dataclass(frozen=True)
class Observed:
    """The data, as one model reads them. That model holds whatever it took from them."""

    model: Model
    series: Series
    left_to_data: Mapping[str, Any] = field(default_factory=dict)  # what those keys said before
    part_of: Timeline | None = None  # if these are only the last rows

    def after(self, rows: int) -> "Observed":
        series = self.series
        values = {name: x[rows:] for name, x in series.values.items()}
        rest = replace(series, times=series.times[rows:], values=values)
        return replace(self, series=rest, part_of=self.timeline)

    @cached_property
    def timeline(self) -> Timeline:
        if self.part_of:
            return self.part_of.after(len(self.part_of.times) - len(self.series.times))
        return timeline_of_data(self.series, reporting(self.model), self.model.start)

    @cached_property
    def labels(self) -> Labels:
        return Labels.of(self.model, self.timeline)

    @property
    def dataset(self) -> xr.Dataset:
        return self.labels.dataset(self.series.values, ("time",))

    @property
    def summable(self) -> list[str]:
        """The observations that are counts, and not rates or shares."""
        streams, stated = self.model.resolved.structure.streams, self.model.observations
        return [
            x.name for x in streams if x.noise.support == "count" or stated[x.name].mean == "count"
        ]

    def overall(self, values: xr.DataArray) -> xr.DataArray:
        """An observation without its axes, under a name that says how."""
        if not (axes := self.model.observations[str(values.name)].per):
            return values
        is_sum = values.name in self.summable
        found = (values.sum if is_sum else values.mean)(axes, skipna=False)
        how = "summed" if is_sum else "averaged"
        return found.rename(f"{values.name} ({how} over {' and '.join(axes)})")

    @property
    def warnings(self) -> tuple[str, ...]:
        """The model's doubts, and any stream that looks like weekly totals among daily rows."""
        doubts = list(self.model.doubts)
        for name, given in self.series.given.items():
            stream, gap = self.timeline.streams[name], self.timeline.gap
            spacings = np.diff(self.series.times[given])
            if stream != Reporting(accumulates=True) or not gap or len(spacings) < 2:
                continue
            if (usual := np.median(spacings)) > 2.5 * gap:
                doubts.append(
                    f"{name} has a value only about every {usual:g} days, yet each is read as "
                    f"covering {gap:g}, as the rows do. Say which is meant: give "
                    f'observations.{name} a period, in days or as "since_previous".'
                )
        if stray := self._stray_time():
            doubts.append(f"The data have {stray}, far from all the rest. Check that row's year.")
        for name in (x for x in self.series.values if x not in self.model.data.cumulative):
            if self.timeline.streams[name].accumulates and looks_cumulative(
                self.series.values[name]
            ):
                doubts.append(
                    f"{name} never falls, so it may be a running total, yet each value is read as "
                    "new events. If it is one, list it as cumulative under [data]."
                )
        return tuple(doubts)

    def _stray_time(self) -> str | None:
        """A first or last time that lies many times further off than all the others span."""
        counted = [has_values(np.where(x == 0, np.nan, x)) for x in self.series.values.values()]
        times = self.timeline.times[np.any(counted, axis=0)]
        for end, others in ((times[:1], times[1:]), (times[-1:], times[:-1])):
            if len(others) > 1 and abs(others - end).min() > max(300, 5 * np.ptp(others)):
                return self.timeline.clock.name(end[0])
        return None

    def by_step(self, schedule: Schedule) -> dict[str, np.ndarray]:
        return {name: schedule.by_step(values) for name, values in self.series.values.items()}


def _by_level(rows: np.ndarray, axes: tuple[str, ...]) -> list[Any]:
    return [{"axes": axes, "values": row} if axes else row for row in rows]


def with_calendar(observed: Observed) -> dict[str, Any]:
    """The change that tells a model the dates of its data."""
    if not observed.series.dated or observed.model.start is not None:
        return {}
    if (zero := observed.timeline.clock.zero or 0.0) % 1:
        raise InputError("start", "is needed for the calendar. Give a date.")
    return {"start": as_moments([zero], dated=True)[0]}


def _taken_from_data(observed: Observed, wanted: Mapping[str, Wanted]) -> dict[str, Any]:
    """What the model leaves to the data: its start date, weekday effects and late reports."""
    model, series = observed.model, observed.series
    changes = with_calendar(observed) if model.resolved.undated or model.day_zero else {}
    for name, seen in model.observations.items():
        place, late = f"observations.{name}", seen.reported
        if isinstance(late, Vintages):
            settings = model.data.model_copy(update={"sheet": None})
            table = read_data(late.vintages, settings, {name: wanted[name]})
            if late.until is not None:
                days, dated = read_times(table, late.release)
                table = table.keep(days <= as_days(f"{place}.reported.until", late.until, dated))
            releases = read_releases(
                table, late.release, settings, name, wanted[name], series.dated
            )
            releases = known_by(f"{place}.reported", Release.of(series, name), releases)
            spacing = observed.timeline.spacing(name, None)
            shares = reported_shares(f"{place}.reported", releases, spacing, late.rows)
            changes[f"{place}.reported"] = _by_level(shares, seen.per)
        if seen.weekday == FROM_DATA and (series.dated or model.day_zero):
            zero = 0.0 if series.dated else as_days(place, model.day_zero or 0.0, dated=True)
            complete = slice(-(late.rows if isinstance(late, Vintages) else len(late)) or None)
            days, values = zero + series.times[complete], series.values[name][complete]
            factors = weekday_factors(f"{place}.weekday", days, values)
            changes[f"{place}.weekday"] = _by_level(factors, seen.per)
    return changes


def _common_period(model: Model) -> float:
    """That in which the events of a line list are counted."""
    streams = reporting(model)
    period = next(iter(streams.values())).period or 1.0
    for name, stream in streams.items():
        if not stream.accumulates or isinstance(period, str) or (stream.period or 1.0) != period:
            problem = "must count events, and in the same number of days as any others"
            raise InputError(f"observations.{name}", f"{problem}, since the data are a line list.")
    return float(period)


def require_observations(model: Model) -> None:
    if not model.observations:
        raise InputError("observations", "the model has none to compare with data. Add one.")


def require_draws(model: Model) -> None:
    for stream in model.resolved.structure.streams:
        if not stream.noise.draw:
            raise InputError(f"observations.{stream.name}.noise", "has no draw. Give it one.")


def in_its_place(model: Model) -> Model:
    """With the values of `backtest.parameters`, if `[data] where` chooses one place."""
    settings = model.backtest
    if not settings.parameters or len(places := model.data.where.get(settings.each or "", ())) != 1:
        return model
    for name in (name for name, values in settings.parameters.items() if places[0] not in values):
        raise InputError(f"backtest.parameters.{name}", f"has nothing for {places[0]}. Add it.")
    return model.set({f"parameters.{k}": x[places[0]] for k, x in settings.parameters.items()})


def wanted_by(model: Model) -> dict[str, Wanted]:
    structure = model.resolved.structure
    return {
        stream.name: Wanted(
            column=seen.column or stream.name,
            levels={axis: structure.levels[axis] for axis in seen.per},
            kind="amount"
            if (seen.noise, stream.noise.support) == ("exact", "real")
            else stream.noise.support,
            period=seen.period,
            start=model.start,
        )
        for stream, seen in zip(structure.streams, model.observations.values(), strict=True)
    }


def table_for(model: Model, data: Source) -> Table:
    """Read once, for all of a model's variants or rounds."""
    return read_data(data, model.data, wanted_by(model))


def observe(model: Model, data: Source) -> Observed:
    """Read what a model observes from a path or a frame."""
    require_model(model)
    require_observations(model := in_its_place(model))
    for name, seen in model.observations.items():
        if seen.noise == "exact" and model.dynamics == "sde":
            problem = "a diffusion never meets a count exactly. Use poisson, or other dynamics."
            raise InputError(f"observations.{name}.noise", problem)
    wanted = wanted_by(model)
    given = read_data(data, model.data, wanted), model.data, wanted
    if model.data.line_list:
        observed = Observed(model, read_line_list(*given, _common_period(model), model.start))
    else:
        observed = Observed(model, read_series(*given))
    changes = _taken_from_data(observed, wanted)
    if not changes:
        return observed
    stated, places = model.to_dict(), [key.split(".") for key in changes if key != "start"]
    before = {
        ".".join(place): functools.reduce(operator.getitem, place, stated) for place in places
    }
    return Observed(model.set(changes), observed.series, before)
