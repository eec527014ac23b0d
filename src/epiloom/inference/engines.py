"""From a method's settings to its engine."""

import importlib

from epiloom.errors import InputError
from epiloom.inference.estimate import Estimate
from epiloom.inference.target import Target
from epiloom.methods import Automatic, Events, LiuWest

_MODULES = {"auto": "automatic", "map": "optimise", "mle": "optimise", "liu-west": "liu_west"}


def estimate(target: Target) -> Estimate:
    """By the model's `[fit]`. An engine's module is loaded only if it is used."""
    settings = target.model.fit
    if not target.model.priors and not isinstance(settings, Automatic | Events | LiuWest):
        problem = f"{settings.method} has nothing to estimate, since no parameter has a prior."
        raise InputError("fit.method", f"{problem} Give one a prior, or use the default method.")
    name = _MODULES.get(settings.method, settings.method)
    return importlib.import_module(f"{__package__}.{name}").fit(target, settings)
