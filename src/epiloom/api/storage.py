"""`fit.nc`: a fit as a netCDF file of numbers and text, which never holds code."""

import dataclasses
import datetime
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from epiloom.api.fit_result import Fit, arrays_of
from epiloom.api.inputs import require_model
from epiloom.api.mixture import Mixture
from epiloom.data.clock import days_in
from epiloom.data.files import as_path, replacing, require_spared
from epiloom.data.series import Series
from epiloom.dynamics.fingerprints import fingerprint
from epiloom.errors import InputError
from epiloom.inference.verdict import Verdict
from epiloom.model.fields import Block
from epiloom.model.model import Model
from epiloom.settings import as_filter

FORMAT_VERSION = 1
_CODE = {"python": "left out"}  # in the place of a function, or of a noise made of them
_PLAIN_FIELDS = ("method", "account", "seed", "log_likelihood", "log_evidence", "left_to_data")


def _as_json(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value.numbers.tolist() if isinstance(value, Block) else _CODE


def description_of(model: Model) -> str:
    return json.dumps(model.to_dict(), default=_as_json)


def _root(about: Any, key: str = "about") -> xr.Dataset:
    text = json.dumps(about, default=_as_json)
    return xr.Dataset(attrs={"epiloom_format": FORMAT_VERSION, key: text})


def _tree(fit: Fit | Mixture) -> xr.DataTree:
    if isinstance(fit, Mixture):
        fits = {name: _tree(one) for name, one in fit.fits.items()}
        return xr.DataTree(_root(dict(fit.weights), "weights"), fits)
    about = {name: getattr(fit, name) for name in _PLAIN_FIELDS} | {
        "model": fit.model.to_dict(),
        "fingerprint": fingerprint(fit.model.resolved, fit.observed.timeline.times),
        "filter": fit.filter and fit.filter.model_dump(),
        "verdict": dataclasses.asdict(fit.verdict),
        "revised": fit.revised,
        "data": fit.series.account,
    }
    return xr.DataTree.from_dict({"/": _root(about), **fit.groups})


def save_fit(fit: Fit | Mixture, path: Path) -> None:
    with replacing(path) as scratch:
        _tree(fit).to_netcdf(scratch, engine="h5netcdf")


def _with_code(saved: Any, given: Any, place: str) -> Any:
    """A saved description, with the code that it lacks taken from the same places of another."""
    if saved == _CODE:
        if json.loads(json.dumps(given, default=_as_json)) != _CODE:
            raise InputError(place, "was a Python function in the fitted model. Pass that model.")
        return given
    if isinstance(saved, list):
        own = dict(enumerate(given)) if isinstance(given, list) else {}
        return [_with_code(x, own.get(index), place) for index, x in enumerate(saved)]
    if isinstance(saved, dict):
        own = dict(given) if isinstance(given, Mapping) else {}
        return {k: _with_code(x, own.get(k), f"{place}.{k}") for k, x in saved.items()}
    return saved


def _fit_from(tree: xr.DataTree, given: Model | None) -> Fit:
    about = json.loads(tree.attrs["about"])
    # A tree's own load skips any variable that has the name of its group.
    groups = {name: group.to_dataset().load() for name, group in tree.children.items()}
    times = groups["observed_data"]["time"].values
    dated, days = times.dtype.kind == "M", days_in(times)
    has_code, model = json.dumps(_CODE) in json.dumps(about["model"]), None
    if given or not has_code:
        model = Model(**_with_code(about["model"], given and given.to_dict(), "model"))
    fit = Fit(
        **{name: about[name] for name in _PLAIN_FIELDS},
        verdict=Verdict(**{name: tuple(x) for name, x in about["verdict"].items()}),
        filter=about["filter"] and as_filter(about["filter"]),
        revised=tuple(about["revised"]),
        groups=groups,
        series=Series(days, dated, arrays_of(groups["observed_data"]), tuple(about["data"])),
        _model=model,
    )
    if model and has_code:
        now, then = fingerprint(model.resolved, fit.observed.timeline.times), about["fingerprint"]
        if len(now) != len(then) or not np.allclose(now, then, 1e-9, 0, equal_nan=True):
            problem = "has functions that give other values than those that were fitted."
            raise InputError("model", f"{problem} Pass the fitted model, or fit this one.")
    return fit


def _mixture_from(tree: xr.DataTree, given: Model | None) -> Mixture:
    weights = json.loads(tree.attrs["weights"])
    fits = {x: _fit_from(tree.children[x], given and given.variant(x)) for x in weights}
    return Mixture(fits, weights)


def load_fit(path: str | os.PathLike[str], model: Model | None = None) -> Any:
    """Read a `Fit` or a `Mixture` that its `save` or the command line wrote.

    If its model had Python functions, forecasting and updating need that `model` again.
    """
    if Path(place := str(as_path("fit", path))).is_dir():
        raise InputError(place, "is a folder. Name the fit.nc in it.")
    require_spared(Path(place))
    if model is not None:
        require_model(model)
    try:
        with xr.open_datatree(place, engine="h5netcdf") as tree:
            if tree.attrs["epiloom_format"] <= FORMAT_VERSION:
                return (_mixture_from if "weights" in tree.attrs else _fit_from)(tree, model)
    except InputError:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise InputError(place, f"cannot be read as a saved fit ({error}).") from None
    raise InputError(place, "was saved by a later version of epiloom. Upgrade to read it.")
