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


def _numbered(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows with the number of their task, and the tasks."""
    columns = task_columns(rows)
    for _, row in rows[rows.duplicated([*columns, TYPE, ID])].head(1).iterrows():
        problem = f"has the {row[TYPE]} {row[ID]:g} twice. Score one model's files, each once."
        raise InputError(described(row.drop(OBSERVED, errors="ignore")), problem)
    rows = rows.assign(task=rows.groupby(columns, sort=False, dropna=False).ngroup())
    return rows, rows.drop_duplicates("task").set_index("task")[columns]


def _quantile_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Those stated or, for a task that has only samples, theirs."""
    parts = [rows.loc[rows[TYPE] == "quantile", ["task", ID, VALUE]]]
    only_sampled = (rows[TYPE] == "sample") & ~rows["task"].isin(parts[0]["task"])
    for tasks, _, values in _blocks(rows[only_sampled], VALUE):
        quantiles = np.quantile(values, LEVELS, 1, method="inverted_cdf").ravel()
        levels = np.repeat(LEVELS, len(tasks))
        parts.append(
            pd.DataFrame({"task": np.tile(tasks, len(LEVELS)), ID: levels, VALUE: quantiles})
        )
    return pd.concat(parts, ignore_index=True)


def as_quantiles(rows: pd.DataFrame) -> pd.DataFrame:
    """A hub's table with just the quantiles that are scored."""
    rows, tasks = _numbered(rows)
    return _quantile_rows(rows).join(tasks, "task").drop(columns="task")


def by_task(rows: pd.DataFrame) -> pd.DataFrame:
    """A row of scores for each task of a hub's table that has the outcome as a further column."""
    (rows, tasks), parts = _numbered(rows), []
    outcomes = tasks[OBSERVED].to_numpy()
    for numbers, ids, values in _blocks(_quantile_rows(rows), ID):
        for task in numbers[(np.diff(values) < -1e-9).any(axis=1)][:1]:
            problem = "has quantiles that fall as the level rises."
            raise InputError(described(tasks.loc[task].drop(OBSERVED)), problem)
        kinds, owners = np.unique(ids, axis=0, return_inverse=True)
        for index, levels in enumerate(kinds):
            own = numbers[owners == index]
            parts.append(
                pd.DataFrame(_of_quantiles(values[owners == index], levels, outcomes[own]), own)
            )
    scores = pd.concat(parts)
    for numbers, _, values in _blocks(rows[rows[TYPE] == "sample"], VALUE):
        levels = (np.arange(values.shape[1]) + 0.5) / values.shape[1]
        scores.loc[numbers, "crps"] = wis(values, levels, outcomes[numbers])
    return tasks.join(scores, how="inner").reset_index(drop=True)


def at_the_same_levels(ours: pd.DataFrame, theirs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The WIS of other quantiles at the levels of ours, without which the two would not compare.

    It is NaN for a task of which they lack any.
    """
    rows = ours[[*keys, ID, OBSERVED]].merge(theirs[[*keys, ID, VALUE]], "left", [*keys, ID])
    values, levels, outcomes = (
        rows[[VALUE]].to_numpy(),
        rows[[ID]].to_numpy(),
        rows[OBSERVED].to_numpy(),
    )
    losses = rows[keys].assign(
        baseline_wis=wis(values, levels, outcomes),
        baseline_wis_log=wis(_in_logs(values), levels, _in_logs(outcomes)),
    )
    return losses.groupby(keys, dropna=False).mean(skipna=False).reset_index()
