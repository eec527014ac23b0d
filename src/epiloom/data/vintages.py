"""Past releases of the data, and how incomplete their newest rows were."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from epiloom.data.clock import TOLERANCE
from epiloom.data.ratios import pooled_ratios
from epiloom.data.series import DataSettings, Series, Wanted, matching, read_series
from epiloom.data.tables import Table
from epiloom.errors import InputError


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

    def at(self, time: float) -> np.ndarray:
        (found,) = np.nonzero(np.abs(self.times - time) < TOLERANCE)
        return self.values[found[0]] if found.size else np.full(self.values.shape[1:], np.nan)


def read_releases(
    table: Table, column: str, settings: DataSettings, wanted: Wanted, dated: bool
) -> list[Release]:
    """Each that the `column` tells apart, in order."""
    across = {k: x for k, x in settings.where.items() if settings.columns.get(k, k) != column}
    table = matching(table, settings.model_copy(update={"where": across}))
    whole = settings.model_copy(update={"since": None, "until": None, "where": {}})
    labels, releases = table.text(column), []
    for label in sorted(set(labels), key=lambda label: (len(label), label)):
        series = read_series(table.keep(labels == label), whole, {column: wanted})
        if series.dated != dated:
            raise InputError(table.name, "should have dates if the data do, and otherwise days.")
        releases.append(Release.of(series, column))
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
    shares = []
    for age in range(rows):
        pairs = [
            (release.at(time), releases[-1].at(time))
            for release in releases
            if (time := release.end - age * spacing) < releases[-1].end - rows * spacing + TOLERANCE
        ]
        if not pairs or np.isnan(share := pooled_ratios(*np.swapaxes(pairs, 0, 1))).any():
            raise InputError(
                place,
                f"needs a release that ends {rows} or more rows before a later one, neither going "
                "past the data. Give more releases, fewer rows, or the shares themselves.",
            )
        shares.append(share)
    return np.array(shares)
