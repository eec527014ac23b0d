"""An engine's draws and their paths, as the labelled groups of a `Fit`."""

import numpy as np
import xarray as xr

from epiloom.api.fit_events import hidden_groups
from epiloom.api.fit_result import by_name
from epiloom.api.inputs import Observed
from epiloom.api.labels import SHOWN_LEVELS, Labels, statistic_names, summary_of_draws
from epiloom.filtering.summaries import weighted_statistics
from epiloom.inference.diagnostics import ess_and_rhat
from epiloom.inference.estimate import Estimate
from epiloom.inference.paths import Paths
from epiloom.inference.target import Target

_PRIOR_DRAWS = 4000
_DRAWS = ("chain", "draw")


def _parameters(target: Target, coordinates: np.ndarray) -> xr.Dataset:
    return Labels.of_priors(target.model).dataset(target.atlas.values(coordinates), _DRAWS)


def _table(target: Target, estimate: Estimate, posterior: xr.Dataset) -> xr.Dataset:
    def numbers(coordinates: np.ndarray) -> np.ndarray:
        return target.atlas.joined(target.atlas.values(coordinates), len(coordinates))

    names, shape = list(by_name(posterior)), estimate.coordinates.shape
    draws = numbers(estimate.coordinates.reshape(shape[0] * shape[1], shape[2]))
    statistics = np.zeros((2 + len(SHOWN_LEVELS), 0))
    if names:
        statistics = weighted_statistics(draws, np.full(len(draws), 1 / len(draws)), SHOWN_LEVELS)
    columns = dict(zip(statistic_names(SHOWN_LEVELS), statistics, strict=True))
    if estimate.point is not None:
        (columns["mean"],) = numbers(estimate.point[None])
    if estimate.ess is None:
        ess, rhat = ess_and_rhat(draws.reshape(shape))
    else:
        ess, rhat = np.full(len(names), estimate.ess), np.full(len(names), np.nan)
    columns |= {"ess": ess.round(), "rhat": rhat}
    if estimate.intervals is not None:
        laws = [target.model.priors[name].law for name in target.atlas.owners]
        ends = np.array([[law.low for law in laws], [law.high for law in laws]], float)
        found = np.where(
            np.isinf(estimate.intervals), ends, numbers(estimate.intervals.clip(-99, 99))
        )
        columns |= dict(zip(("profile_low", "profile_high"), found, strict=True))
    return xr.Dataset({k: ("name", x) for k, x in columns.items()}, {"name": np.array(names, str)})


def _along_paths(observed: Observed, paths: Paths) -> dict[str, xr.Dataset]:
    labels, shown = observed.labels, paths.shown
    for name, values in (*shown.expected.items(), *shown.drawn.items()):
        values[:, ~observed.timeline.reports(name)] = np.nan  # a row inside the stream's window

    def summary(arrays: dict[str, np.ndarray]) -> xr.Dataset:
        return (
            summary_of_draws(labels.dataset(arrays, ("draw", "time"))) if arrays else xr.Dataset()
        )

    def by_draw(arrays: dict[str, np.ndarray]) -> xr.Dataset:
        firsts = {name: x[:: paths.copies] for name, x in arrays.items()}
        return labels.by_draw(firsts, paths.draws, "time")

    return {
        "paths": by_draw(shown.states),
        "posterior_predictive": by_draw(shown.drawn),
        "log_likelihood": by_draw(shown.terms).isel(
            time=np.any([*observed.series.given.values()], 0)
        ),
        "states": summary(shown.states),
        "fitted": summary(shown.expected),
        "predictions": summary(shown.drawn),
    }


def groups_of(
    observed: Observed, target: Target, estimate: Estimate, paths: Paths
) -> dict[str, xr.Dataset]:
    model, posterior = observed.model, _parameters(target, estimate.coordinates)
    prior = target.random.standard_normal((1, _PRIOR_DRAWS, target.atlas.size))
    has_particles = estimate.filter and not (
        estimate.filter.is_gaussian or estimate.filter.size == 1
    )
    by_row = {"ess": np.median(paths.health, axis=0)} if has_particles else {}
    by_row["mean_log_likelihood"] = np.hstack(
        [x.mean(axis=0).reshape(x.shape[1], -1) for x in paths.shown.terms.values()]
    ).sum(axis=1)
    unnamed = Labels(observed.labels.times)
    along = _along_paths(observed, paths)
    if estimate.histories:
        along |= hidden_groups(observed, estimate.histories, along["paths"])
    return {
        "posterior": posterior,
        "sample_stats": unnamed.dataset(estimate.statistics, _DRAWS),
        "prior": _parameters(target, prior),
        "observed_data": observed.dataset,
        "parameters": _table(target, estimate, posterior),
        "diagnostics": unnamed.dataset(by_row, ("time",)),
        "end_parameters": Labels.of_priors(model).dataset(paths.ends.parameters, ("draw",)),
        "end_state": Labels.of_state(model).dataset(paths.ends.states, ("draw",)),
        **along,
    }
