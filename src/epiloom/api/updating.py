"""What an earlier fit offers to a new one, and what has changed since."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from epiloom.api.fit_result import Fit, arrays_of
from epiloom.api.inputs import Observed
from epiloom.api.labels import Labels
from epiloom.data.clock import as_days
from epiloom.dynamics.schedule import make_schedule
from epiloom.errors import InputError, counted, listing
from epiloom.inference.target import Past
from epiloom.methods import LiuWest


class Update(NamedTuple):
    draws: dict[str, np.ndarray] | None = None
    revised: tuple[str, ...] = ()
    news: tuple[str, ...] = ()
    past: Past | None = None


def _revised(earlier: Fit, observed: Observed) -> np.ndarray:
    """For each earlier row, whether it has gone or any of its values differs."""
    old, new = earlier.series, observed.series
    rows = np.searchsorted(new.times, old.times).clip(max=len(new.times) - 1)
    changed = np.zeros(len(rows), bool)
    for name, before in old.values.items():
        now = np.full(before.shape, np.nan)
        if name in new.values and new.values[name].shape[1:] == before.shape[1:]:
            kept = new.times[rows] == old.times
            now[kept] = new.values[name][rows[kept]]
        same = (now == before) | (np.isnan(now) & np.isnan(before))
        changed |= ~same.reshape(len(rows), -1).all(axis=1)
    return changed


def _require_earlier_rows(earlier: Fit, observed: Observed) -> None:
    """Rows before `data.since` are left out on purpose."""
    old, since = earlier.series, observed.model.data.since
    wanted = old.times >= (-np.inf if since is None else as_days("data.since", since, old.dated))
    held = np.any(list(old.given.values()), axis=0)
    if lacking := int((wanted & held & (old.times < observed.series.times[0])).sum()):
        problem = f"lack the first {counted(lacking, 'row')} of the earlier fit."
        raise InputError("the data", f"{problem} An update needs the whole series, old and new.")


def _past(earlier: Fit, observed: Observed) -> Past | None:
    """The earlier rows, if they were filtered in one pass that new rows would not change."""
    model, rows = observed.model, len(earlier.series.times)
    if earlier.method != "liu-west" or (model.priors and not isinstance(model.fit, LiuWest)):
        return None
    if not earlier.has_model or len(observed.series.times) <= rows:
        return None
    old, others = earlier.observed, dict.fromkeys(["data", "forecast"])
    looks_ahead = any(seen.reported for seen in model.observations.values())
    looks_ahead |= bool(model.initialise and model.initialise.rows > rows)
    if looks_ahead or model.to_dict() | others != old.model.to_dict() | others:
        return None
    before, now = (make_schedule(model, x.timeline).steps for x in (old, observed))
    same = jax.tree.map(lambda a, b: np.array_equal(a, b[: len(a)]), before, now)
    if not (jax.tree.all(same) and observed.series.times[rows - 1] == old.series.times[-1]):
        return None
    return Past(old.timeline, old.series.values, earlier.ends)


def joined(earlier: Fit, later: Fit, observed: Observed) -> Fit:
    """One fit of all the rows, from that of the last ones. Its paths cover those alone."""
    groups = dict(later.groups) | {"observed_data": observed.dataset}
    for name in ("states", "fitted", "predictions", "diagnostics"):
        if groups[name]:
            groups[name] = xr.concat([earlier.groups[name], groups[name]], "time")
    least = np.minimum(earlier.groups["parameters"]["ess"], groups["parameters"]["ess"])
    groups["parameters"] = groups["parameters"].assign(ess=least)
    evidence = (earlier.log_evidence or 0) + (later.log_evidence or 0)
    return replace(
        later,
        groups=groups,
        series=observed.series,
        log_evidence=evidence,
        log_likelihood=None if observed.model.priors else evidence,
        verdict=replace(
            later.verdict, doubts=tuple(dict.fromkeys(earlier.warnings + later.warnings))
        ),
    )


def update_from(earlier: Fit | None, observed: Observed) -> Update:
    if earlier is None:
        return Update()
    model, posterior = observed.model, earlier.posterior
    levels, axes_of = model.resolved.structure.levels, Labels.of_priors(model).axes_of
    wanted = {name: [list(levels[axis]) for axis in axes] for name, axes in axes_of.items()}
    held = {k: [list(x[axis].values) for axis in x.dims[2:]] for k, x in posterior.items()}
    if wanted != held or earlier.series.dated != observed.series.dated:
        problem = f"estimated {listing(held) or 'nothing'}, with other names, levels or times."
        raise InputError("the earlier fit", f"{problem} Fit this model afresh.")
    _require_earlier_rows(earlier, observed)
    times, name_of = earlier.series.times, observed.timeline.clock.name
    zero = observed.timeline.clock.zero or 0.0
    revised = tuple(name_of(time - zero) for time in times[_revised(earlier, observed)])
    added = int((~np.isin(observed.series.times, times)).sum())
    news = f"It updates an earlier fit with {counted(added, 'new row')}."
    if revised:
        news += f" It takes these revised or removed rows as they now stand: {listing(revised)}."
    draws = {k: x.reshape(-1, *x.shape[2:]) for k, x in arrays_of(posterior).items()}
    return Update(draws, revised, (news,), None if revised else _past(earlier, observed))
