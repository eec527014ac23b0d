"""Lists of timed events have a fixed number of rows, which must leave them room to grow."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from epiloom.distributions.events import NO_UNIT, EventList
from epiloom.mcmc.chains import Chain
from epiloom.mcmc.density import Position
from epiloom.mcmc.kernel import tallies
from epiloom.numerics.loops import require_room


def room_for(events: float) -> int:
    """How many rows leave a list of so many events free to grow."""
    return int(1.1 * events + 6 * np.sqrt(events) + 16)


def with_rows(events: EventList, rows: int, flows: int) -> EventList:
    """Lists with so many rows, of which those added or dropped are unused."""
    widths = [(0, 0)] * (events.ndim - 1) + [(0, max(rows - events.shape[-1], 0))]
    columns = zip(events, (np.inf, flows, NO_UNIT), (float, np.int32, np.int32), strict=True)
    return EventList(
        *(
            np.pad(np.asarray(x, kind), widths, constant_values=blank)[..., :rows]
            for x, blank, kind in columns
        )
    )


def _resized(position: Position, rows: Mapping[str, int], flows: Mapping[str, int]) -> Position:
    return position | {name: with_rows(position[name], x, flows[name]) for name, x in rows.items()}


def with_room(positions: list[Position], flows: Mapping[str, int]) -> list[Position]:
    """With lists of one length, in which the fullest is free to grow.

    Here and below, `flows` has the number of transitions of each part that is a list.
    """
    rows = {k: room_for(max((x[k].time < np.inf).sum() for x in positions)) for k in flows}
    return [_resized(position, rows, flows) for position in positions]


def with_equal_rows(positions: list[Position], flows: Mapping[str, int]) -> list[Position]:
    """Padded so that they can be stacked, though lists grew between one and the next."""
    rows = {name: max(x[name].shape[-1] for x in positions) for name in flows}
    return [_resized(position, rows, flows) for position in positions]


def with_enough_rows(
    run: Callable[[list[Chain]], tuple[list[Chain], Any]],
    chains: list[Chain],
    flows: Mapping[str, int],
) -> tuple[list[Chain], Any]:
    """What a run gives with lists of any length: while one is crowded, it is run with longer."""
    while True:
        later, found = run(chains)
        if not any(tally.crowded for chain in later for tally in tallies(chain.tuning)):
            return later, found
        chains = [chain._replace(position=_lengthened(chain.position, flows)) for chain in chains]


def _lengthened(position: Position, flows: Mapping[str, int]) -> Position:
    rows = {name: room_for(1.3 * position[name].shape[0]) for name in flows}
    require_room("events", 3 * sum(rows.values()), "Narrow the priors, or use discrete time.")
    return _resized(position, rows, flows)
