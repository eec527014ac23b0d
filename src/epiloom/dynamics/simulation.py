"""Independent paths of a state space, recorded at chosen steps."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.dynamics.prepare import Prepared
from epiloom.numerics.batch import divided_up, holds_nan, map_in_tiles, member, width
from epiloom.numerics.keys import child
from epiloom.numerics.loops import Progress, compile_loop, padded, require_room, spans
from epiloom.numerics.threads import even_shares, side_by_side
from epiloom.state_space import Fault, StateSpace, Tree, initial_states, particle_key

# Rows pass through a small buffer on their way to the result, as fresh memory is slow to touch.
_BUFFER_NUMBERS, _MOST_BUFFERED_ROWS = 1_000_000, 512


class _Plan(NamedTuple):
    key: Array
    parameters: Tree
    steps: Tree
    slots: Array  # the row that each step leads up to
    drawn: dict[str, Array]  # whether each stream is reported at each step


class _Paths(NamedTuple):
    """Some consecutive paths, which one core takes on."""

    numbers: Array  # among all the paths
    steps_done: Array
    faulty: Array  # by path, in the last step
    states: Tree
    records: Tree  # (row, path, ...), of the rows that the last call met


def _record(space: StateSpace, plan: _Plan, index: Array, path: Array, state: Tree) -> Tree:
    key = child(particle_key(plan.key, index, path), "draw")
    seen = space.draw(key, state, plan.parameters, member(plan.steps, index)) if space.draw else {}
    reported = {name: jnp.where(plan.drawn[name][index], value, 0) for name, value in seen.items()}
    return space.describe(state, plan.parameters) | reported


@functools.partial(compile_loop, static_argnums=0, donate_argnums=2)
def _run(space: StateSpace, plan: _Plan, paths: _Paths, stop: int) -> _Paths:
    rows = plan.slots - plan.slots[paths.steps_done]

    def advance(paths: _Paths) -> _Paths:
        index = paths.steps_done

        def move(path: Array) -> Tree:
            key = particle_key(plan.key, index, paths.numbers[0] + path)
            step = member(plan.steps, index)
            return space.advance(key, member(paths.states, path), plan.parameters, step)

        states = map_in_tiles(move, paths.states, space.scratch)
        record = jax.vmap(functools.partial(_record, space, plan, index))(paths.numbers, states)
        records = jax.tree.map(
            lambda all_, new: all_.at[rows[index]].set(new), paths.records, record
        )
        return _Paths(paths.numbers, index + 1, holds_nan((states, record)), states, records)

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

    states = jax.device_get(states or initial_states(space, key, plan.parameters, draws))
    size = divided_up(draws, even_shares(states))
    buffered = int(np.clip(_BUFFER_NUMBERS // (size * width(shapes)), 1, _MOST_BUFFERED_ROWS))
    results = {name: np.empty((rows, draws, *leaf.shape)) for name, leaf in shapes.items()}

    def beginning(first: int) -> _Paths:
        own = min(first, draws - size) + np.arange(size)  # the last may overlap the one before
        records = {name: np.zeros((buffered, size, *x.shape)) for name, x in shapes.items()}
        return jax.device_put(
            _Paths(own, np.int64(0), np.zeros(size, bool), member(states, own), records)  # type: ignore[arg-type]
        )

    def recorded(paths: _Paths, first: int, stop: int) -> _Paths:
        """Those from the `first` on, taken to a step or a fault, with their rows in `results`."""
        while (start := int(paths.steps_done)) < stop and not np.asarray(paths.faulty).any():
            until = min(stop, int(np.searchsorted(slots, slots[start] + buffered)))
            paths, met = _run(space, plan, paths, until), slots[until - 1] + 1 - slots[start]
            for name, values in paths.records.items():
                place = results[name][slots[start] :, first : first + size][:met]
                place[:] = np.asarray(values)[:met, -place.shape[1] :]
        return paths

    def fault_in(paths: _Paths) -> Fault:
        index, path = int(paths.steps_done) - 1, int(paths.faulty.argmax())
        before = _run(space, plan, beginning(int(paths.numbers[0])), index).states
        arguments = member(before, path), plan.parameters, member(plan.steps, index)
        return Fault(
            index, space.explain(particle_key(key, index, paths.numbers[path]), *arguments)
        )

    firsts = range(0, draws, size)
    shares = list(map(beginning, firsts))
    for _, stop in spans(len(schedule), progress):
        go_on = functools.partial(recorded, stop=stop)
        shares = side_by_side(go_on, shares, firsts, fetch=jax.block_until_ready)
        if faulty := [paths for paths in shares if np.asarray(paths.faulty).any()]:
            raise prepared.error(fault_in(min(faulty, key=lambda paths: int(paths.steps_done))))
    for name in reports.keys() & results.keys():
        results[name][~reports[name]] = np.nan
    return {name: values.swapaxes(0, 1) for name, values in results.items()}
