"""Where each chain begins, or which value of the data no history can explain."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.distributions.network import incidence_of, words_for
from epiloom.errors import InputError
from epiloom.inference.events.density import EVENTS, PARAMETERS, ModelDensity
from epiloom.inference.events.grid import Grid
from epiloom.inference.events.suitability import counts_flows, exact_streams
from epiloom.inference.likelihood import PLAUSIBLE
from epiloom.mcmc.chains import room_for
from epiloom.mcmc.density import Position
from epiloom.mcmc.guessing import Reading
from epiloom.mcmc.rounding import Constraints, Impossible, order_of
from epiloom.mcmc.starting import caused, guessed, impossible_cells
from epiloom.model.axes import Labelled
from epiloom.model.scope import Scope, unguarded
from epiloom.model.structure import Stream
from epiloom.numerics.keys import child

MOST_TIMED_EVENTS = 200_000
_SCATTER, _WIDEST = 0.5, 3.0  # prior sds, at the first attempt and at the last
_ATTEMPTS = 30  # where the initial state is uncertain
_CHECK = "Check that value and those before it, and the model's initial counts and flows."


def _counts_behind(grid: Grid, stream: Stream) -> np.ndarray:
    """Roughly the signal that each noisy value implies, as if its mean were linear in that."""
    start, (gauge,) = grid.start, stream.gauges
    rows = []
    for time, seen in zip(grid.target.timeline.times, grid.target.seen[stream.name], strict=True):
        scope = Scope(start.structure, start.numbers, start.given | {"t": time}, guard=unguarded)
        signals = [Labelled(np.full(seen.shape, count), gauge.axes) for count in (0.0, 1.0)]
        base, one = (scope.counting({gauge.known_as: x}).value(stream.mean) for x in signals)
        with np.errstate(all="ignore"):
            rows.append(np.divide(seen - base, one - base))
    return np.maximum(np.stack(rows), 0)


def _readings(grid: Grid) -> Iterator[tuple[Stream, Reading]]:
    exact = exact_streams(grid.target.model)
    for stream in filter(counts_flows, grid.structure.streams):
        values = grid.target.seen[stream.name] if stream in exact else _counts_behind(grid, stream)
        totals = np.append(np.nan, values)
        labels, known = grid.labels(stream), np.isfinite(totals)
        yield stream, Reading(labels * known[labels], np.where(known, totals, 0), stream in exact)


def behind_initial_state(grid: Grid) -> tuple[int, ...]:
    """The entries of the parameters that it rests on."""
    target, structure = grid.target, grid.structure
    if structure.beginning:
        return tuple(range(target.atlas.size + 1))
    names = {name for part in structure.compartments for name in part.initial.reads}
    for _ in target.model.priors:
        names |= {
            x for k, prior in target.model.priors.items() if k in names for x in prior.parents
        }
    return tuple(index for index, owner in enumerate(target.atlas.owners) if owner in names)


@jax.jit(static_argnums=0)
def _placed(room: int, density: ModelDensity, position: Position, key: Array, events: Array) -> Any:
    ledger = density.ledger(EVENTS, position)
    return ledger.placed(key, events, order_of(ledger.network.ends), room)


def first_positions(grid: Grid, density: ModelDensity, chains: int) -> list[Position]:
    """Scattered about the stated values. Their histories meet all exact data."""
    target, random, ends = grid.target, grid.target.random, grid.positions.ends
    streams, readings = [list(x) for x in zip(*_readings(grid), strict=True)] or ([], [])
    incidence = incidence_of(ends, len(grid.positions.states))
    constraints = Constraints(
        incidence, readings, grid.shape, order_of(ends) if grid.has_times else None
    )
    attempts = _ATTEMPTS if behind_initial_state(grid) else 1

    def start() -> tuple[np.ndarray, np.ndarray] | Impossible:
        centre = target.stated if target.earlier is None else random.choice(target.earlier)
        failure, tried = None, set()
        for spread in np.linspace(_SCATTER * (target.earlier is None), _WIDEST, attempts):
            own = np.clip(
                centre + spread * random.standard_normal(len(centre)), -PLAUSIBLE, PLAUSIBLE
            )
            position = {PARAMETERS: np.pad(own, (0, sum(density.sizes) - len(own)))}
            expected, initial = jax.device_get(guessed(density, position, readings))
            if np.isfinite(initial).all() and initial.tobytes() not in tried:
                tried.add(initial.tobytes())
                try:
                    events = constraints.nearest(
                        expected, initial, random.uniform(0.1, 0.9, len(initial))
                    )
                    return position[PARAMETERS], caused(density, position, events)
                except Impossible as error:
                    failure = failure or error
        if failure is None:
            raise InputError("initial", "is out of range at every value tried. Narrow its priors.")
        return failure

    if isinstance(first := start(), Impossible):
        raise InputError(
            grid.place(streams[first.reading], first.label),
            f"no history can explain the value {readings[first.reading].totals[first.label]:g}: by "
            f"then, too few people are left who could have made that move. {_CHECK}",
        )
    others = (start() for _ in range(chains - 1))
    found = [first, *(first if isinstance(one, Impossible) else one for one in others)]
    most = max(events.sum() for _, events in found)
    if grid.has_times and most > MOST_TIMED_EVENTS:
        problem = (
            f"gives about {most:,.0f} events, and the method events can time {MOST_TIMED_EVENTS:,}."
        )
        raise InputError("dynamics", f"{problem} Make it discrete.")
    room = room_for(most) if grid.has_times else 0
    return [
        {
            PARAMETERS: x,
            EVENTS: _placed(room, density, {PARAMETERS: x}, child(target.key, i), events),
        }
        for i, (x, events) in enumerate(found)
    ]


@jax.jit
def _faults(density: ModelDensity, position: Position) -> tuple[Array, dict[str, Array]]:
    given = density.at(position)
    terms = given.report_terms(*given.ledger.open(position[EVENTS])[:2]) if density.noisy else {}
    return impossible_cells(density, position), {k: ~jnp.isfinite(x) for k, x in terms.items()}


def fault_in(grid: Grid, density: ModelDensity, position: Position) -> InputError | None:
    """The error for whatever makes this history impossible, were no better one found."""
    cells, values = jax.device_get(_faults(replace(density, floor=np.float64(0)), position))
    for stream in (x for x in grid.structure.streams if np.any(values.get(x.name))):
        label = int(values[stream.name].argmax()) + 1
        value = grid.target.seen[stream.name].flat[label - 1]
        problem = f"no history was found under which the value {value:g} has any chance."
        return InputError(grid.place(stream, label), f"{problem} {_CHECK}")
    for step, unit in np.argwhere(cells)[:1]:
        time = grid.target.timeline.clock.name(grid.edges[step + 1])
        return InputError(
            ", ".join([*words_for(grid.positions.levels(grid.structure), unit), time]),
            "no history was found that explains the data. They need an event by about then whose "
            "rate is 0, such as an infection with nobody to cause it. Check the initial counts, "
            "or add a small rate of infection from outside.",
        )
    return None
