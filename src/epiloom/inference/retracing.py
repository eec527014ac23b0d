"""Single runs of the model for many draws at once, and what each shows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.dynamics.system import System
from epiloom.filtering.problem import Problem
from epiloom.inference.charts import Atlas
from epiloom.inference.likelihood import PLAUSIBLE, Likelihood, posed_at
from epiloom.inference.target import Target
from epiloom.numerics.batch import member
from epiloom.numerics.keys import child
from epiloom.numerics.loops import compile_loop, round_length
from epiloom.numerics.threads import in_batches
from epiloom.settings import ParticleFilter
from epiloom.state_space import StateSpace, Tree, initial_key, particle_key

_NUMBERS_AT_ONCE, _MOST_LANES = 2_000_000, 250


class Shown(NamedTuple):
    """Arrays by name, each shaped (path, row, ...)."""

    states: Tree
    expected: Tree  # each observation's mean
    drawn: Tree  # a new report of it
    terms: Tree  # the log density of the real one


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


@functools.partial(compile_loop, static_argnums=(0, 1, 2))
def _shown(
    space: StateSpace,
    system: System,
    rough: bool,
    problem: Problem,
    atlas: Atlas,
    coordinates: Array,
    tickets: Array,
    states: Tree,
    last: int,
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

    rows = jnp.arange(coordinates.shape[1])
    along_rows = jax.vmap(at, (0, None, 0, 0))
    shown, states = jax.vmap(along_rows, (0, 0, 0, None))(coordinates, tickets, states, rows)
    return shown, member(states, np.s_[:, last])


def _padded_rows(target: Target) -> np.ndarray:
    """Each row, and then the last again, up to a length that like series share."""
    count = len(target.timeline.times)
    return np.minimum(np.arange(round_length(count)), count - 1)


def lanes_for(target: Target) -> int:
    each = len(_padded_rows(target)) * target.width
    return int(np.clip(_NUMBERS_AT_ONCE // each, 1, _MOST_LANES))


def retrace(
    likelihood: Likelihood, coordinates: np.ndarray, tickets: np.ndarray, lineages: Any = None
) -> Tree:
    """The states at each row. Without `lineages` they are plain simulations."""
    prepared, rows = likelihood.prepared, likelihood.prepared.schedule.rows
    lines = np.zeros((len(tickets), len(likelihood.problem.steps.start) + 1), np.int64)
    lines[:, : len(prepared.schedule) + 1] = 0 if lineages is None else lineages
    given = likelihood.problem, likelihood.atlas, rows[_padded_rows(likelihood.target)]
    states = _retraced(prepared.space, prepared.system, *given, coordinates, tickets, lines)
    return member(jax.device_get(states), np.s_[:, : len(rows)])


def show(
    likelihood: Likelihood, coordinates: np.ndarray, tickets: np.ndarray, states: Tree
) -> Tree:
    """`coordinates` has a vector for each path or, if they change, for each of its rows."""
    target, prepared = likelihood.target, likelihood.prepared
    rows, taken = prepared.schedule.rows, _padded_rows(target)
    steps, seen = member((prepared.schedule.steps, target.observations(prepared)), rows[taken])
    by_row = likelihood.problem._replace(steps=steps, observations=seen, tuning=None)
    if coordinates.ndim == 2:
        coordinates = np.repeat(coordinates[:, None], len(rows), axis=1)
    coordinates, states = member((coordinates, states), np.s_[:, taken])
    static = target.prepared.space, prepared.system, likelihood.method.is_gaussian
    given = by_row, likelihood.atlas, coordinates, tickets, states, len(rows) - 1
    shown, last = jax.device_get(_shown(*static, *given))
    return member(shown, np.s_[:, : len(rows)]), last


def simulated(
    target: Target, coordinates: np.ndarray, tickets: np.ndarray
) -> tuple[Tree, np.ndarray]:
    """Reports that know nothing of the data, and whether each run met no fault.

    A fault at plausible values stops the fit.
    """
    single = Likelihood(target, ParticleFilter(particles=1))

    def reports(coordinates: np.ndarray, tickets: np.ndarray) -> Tree:
        states = retrace(single, coordinates, tickets)
        return show(single, coordinates, tickets, states)[0].drawn

    drawn = in_batches(reports, lanes_for(target), coordinates, tickets)
    given = {name: x[:, ~np.isnan(target.seen[name])] for name, x in drawn.items()}
    sound = np.all([np.isfinite(x).all(axis=1) for x in given.values()], axis=0)
    distances = np.where(sound, np.inf, np.abs(coordinates).max(axis=1, initial=0))
    if distances[index := distances.argmin()] < PLAUSIBLE:
        raise single.failure(coordinates[index], tickets[index], blind=True)
    return drawn, sound
