"""A fitted model and its draws, changed from the end of the data on."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from epiloom.data.timeline import Timeline
from epiloom.dynamics.prepare import Seen, prepare
from epiloom.dynamics.schedule import reporting
from epiloom.dynamics.system import Numbers, System, state_axes
from epiloom.errors import InputError
from epiloom.inference.posterior import Posterior
from epiloom.model.descriptions import NAMING
from epiloom.model.model import Model
from epiloom.model.overlays import before, overlaid, spelt_out
from epiloom.model.structure import UNIT_R0

_CHANGEABLE = (*NAMING, "strata", "stages", "strains")


def _outline(model: Model) -> Any:
    """What gives the state and the reports their shapes and meanings."""
    structure = model.resolved.structure
    fixed = "process", "link", "every", "initial_sd", "slope", "slope_sd"
    latents = {name: [getattr(x, key) for key in fixed] for name, x in model.latents.items()}
    delays = [(x.stages, x.daily and x.daily.longest) for x in structure.gauges]
    streams = {x.name: x.axes for x in structure.streams}, reporting(model)
    return state_axes(structure), dict(structure.levels), latents, delays, streams


@functools.partial(jax.jit, static_argnums=0)
def _unit_R0(system: System, numbers: Numbers, own: Numbers, draws: np.ndarray) -> Any:
    """`draws` gives the batch its size, since `own` may be empty."""
    return jax.vmap(lambda own, _: system.completed(numbers | own)[UNIT_R0])(own, draws)


def _with_own_draws(
    model: Model, new: Model, stated: Mapping[str, Any], ends: Posterior
) -> Numbers:
    """A fitted parameter keeps its draws, unless it is given a value."""
    own = {}
    for name in new.priors:
        old = next((x for x in model.priors if name in (x, before(model, x))), None)
        if old is None or (name == old and name in stated):
            advice = f'Give a number, or a formula such as "0.8 * {name}".'
            raise InputError(f"parameters.{name}", f"cannot take a prior after the fit. {advice}")
        own[name] = ends.parameters[old]
    return own


def changed(
    model: Model, changes: Any, timeline: Timeline, seen: Seen, ends: Posterior
) -> tuple[Model, Posterior]:
    changes = spelt_out(model.to_dict(), changes)
    for key in sorted(changes.keys() - {*_CHANGEABLE}):
        raise InputError(key, "cannot change once the model is fitted. Remove it.")
    new = overlaid(model, changes)
    if _outline(new) != _outline(model):
        raise InputError(
            "",
            "the fitted state cannot go on under other compartments, levels, stages, latents, "
            "delays or observations, or from another start. Put those in the model, and fit it "
            "again.",
        )
    own = _with_own_draws(model, new, changes.get("parameters", {}), ends)
    if model.resolved.structure.scales_to_R0:
        # Scaled afresh, transmission would make up for any change in contacts or durations.
        past = prepare(model, timeline, model.priors, seen=seen)
        draws = np.arange(len(ends))
        own[UNIT_R0] = np.asarray(_unit_R0(past.system, past.numbers, ends.parameters, draws))
    return new, Posterior(own, ends.states)
