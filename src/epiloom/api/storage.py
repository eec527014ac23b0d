"""`fit.nc`: a fit as a netCDF file of numbers and text, which never holds code."""

import datetime
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from epiloom.api.filter_result import Summary
from epiloom.api.fitting import Fit
from epiloom.api.inputs import Observed
from epiloom.api.labels import SHOWN_LEVELS, Labels
from epiloom.data.files import replacing
from epiloom.data.series import Series
from epiloom.errors import InputError
from epiloom.inference.posterior import Posterior
from epiloom.model.fields import Block
from epiloom.model.model import Model
from epiloom.numerics.loops import Progress

FORMAT_VERSION = 1


def _as_json(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, Block):
        return value.numbers.tolist()
    raise InputError(
        "model", "has a Python function, and a saved fit never holds code. Write it as a formula."
    )


def save_fit(fit: Fit, path: Path) -> None:
    series = fit.observed.series
    about = {
        "model": fit.model.to_dict(),
        "seed": fit.seed,
        "warnings": fit.warnings,
        "data": series.account,
    }
    attributes = {"epiloom_format": FORMAT_VERSION, "about": json.dumps(about, default=_as_json)}
    groups = {
        "/": xr.Dataset(attrs=attributes),
        "posterior": fit.posterior,
        "observed_data": fit.observed.dataset,
        "end_state": Labels.of_state(fit.model).dataset(fit.draws.states, ("draw",)),
        "diagnostics": xr.merge([fit.conditional_log_likelihood, fit.ess]),
        **fit.summarise()._asdict(),
    }
    with replacing(path) as scratch:
        xr.DataTree.from_dict(groups).to_netcdf(scratch, engine="h5netcdf")


def _arrays(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(name): values.values for name, values in dataset.items()}


def _fit_from(tree: xr.DataTree) -> Fit:
    about = json.loads(tree.attrs["about"])
    groups = {name: group.to_dataset() for name, group in tree.children.items()}
    times = groups["observed_data"]["time"].values
    dated = times.dtype.kind == "M"
    days = times.astype("datetime64[D]").astype(float) if dated else times
    series = Series(days, dated, _arrays(groups["observed_data"]), about["data"])

    def summarise(
        levels: Sequence[float] = SHOWN_LEVELS, progress: Progress | None = None
    ) -> Summary:
        if tuple(levels) != SHOWN_LEVELS:
            raise InputError(
                "levels", f"a saved fit has {SHOWN_LEVELS} only. Fit again for others."
            )
        return Summary._make(groups[name] for name in Summary._fields)

    return Fit(
        observed=Observed(Model(**about["model"]), series),
        draws=Posterior(_arrays(groups["posterior"].isel(chain=0)), _arrays(groups["end_state"])),
        seed=about["seed"],
        conditional_log_likelihood=groups["diagnostics"]["conditional_log_likelihood"],
        ess=groups["diagnostics"]["ess"],
        warnings=tuple(about["warnings"]),
        summarise=summarise,
    )


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` or the command line wrote."""
    place = os.fspath(path)
    try:
        with xr.open_datatree(place, engine="h5netcdf") as tree:
            if tree.attrs["epiloom_format"] <= FORMAT_VERSION:
                return _fit_from(tree.load())
    except (OSError, KeyError, ValueError) as error:
        raise InputError(place, f"cannot be read as a saved fit ({error}).") from None
    raise InputError(place, "was saved by a later version of epiloom. Upgrade to read it.")
