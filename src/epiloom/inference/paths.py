"""A whole path of the state for each draw of the parameters, and the reports along it."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.dynamics.system import System
from epiloom.filtering import ancestry
from epiloom.filtering.engine import Belief, Sample
from epiloom.filtering.particle import Bootstrap
from epiloom.filtering.run import Problem, Run
from epiloom.filtering.unscented import Unscented
from epiloom.inference.charts import Atlas
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood, posed_at
from epiloom.inference.posterior import Posterior
from epiloom.inference.target import Target
from epiloom.inference.tempering import resampled
from epiloom.numerics.batch import member, width
from epiloom.numerics.keys import child
from epiloom.numerics.loops import compile_loop
from epiloom.numerics.threads import in_batches, joined, side_by_side, stacked
from epiloom.settings import ParticleFilter
from epiloom.state_space import StateSpace, Tree, initial_key, particle_key

MOST_PATHS, FEWEST_PATHS, _NUMBERS_IN_PATHS = 4000, 200, 20_000_000
_MOST_ENSEMBLES = 100  # that are smoothed, each for one draw of the parameters
_NUMBERS_AT_ONCE, _MOST_LANES = 2_000_000, 250
_SECONDS_OF_RUNS = 120


class Shown(NamedTuple):
    """Arrays by name, each shaped (path, row, ...)."""

    states: Tree
    expected: Tree  # each observation's mean
    drawn: Tree  # a new report of it
    terms: Tree  # the log density of the real one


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


@functools.partial(compile_loop, static_argnums=(0, 1))
def _retraced(
    space: StateSpace, system: System, problem: Problem, atlas: Atlas, rows: Array, *each: Array
) -> Tree:
    """A particle's key rests only on its step and its index, so its line can be run again alone."""

    def one(coordinates: Array, ticket: Array, lineage: Array) -> Tree:
        own = posed_at(system, problem, atlas, coordinates, ticket)

        def advance(index: Array, state: Tree) -> Tree:
            key = particle_key(own.key, index, lineage[index + 1])
            return space.advance(key, state, own.parameters, member(own.steps, index))

        def to_row(state: Tree, steps: tuple[Array, Array]) -> tuple[Tree, Tree]:
            return (lax.fori_loop(*steps, advance, state),) * 2

        first = space.initial(initial_key(own.key, lineage[0]), own.parameters)
        return lax.scan(to_row, first, (jnp.append(0, rows[:-1] + 1), rows + 1))[1]

    return jax.vmap(one)(*each)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _shown(
    space: StateSpace, system: System, rough: bool, problem: Problem, atlas: Atlas, *each: Tree
) -> tuple[Shown, Tree]:
    """With the last state. `problem` has a step for each row, and `rough` states may be invalid."""

    def at(coordinates: Array, ticket: Array, state: Tree, row: Array) -> tuple[Shown, Tree]:
        turn = posed_at(system, problem, atlas, coordinates, ticket).turn(row)
        key = child(child(turn.key, row), "shown")
        state = system.realised(child(key, 0), state, turn.parameters) if rough else state
        given = state, turn.parameters, turn.step
        drawn = space.draw(child(key, 1), *given) if space.draw else {}
        terms = space.log_density(turn.seen, *given)
        return Shown(space.describe(*given[:2]), system.expected(*given), drawn, terms), state

    rows = jnp.arange(each[0].shape[1])
    shown, states = jax.vmap(jax.vmap(at, (0, None, 0, 0)), (0, 0, 0, None))(*each, rows)
    return shown, member(states, np.s_[:, -1])


