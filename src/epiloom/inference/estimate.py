"""What any engine gives back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from epiloom.filtering.run import Run
from epiloom.settings import Filter


class TimedEvents(NamedTuple):
    lists: Any  # an `EventList` for each path
    positions: Any  # the `Positions` that name its transitions and units


class Histories(NamedTuple):
    """Hidden events that were drawn with the parameters. Each array has the paths first.

    Attributes:
        draws: The positions of those along each chain.
        flows: The events since the row before.
        initial: The initial state, if it is uncertain.
    """

    draws: np.ndarray
    states: dict[str, np.ndarray]
    flows: dict[str, np.ndarray]
    initial: dict[str, np.ndarray]
    timed: TimedEvents | None


@dataclass(frozen=True)
class Estimate:
    """Equally weighted draws of the parameters, and what is known of their worth.

    Attributes:
        account: What was done, and why.
        coordinates: Shaped (chain, draw, coordinate).
        filter: The one whose likelihood was used, if any.
        tickets: Of the run that each draw was accepted with, if that matters.
        inexact: Each way in which the draws differ from the posterior, beyond Monte Carlo error.
        doubts: Signs that the engine failed.
        ess: The effective sample size, if the draws are not Markov chains.
        point: The coordinates of an optimum.
        intervals: Profile intervals of the coordinates, as the lower ends above the upper ones.
        statistics: More about each draw, under ArviZ's names.
        is_blind: Whether the tickets are of simulations, which then serve as the paths.
        run: The one pass of a filter whose particles are the draws.
        members: The one pass of an ensemble or a block filter, if only the state is estimated.
    """

    method: str
    account: str
    coordinates: np.ndarray
    filter: Filter | None
    tickets: np.ndarray | None = None
    inexact: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    ess: float | None = None
    log_evidence: float | None = None
    point: np.ndarray | None = None
    intervals: np.ndarray | None = None
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    is_blind: bool = False
    run: Run | None = None
    members: Run | None = None
    histories: Histories | None = None

    @cached_property
    def centre(self) -> np.ndarray:
        """The optimum, or else the draw nearest the mean, which may lie off a curved ridge."""
        if self.point is not None:
            return self.point
        draws = np.concatenate(self.coordinates)
        white = np.linalg.qr(draws - draws.mean(axis=0))[0]
        return draws[np.square(white).sum(axis=1).argmin()]
