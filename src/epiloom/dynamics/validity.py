"""Brings a state that a Gaussian filter made back among those that the model can be in."""

import jax.numpy as jnp

from epiloom.dynamics import latents
from epiloom.dynamics.transitions import Counts
from epiloom.model.axes import Labelled, elementwise
from epiloom.model.scope import Scope
from epiloom.model.structure import CLOCK


def projected(scope: Scope, state: Counts) -> Counts:
    """No count is negative, and each stratum keeps its total. A valid state is not changed."""
    structure = scope.structure
    floors = {name: -jnp.inf for latent in structure.latents for name in latents.held_as(latent)}
    floors |= {latent.name: -1.0 for latent in structure.latents if latent.kind == "gamma_noise"}
    floors[CLOCK] = -jnp.inf
    # Unlike a maximum, this keeps the slope of a count that is exactly 0.
    raised = {k: jnp.where(x < floors.get(k, 0.0), floors.get(k, 0.0), x) for k, x in state.items()}

    def total(counts: Counts) -> Labelled:
        return scope.headcount(
            {x.name: Labelled(counts[x.name], x.axes) for x in structure.compartments}
        )

    added = total({name: raised[name] - state[name] for name in state})
    # Taking at most half of anyone keeps a state valid when it is mirrored in its projection.
    kept = elementwise(
        lambda more, everyone: 1 - more / jnp.where(more > 0, jnp.maximum(everyone, 2 * more), 1),
        added,
        total(raised),
    )
    return raised | {x.name: raised[x.name] * kept.along(x.axes) for x in structure.compartments}
