"""A backtest's table as a model reads it: its rounds, and the rows and times of each."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from epiloom.api.inputs import observe, wanted_by
from epiloom.data.clock import TOLERANCE, Clock
from epiloom.data.releases import AS_OF, Releases, Round, Rounds, read_rounds
from epiloom.data.shapes import parts_of
from epiloom.data.tables import Table
from epiloom.data.timed import TimedTable, timed
from epiloom.errors import InputError
from epiloom.model.model import Model


class Edition(NamedTuple):
    """The data as they stood on one `day`, or today if that is None.

    Attributes:
        times: Those of its rows.
        reports: Those at which the first target has a value.
    """

    table: Table
    day: float | None
    times: np.ndarray
    reports: np.ndarray


class Cut(NamedTuple):
    """Where a round's data should `end`, and the days between targets and between rows."""

    end: float
    spacing: float
    gap: float


class Archive:
    def __init__(self, model: Model, table: Table) -> None:
        whole = table if model.data.line_list else timed(table, model.data)
        kept = whole.matching(model.data)
        if not len(kept):
            raise InputError(table.name, "has no rows.")
        # Where zeros are absent, other places' rows show which times were reported.
        self.model, self.table = model, whole if model.data.absent_as_zero else kept
        column, self._target = model.backtest.release or AS_OF, next(iter(model.targets))
        has_releases = model.backtest.release or table.positions(column)
        self.releases = Releases(self.table, column) if has_releases else None
        if isinstance(kept, TimedTable):
            kept.require_times()
            self.dated = kept.dated
        else:
            self.dated = not isinstance(model.data.until, float)
        each = model.backtest.each
        self.places = sorted(set(kept.text(model.data.name_in_file(each)) if each else ()))
        self.clock = Clock.of_data(self.dated)

    def _edition(self, table: Table, day: float | None) -> Edition:
        data, name = self.model.data, self._target
        if not isinstance(table, TimedTable):
            # A line list cannot show that nothing happened on the day of its release.
            times = observe(self.model, table).series.times
            times = times[times < (np.inf if day is None else day)]
            return Edition(table, day, times, times)
        reports = times = table.times
        if name not in (*data.files, *data.absent_as_zero):
            wanted = wanted_by(self.model)
            parts = parts_of(table, wanted[name], data, len(wanted.keys() - data.files) == 1)
            reports = np.concatenate([x.table.times[~x.table.blanks(x.column)] for x in parts])
        return Edition(
            table, day, *(np.unique(x[data.covers(x, self.dated)]) for x in (times, reports))
        )

    @cached_property
    def newest(self) -> Edition:
        if not self.releases:
            return self._edition(self.table, None)
        return self._edition(self.releases.rows(day := self.releases.days[-1]), day)

    def edition_for(self, one: Round) -> Edition:
        if not self.releases:
            return self.newest
        return self._edition(self.releases.of(day := self.releases.day_for(one)), day)

    def cut_of(self, edition: Edition, reference: float) -> Cut:
        settings, period = self.model.forecast, self.model.observations[self._target].period
        gaps = np.diff(edition.times[edition.times < reference + TOLERANCE])
        gap = settings.every or (gaps.min() if gaps.size else 0.0)
        if not (spacing := max(period if isinstance(period, float) else 0, gap)):
            raise InputError(self.table.name, "has under two rows by then. Start at a later round.")
        return Cut(reference + (settings.first_horizon - 1) * spacing, spacing, gap or spacing)

    def _round_after(self, edition: Edition, last: float) -> Round:
        return Round(float(2 * last - self.cut_of(edition, last).end), edition.day)

    def rounds(self, given: Rounds | None) -> list[Round]:
        """By default, one for each release that has a new report, or for each later report."""
        if given is not None:
            return read_rounds(given, self.dated)
        if self.releases:
            editions = (self._edition(self.releases.rows(x), x) for x in self.releases.days[::-1])
            found = [self._round_after(x, x.reports[-1]) for x in editions if len(x.reports) > 1]
        else:
            reports = (edition := self.newest).reports
            found = [
                self._round_after(edition, x) for x in reports[max(len(reports) // 2 - 1, 1) : -1]
            ]
        if not found:
            raise InputError(self.table.name, "has too few rows for any round. Give more.")
        return sorted({one.reference: one for one in found}.values())
