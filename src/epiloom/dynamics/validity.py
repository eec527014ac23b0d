"""Brings a state that a Gaussian filter made back among those that the model can be in."""

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics import latents
from epiloom.dynamics.transitions import Counts
from epiloom.model.axes import Labelled, elementwise
from epiloom.model.scope import Scope
from epiloom.model.structure import CLOCK


def _floors(scope: Scope) -> dict[str, float]:
    """The least value of each array of the state that is not a count."""
    structure = scope.structure
    floors = dict.fromkeys([CLOCK, *latents.all_held(structure)], -jnp.inf)
    return floors | {x.name: -1.0 for x in structure.latents if x.kind == "gamma_noise"}


def _total(scope: Scope, counts: Counts) -> Labelled:
    parts = scope.structure.compartments
    return scope.headcount(Labelled(counts[x.name], x.axes) for x in parts)


def totals(scope: Scope, state: Counts) -> dict[str, Array | None]:
    """For a compartment, everyone in the stratum. A tally is part of no total, and so has 1."""
    everyone, others = _total(scope, state), _floors(scope)
    found = {name: None if name in others else jnp.ones(()) for name in state}
    found |= {x.name: everyone.along(x.axes) for x in scope.structure.compartments}
    return {k: x if x is None else jnp.broadcast_to(x, state[k].shape) for k, x in found.items()}


def projected(scope: Scope, state: Counts) -> Counts:
    """No count is negative, and each stratum keeps its total. A valid state is not changed."""
    structure, floors = scope.structure, _floors(scope)
    # Unlike a maximum, this keeps the slope of a count that is exactly 0.
    raised = {k: jnp.where(x < floors.get(k, 0.0), floors.get(k, 0.0), x) for k, x in state.items()}
    added = _total(scope, {name: raised[name] - state[name] for name in state})
    # Taking at most half of anyone keeps a state valid when it is mirrored in its projection.
    kept = elementwise(
        lambda more, everyone: 1 - more / jnp.where(more > 0, jnp.maximum(everyone, 2 * more), 1),
        added,
        _total(scope, raised),
    )
    return raised | {x.name: raised[x.name] * kept.along(x.axes) for x in structure.compartments}
