"""Habits of reporting, estimated from the data: the weekday's effect, and late reports."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from epiloom.data.clock import TOLERANCE
from epiloom.data.series import DataSettings, Series, Wanted, matching, read_series
from epiloom.data.tables import Table
from epiloom.errors import InputError

MONDAY = 4  # days after the start of 1970
_POOLED_COUNT = 50  # a level's own counts outweigh all levels' pattern once they pass this
_LARGE_COUNT = 100  # beyond it, a count is no more precise for being larger
_FEWEST_WEEKS = 3
_ROUNDS = 10


def _ratios(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each level's total seen over its total expected, drawn towards that of all levels."""
    missing = np.isnan(seen + expected)
    weights = np.where(missing, 0, 1 / (1 + np.abs(expected) / _LARGE_COUNT))
    above, below = (np.nansum(weights * x, axis=0) for x in (seen, expected))
    pooled = above.sum() / below.sum() if below.sum() > 0 else np.nan
    return (above + _POOLED_COUNT * pooled) / (below + _POOLED_COUNT)


def weekday_factors(place: str, days: np.ndarray, values: np.ndarray) -> np.ndarray:
    """From Monday on: how each weekday's counts compare with the week around them.

    `days` count from the start of 1970.
    """
    days = np.round(days).astype(int)
    first = days.min(initial=days.max(initial=0))
    daily = np.full((days.max(initial=first + 6) - first + 1, *values.shape[1:]), np.nan)
    daily[days - first] = values
    weekdays = (first + np.arange(len(daily)) - MONDAY) % 7
    factors = np.ones((7, *values.shape[1:]))
    for _ in range(_ROUNDS):  # in a growing week, the weekday's effect would tilt a plain mean
        own = factors[weekdays]
        weeks = sliding_window_view(daily / np.where(own > 0.05, own, np.nan), 7, axis=0)
        weeks = weeks + 0 * weeks[..., ::-1]  # a gap takes its mirror image too, to stay centred
        known = (~np.isnan(weeks)).sum(axis=-1)
        level = np.nansum(weeks, axis=-1) / np.where(known >= 3, known, np.nan)
        groups = [
            (daily[3:-3][rows], level[rows]) for rows in np.arange(7)[:, None] == weekdays[3:-3]
        ]
        usable = [
            (~np.isnan(seen) & (base > 0)).reshape(len(seen), -1).any(1).sum() if len(seen) else 0
            for seen, base in groups
        ]
        if min(usable) < _FEWEST_WEEKS:
            problem = (
                f"needs {_FEWEST_WEEKS + 1} weeks of daily counts, with every weekday in them."
            )
            raise InputError(place, f'{problem} Give seven values, or "learned".')
        factors = np.array([_ratios(*group) for group in groups])
        factors /= factors.mean(axis=0)
    return factors


def read_releases(
    table: Table, column: str, settings: DataSettings, wanted: Mapping[str, Wanted], data: Series
) -> list[tuple[np.ndarray, np.ndarray]]:
    """One observation's times and values in each release that goes no further than the data."""
    across = {k: x for k, x in settings.where.items() if settings.columns.get(k, k) != column}
    (name,), table = wanted, matching(table, settings.model_copy(update={"where": across}))
    whole = settings.model_copy(update={"since": None, "until": None, "where": {}})
    labels, releases = table.text(column), []
    for label in sorted(set(labels), key=lambda label: (len(label), label)):
        series = read_series(table.keep(labels == label), whole, wanted)
        if series.dated != data.dated:
            raise InputError(table.name, "should have dates if the data do, and otherwise days.")
        times = series.times[series.given[name]]
        if len(times) and times[-1] <= data.times[data.given[name]].max(initial=-np.inf):
            releases.append((times, series.values[name][series.given[name]]))
    return sorted(releases, key=lambda release: release[0][-1])


def require_a_release(
    place: str, releases: list[tuple[np.ndarray, np.ndarray]], times: np.ndarray, values: np.ndarray
) -> None:
    """Refuse data that were cut from a later release, since their newest rows are complete."""
    row = np.flatnonzero(~np.isnan(values).reshape(len(times), -1).all(axis=1))[-1:]
    then = [own[-1] for ends, own in releases if ends[-1] in times[row]]
    if then and not any(np.array_equal(x, values[row[0]], equal_nan=True) for x in then):
        raise InputError(
            place,
            "the data's newest row differs from that of the release which ends there, so it seems "
            "to have been revised already. Give that release as the data, or remove reported.",
        )


def reported_shares(
    place: str, releases: list[tuple[np.ndarray, np.ndarray]], spacing: float, rows: int
) -> np.ndarray:
    """How much of its settled value the newest row of a release held, then the one before."""

    def at(release: tuple[np.ndarray, np.ndarray], time: float) -> np.ndarray:
        (found,) = np.nonzero(np.abs(release[0] - time) < TOLERANCE)
        return release[1][found[0]] if found.size else np.nan * release[1][0]

    shares = []
    for age in range(rows):
        pairs = [
            (at(release, time), at(releases[-1], time))
            for release in releases
            if (time := release[0][-1] - age * spacing)
            < releases[-1][0][-1] - rows * spacing + TOLERANCE
        ]
        if not pairs or np.isnan(share := _ratios(*np.swapaxes(pairs, 0, 1))).any():
            raise InputError(
                place,
                f"needs a release that ends {rows} or more rows before a later one, neither going "
                "past the data. Give more releases, fewer rows, or the shares themselves.",
            )
        shares.append(share)
    return np.array(shares)
