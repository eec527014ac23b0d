"""Puts names on arrays, and lays labelled arrays out as tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import numpy as np
import pandas as pd
import xarray as xr

from epiloom.data.timeline import Timeline
from epiloom.dynamics.system import state_axes
from epiloom.model.model import Model
from epiloom.model.structure import R_EFFECTIVE

SHOWN_LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)
Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


@dataclass(frozen=True)
class Labels:
    """The times of a run's rows, and the axes of each of its variables."""

    times: np.ndarray
    axes_of: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, timeline: Timeline) -> "Labels":
        structure = model.resolved.structure
        shown = {R_EFFECTIVE: model.resolved.infection.separate} if structure.shows_R else {}
        return cls(timeline.labels, structure.axes_of | shown, structure.levels)

    @classmethod
    def of_state(cls, model: Model) -> "Labels":
        """For the whole state, with its stages and hidden compartments."""
        structure = model.resolved.structure
        return cls(np.empty(0), state_axes(structure), structure.levels)

    @classmethod
    def of_priors(cls, model: Model) -> "Labels":
        axes = {name: prior.per for name, prior in model.priors.items()}
        return cls(np.empty(0), axes, model.resolved.structure.levels)

    def dataset(self, tree: Any, leading: Sequence[str], bare_name: str = "state") -> xr.Dataset:
        """A pytree of arrays that all begin with the `leading` dimensions."""
        arrays = {
            jax.tree_util.keystr(path, simple=True, separator=".") or bare_name: values
            for path, values in jax.tree.leaves_with_path(tree)
        }
        variables = {}
        for name in [name for name in self.axes_of if name in arrays] or arrays:
            unnamed = [f"{name}_{index}" for index in range(np.ndim(arrays[name]) - len(leading))]
            variables[name] = ((*leading, *self.axes_of.get(name, unnamed)), arrays[name])
        dataset = xr.Dataset(variables)
        coordinates = {axis: list(levels) for axis, levels in self.levels.items()}
        for dimension in {"time", "chain", "draw"} & set(dataset.dims):
            size = dataset.sizes[dimension]
            dataset.coords[dimension] = (
                self.times[:size] if dimension == "time" else np.arange(size)
            )
        return dataset.assign_coords({a: c for a, c in coordinates.items() if a in dataset.dims})

    def by_draw(
        self, arrays: Mapping[str, np.ndarray], draws: np.ndarray, *more: str
    ) -> xr.Dataset:
        """Arrays that begin with these draws of each chain in turn, and then `more` dimensions."""
        own = {name: x.reshape(-1, len(draws), *x.shape[1:]) for name, x in arrays.items()}
        return self.dataset(own, ("chain", "draw", *more)).assign_coords(draw=draws)


def _axes(values: xr.Dataset | xr.DataArray) -> set[Any]:
    return {*values.dims} - {"scenario", "chain", "draw", "time", "statistic"}


def cells_in(values: xr.Dataset) -> int:
    return sum(math.prod(x.sizes[axis] for axis in _axes(x)) for x in values.values())


def in_all(values: Labelled) -> Labelled:
    """Summed over the model's axes. It is NaN where any level is."""
    return values.sum(_axes(values), skipna=False)


def titled(values: xr.Dataset, model: Model | None) -> xr.Dataset:
    """With the levels' titles in place of their codes, for people to read."""
    strata = {
        k: x for k, x in (model.strata if model else {}).items() if x.titles and k in values.dims
    }
    titles = {k: dict(zip(x.levels, x.titles, strict=True)) for k, x in strata.items()}
    return values.assign_coords(
        {k: [own[x] for x in values[k].values] for k, own in titles.items()}
    )


def statistic_names(levels: Sequence[float]) -> list[str]:
    return ["mean", "sd", *(f"q{level:.10g}" for level in levels)]


def summary_of_draws(draws: xr.Dataset) -> xr.Dataset:
    """The statistics that a filter reports, of equally weighted draws."""
    quantiles = draws.quantile(SHOWN_LEVELS, "draw", method="inverted_cdf", skipna=False)
    parts = [draws.mean("draw", skipna=False), draws.std("draw", skipna=False)]
    parts += [quantiles.sel(quantile=level, drop=True) for level in SHOWN_LEVELS]
    return xr.concat(parts, pd.Index(statistic_names(SHOWN_LEVELS), name="statistic"))


def summary_of_chains(draws: xr.Dataset) -> xr.Dataset:
    pooled = [draws.isel(chain=chain, drop=True) for chain in range(draws.sizes["chain"])]
    return summary_of_draws(xr.concat(pooled, "draw"))


def summary_table(summaries: xr.Dataset) -> pd.DataFrame:
    """A row for each variable, time and cell, and a column for each statistic."""
    statistics = list(summaries["statistic"].values)
    tables = [
        values.to_dataset("statistic").to_dataframe().reset_index().assign(name=name)
        for name, values in summaries.items()
    ]
    table = pd.concat(tables).dropna(subset=statistics, how="all")
    axes = [dim for dim in summaries.dims if dim not in ("time", "statistic")]
    notes = [name for name in summaries.coords if name not in summaries.dims]
    return table[["name", "time", *axes, *statistics, *notes]].reset_index(drop=True)


def spread_once(draws: xr.Dataset) -> xr.Dataset:
    """With every variable over all the axes.

    A variable that lacks an axis stands in that axis's first level only, and is blank in the
    others, so that adding up a column never counts anybody twice.
    """
    spread = {}
    for name, values in draws.items():
        for axis in _axes(draws) - {*values.dims}:
            values = values.where(draws[axis] == draws[axis].values[0])
        spread[name] = values
    return xr.Dataset(spread, draws.coords)


def draws_table(draws: xr.Dataset) -> pd.DataFrame:
    """A row for each draw, time and cell, and a column for each variable."""
    axes = [dim for dim in draws.dims if dim not in ("draw", "time")]
    return spread_once(draws).to_dataframe(["draw", "time", *axes]).reset_index()
