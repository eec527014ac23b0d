"""`take_apart`: a model as the plain pieces that a filter works on."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api.inputs import observe, require_model
from epiloom.api.labels import Labels
from epiloom.api.tasks import chosen_filter
from epiloom.data.sources import Source
from epiloom.data.timeline import regular_timeline
from epiloom.dynamics.prepare import prepare
from epiloom.dynamics.schedule import Step, reporting
from epiloom.errors import InputError
from epiloom.model.fields import Days
from epiloom.model.model import Model
from epiloom.numerics.batch import member
from epiloom.settings import Filter, Section
from epiloom.state_space import StateSpace, Tree


class _Request(Section):
    days: Days | None


@dataclass(frozen=True, eq=False, repr=False)
class Pieces:
    """A model over some stretch of time.

    Attributes:
        space: Its initial state, its step, and its observations' density, draw and moments.
        parameters: The numbers that those take.
        steps: One for each step, in order. There may be several to a row of the data.
        observations: Each step's, by name; NaN where there is none.
        times: When each step ends.
        method: The filter that they are for.
    """

    space: StateSpace
    parameters: Tree
    steps: list[Step]
    observations: list[dict[str, np.ndarray]]
    times: np.ndarray
    method: Filter
    _labels: Labels

    @property
    def layout(self) -> pd.DataFrame:
        """A row for each number of the flattened state, with its `name` and its levels."""
        shapes = jax.eval_shape(self.space.initial, jax.random.key(0), self.parameters)
        zeros = self._labels.dataset(jax.tree.map(lambda x: np.zeros(x.shape), shapes), ())

        def cells(name: str, values: xr.DataArray) -> pd.DataFrame:
            levels = values.to_series().index.to_frame(index=False) if values.dims else None
            return pd.concat([pd.DataFrame({"name": [name] * values.size}), levels], axis=1)

        return pd.concat([cells(name, zeros[name]) for name in sorted(shapes)], ignore_index=True)


def take_apart(
    model: Model,
    data: Source | None = None,
    method: Filter | str | None = None,
    *,
    days: float | None = None,
) -> Pieces:
    """The model's pieces over the times of some data, or else daily for `days`.

    They suit `method`, by default the model's own `[filter]`, and always the particle filter.
    """
    require_model(model)
    if data is not None and days is not None:
        raise InputError("days", "takes the place of data. Keep either.")
    observed = None if data is None else observe(model, data)
    model = observed.model if observed else model
    seen, method = observed.series.values if observed else None, chosen_filter(model, method)
    timeline = (
        observed.timeline
        if observed
        else regular_timeline(reporting(model), model.start, _Request(days=days).days, 1.0)
    )
    prepared, structure = (
        prepare(model, timeline, seen=seen, method=method),
        model.resolved.structure,
    )
    steps, count = prepared.schedule.steps, len(prepared.schedule)
    blank = {x.name: np.full((count, *structure.shape(x.axes)), np.nan) for x in structure.streams}
    values = observed.by_step(prepared.schedule) if observed else blank
    return Pieces(
        space=prepared.space,
        parameters=prepared.numbers,
        steps=[member(steps, index) for index in range(count)],
        observations=[member(values, index) for index in range(count)],
        times=timeline.clock.labels(steps.start + steps.duration),
        method=method,
        _labels=Labels.of_state(model),
    )
