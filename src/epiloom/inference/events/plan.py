"""Which kernels a model needs, and how many of each in one iteration."""

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from epiloom import mcmc
from epiloom.distributions.network import incidence_of
from epiloom.inference.events.density import EVENTS, PARAMETERS, ModelDensity
from epiloom.inference.events.grid import Grid
from epiloom.mcmc.density import Position
from epiloom.mcmc.moves import MANY_UNITS

_MOST_FOR_RANDOM_WALK = 8
# Nanoseconds of one core to score a history, to a factor of about three.
_OVERHEAD, _CELL, _PAIR, _ROW, _ROW_AND_CELL = 20_000, 4.0, 0.02, 200, 2.0
_TRAJECTORY, _ALL_UNITS = 50, 4  # the cost of these, in scorings


class Plan(NamedTuple):
    kernel: mcmc.Kernel
    seconds: float  # for one iteration


def _seconds_to_score(grid: Grid, position: Position) -> float:
    flows, steps, units = grid.shape
    if grid.has_times:
        rows = steps + position[EVENTS].shape[0]
        return 1e-9 * (_OVERHEAD + rows * (_ROW + _ROW_AND_CELL * flows * units))
    return 1e-9 * (_OVERHEAD + steps * units * (_CELL * flows + _PAIR * units))


def _quiet(density: ModelDensity, position: Position) -> list[int]:
    found: list[int] = []
    jax.eval_shape(lambda x, y: found.extend(x.ledger(EVENTS, y).quiet), density, position)
    return found


def _routes_are_known(grid: Grid, counted: np.ndarray) -> bool:
    """Whether all flows lie in line with one that is `counted` throughout. Only times then vary."""
    incidence = incidence_of(grid.positions.ends, len(grid.positions.states))
    links = [row != 0 for row in incidence if sorted(row[row != 0]) == [-1, 1]]
    for _ in links:
        counted = functools.reduce(
            np.logical_or, [x for x in links if (x & counted).any()], counted
        )
    return bool(counted.all())


def _on_events(
    grid: Grid, ties: np.ndarray, quiet: list[int]
) -> Iterator[tuple[int, int, mcmc.Kernel]]:
    """How often to run each kernel, and its cost in scorings."""
    flows, _, units = grid.shape
    counted = ties.min(axis=(1, 2)) > 0
    hidden = ~counted | (ties[:, 1:] == ties[:, :-1]).any(axis=(1, 2))
    is_quiet = np.isin(range(flows), quiet) & (units > 1)
    # Counts that are known for every step leave only their times within it, which matter less.
    turns = np.where(hidden, 4, grid.has_times)
    for apart in (True, False):
        if chosen := tuple(np.repeat(range(flows), turns * (is_quiet == apart)).tolist()):
            at_once = apart or units >= MANY_UNITS
            times, cost = (2, _ALL_UNITS) if at_once else (units, 1)
            times = times * len(chosen) if hidden[[*chosen]].any() else 1
            yield times, cost, mcmc.Move(EVENTS, chosen, open_end=True)

    free = tuple(np.flatnonzero(~counted).tolist())
    if free and not _routes_are_known(grid, counted):
        yield min(6 * units, 60), 1, mcmc.AddDelete(EVENTS, free)
    sums = [set(np.unique(ties[..., unit])) - {0} for unit in range(units)]
    if sum(map(len, sums)) > len(set().union(*sums)):
        yield 10 * units, 1, mcmc.Transfer(EVENTS, tuple(range(flows)))
    if entries := grid.initial_entries:
        initial = mcmc.InitialState(EVENTS, free or tuple(range(flows)), PARAMETERS, entries)
        yield 3 * len(entries), _ALL_UNITS, initial


def plan(grid: Grid, density: ModelDensity, position: Position) -> Plan:
    size, parts = sum(density.sizes), list[tuple[int, int, mcmc.Kernel]]()
    if size > _MOST_FOR_RANDOM_WALK:
        parts.append((1, _TRAJECTORY, mcmc.NUTS(PARAMETERS)))
    elif size:
        parts.append((6 * size, 1, mcmc.RandomWalk(PARAMETERS)))
    ties = np.zeros(grid.shape, int) if density.ties is None else np.asarray(density.ties)
    parts += _on_events(grid, ties, _quiet(density, position))
    kernels = [times * kernel for times, _, kernel in parts] or [mcmc.Move(EVENTS, (0,))]
    scorings = 1 + sum(times * cost for times, cost, _ in parts)
    return Plan(
        functools.reduce(operator.rshift, kernels), scorings * _seconds_to_score(grid, position)
    )
