"""The sections that the pages of filters, fits and forecasts share."""

from collections.abc import Iterator

import xarray as xr

from epiloom.api.checking import describe_data, describe_dynamics
from epiloom.api.inputs import Observed
from epiloom.api.labels import cells_in, titled
from epiloom.model.model import Model
from epiloom.model.structure import R_EFFECTIVE
from epiloom.report import plots
from epiloom.report.page import Part
from epiloom.report.panels import MOST_PANELS

BANDS = "Lines are medians, and bands are 50% and 95% intervals."
FILTERED = "Each time uses the data up to it."
SMOOTHED = "Each time uses the later data too."
_FIRST_LEVELS = 3


def of_states(
    heading: str, note: str, model: Model, states: xr.Dataset, future: xr.Dataset | None
) -> Part:
    if cells_in(states) > MOST_PANELS:
        states = states.head(dict.fromkeys({*states.dims} - {"time", "statistic"}, _FIRST_LEVELS))
        note += f" These are the first {_FIRST_LEVELS} levels of each axis: states.csv has all."
    shown = titled(states, model), future and titled(future, model)
    return Part(
        heading, note, plots.fans(*shown, hide_empty=next(iter(states)) in model.compartments)
    )


def of_latents(
    model: Model, states: xr.Dataset, future: xr.Dataset | None, note: str
) -> Iterator[Part]:
    if model.R_effective:
        yield of_states("Effective reproduction number", note, model, states[[R_EFFECTIVE]], future)
    if model.latents:
        yield of_states("Latent processes", note, model, states[list(model.latents)], future)


def of_data(observed: Observed) -> Part:
    return Part("How the data were read", lines=describe_data(observed))


def of_method(
    observed: Observed, ess: xr.DataArray | None, particles: int, account: str
) -> Iterator[Part]:
    if ess is not None:
        note = "How many particles carry the result. It dips where a report surprises the model."
        yield Part("Effective sample size", note, plots.effective_sample_size(ess, particles))
    yield of_data(observed)
    model = observed.model
    note = f"Dynamics: {describe_dynamics(model)}. {account}"
    yield Part("Model and method", note, table=model.flows_table(), svg=model.diagram())
