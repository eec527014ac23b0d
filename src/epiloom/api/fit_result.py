"""`Fit`: the one kind of result that every engine gives."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from epiloom.api.fit_events import UNDETECTED, times_table
from epiloom.api.inputs import Observed
from epiloom.api.labels import titled
from epiloom.api.result import Result
from epiloom.data.files import as_path
from epiloom.data.series import Series
from epiloom.data.sources import Source
from epiloom.errors import InputError
from epiloom.inference.posterior import Posterior
from epiloom.inference.verdict import Verdict
from epiloom.model.model import Model
from epiloom.settings import Filter

if TYPE_CHECKING:
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure


def by_name(draws: xr.Dataset) -> dict[str, np.ndarray]:
    """Each single number over (chain, draw), under a name such as `beta` or `beta[north]`."""
    found = {}
    for name, values in draws.items():
        cells = itertools.product(*(values[axis].values for axis in values.dims[2:]))
        columns = np.moveaxis(values.values.reshape(*values.shape[:2], -1), 2, 0)
        for levels, column in zip(cells, columns, strict=True):
            found[f"{name}[{', '.join(levels)}]" if levels else str(name)] = column
    return found


def arrays_of(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(name): values.values for name, values in dataset.items()}


class Origin(NamedTuple):
    """What a forecast goes on from."""

    observed: Observed
    ends: Posterior


def _group(name: str, meaning: str) -> Any:
    return property(lambda fit: fit.groups.get(name), doc=meaning)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """A model fitted to data.

    Attributes:
        method: The engine that ran.
        account: What it did and, if it was chosen by default, why.
        filter: The one whose likelihood it used. The method events uses none.
        log_likelihood: Evaluated afresh at the optimum, or else at the most central draw.
            Liu-West and events have none. Nor has ABC where filters fail.
        log_evidence: That averaged over the prior, where the engine can tell.
        revised: After an update, the times of the earlier rows that had changed.
        groups: All its arrays, as `fit.nc` holds them.
        left_to_data: The keys whose values the model took from the data, as they were stated.
    """

    method: str
    account: str
    verdict: Verdict
    filter: Filter | None
    seed: int
    log_likelihood: float | None
    log_evidence: float | None
    revised: tuple[str, ...]
    groups: Mapping[str, xr.Dataset]
    series: Series
    left_to_data: Mapping[str, Any]
    _model: Model | None  # None if it was saved without its Python functions

    posterior = _group("posterior", "Draws of each estimated parameter, over `chain` and `draw`.")
    prior = _group("prior", "The same, from the prior.")
    paths = _group("paths", "Compartments and latents over `time`, for all or some of the draws.")
    posterior_predictive = _group("posterior_predictive", "New reports along each of those paths.")
    pointwise_log_likelihood = _group("log_likelihood", "Of each value, given each path.")
    states = _group("states", "Means, sds and quantiles of the paths, given all the data.")
    fitted = _group("fitted", "The same of each observation's expected value.")
    predictions = _group("predictions", "The same of its new reports.")
    events = _group("events", "With the method events: each flow since the row before, by draw.")
    initial_state = _group("initial_state", "Its draws of that, if it is uncertain.")

    def __repr__(self) -> str:
        table = self.parameters.dropna(axis="columns", how="all")
        shown = [table.to_string(index=False, float_format="{:.4g}".format)] * (not table.empty)
        return "\n".join([f"Fitted by {self.method}. {self.account}", *shown, str(self.verdict)])

    @property
    def has_model(self) -> bool:
        return self._model is not None

    @property
    def model(self) -> Model:
        """The model, whose `fit` holds the settings."""
        if self._model is None:
            problem = "has Python functions, and a saved fit never holds code."
            raise InputError("model", f"{problem} Pass it again: load_fit(path, model).")
        return self._model

    @property
    def observed(self) -> Observed:
        return Observed(self.model, self.series)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.verdict.doubts

    @property
    def parameters(self) -> pd.DataFrame:
        """A row for each estimated number. An optimum stands in `mean`."""
        return self.groups["parameters"].to_dataframe().reset_index().astype({"name": "str"})

    @property
    def ess(self) -> xr.DataArray | None:
        """How many particles were effective at each row of a usual run, if it had particles."""
        return self.groups["diagnostics"].get("ess")

    @property
    def undetected(self) -> xr.DataArray | None:
        """With the method events: draws of the infected who have passed along no observed flow."""
        return self.groups[UNDETECTED][UNDETECTED] if UNDETECTED in self.groups else None

    @property
    def event_times(self) -> pd.DataFrame | None:
        """With the method events, in continuous time: a row for each event of each draw."""
        return times_table(self.groups["event_times"]) if "event_times" in self.groups else None

    @property
    def ends(self) -> Posterior:
        """Joint draws of the parameters and the last state."""
        return Posterior(*(arrays_of(self.groups[x]) for x in ("end_parameters", "end_state")))

    @property
    def origin(self) -> Origin:
        return Origin(self.observed, self.ends)

    def to_dataframe(self) -> pd.DataFrame:
        """The `parameters`."""
        return self.parameters

    def _page(self) -> "Page":
        from epiloom.api.pages.fits import fit_page

        return fit_page(self)

    def plot(self) -> "Figure":
        """The data beside their expected values."""
        from epiloom.report.plots import fans

        fitted, seen = (titled(self.groups[x], self._model) for x in ("fitted", "observed_data"))
        return fans(fitted, observed=seen)

    def update(self, data: Source, **options: Any) -> "Fit":
        """The fit to a later release of the whole series, starting from this one.

        It takes the options of `fit`.
        """
        from epiloom.api.fitting import fit

        options.setdefault("seed", self.seed)
        return fit(self.model.set(self.left_to_data), data, earlier=self, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its model and data, to a netCDF file that `load_fit` reads."""
        from epiloom.api.storage import save_fit

        save_fit(self, as_path("path", path))
