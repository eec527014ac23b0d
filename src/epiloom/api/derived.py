"""Reproduction numbers, growth rates and equilibria, at a model's stated values."""

from typing import Literal

import numpy as np
import xarray as xr

from epiloom.api.inputs import require_model
from epiloom.api.labels import Labels
from epiloom.dynamics import derived
from epiloom.errors import require_known
from epiloom.model.model import Model
from epiloom.model.scope import Scope


def by_epidemic(model: Model, name: str, values: np.ndarray) -> xr.DataArray:
    resolved = model.resolved
    labels = Labels(np.empty(0), {name: resolved.infection.separate}, resolved.structure.levels)
    return labels.dataset({name: values}, ())[name]


def reproduction_number(
    model: Model, at: Literal["susceptible", "disease-free"] = "susceptible"
) -> xr.DataArray:
    """R0, by the next-generation matrix, at the rates of the start with latents at their medians.

    It is that of the model's stated people had none been infected, or else that of the disease-free
    equilibrium. Each strain has its own, as has each level of an axis whose levels never meet.
    """
    require_model(model)
    require_known("at", "choice", [at], ["susceptible", "disease-free"])
    values = derived.reproduction_number(model.resolved, model.origin, at == "disease-free")
    return by_epidemic(model, "R0", values)


def growth_rate(model: Model) -> xr.DataArray:
    """The exponential rate per day at which a few infections grow, in the setting of R0."""
    require_model(model)
    return by_epidemic(model, "growth_rate", derived.growth_rate(model.resolved, model.origin))


def equilibrium(model: Model, kind: str = "endemic") -> xr.Dataset:
    """The "endemic" or "disease-free" counts at which the ODE rests, at the rates of the start."""
    require_model(model)
    require_known("kind", "choice", [kind], ["endemic", "disease-free"])
    structure, numbers = (
        model.resolved.structure,
        derived.rate_numbers(model.resolved, model.origin),
    )
    scope = Scope(structure, {}, derived.steady_counts(model.resolved, numbers, kind == "endemic"))
    counts = {name: scope[name].values for name in model.compartments}
    return Labels(np.empty(0), structure.axes_of, structure.levels).dataset(counts, ())
