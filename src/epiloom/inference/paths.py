"""A whole path of the state for each draw of the parameters, and the reports along it."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from epiloom.dynamics.system import System
from epiloom.filtering import ancestry
from epiloom.filtering.engine import Belief
from epiloom.filtering.particle import Bootstrap
from epiloom.filtering.run import Problem, Run
from epiloom.filtering.unscented import Unscented
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.posterior import Posterior
from epiloom.inference.retracing import Shown, lanes_for, retrace, show
from epiloom.inference.target import Target
from epiloom.inference.tempering import resampled
from epiloom.numerics.batch import member, width
from epiloom.numerics.keys import child
from epiloom.numerics.threads import in_batches, joined, side_by_side, stacked
from epiloom.state_space import Tree

_MOST_PATHS, _FEWEST_PATHS, _NUMBERS_IN_PATHS = 4000, 200, 10_000_000
_MOST_ENSEMBLES = 100  # that are smoothed, each for one draw of the parameters
_RUNS_FOR_CHAINS, _RUNS_FOR_OTHERS = (800, 4.0), (200, 1.0)  # the fewest, and seconds for more


class Paths(NamedTuple):
    """Paths for some of each chain's draws.

    Attributes:
        draws: The positions of those along a chain.
        copies: How many paths in a row each has.
        ends: For forecasts.
        health: The filter's, shaped (run, row, ...).
        lost: The share of the draws that had no path, and so were given another's.
    """

    shown: Shown
    draws: np.ndarray
    copies: int
    ends: Posterior
    health: np.ndarray
    lost: float = 0.0


class _Hidden(NamedTuple):
    states: Tree  # (path, row, ...)
    sound: np.ndarray
    health: np.ndarray


def _of_particles(likelihood: Likelihood, coordinates: np.ndarray, tickets: np.ndarray) -> _Hidden:
    """Draws that share a run each take one of its last particles."""
    target, lanes = likelihood.target, likelihood.lanes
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
    return _Hidden(
        in_batches(again, lanes_for(target), coordinates, tickets, lineages), sound, health
    )


def _of_simulations(
    likelihood: Likelihood, coordinates: np.ndarray, tickets: np.ndarray
) -> _Hidden:
    target, again = likelihood.target, functools.partial(retrace, likelihood)
    states = in_batches(again, lanes_for(target), coordinates, tickets)
    return _Hidden(
        states, np.ones(len(tickets), bool), np.ones((len(tickets), len(target.timeline.times)))
    )


def _linked(engine: Unscented, belief: Belief, turn: Tree) -> Tree:
    return belief.health, engine.linked(belief)


def _drawn_back(engine: Unscented, problem: Problem, records: Tree, last: Belief) -> Tree:
    return records[0], engine.path(child(problem.key, "path"), records[1], problem.length)


def _of_sigma_points(likelihood: Likelihood, coordinates: np.ndarray) -> _Hidden:
    rows = likelihood.prepared.schedule.rows

    def drawn(points: np.ndarray, tickets: np.ndarray) -> _Hidden:
        totals, found = jax.device_get(likelihood.batch(points, tickets, _linked, _drawn_back))
        health, states = member(found, np.s_[:, rows])
        return _Hidden(states, np.isfinite(totals), health)

    return in_batches(
        drawn, likelihood.lanes, coordinates, likelihood.target.tickets(len(coordinates))
    )


def _of_members(
    likelihood: Likelihood, coordinates: np.ndarray, copies: int, known: Run | None
) -> Iterator[_Hidden]:
    target, rows = likelihood.target, likelihood.prepared.schedule.rows
    for done, ticket in enumerate(target.tickets(len(coordinates))):
        run = known or Run(likelihood.engine, likelihood.posed(coordinates[done], ticket))
        chosen = resampled(target.random, np.zeros(likelihood.method.size), copies)
        by_row, health = [run.last.filtered] * len(rows), run.health[np.zeros_like(rows)]
        if sound := not (run.fault or run.collapsed):
            smoothed = {row: law for row, law, _ in run.engine.smooth(run, rows)}
            by_row, health = [smoothed[row][0] for row in range(len(rows))], run.health[rows]
        states = stacked((member(jax.device_get(members), chosen) for members in by_row), axis=1)
        yield _Hidden(states, np.full(copies, sound), np.repeat(health[None], copies, 0))
        target.report(done + 1, len(coordinates))


def _spread(length: int, count: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, max(count, 1))).round().astype(int)


@functools.partial(jax.jit, static_argnums=0)
def _realised(system: System, key: Array, states: Tree, numbers: Tree) -> Tree:
    keys = jax.vmap(child, (None, 0))(key, np.arange(len(jax.tree.leaves(states)[0])))
    return jax.vmap(system.realised, (0, 0, None))(keys, states, numbers)


def ends_of_pass(likelihood: Likelihood, estimate: Estimate) -> Posterior:
    """All the last particles or members, of an estimate that is one pass of a filter."""
    if estimate.run and estimate.tickets is not None:
        last = member(jax.device_get(estimate.run.last.particles.state), estimate.tickets[0])
        return Posterior(likelihood.target.atlas.values(estimate.coordinates[0]), last)
    assert estimate.members is not None
    problem, last = estimate.members.problem, estimate.members.last.filtered
    if likelihood.method.is_gaussian:
        key = child(problem.key, "ends")
        last = _realised(likelihood.prepared.system, key, last, problem.parameters)
    order = np.random.default_rng(likelihood.target.seed).permutation(likelihood.method.size)
    return Posterior({}, member(jax.device_get(last), order))


def _of_one_pass(likelihood: Likelihood, estimate: Estimate, count: int) -> Paths:
    """For an engine whose draws are the last particles of one run."""
    run, target, rows = estimate.run, likelihood.target, likelihood.prepared.schedule.rows
    assert run is not None
    assert estimate.tickets is not None
    (chosen,), draws = estimate.tickets, _spread(estimate.coordinates.shape[1], count)
    states, own = stacked((x for x, _ in ancestry.paths(run, rows, chosen[draws])), axis=1)
    coordinates = target.atlas.joined(own, len(draws) * len(rows))
    each = coordinates.reshape(len(draws), len(rows), target.atlas.size), target.tickets(len(draws))
    shown, _ = in_batches(functools.partial(show, likelihood), lanes_for(target), *each, states)
    return Paths(shown, draws, 1, ends_of_pass(likelihood, estimate), run.health[rows][None])


def path_count(target: Target, more: int = 0) -> int:
    """As many as memory allows, if each has so many numbers more."""
    each = len(target.timeline.times) * target.width + 3 * width(target.seen) + more
    return int(np.clip(_NUMBERS_IN_PATHS // each, _FEWEST_PATHS, _MOST_PATHS))


def _shown_with_ends(
    likelihood: Likelihood, coordinates: np.ndarray, states: Tree
) -> tuple[Shown, Posterior]:
    target, count = likelihood.target, len(coordinates)
    view = functools.partial(show, likelihood)
    shown, last = in_batches(view, lanes_for(target), coordinates, target.tickets(count), states)
    order = target.random.permutation(count)
    return shown, Posterior(target.atlas.values(coordinates[order]), member(last, order))


def paths_of(likelihood: Likelihood, estimate: Estimate) -> Paths:
    """By the filter that the estimate rests on, unless it has its own."""
    target, engine, count = likelihood.target, likelihood.engine, path_count(likelihood.target)
    if estimate.run:
        return _of_one_pass(likelihood, estimate, count)
    if known := estimate.histories:
        coordinates = np.concatenate(estimate.coordinates[:, known.draws])
        shown, ends = _shown_with_ends(likelihood, coordinates, known.states)
        return Paths(shown, known.draws, 1, ends, np.empty(0))
    chains, length, size = estimate.coordinates.shape
    is_smoothed = not isinstance(engine, Bootstrap | Unscented)
    fewest, seconds = _RUNS_FOR_OTHERS if estimate.tickets is None else _RUNS_FOR_CHAINS
    runs = min(
        max(int(seconds / likelihood.seconds), fewest), _MOST_ENSEMBLES if is_smoothed else count
    )
    draws = _spread(length, runs // chains)
    copies = max(min(count, 2000) // (chains * len(draws)), 1)
    coordinates = estimate.coordinates[:, draws].reshape(chains * len(draws), size)
    tickets = likelihood.tickets(len(coordinates))
    if estimate.tickets is not None:
        tickets = estimate.tickets[:, draws].ravel()
    repeated = np.repeat(coordinates, copies, axis=0)
    if estimate.is_blind:
        hidden = _of_simulations(likelihood, repeated, np.repeat(tickets, copies))
    elif isinstance(engine, Bootstrap):
        hidden = _of_particles(likelihood, repeated, np.repeat(tickets, copies))
    elif isinstance(engine, Unscented):
        hidden = _of_sigma_points(likelihood, repeated)
    else:
        hidden = joined(_of_members(likelihood, coordinates, copies, estimate.members))
    if not (sound := hidden.sound).any():
        raise likelihood.failure(coordinates[0], tickets[0])
    own = np.where(
        sound, np.arange(len(sound)), target.random.choice(np.flatnonzero(sound), len(sound))
    )
    shown, ends = _shown_with_ends(likelihood, *member((repeated, hidden.states), own))
    ends = ends_of_pass(likelihood, estimate) if estimate.members else ends
    return Paths(shown, draws, copies, ends, hidden.health[sound], 1 - sound.mean())
