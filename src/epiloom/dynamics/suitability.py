"""What each filter needs of a model, judged before it runs."""

import math
from typing import Any

import numpy as np

from epiloom.errors import InputError, require_known
from epiloom.model.model import Model
from epiloom.numerics.stand_in import SMALLEST_GAMMA_SHAPE
from epiloom.settings import BlockFilter, EnsembleFilter, Filter

_USE_PARTICLES = "Use the particle filter"
_MEMBERS_FOR_EACH_VALUE = 50  # with fewer, chance correlations shrink an ensemble


def require_gaussian(model: Model, method: Filter | None = None) -> None:
    """Refuse what two moments cannot describe."""
    structure = model.resolved.structure
    for latent in structure.latents:
        place, every = f"latents.{latent.name}", model.latents[latent.name].every
        if latent.kind == "arrivals":
            problem = "has arrivals, whose jumps a Gaussian filter cannot follow."
            raise InputError(place, f"{problem} {_USE_PARTICLES}.")
        if latent.kind == "gamma_noise" and latent.sigma:
            start = model.resolved.at_start(model.origin, False)
            shortest = SMALLEST_GAMMA_SHAPE * np.max(start.value(latent.sigma)) ** 2
            if every < shortest:
                advice = f"{_USE_PARTICLES}, or make its every at least {math.ceil(shortest)}."
                raise InputError(place, f"is too skewed for a Gaussian filter. {advice}")
    for stream in structure.streams:
        place = f"observations.{stream.name}"
        if stream.outliers and not isinstance(method, EnsembleFilter):
            problem = "have no variance, which the unscented filter needs."
            advice = f"{_USE_PARTICLES} or the filter enkf, or remove them."
            raise InputError(f"{place}.outliers", f"{problem} {advice}")
        if not stream.noise.variance:
            problem = "has no variance, which a Gaussian filter needs."
            raise InputError(f"{place}.noise", f"{problem} {_USE_PARTICLES}, or give it one.")


def _widest_observed_axis(model: Model) -> str | None:
    structure = model.resolved.structure
    axes = [a for a in structure.population_axes if any(a in x.axes for x in structure.streams)]
    return max(axes, key=lambda axis: len(structure.levels[axis]), default=None)


def _require_separable(model: Model, axis: str) -> None:
    structure = model.resolved.structure
    groups: dict[str, tuple[Any, ...]] = {
        "compartments.": structure.compartments,
        "latents.": structure.latents,
        "observations.": structure.streams,
    }
    parts = [(kind + x.name, x.axes) for kind, group in groups.items() for x in group]
    for place, axes in [*parts, *((x.place, x.axes) for x in structure.gauges)]:
        if axis not in axes:
            raise InputError(
                place,
                f"is shared by every {axis}, so the block filter cannot treat them apart. Give it "
                "that axis, or use the ensemble filter.",
            )


def settled_filter(model: Model, method: Filter) -> Filter:
    """The same settings, with any axis that they leave open chosen and checked."""
    structure = model.resolved.structure
    if isinstance(method, BlockFilter):
        if not (axis := method.blocks or _widest_observed_axis(model)):
            problem = "needs observations per some axis, whose levels are its blocks."
            raise InputError("the block filter", f"{problem} {_USE_PARTICLES}.")
        require_known("filter.blocks", "axis", [axis], structure.named_axes)
        _require_separable(model, axis)
        return method.model_copy(update={"blocks": axis})
    if not isinstance(method, EnsembleFilter) or method.localise is False:
        return method
    values = sum(math.prod(structure.shape(stream.axes)) for stream in structure.streams)
    needed = method.localise or method.radius or _MEMBERS_FOR_EACH_VALUE * values > method.members
    chosen = method.localise if isinstance(method.localise, str) else _widest_observed_axis(model)
    if not (needed and chosen):
        if method.localise or method.radius:
            raise InputError("filter.localise", "needs observations per some axis. Remove it.")
        return method.model_copy(update={"localise": False})
    require_known("filter.localise", "axis", [chosen], structure.named_axes)
    if method.radius:
        name = distances_along(model, chosen)
        if not name or (model.distances[name].within or np.inf) < method.radius:
            raise InputError(
                "filter.radius", f"needs [distances] along {chosen} that reach so far."
            )
    return method.model_copy(update={"localise": chosen})


def distances_along(model: Model, axis: str) -> str | None:
    return next((name for name, part in model.distances.items() if part.axis == axis), None)
