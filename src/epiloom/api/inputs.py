"""Brings a model and its data together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from epiloom.api.labels import Labels
from epiloom.data.series import Series, Wanted, read_series
from epiloom.data.tables import Source, read_table
from epiloom.data.timeline import Reporting, Timeline, timeline_of_data
from epiloom.dynamics.schedule import Schedule, reporting
from epiloom.errors import InputError
from epiloom.model.model import Model


def require_instance(place: str, given: Any, kind: type, advice: str) -> None:
    if not isinstance(given, kind):
        raise InputError(place, f"should be a {kind.__name__}, but is {given!r:.60}. {advice}")


def require_model(model: Any) -> None:
    require_instance("model", model, Model, "Read a model file with epiloom.load.")


@dataclass(frozen=True)
class Observed:
    """The data, as one model reads them."""

    model: Model
    series: Series

    @cached_property
    def timeline(self) -> Timeline:
        return timeline_of_data(self.series, reporting(self.model), self.model.start)

    @cached_property
    def labels(self) -> Labels:
        return Labels.of(self.model, self.timeline)

    @property
    def dataset(self) -> xr.Dataset:
        return self.labels.dataset(self.series.values, ("time",))

    @property
    def warnings(self) -> tuple[str, ...]:
        """The model's doubts, and any stream that looks like weekly totals among daily rows."""
        doubts = list(self.model.doubts)
        for name, given in self.series.given.items():
            stream, gap = self.timeline.streams[name], self.timeline.gap
            spacings = np.diff(self.series.times[given])
            if stream != Reporting(accumulates=True) or not gap or len(spacings) < 2:
                continue
            if (usual := np.median(spacings)) > 2.5 * gap:
                doubts.append(
                    f"{name} has a value only about every {usual:g} days, yet each is read as "
                    f"covering {gap:g}, as the rows do. Say which is meant: give "
                    f'observations.{name} a period, in days or as "since_previous".'
                )
        return tuple(doubts)

    def by_step(self, schedule: Schedule) -> dict[str, np.ndarray]:
        return {name: schedule.by_step(values) for name, values in self.series.values.items()}


def observe(model: Model, data: Source) -> Observed:
    """Read what a model observes from a path or a frame."""
    require_model(model)
    if not model.observations:
        raise InputError("observations", "the model has none to compare with data. Add one.")
    for name, seen in model.observations.items():
        if seen.noise == "exact" and model.dynamics == "sde":
            problem = "a diffusion never meets a count exactly. Use poisson, or other dynamics."
            raise InputError(f"observations.{name}.noise", problem)
    wanted = {
        name: Wanted(
            column=seen.column or name,
            levels={axis: model.resolved.structure.levels[axis] for axis in seen.per},
            whole=seen.noise != "exact" or (model.moves_whole_people and seen.mean == "count"),
        )
        for name, seen in model.observations.items()
    }
    return Observed(model, read_series(read_table(data), model.data, wanted))
