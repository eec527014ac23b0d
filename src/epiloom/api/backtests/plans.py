"""Cuts a table into what was known in each round, for each place that is fitted on its own."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from epiloom.api.fitting import identity
from epiloom.api.inputs import Observed, observe
from epiloom.api.mixture import in_variant, variants_of
from epiloom.data.clock import TOLERANCE, Clock, as_days, as_moments
from epiloom.data.releases import AS_OF, Releases, Round, Rounds, read_rounds
from epiloom.data.series import matching, read_times, time_column_of
from epiloom.data.tables import Table
from epiloom.errors import InputError
from epiloom.model.model import Model


class Problem(NamedTuple):
    """`place` is empty if it concerns the whole round."""

    place: str
    kind: str  # "failed" or "doubted"
    message: str


class Job(NamedTuple):
    """One fit and its forecast. It holds nothing that was not known in its round."""

    place: str
    variants: dict[str, Observed]
    weights: dict[str, float]
    seed: int

    @property
    def observed(self) -> Observed:
        return next(iter(self.variants.values()))


@dataclass
class Plan:
    """Attributes:
    left_out: By axis, the levels of a joint fit whose data could not be used.
    """

    reference: float
    jobs: list[Job] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)

    @property
    def identity(self) -> str:
        parts = [identity(x, job.seed) for job in self.jobs for x in job.variants.values()]
        rest = repr(([job.weights for job in self.jobs], self.problems))
        return hashlib.sha256(b"".join(parts) + rest.encode()).hexdigest()


def _seed_of(*parts: object) -> int:
    """A job's numbers rest on nothing but its own round and place."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def _up_to(observed: Observed, end: float, spacing: float) -> Observed:
    """With blank rows for those that a late release lacks, so that horizons keep their meaning."""
    last = observed.series.times[-1]
    later = last + spacing * np.arange(1, (end - last + TOLERANCE) // spacing + 1)
    return replace(observed, series=observed.series.on(later))


class Planner:
    def __init__(self, model: Model, table: Table, seed: int) -> None:
        if model.backtest.each and model.forecast.totals:
            problem = "needs joint draws, but backtest.each fits places apart. Remove either."
            raise InputError("forecast.totals", problem)
        self.model, self.seed, self.variants = model, seed, variants_of(model)
        self.table, column = matching(table, model.data), model.backtest.release or AS_OF
        if not len(self.table):
            raise InputError(table.name, "has no rows.")
        has_releases = model.backtest.release or table.positions(column)
        self.releases = Releases(self.table, column) if has_releases else None
        self.newest = self.releases.last if self.releases else self.table
        self.dated = self._times(self.newest)[1]
        self.clock = Clock(0.0 if self.dated else None)

    def _times(self, table: Table) -> tuple[np.ndarray, bool]:
        """Those of its rows, within any bounds of `[data]`."""
        data = self.model.data
        if data.line_list:
            series = observe(self.model, table).series
            return series.times, series.dated
        times, dated = read_times(table, time_column_of(table, data))
        return np.unique(times[data.covers(times, dated)]), dated

    def _spacings(self, times: np.ndarray) -> tuple[float, float]:
        """The days between forecasts of the first target, and between rows."""
        period = self.model.observations[next(iter(self.model.targets))].period
        gap = np.diff(times).min() if len(times) > 1 else 0.0
        spacing = self.model.forecast.every or max(period if isinstance(period, float) else 0, gap)
        if not spacing:
            raise InputError(self.table.name, "has under two rows by then. Start at a later round.")
        return spacing, self.model.forecast.every or gap or spacing

    def _reference_after(self, times: np.ndarray) -> float:
        return float(times[-1] + (1 - self.model.forecast.first_horizon) * self._spacings(times)[0])

    def rounds(self, given: Rounds | None) -> list[Round]:
        """By default, one for each release that has a new row, or for each of the later rows."""
        if given is not None:
            return read_rounds(given, self.dated)
        if not self.releases:
            times = self._times(self.table)[0]
            ends = range(max(len(times) // 2, 2), len(times))
            found = {self._reference_after(times[:end]): None for end in ends}
        else:
            by_day = {
                day: self._times(self.releases.rows(day))[0] for day in self.releases.days[::-1]
            }
            found = {self._reference_after(x): day for day, x in by_day.items() if len(x) > 1}
        if not found:
            raise InputError(self.table.name, "has too few rows for any round. Give more.")
        return sorted(Round(*pair) for pair in found.items())

    def _places(self, table: Table) -> Iterator[tuple[str, Table]]:
        each = self.model.backtest.each
        if not each:
            yield "", table
            return
        labels = table.text(self.model.data.columns.get(each, each))
        yield from ((place, table.keep(labels == place)) for place in sorted(set(labels)))

    def _observed(self, table: Table, place: str, end: float | None) -> dict[str, Observed]:
        settings, changes = self.model.backtest, dict[str, object]()
        if settings.each:
            changes[f"data.where.{settings.each}"] = place
        for name, values in settings.parameters.items():
            if place not in values:
                raise InputError(f"backtest.parameters.{name}", f"has nothing for {place}. Add it.")
            changes[f"{name}.value" if name in self.model.priors else name] = values[place]
        observed = {}
        for name, model in self.variants.items():
            until = model.data.until
            if end is not None and (
                until is None or end < as_days("data.until", until, self.dated)
            ):
                until = as_moments([end], self.dated)[0]
            with in_variant(name):
                observed[name] = observe(model.set(changes | {"data.until": until}), table)
        return observed

    def _without_bad_levels(self, table: Table, end: float | None, plan: Plan) -> Table:
        """In a joint fit, one place's bad rows need not cost the others their forecast."""
        model = self.model
        axes = model.observations[next(iter(model.targets))].per
        if not axes or model.backtest.each:
            return table
        axis = max(axes, key=lambda axis: len(model.resolved.structure.levels[axis]))
        labels, faults = table.text(model.data.columns.get(axis, axis)), {}
        for label in (present := sorted(set(labels))):
            try:
                self._observed(table.keep(labels == label), "", end)
            except InputError as error:
                faults[label] = str(error)
        if len(faults) == len(present):
            return table
        plan.left_out[axis] = list(faults)
        plan.problems += [Problem(label, "failed", text) for label, text in faults.items()]
        return table.keep(~np.isin(labels, list(faults)))

    def _note_unseen_levels(self, observed: Observed, plan: Plan) -> None:
        """A level with no value at all would be forecast from the others and the priors alone."""
        seen = observed.dataset.notnull()
        for axis in (str(dim) for dim in seen.dims if dim != "time"):
            streams = [
                x.any([d for d in x.dims if d != axis]) for x in seen.values() if axis in x.dims
            ]
            for level in seen[axis].values[~np.any(streams, axis=0)].tolist():
                if level not in plan.left_out.setdefault(axis, []):
                    plan.left_out[axis].append(level)
                    plan.problems.append(Problem(level, "failed", "It has no value in this round."))

    def _job(self, table: Table, place: str, end: float | None, plan: Plan) -> Job:
        try:
            variants = self._observed(table, place, end)
        except InputError:
            variants = self._observed(self._without_bad_levels(table, end, plan), place, end)
        job = Job(place, variants, self.model.weights, _seed_of(self.seed, plan.reference, place))
        if not any(given.any() for given in job.observed.series.given.values()):
            raise InputError("", "It has no value in this round.")
        self._note_unseen_levels(job.observed, plan)
        return job

    def _filled(self, plan: Plan, table: Table, end: float | None, gap: float) -> Plan:
        for place, own in self._places(table):
            try:
                job = self._job(own, place, end, plan)
            except InputError as error:
                plan.problems.append(Problem(place, "failed", str(error)))
                continue
            if end is not None and (last := job.observed.series.times[-1]) < end - gap + TOLERANCE:
                late = f"The data end at {self.clock.name(last)}, so the forecast reaches further."
                plan.problems.append(Problem(place, "doubted", late))
                job = job._replace(
                    variants={k: _up_to(x, end, gap) for k, x in job.variants.items()}
                )
            plan.jobs.append(job)
        return plan

    def plan(self, one: Round) -> Plan:
        try:
            table = self.releases.of(self.releases.day_for(one)) if self.releases else self.table
            times = self._times(table)[0]
            spacing, gap = self._spacings(times[times <= one.reference])
        except InputError as error:
            return Plan(one.reference, problems=[Problem("", "failed", str(error))])
        end = one.reference + (self.model.forecast.first_horizon - 1) * spacing
        return self._filled(Plan(one.reference), table, end, gap)

    def latest(self) -> list[Observed]:
        """The data as they now stand, for each place."""
        return [job.observed for job in self._filled(Plan(np.inf), self.newest, None, 0).jobs]
