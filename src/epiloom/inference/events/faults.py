"""Names the value or the event that makes a history impossible."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.distributions.network import words_for
from epiloom.errors import InputError
from epiloom.inference.events.density import EVENTS, ModelDensity
from epiloom.inference.events.grid import Grid
from epiloom.mcmc.density import Position
from epiloom.mcmc.starting import impossible_cells, openings

CHECK = "Check that value and those before it, and the model's initial counts and flows."


@jax.jit
def _faults(density: ModelDensity, position: Position) -> tuple[Array, Array, dict[str, Array]]:
    """Those by step and unit, the events that may be their cause, and those among the reports."""
    given = density.at(position)
    events, counts, _ = given.ledger.open(position[EVENTS])
    orphans = (events > 0) & ~openings(density, position, events)[0]
    terms = given.report_terms(events, counts) if density.noisy else {}
    values = {name: ~jnp.isfinite(x) for name, x in terms.items()}
    return impossible_cells(density, position), orphans, values


def fault_in(grid: Grid, density: ModelDensity, position: Position) -> InputError | None:
    """The error for whatever makes this history impossible, were no better one found."""
    cells, orphans, values = jax.device_get(
        _faults(replace(density, floor=np.float64(0)), position)
    )
    for stream in (x for x in grid.structure.streams if np.any(values.get(x.name))):
        label = int(values[stream.name].argmax()) + 1
        value = grid.target.seen[stream.name].flat[label - 1]
        problem = f"no history was found under which the value {value:g} has any chance."
        return InputError(grid.place(stream, label), f"{problem} {CHECK}")
    for step, unit in np.argwhere(cells)[:1]:
        names = [grid.positions.flows[x].name for x in np.flatnonzero(orphans[:, step, unit])[:1]]
        time = grid.target.timeline.clock.name(grid.edges[step + 1])
        return InputError(
            ", ".join([*names, *words_for(grid.positions.levels(grid.structure), unit), time]),
            "no history was found that explains the data. They need such an event at about that "
            "time, but its rate is 0. Check that rate and the initial counts. For an infection "
            "with nobody to cause it, add a small rate from outside.",
        )
    return None
