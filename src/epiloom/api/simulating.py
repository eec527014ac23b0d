"""`simulate`: independent runs of a model."""

from typing import Any

import xarray as xr
from pydantic import Field

from epiloom.api.inputs import require_draws, require_model
from epiloom.api.labels import Labels
from epiloom.data.timeline import regular_timeline
from epiloom.dynamics.prepare import prepare
from epiloom.dynamics.schedule import reporting
from epiloom.dynamics.simulation import sample_paths
from epiloom.inference.swarms import from_prior
from epiloom.model.fields import Days
from epiloom.model.model import Model
from epiloom.numerics.keys import seed_key
from epiloom.numerics.loops import Progress
from epiloom.settings import Section


class _Request(Section):
    days: Days | None
    draws: int = Field(ge=1)
    every: Days


def simulate(
    model: Model,
    days: float | None = None,
    draws: int = 1,
    *,
    every: float = 1,
    dynamics: str | None = None,
    prior: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Run a model at its stated values, with a row at the start and then one `every` days.

    The result has each compartment, latent, flow and observation, over `draw`, `time` and its
    own axes. A flow is the number who moved since the row before. Where the model's `start` is a
    date, `date` is a coordinate too. With `prior`, each run draws its parameters from their
    priors, and the result has those too.
    """
    require_model(model)
    require_draws(model)
    request = _Request(days=days, draws=draws, every=every)
    model = model.set(dynamics=dynamics) if dynamics else model
    timeline = regular_timeline(reporting(model), model.start, request.days, request.every)
    prepared = prepare(model, timeline, model.priors if prior else (), count_flows=True)
    key, starts, values = seed_key(seed, "simulate"), None, dict[str, Any]()
    if prior:
        prepared, starts, values = from_prior(model, prepared, key, request.draws)
    paths = sample_paths(prepared, key, request.draws, starts, progress)
    runs = Labels.of(model, timeline).dataset(paths, ("draw", "time"))
    runs = runs.assign(Labels.of_priors(model).dataset(values, ("draw",)))
    if timeline.clock.zero is None:
        return runs
    return runs.assign_coords(time=timeline.times, date=("time", timeline.labels))
