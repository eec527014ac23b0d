"""`simulate`: independent runs of a model."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr
from pydantic import Field
from xarray.plot.accessor import DatasetPlotAccessor

from epiloom.api.inputs import require_draws, require_model
from epiloom.api.labels import Labels, spread_once, summary_of_draws
from epiloom.data.timeline import regular_timeline
from epiloom.dynamics.prepare import prepare
from epiloom.dynamics.schedule import reporting
from epiloom.dynamics.simulation import sample_paths
from epiloom.errors import require_known
from epiloom.inference.swarms import from_prior
from epiloom.model.fields import Days
from epiloom.model.model import Model
from epiloom.numerics.keys import seed_key
from epiloom.numerics.loops import Progress, require_room
from epiloom.settings import Section

if TYPE_CHECKING:
    from epiloom.report.panels import Figure


class _Request(Section):
    days: Days | None
    draws: int = Field(ge=1)
    every: Days


class _Plot(DatasetPlotAccessor):
    def __call__(self, *names: str) -> "Figure":  # type: ignore[override]
        """The median and intervals of some variables, or of all that move in time."""
        from epiloom.report.plots import fans

        runs = self._ds if "draw" in self._ds.dims else self._ds.expand_dims("draw")
        require_known("plot", "variable", names, runs)
        runs = runs[list(names) or [str(name) for name, x in runs.items() if "time" in x.dims]]
        runs = runs.assign_coords(time=runs["date"].values) if "date" in runs.coords else runs
        return fans(summary_of_draws(runs.reset_coords(drop=True)), label="simulation")


class Simulation(xr.Dataset):
    """A Dataset whose `plot` can be called, and whose table counts nobody twice."""

    __slots__ = ()

    @property
    def plot(self) -> _Plot:  # type: ignore[override]
        return _Plot(self)

    def to_dataframe(self, dim_order: Sequence[Hashable] | None = None) -> pd.DataFrame:
        return spread_once(self).to_dataframe(dim_order or list(self.dims))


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
) -> Simulation:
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
    least = int((request.days or 0) / request.every) * request.draws * len(model.compartments)
    require_room("draws", least, "Ask for fewer draws or fewer rows.")
    timeline = regular_timeline(reporting(model), model.start, request.days, request.every)
    prepared = prepare(model, timeline, model.priors if prior else (), count_flows=True)
    key, starts, values = seed_key(seed, "simulate"), None, dict[str, Any]()
    if prior:
        prepared, starts, values = from_prior(model, prepared, key, request.draws)
    paths = sample_paths(prepared, key, request.draws, starts, progress)
    runs = Labels.of(model, timeline).dataset(paths, ("draw", "time"))
    runs = runs.assign(Labels.of_priors(model).dataset(values, ("draw",)))
    if timeline.clock.zero is not None:
        runs = runs.assign_coords(time=timeline.times, date=("time", timeline.labels))
    return Simulation(runs.data_vars, runs.coords)
