"""A whole path of the state for each draw of the parameters, and the reports along it."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from epiloom.dynamics.system import System
from epiloom.filtering import ancestry
from epiloom.filtering.particle import Bootstrap
from epiloom.filtering.unscented import Unscented
from epiloom.inference.estimate import Estimate
from epiloom.inference.hidden_states import (
    of_members,
    of_particles,
    of_sigma_points,
    of_simulations,
)
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.posterior import Posterior
from epiloom.inference.retracing import Shown, lanes_for, show
from epiloom.inference.target import Target
from epiloom.numerics.batch import joined, member, stacked, width
from epiloom.numerics.keys import child
from epiloom.numerics.loops import compile_loop
from epiloom.numerics.threads import in_batches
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


def _spread(length: int, count: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, max(count, 1))).round().astype(int)


@functools.partial(compile_loop, static_argnums=0)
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


def _runs_for(likelihood: Likelihood, estimate: Estimate, paths: int) -> int:
    """How many draws get a run of the filter. Each run may serve several paths."""
    fewest, seconds = _RUNS_FOR_OTHERS if estimate.tickets is None else _RUNS_FOR_CHAINS
    most = paths if isinstance(likelihood.engine, Bootstrap | Unscented) else _MOST_ENSEMBLES
    return min(max(int(seconds / likelihood.seconds), fewest), most)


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
    draws = _spread(length, _runs_for(likelihood, estimate, count) // chains)
    copies = max(min(count, 2000) // (chains * len(draws)), 1)
    coordinates = estimate.coordinates[:, draws].reshape(chains * len(draws), size)
    tickets = likelihood.tickets(len(coordinates))
    if estimate.tickets is not None:
        tickets = estimate.tickets[:, draws].ravel()
    repeated = np.repeat(coordinates, copies, axis=0)
    if estimate.is_blind:
        hidden = of_simulations(likelihood, repeated, np.repeat(tickets, copies))
    elif isinstance(engine, Bootstrap):
        hidden = of_particles(likelihood, repeated, np.repeat(tickets, copies))
    elif isinstance(engine, Unscented):
        hidden = of_sigma_points(likelihood, repeated)
    else:
        hidden = joined(of_members(likelihood, coordinates, copies, estimate.members))
    if not (sound := hidden.sound).any():
        raise likelihood.failure(coordinates[0], tickets[0])
    own = np.where(
        sound, np.arange(len(sound)), target.random.choice(np.flatnonzero(sound), len(sound))
    )
    shown, ends = _shown_with_ends(likelihood, *member((repeated, hidden.states), own))
    ends = ends_of_pass(likelihood, estimate) if estimate.members else ends
    return Paths(shown, draws, copies, ends, hidden.health[sound], 1 - sound.mean())
