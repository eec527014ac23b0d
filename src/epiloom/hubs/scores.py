"""Proper scores of quantiles and samples. Lower is better, and each is in the outcome's units."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from epiloom.errors import InputError
from epiloom.hubs.columns import ID, LEVELS, TYPE, VALUE, described, task_columns

OBSERVED = "observed"
INTERVALS = {"coverage_50": (0.25, 0.75), "coverage_95": (0.025, 0.975)}
PARTS = ("dispersion", "underprediction", "overprediction")
_GRID = (np.arange(500) + 0.5) / 500


def wis(quantiles: np.ndarray, levels: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Twice the mean pinball loss, for each row of quantiles."""
    errors = quantiles - outcomes[:, None]
    return 2 * (((errors > 0) - levels) * errors).mean(axis=1)


def _interpolated(quantiles: np.ndarray, levels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return quantiles @ np.array([np.interp(wanted, levels, x) for x in np.eye(len(levels))])


def _wis_and_parts(
    quantiles: np.ndarray, levels: np.ndarray, outcomes: np.ndarray
) -> dict[str, np.ndarray]:
    """The dispersion is the score had the median come true, and the rest is on one side of it."""
    median = _interpolated(quantiles, levels, np.array([0.5]))[:, 0]
    total, spread = (wis(quantiles, levels, x) for x in (outcomes, median))
    misses = ((total - spread) * side for side in (outcomes > median, outcomes < median))
    return dict(zip(("wis", *PARTS), (total, spread, *misses), strict=True))


def _in_logs(values: np.ndarray) -> np.ndarray:
    return np.log1p(np.where(values >= 0, values, np.nan))


def _of_quantiles(
    quantiles: np.ndarray, levels: np.ndarray, outcomes: np.ndarray
) -> dict[str, np.ndarray]:
    logged = _wis_and_parts(_in_logs(quantiles), levels, _in_logs(outcomes))
    found = _wis_and_parts(quantiles, levels, outcomes) | {f"{k}_log": x for k, x in logged.items()}
    found["crps"] = wis(_interpolated(quantiles, levels, _GRID), _GRID, outcomes)
    for name, ends in INTERVALS.items():
        low, high = (quantiles[:, levels == x] for x in ends)
        inside = (low.max(axis=1, initial=-np.inf) <= outcomes) & (
            outcomes <= high.min(axis=1, initial=np.inf)
        )
        found[name] = inside * (1.0 if low.size and high.size else np.nan)
    return found


def _blocks(rows: pd.DataFrame, by: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The tasks that have equally many rows, and their ids and values in the order of `by`."""
    rows = rows.sort_values(["task", by])
    for size, block in rows.groupby(rows.groupby("task")[VALUE].transform("size")):
        tasks, ids, values = (block[x].to_numpy().reshape(-1, size) for x in ("task", ID, VALUE))
        yield tasks[:, 0], ids, values


def _scored(rows: pd.DataFrame, outcomes: np.ndarray) -> pd.DataFrame:
    """By task. Stated quantiles give all but the CRPS, for which samples are better."""
    stated, sampled = [], []
    for tasks, ids, values in _blocks(rows[rows[TYPE] == "quantile"], ID):
        for task in tasks[(np.diff(values) < -1e-9).any(axis=1)][:1]:
            row = rows[rows["task"] == task].iloc[0].drop(["task", OBSERVED])
            raise InputError(described(row), "has quantiles that fall as the level rises.")
        kinds, owners = np.unique(ids, axis=0, return_inverse=True)
        for index, levels in enumerate(kinds):
            own = tasks[owners == index]
            found = _of_quantiles(values[owners == index], levels, outcomes[own])
            stated.append(pd.DataFrame(found, own))
    for tasks, _, values in _blocks(rows[rows[TYPE] == "sample"], VALUE):
        quantiles, count = np.quantile(values, LEVELS, 1, method="inverted_cdf").T, values.shape[1]
        found = _of_quantiles(quantiles, np.array(LEVELS), outcomes[tasks])
        found["crps"] = wis(values, (np.arange(count) + 0.5) / count, outcomes[tasks])
        sampled.append(pd.DataFrame(found, tasks))
    scores = pd.concat(stated + sampled).pipe(lambda x: x[~x.index.duplicated()])
    for found in sampled:
        scores.loc[found.index, "crps"] = found["crps"]
    return scores


def by_task(rows: pd.DataFrame) -> pd.DataFrame:
    """A row of scores for each task of a hub's table that has the outcome as a further column."""
    columns = task_columns(rows)
    for _, row in rows[rows.duplicated([*columns, TYPE, ID])].head(1).iterrows():
        problem = f"has the {row[TYPE]} {row[ID]:g} twice. Score one model's files, each once."
        raise InputError(described(row.drop(OBSERVED)), problem)
    rows = rows.assign(task=rows.groupby(columns, sort=False, dropna=False).ngroup())
    tasks = rows.drop_duplicates("task").set_index("task")[columns]
    scores = _scored(rows, tasks[OBSERVED].to_numpy())
    return tasks.join(scores, how="inner").reset_index(drop=True)
