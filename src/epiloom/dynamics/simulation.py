"""Independent paths of a state space, recorded at chosen steps."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.dynamics.prepare import Prepared
from epiloom.numerics.batch import holds_nan, map_in_tiles, member, width
from epiloom.numerics.keys import child
from epiloom.numerics.loops import Progress, compile_loop, padded, require_room, spans
from epiloom.state_space import Fault, StateSpace, Tree, initial_states, particle_key


class _Plan(NamedTuple):
    key: Array
    parameters: Tree
    steps: Tree
    slots: Array  # the row that each step leads up to
    drawn: dict[str, Array]  # whether each stream is reported at each step


class _Paths(NamedTuple):
    steps_done: Array
    faulty: Array  # by path, in the last step
    states: Tree
    records: Tree  # (row, path, ...)


def _record(space: StateSpace, plan: _Plan, index: Array, path: Array, state: Tree) -> Tree:
    key = child(particle_key(plan.key, index, path), "draw")
    seen = space.draw(key, state, plan.parameters, member(plan.steps, index)) if space.draw else {}
    reported = {name: jnp.where(plan.drawn[name][index], value, 0) for name, value in seen.items()}
    return space.describe(state, plan.parameters) | reported


@functools.partial(compile_loop, static_argnums=0, donate_argnums=2)
def _run(space: StateSpace, plan: _Plan, paths: _Paths, stop: int) -> _Paths:
    def advance(paths: _Paths) -> _Paths:
        index = paths.steps_done

        def move(path: Array) -> Tree:
            key, step = particle_key(plan.key, index, path), member(plan.steps, index)
            return space.advance(key, member(paths.states, path), plan.parameters, step)

        states = map_in_tiles(move, paths.states, space.scratch)
        every = jnp.arange(len(paths.faulty))
        record = jax.vmap(functools.partial(_record, space, plan, index))(every, states)
        records = jax.tree.map(
            lambda all_, new: all_.at[plan.slots[index]].set(new), paths.records, record
        )
        return _Paths(index + 1, holds_nan((states, record)), states, records)

    return lax.while_loop(lambda p: (p.steps_done < stop) & ~p.faulty.any(), advance, paths)


def sample_paths(
    prepared: Prepared,
    key: Array,
    draws: int,
    states: Tree | None = None,
    progress: Progress | None = None,
) -> dict[str, np.ndarray]:
    """What the space describes and observes, shaped (draw, row, ...).

    Paths begin at `states` if given, and otherwise at fresh draws of the initial state. A stream
    is NaN at the rows that it skips.
    """
    space, schedule = prepared.space, prepared.schedule
    reports = {name: schedule.timeline.reports(name) for name in schedule.timeline.opens}
    drawn = {name: schedule.by_step(rows) == 1 for name, rows in reports.items()}
    slots = np.searchsorted(schedule.rows, np.arange(len(schedule)))
    plan = jax.device_put(_Plan(key, prepared.numbers, *padded((schedule.steps, slots, drawn))))
    state = member(states, 0) if states else jax.eval_shape(space.initial, key, plan.parameters)
    shapes = jax.eval_shape(functools.partial(_record, space), plan, 0, 0, state)
    rows = len(schedule.rows)
    require_room("draws", rows * draws * width(shapes), "Ask for fewer draws or fewer rows.")

    def beginning() -> _Paths:
        first = states or initial_states(space, key, plan.parameters, draws)
        records = {name: np.zeros((rows, draws, *leaf.shape)) for name, leaf in shapes.items()}
        return _Paths(*jax.device_put((np.int64(0), np.zeros(draws, bool), first, records)))

    paths = beginning()
    for _, stop in spans(len(schedule), progress):
        paths = _run(space, plan, paths, stop)
        if (faulty := np.asarray(paths.faulty)).any():
            index, path = int(paths.steps_done) - 1, int(faulty.argmax())
            before = member(_run(space, plan, beginning(), index).states, path)
            arguments = (before, plan.parameters, member(plan.steps, index))
            raise prepared.error(
                Fault(index, space.explain(particle_key(key, index, path), *arguments))
            )
    results = {name: np.array(values) for name, values in paths.records.items()}
    for name in reports.keys() & results.keys():
        results[name][~reports[name]] = np.nan
    return {name: values.swapaxes(0, 1) for name, values in results.items()}
