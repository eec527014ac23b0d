"""The state at every row, drawn given the parameters and all the data by each kind of filter."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from epiloom.filtering import ancestry
from epiloom.filtering.engine import Belief
from epiloom.filtering.problem import Problem
from epiloom.filtering.run import Run
from epiloom.filtering.unscented import Unscented
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.retracing import lanes_for, retrace
from epiloom.inference.tempering import resampled
from epiloom.numerics.batch import joined, member, stacked
from epiloom.numerics.keys import child
from epiloom.numerics.threads import in_batches, side_by_side
from epiloom.state_space import Tree


class Hidden(NamedTuple):
    states: Tree  # (path, row, ...)
    sound: np.ndarray  # whether each path's run reached the end
    health: np.ndarray


def of_particles(likelihood: Likelihood, coordinates: np.ndarray, tickets: np.ndarray) -> Hidden:
    """Draws that share a run each take one of its last particles."""
    target, lanes = likelihood.target, likelihood.lanes
    # Rows are compared by their bits, since a ticket has more digits than a float.
    runs = np.column_stack([coordinates, tickets.view(float)]).view(np.int64)
    _, firsts, owners = np.unique(runs, axis=0, return_index=True, return_inverse=True)
    levels = target.random.random(len(tickets))

    def traced(start: int) -> tuple[np.ndarray, ...]:
        own = firsts[np.minimum(start + np.arange(lanes), len(firsts) - 1)]
        totals, (health, parents, log_weights) = jax.device_get(
            likelihood.batch(coordinates[own], tickets[own])
        )
        (paths,) = np.nonzero((owners >= start) & (owners < start + lanes))
        lane = owners[paths] - start
        reached = np.cumsum(np.exp(np.nan_to_num(log_weights, neginf=-np.inf)), axis=1)[lane]
        last = (reached[:, :-1] <= levels[paths, None] * reached[:, -1:]).sum(axis=1)
        by_row = health[lane][:, likelihood.prepared.schedule.rows]
        lineages = ancestry.lineages(parents[:, : len(likelihood.prepared.schedule)], lane, last)
        return paths, lineages, np.isfinite(totals[lane]), by_row

    paths, *found = joined(side_by_side(traced, range(0, len(firsts), lanes)))
    lineages, sound, health = member(found, np.argsort(paths))
    again = functools.partial(retrace, likelihood)
    return Hidden(
        in_batches(again, lanes_for(target), coordinates, tickets, lineages), sound, health
    )


def of_simulations(likelihood: Likelihood, coordinates: np.ndarray, tickets: np.ndarray) -> Hidden:
    target, again = likelihood.target, functools.partial(retrace, likelihood)
    states = in_batches(again, lanes_for(target), coordinates, tickets)
    return Hidden(
        states, np.ones(len(tickets), bool), np.ones((len(tickets), len(target.timeline.times)))
    )


def _linked(engine: Unscented, belief: Belief, turn: Tree) -> Tree:
    return belief.health, engine.linked(belief)


def _drawn_back(engine: Unscented, problem: Problem, records: Tree, last: Belief) -> Tree:
    return records[0], engine.path(child(problem.key, "path"), records[1], problem.length)


def of_sigma_points(likelihood: Likelihood, coordinates: np.ndarray) -> Hidden:
    rows = likelihood.prepared.schedule.rows

    def drawn(points: np.ndarray, tickets: np.ndarray) -> Hidden:
        totals, found = jax.device_get(likelihood.batch(points, tickets, _linked, _drawn_back))
        health, states = member(found, np.s_[:, rows])
        return Hidden(states, np.isfinite(totals), health)

    return in_batches(
        drawn, likelihood.lanes, coordinates, likelihood.target.tickets(len(coordinates))
    )


def of_members(
    likelihood: Likelihood, coordinates: np.ndarray, copies: int, known: Run | None
) -> Iterator[Hidden]:
    target, rows = likelihood.target, likelihood.prepared.schedule.rows
    for done, ticket in enumerate(target.tickets(len(coordinates))):
        run = known or Run(likelihood.engine, likelihood.posed(coordinates[done], ticket))
        chosen = resampled(target.random, np.zeros(likelihood.method.size), copies)
        by_row, health = [run.last.filtered] * len(rows), run.health[np.zeros_like(rows)]
        if sound := not (run.fault or run.collapsed):
            smoothed = {row: law for row, law, _ in run.engine.smooth(run, rows)}
            by_row, health = [smoothed[row][0] for row in range(len(rows))], run.health[rows]
        states = stacked((member(jax.device_get(members), chosen) for members in by_row), axis=1)
        yield Hidden(states, np.full(copies, sound), np.repeat(health[None], copies, 0))
        target.report(done + 1, len(coordinates))