def _lanes(target: Target) -> int:
    return int(
        np.clip(_NUMBERS_AT_ONCE // (len(target.timeline.times) * target.width), 1, _MOST_LANES)
    )


def _retrace(likelihood: Likelihood, *each: np.ndarray) -> Tree:
    prepared = likelihood.prepared
    given = likelihood.problem, likelihood.atlas, prepared.schedule.rows
    return _retraced(prepared.space, prepared.system, *given, *each)


def _show(
    likelihood: Likelihood, coordinates: np.ndarray, tickets: np.ndarray, states: Tree
) -> Tree:
    """`coordinates` has a vector for each path or, if they change, for each of its rows."""
    prepared, rows = likelihood.prepared, likelihood.prepared.schedule.rows
    steps, seen = member((prepared.schedule.steps, likelihood.target.observations(prepared)), rows)
    by_row = likelihood.problem._replace(steps=steps, observations=seen, tuning=None)
    if coordinates.ndim == 2:
        coordinates = np.repeat(coordinates[:, None], len(rows), axis=1)
    static = likelihood.target.prepared.space, prepared.system, likelihood.method.is_gaussian
    return _shown(*static, by_row, likelihood.atlas, coordinates, tickets, states)


def simulated(
    target: Target, coordinates: np.ndarray, tickets: np.ndarray
) -> tuple[Tree, np.ndarray]:
    """Reports that know nothing of the data, and whether each run met no fault."""
    single = Likelihood(target, ParticleFilter(particles=1))

    def reports(coordinates: np.ndarray, tickets: np.ndarray) -> Tree:
        lineages = np.zeros((len(tickets), len(single.prepared.schedule) + 1), np.int64)
        states = _retrace(single, coordinates, tickets, lineages)
        return _show(single, coordinates, tickets, states)[0].drawn

    drawn = in_batches(reports, _lanes(target), coordinates, tickets)
    given = {name: x[:, ~np.isnan(target.seen[name])] for name, x in drawn.items()}
    return drawn, np.all([np.isfinite(x).all(axis=1) for x in given.values()], axis=0)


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
        return paths, ancestry.lineages(parents, lane, last), np.isfinite(totals[lane]), by_row

    paths, *found = joined(side_by_side(traced, range(0, len(firsts), lanes)))
    lineages, sound, health = member(found, np.argsort(paths))
    retrace = functools.partial(_retrace, likelihood)
    return _Hidden(
        in_batches(retrace, _lanes(target), coordinates, tickets, lineages), sound, health
    )


def _linked(engine: Unscented, belief: Belief, turn: Tree) -> Tree:
    return belief.health, engine.linked(belief)


def _drawn_back(engine: Unscented, key: Array, records: Tree, last: Belief) -> Tree:
    return records[0], engine.path(child(key, "path"), records[1])


def _of_sigma_points(likelihood: Likelihood, coordinates: np.ndarray) -> _Hidden:
    rows = likelihood.prepared.schedule.rows

    def drawn(*batch: np.ndarray) -> _Hidden:
        totals, found = jax.device_get(likelihood.batch(*batch, _linked, _drawn_back))
        health, states = member(found, np.s_[:, rows])
        return _Hidden(states, np.isfinite(totals), health)

    return in_batches(
        drawn, likelihood.lanes, coordinates, likelihood.target.tickets(len(coordinates))
    )


def _of_members(likelihood: Likelihood, coordinates: np.ndarray, copies: int) -> Iterator[_Hidden]:
    target, rows = likelihood.target, likelihood.prepared.schedule.rows
    for done, (vector, ticket) in enumerate(
        zip(coordinates, target.tickets(len(coordinates)), strict=True)
    ):
        run = Run(likelihood.engine, likelihood.posed(vector, ticket))
        if run.fault or run.collapsed:
            raise likelihood.failure(vector, ticket)
        chosen = resampled(target.random, np.zeros(likelihood.method.size), copies)
        laws = {row: law for row, law, _ in run.engine.smooth(run, rows) if isinstance(law, Sample)}
        by_row = stacked(
            member(jax.device_get(laws[row].particles), chosen) for row in range(len(rows))
        )
        states = jax.tree.map(lambda x: x.swapaxes(0, 1), by_row)
        yield _Hidden(states, np.ones(copies, bool), np.repeat(run.health[rows][None], copies, 0))
        target.report(done + 1, len(coordinates))


def _spread(length: int, count: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, max(count, 1))).round().astype(int)


def _of_one_pass(likelihood: Likelihood, estimate: Estimate, count: int) -> Paths:
    """For an engine whose draws are the last particles of one run."""
    run, target, rows = estimate.run, likelihood.target, likelihood.prepared.schedule.rows
    assert run is not None
    assert estimate.tickets is not None
    (chosen,), draws = estimate.tickets, _spread(estimate.coordinates.shape[1], count)
    by_row = stacked(particles for particles, _ in ancestry.paths(run, rows, chosen[draws]))
    states, own = jax.tree.map(lambda x: x.swapaxes(0, 1), by_row)
    coordinates = target.atlas.joined(own, len(draws) * len(rows))
    each = coordinates.reshape(len(draws), len(rows), target.atlas.size), target.tickets(len(draws))
    shown, _ = in_batches(functools.partial(_show, likelihood), _lanes(target), *each, states)
    last = member(jax.device_get(run.last.particles.state), chosen)
    ends = Posterior(target.atlas.values(estimate.coordinates[0]), last)
    return Paths(shown, draws, 1, ends, run.health[rows][None])


def paths_of(likelihood: Likelihood, estimate: Estimate) -> Paths:
    """As many as memory allows, by the filter that the estimate rests on."""
    target, engine = likelihood.target, likelihood.engine
    each = len(target.timeline.times) * target.width + 3 * width(target.seen)
    count = int(np.clip(_NUMBERS_IN_PATHS // each, FEWEST_PATHS, MOST_PATHS))
    if estimate.run:
        return _of_one_pass(likelihood, estimate, count)
    chains, length, size = estimate.coordinates.shape
    is_smoothed = not isinstance(engine, Bootstrap | Unscented)
    runs = _MOST_ENSEMBLES if is_smoothed else count
    if estimate.tickets is None:
        runs = min(runs, max(int(_SECONDS_OF_RUNS / likelihood.seconds), _MOST_ENSEMBLES))
    draws = _spread(length, runs // chains)
    copies = max(min(count, 2000) // (chains * len(draws)), 1)
    coordinates = estimate.coordinates[:, draws].reshape(chains * len(draws), size)
    tickets = likelihood.tickets(len(coordinates))
    if estimate.tickets is not None:
        tickets = estimate.tickets[:, draws].ravel()
    repeated = np.repeat(coordinates, copies, axis=0)
    if isinstance(engine, Bootstrap):
        hidden = _of_particles(likelihood, repeated, np.repeat(tickets, copies))
    elif isinstance(engine, Unscented):
        hidden = _of_sigma_points(likelihood, repeated)
    else:
        hidden = joined(_of_members(likelihood, coordinates, copies))
    if not (sound := hidden.sound).any():
        raise likelihood.failure(coordinates[0], tickets[0])
    own = np.where(
        sound, np.arange(len(sound)), target.random.choice(np.flatnonzero(sound), len(sound))
    )
    repeated, hidden = member((repeated, hidden), own)
    show = functools.partial(_show, likelihood)
    shown, last = in_batches(
        show, _lanes(target), repeated, target.tickets(len(own)), hidden.states
    )
    order = target.random.permutation(len(own))
    ends = Posterior(target.atlas.values(repeated[order]), member(last, order))
    return Paths(shown, draws, copies, ends, hidden.health, 1 - sound.mean())
