"""Where each chain begins, or which value of the data no history can explain."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from epiloom.distributions.network import incidence_of, most_events
from epiloom.errors import InputError
from epiloom.inference.events.density import EVENTS, PARAMETERS, ModelDensity
from epiloom.inference.events.faults import CHECK
from epiloom.inference.events.grid import Grid
from epiloom.inference.events.suitability import counts_flows, exact_streams
from epiloom.inference.likelihood import PLAUSIBLE
from epiloom.mcmc.density import Position
from epiloom.mcmc.guessing import Reading
from epiloom.mcmc.lists import room_for
from epiloom.mcmc.rounding import Constraints, Impossible, order_of
from epiloom.mcmc.starting import first_history
from epiloom.model.axes import Labelled
from epiloom.model.scope import Scope, unguarded
from epiloom.model.structure import Stream
from epiloom.numerics.keys import child

MOST_TIMED_EVENTS = 200_000
_SCATTER, _WIDEST = 0.5, 3.0  # prior sds, at the first attempt and at the last
_ATTEMPTS = 100  # where the initial state is uncertain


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


@jax.jit(static_argnums=0)
def _placed(rows: int, density: ModelDensity, vector: Array, key: Array, events: Array) -> Position:
    ledger = density.at({PARAMETERS: vector}).ledger
    value = ledger.placed(key, events, order_of(ledger.network.ends), rows)
    return {PARAMETERS: vector, EVENTS: value}


@jax.jit
def _initial(density: ModelDensity, vector: Array) -> Array:
    return density.at({PARAMETERS: vector}).ledger.initial


class _Search:
    """For parameters and counts of events that meet all exact data."""

    def __init__(self, grid: Grid, density: ModelDensity) -> None:
        self.grid, self.density, self.target = grid, density, grid.target
        self.readings, ends = dict(_readings(grid)), grid.positions.ends
        incidence = incidence_of(ends, len(grid.positions.states))
        order = order_of(ends) if grid.has_times else None
        self.constraints = Constraints(incidence, [*self.readings.values()], grid.shape, order)
        self.entries = np.array(grid.initial_entries, int)

    @functools.cached_property
    def _influence(self) -> np.ndarray:
        """[entry, unit]: whether the one changes the other's initial state."""
        shifts = PLAUSIBLE * np.eye(sum(self.density.sizes))[self.entries]
        return np.array(
            [(_initial(self.density, x) != _initial(self.density, -x)).any(1) for x in shifts]
        )

    def found(self) -> tuple[np.ndarray, np.ndarray] | Impossible:
        """Where a unit has no history, whatever its initial state rests on is drawn again."""
        target, random, density = self.target, self.target.random, self.density
        centre = target.stated if target.earlier is None else random.choice(target.earlier)
        centre = np.pad(centre, (0, sum(density.sizes) - len(centre)))
        vector, failure, tried = centre.copy(), None, set()
        redrawn = np.arange(target.atlas.size)
        attempts = _ATTEMPTS if len(self.entries) else 1
        for spread in np.linspace(_SCATTER * (target.earlier is None), _WIDEST, attempts):
            scattered = centre[redrawn] + spread * random.standard_normal(len(redrawn))
            vector[redrawn] = scattered.clip(-PLAUSIBLE, PLAUSIBLE)
            initial = np.asarray(_initial(density, vector))
            if np.isfinite(initial).all() and initial.tobytes() not in tried:
                tried.add(initial.tobytes())
                position, offsets = {PARAMETERS: vector}, random.uniform(0.1, 0.9, len(initial))
                try:
                    events = first_history(density, position, self.constraints, initial, offsets)
                    return vector, events
                except Impossible as error:
                    failure = error
                if len(self.entries):
                    redrawn = self.entries[self._influence @ failure.units]
        if failure is None:
            raise InputError("initial", "is out of range at every value tried. Narrow its priors.")
        return failure

    def error(self, failure: Impossible) -> InputError:
        index, label = failure.first()
        stream, reading = list(self.readings.items())[index]
        proved = not (len(self.entries) or self.grid.has_quick_cycles)
        problem = (
            f"no history {'can explain' if proved else 'was found that explains'} the value "
            f"{reading.totals[label]:,.0f}: given the other values until then, too few people can "
            f"be there to make that move. {CHECK}"
        )
        problem += " People move only once in a step." * (not self.grid.has_times)
        problem += " The priors of those counts may be too narrow." * bool(len(self.entries))
        return InputError(self.grid.place(stream, label), problem)


def _rows_for(grid: Grid, events: float) -> int:
    if events > MOST_TIMED_EVENTS:
        problem = f"gives about {events:,.0f} events, but this method times {MOST_TIMED_EVENTS:,}"
        raise InputError("dynamics", f"{problem} at most. Make it discrete.")
    bound = None if grid.initial_entries else most_events(grid.positions.ends, grid.stated_state)
    return min(room_for(events), bound or room_for(events))


def first_positions(grid: Grid, density: ModelDensity, chains: int) -> list[Position]:
    """Scattered about the stated values, or at an earlier fit's draws."""
    search = _Search(grid, density)
    if isinstance(first := search.found(), Impossible):
        raise search.error(first)
    others = (search.found() for _ in range(chains - 1))
    found = [first, *(first if isinstance(one, Impossible) else one for one in others)]
    rows = _rows_for(grid, max(events.sum() for _, events in found)) if grid.has_times else 0
    return [
        _placed(rows, density, vector, child(grid.target.key, number), events)
        for number, (vector, events) in enumerate(found)
    ]
