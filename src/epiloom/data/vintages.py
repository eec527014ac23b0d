"""Past releases of the data, and how incomplete their newest rows were."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from epiloom.data.clock import TOLERANCE
from epiloom.data.ratios import pooled_ratios
from epiloom.data.series import Series, read_series
from epiloom.data.settings import DataSettings
from epiloom.data.shapes import Wanted
from epiloom.data.tables import Table
from epiloom.data.timed import timed
from epiloom.errors import InputError

_NEARLY_ALL = 0.95


class Release(NamedTuple):
    """One observation's rows that have any value."""

    times: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, series: Series, name: str) -> "Release":
        return cls(series.times[series.given[name]], series.values[name][series.given[name]])

    @property
    def end(self) -> float:
        return self.times.max(initial=-np.inf)

    @property
    def ends(self) -> np.ndarray:
        """Each level's own."""
        return np.where(np.isnan(self.values.T), -np.inf, self.times).max(-1, initial=-np.inf).T

    def at(self, times: ArrayLike) -> np.ndarray:
        """Each level's value at its own time, or NaN."""
        found = np.abs(self.times - np.transpose(times)[..., None]) < TOLERANCE
        return np.where(found.any(-1), np.where(found, self.values.T, 0).sum(-1), np.nan).T


def read_releases(
    table: Table, column: str, settings: DataSettings, name: str, wanted: Wanted, dated: bool
) -> list[Release]:
    """Each that the `column` tells apart, in order."""
    across = {k: x for k, x in settings.where.items() if settings.name_in_file(k) != column}
    table = timed(table, settings).matching(settings.model_copy(update={"where": across}))
    whole = settings.model_copy(update={"since": None, "until": None, "where": {}, "files": {}})
    labels, releases = table.text(column), []
    for label in sorted(set(labels), key=lambda label: (len(label), label)):
        series = read_series(table.keep(labels == label), whole, {name: wanted})
        if series.dated != dated:
            raise InputError(table.name, "should have dates if the data do, and otherwise days.")
        releases.append(Release.of(series, name))
    return sorted(releases, key=lambda release: release.end)


def known_by(place: str, data: Release, releases: Sequence[Release]) -> list[Release]:
    """The releases up to the one that the data come from."""
    known = [release for release in releases if release.end < data.end]
    for release in (release for release in releases if release.end == data.end):
        known.append(release)
        if np.array_equal(release.at(data.end), data.at(data.end), equal_nan=True):
            return known
    if known and known[-1].end == data.end:
        raise InputError(
            place,
            "the data's newest row differs from that of the release which ends there, so it seems "
            "to have been revised already. Give that release as the data, or remove reported.",
        )
    return known


def reported_shares(
    place: str, releases: Sequence[Release], spacing: float, rows: int
) -> np.ndarray:
    """How much of its settled value the newest row of a release held, then the one before."""

    def share(age: int) -> np.ndarray:
        pairs, settled = [], releases[-1].ends - rows * spacing + TOLERANCE
        for release in releases:
            times = release.ends - age * spacing
            pairs.append(
                [release.at(times), np.where(times < settled, releases[-1].at(times), np.nan)]
            )
        return pooled_ratios(*np.swapaxes(pairs, 0, 1))

    if not releases or np.isnan(shares := np.array(list(map(share, range(rows))))).any():
        raise InputError(
            place,
            f"needs a release that ends {rows} or more rows before a later one, neither going "
            "past the data. Give more releases, fewer rows, or the shares themselves.",
        )
    if (beyond := share(rows).mean()) < _NEARLY_ALL:
        problem = f"is {rows}, but the row before those held only {beyond:.0%} of its final value."
        raise InputError(f"{place}.rows", f"{problem} Raise it.")
    return shares
