"""What an earlier fit offers to a new one, and what has changed since."""

from typing import NamedTuple

import numpy as np

from epiloom.api.fit_result import Fit, arrays_of
from epiloom.api.inputs import Observed, require_instance
from epiloom.api.labels import Labels
from epiloom.errors import InputError, listing


class Update(NamedTuple):
    draws: dict[str, np.ndarray] | None = None
    revised: tuple[str, ...] = ()
    news: tuple[str, ...] = ()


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


def update_from(earlier: Fit | None, observed: Observed) -> Update:
    if earlier is None:
        return Update()
    require_instance("earlier", earlier, Fit, "Pass a fit, or read one with epiloom.load_fit.")
    model, posterior = observed.model, earlier.posterior
    levels, axes_of = model.resolved.structure.levels, Labels.of_priors(model).axes_of
    wanted = {name: [list(levels[axis]) for axis in axes] for name, axes in axes_of.items()}
    held = {k: [list(x[axis].values) for axis in x.dims[2:]] for k, x in posterior.items()}
    if wanted != held or earlier.series.dated != observed.series.dated:
        problem = f"estimated {listing(held) or 'nothing'}, with other names, levels or times."
        raise InputError("the earlier fit", f"{problem} Fit this model afresh.")
    times, name_of = earlier.series.times, observed.timeline.clock.name
    zero = observed.timeline.clock.zero or 0.0
    revised = tuple(name_of(time - zero) for time in times[_revised(earlier, observed)])
    added = int((~np.isin(observed.series.times, times)).sum())
    news = f"It updates an earlier fit with {added:,} new row{'s' * (added != 1)}."
    if revised:
        news += f" Earlier rows were revised, and are used as they are now: {listing(revised)}."
    draws = {k: x.reshape(-1, *x.shape[2:]) for k, x in arrays_of(posterior).items()}
    return Update(draws, revised, (news,))
