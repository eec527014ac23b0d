"""The histories that the chains kept, as states and flows at the data's rows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.dynamics import wiring
from epiloom.inference.estimate import Histories, TimedEvents
from epiloom.inference.events.density import EVENTS, ModelDensity
from epiloom.inference.events.grid import Grid
from epiloom.inference.retracing import lanes_for
from epiloom.mcmc.density import Position
from epiloom.mcmc.lists import with_equal_rows
from epiloom.numerics.batch import stacked
from epiloom.numerics.threads import in_batches


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0))
def _at_rows(density: ModelDensity, position: Position) -> tuple[Any, Any, Any]:
    given = density.at(position)
    events, counts, _ = given.ledger.open(position[EVENTS])
    so_far, edges = given.tallies(events), jnp.append(0, density.closes)
    flows: dict[str, Array] = {
        name: jnp.diff(so_far[wiring.tally(name)][edges], axis=0)
        for name in density.system.structure.parts_of
    }
    start = given.scope.also(given.initial)
    initial = {part.name: start[part.name].values for part in start.structure.compartments}
    return given.states(events, counts), flows, initial


def histories_of(
    grid: Grid, density: ModelDensity, draws: np.ndarray, positions: list[Position]
) -> Histories:
    """`positions` has those of all the chains at each of some `draws`."""
    if grid.has_times:
        positions = with_equal_rows(positions, {EVENTS: grid.shape[0]})
    paths = jax.tree.map(
        lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]), stacked(positions, axis=1)
    )
    leaves, layout = jax.tree.flatten(paths)
    states, flows, initial = in_batches(
        lambda *own: _at_rows(density, jax.tree.unflatten(layout, own)),
        lanes_for(grid.target),
        *leaves,
    )
    timed = TimedEvents(paths[EVENTS], grid.positions) if grid.has_times else None
    return Histories(draws, states, flows, initial if grid.initial_entries else {}, timed)
