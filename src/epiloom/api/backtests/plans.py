"""Turns each round into jobs, one for each place that is fitted on its own."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from epiloom.api.backtests.archive import Archive, Cut, Edition
from epiloom.api.backtests.jobs import DOUBTED, FAILED, Job, Problem
from epiloom.api.fitting import identity
from epiloom.api.inputs import Observed, observe
from epiloom.api.mixture import in_variant, variants_of
from epiloom.data.clock import TOLERANCE, as_days, as_moments
from epiloom.data.releases import Round
from epiloom.data.tables import Table
from epiloom.errors import InputError
from epiloom.forecasting.hubverse import reference_of
from epiloom.model.model import Model
from epiloom.model.observations import Vintages

_NO_VALUE = "It has no value in this round."


@dataclass
class Plan:
    reference: float
    as_of: float | None = None
    jobs: list[Job] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def identity(self) -> str:
        parts = [identity(x, job.seed) for job in self.jobs for x in job.variants.values()]
        rest = repr(([job.weights for job in self.jobs], self.problems))
        return hashlib.sha256(b"".join(parts) + rest.encode()).hexdigest()


def _seed_of(*parts: object) -> int:
    """A job's numbers rest on nothing but its own round and place."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def _up_to(observed: Observed, cut: Cut) -> Observed:
    """With blank rows for those that a late release lacks, so that horizons keep their meaning."""
    last = observed.series.times[-1]
    later = last + cut.gap * np.arange(1, (cut.end - last + TOLERANCE) // cut.gap + 1)
    return replace(observed, series=observed.series.on(later))


def _unseen_levels(observed: Observed) -> Iterator[tuple[str, str]]:
    """A level with no value at all would be forecast from the others and the priors alone."""
    seen = observed.dataset.notnull()
    for axis in (str(dim) for dim in seen.dims if dim != "time"):
        streams = [x.any({*x.dims} - {axis}) for x in seen.values() if axis in x.dims]
        yield from ((axis, level) for level in seen[axis].values[~np.any(streams, axis=0)].tolist())


def _require_rhythm(observed: Observed, reference: float) -> None:
    """Each target must lie a whole number of its periods after the round's date."""
    settings, clock = observed.model.forecast, observed.timeline.clock
    future, zero = observed.timeline.ahead(1, settings.every), clock.zero or 0.0
    for name in observed.model.targets:
        if abs((own := reference_of(settings, future, name)) + zero - reference) > TOLERANCE:
            raise InputError(
                "",
                f"Horizon 0 of {name} would end at {clock.name(own)}, and not at the round's "
                "reference_date. Change that, forecast.first_horizon or forecast.observations.",
            )


@dataclass(frozen=True)
class _Reader:
    """Reads tables as one round would: rows up to `end`, and past releases up to `today`."""

    model: Model
    dated: bool
    end: float
    today: float

    def _limited(self, model: Model) -> Model:
        end = self.end
        if model.data.until is not None:
            end = min(end, as_days("data.until", model.data.until, self.dated))
        until, today = as_moments([end, self.today], self.dated)
        late = [name for name, x in model.observations.items() if isinstance(x.reported, Vintages)]
        return model.set(
            {"data.until": until} | {f"observations.{x}.reported.until": today for x in late}
        )

    def observed(self, table: Table, place: str) -> dict[str, Observed]:
        found, each = {}, self.model.backtest.each
        whole = self.model.set({f"data.where.{each}": place}) if each else self.model
        for name, model in variants_of(whole).items():
            with in_variant(name):
                found[name] = observe(self._limited(model), table)
        return found

    def screened(
        self, table: Table, place: str
    ) -> tuple[dict[str, Observed], dict[tuple[str, str], str]]:
        """In a joint fit, one level's bad rows need not cost the others their forecast."""
        model, faults = self.model, {}
        try:
            return self.observed(table, place), {}
        except InputError:
            if not (axes := model.observations[next(iter(model.targets))].per):
                raise
            axis = max(axes, key=lambda axis: len(model.resolved.structure.levels[axis]))
            if not table.positions(column := model.data.name_in_file(axis)):
                raise
            labels = table.text(column)
            if not (present := set(labels)) <= {*model.resolved.structure.levels[axis]}:
                raise  # it is the model's list of levels that is wrong
            for label in sorted(present):
                try:
                    self.observed(table.keep(labels == label), place)
                except InputError as error:
                    faults[axis, label] = str(error)
            if len(faults) in (0, len(present)):
                raise
        return self.observed(table.keep(~np.isin(labels, [x for _, x in faults])), place), faults


class Planner:
    def __init__(self, model: Model, table: Table, seed: int) -> None:
        if model.backtest.each and model.forecast.totals:
            problem = "needs joint draws, but backtest.each fits places apart. Remove either."
            raise InputError("forecast.totals", problem)
        self.model, self.seed, self.archive = model, seed, Archive(model, table)

    def label(self, plan: Plan) -> np.generic:
        """A round's reference date, as tables hold it."""
        return self.archive.clock.labels([plan.reference])[0]

    def _places(self, table: Table) -> Iterator[tuple[str, Table]]:
        if not (each := self.model.backtest.each):
            return iter([("", table)])
        labels = table.text(self.model.data.name_in_file(each))
        others = bool(self.model.data.absent_as_zero)  # their rows show which times were reported
        return ((place, table.keep((labels == place) | others)) for place in self.archive.places)

    def _job(self, reader: _Reader, table: Table, place: str, plan: Plan) -> Job:
        if not len(table):
            raise InputError("", _NO_VALUE)
        variants, faults = reader.screened(table, place)
        seed = _seed_of(self.seed, plan.reference, place)
        job = Job(place, variants, self.model.weights, seed, {})
        if not any(given.any() for given in job.observed.series.given.values()):
            raise InputError("", _NO_VALUE)
        unseen = dict.fromkeys(_unseen_levels(job.observed), _NO_VALUE)
        for (axis, level), text in (unseen | faults).items():
            job.left_out.setdefault(axis, []).append(level)
            plan.problems.append(Problem(", ".join(filter(None, [place, level])), FAILED, text))
        return job

    def _aligned(self, job: Job, cut: Cut, plan: Plan) -> Job:
        series = job.observed.series
        last = series.times[np.any([*series.given.values()], axis=0)][-1]
        job = job._replace(variants={name: _up_to(x, cut) for name, x in job.variants.items()})
        _require_rhythm(job.observed, plan.reference)
        if last < cut.end - cut.spacing + TOLERANCE:
            late = f"The data end at {self.archive.clock.name(last)}, so it forecasts further."
            plan.problems.append(Problem(job.place, DOUBTED, late))
        return job

    def _filled(self, plan: Plan, edition: Edition, cut: Cut | None) -> Plan:
        end = min(cut.end if cut else np.inf, edition.times.max(initial=-np.inf))
        today = plan.reference if edition.day is None else edition.day
        reader = _Reader(self.model, self.archive.dated, end, today)
        for place, table in self._places(edition.table):
            try:
                job = self._job(reader, table, place, plan)
                plan.jobs.append(self._aligned(job, cut, plan) if cut else job)
            except InputError as error:
                plan.problems.append(Problem(place, FAILED, str(error)))
        return plan

    def plan(self, one: Round) -> Plan:
        try:
            edition = self.archive.edition_for(one)
            cut = self.archive.cut_of(edition, one.reference)
            if not (edition.times < cut.end + TOLERANCE).any():
                raise InputError(edition.table.name, "has no row by then. Start at a later round.")
        except InputError as error:
            return Plan(one.reference, problems=[Problem("", FAILED, str(error))])
        plan = Plan(one.reference, edition.day)
        if edition.day is not None and (edition.reports > cut.end + cut.spacing - TOLERANCE).any():
            late = "Its release came after its first target, so it holds later revisions."
            plan.problems.append(Problem("", DOUBTED, late))
        return self._filled(plan, edition, cut)

    def latest(self) -> list[Observed]:
        """The data as they now stand, for each place."""
        edition = self.archive.newest
        return [job.observed for job in self._filled(Plan(edition.times[-1]), edition, None).jobs]
