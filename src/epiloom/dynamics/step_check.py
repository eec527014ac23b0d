"""Judges a Runge-Kutta step by how much halving it changes the solution."""

import functools
from collections.abc import Hashable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epiloom.dynamics.latents import all_held
from epiloom.dynamics.ode import in_fixed_steps, vector_field
from epiloom.dynamics.schedule import Step, substeps
from epiloom.dynamics.system import Numbers, State, System
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.errors import InputError
from epiloom.model.model import Model
from epiloom.model.resolve import Resolved
from epiloom.numerics.batch import member
from epiloom.numerics.integrators import rk4
from epiloom.numerics.loops import padded

LARGEST_ERROR = 1e-3
LONGEST_DIFFUSION_STEP = 0.25  # unless one is stated
_SMALLEST_SCALE = 0.01  # of a series' own peak: below it, errors are judged against that level
_MOST_SUBSTEPS = 2_000_000  # in the search for a step that would do

# The run that each model was last checked on, and its step: a new seed needs no new check.
_accepted: WeakKeyDictionary[Resolved, tuple[Hashable, float]] = WeakKeyDictionary()


@functools.partial(jax.jit, static_argnums=0)
def _median_path(system: System, numbers: Numbers, steps: Step, count: int, halvings: int) -> State:
    def plain_rk4(flows: Transitions, key: Array, counts: Counts, scope: Any, step: Step) -> Counts:
        method, field = Partial(rk4, halvings=halvings), vector_field(flows, scope, counts)
        return in_fixed_steps(method, field, step.start, counts, step.duration, step.h)

    system, key = replace(system, move=plain_rk4), jax.random.key(0)
    state = system.initial(key, numbers)
    state |= {name: 0 * state[name] for name in all_held(system.structure)}

    def advance(index: Array, carry: tuple[State, State]) -> tuple[State, State]:
        state = system.advance(key, carry[0], numbers, member(steps, index))
        return state, {name: carry[1][name].at[index].set(now) for name, now in state.items()}

    path = {name: lax.broadcast(now, steps.start.shape) for name, now in state.items()}
    return lax.fori_loop(0, count, advance, (state, path))[1]


def halving_error(system: System, numbers: Numbers, steps: Step, step: float) -> float:
    """The largest relative change in any count when the step is halved; NaN if one diverges."""
    count, still = len(steps.start), {name: 0 * days for name, days in steps.moves.items()}
    steps = padded(steps._replace(moves=still, substeps=substeps(steps.duration, step)))

    def path(halvings: int) -> np.ndarray:
        states = _median_path(system, numbers, steps, count, halvings)
        return np.hstack([np.asarray(rows)[:count].reshape(count, -1) for rows in states.values()])

    coarse, fine = path(0), path(1)
    with np.errstate(all="ignore"):
        scale = np.maximum(np.abs(fine), _SMALLEST_SCALE * np.abs(fine).max(axis=0))
        return float(np.max(np.where(coarse == fine, 0, np.abs(coarse - fine) / scale)))


def _step_that_does(system: System, numbers: Numbers, steps: Step, below: float) -> float | None:
    """The longest power of two below a step that passes the check."""
    step = 2 ** np.ceil(np.log2(below) - 1)
    while steps.duration.sum() / step < _MOST_SUBSTEPS:
        if halving_error(system, numbers, steps, step) <= LARGEST_ERROR:
            return step
        step /= 2
    return None


def sound_step(model: Model, system: System, numbers: Numbers, steps: Step) -> float:
    """The step to take over a run, judged at the stated values and with latents at their medians.

    A stated step is refused if it is too long. A diffusion with none gets one that is not.
    """
    run = system, steps.start[0], steps.duration.tobytes()
    if _accepted.get(model.resolved, (None,))[0] != run:
        system = replace(system, count_flows=False)
        if model.step:
            _require_short(system, numbers, steps, model.step)
        step = model.step or _step_that_does(system, numbers, steps, 2 * LONGEST_DIFFUSION_STEP)
        _accepted[model.resolved] = run, step or LONGEST_DIFFUSION_STEP
    return _accepted[model.resolved][1]


def _require_short(system: System, numbers: Numbers, steps: Step, step: float) -> None:
    error = halving_error(system, numbers, steps, step)
    if error <= LARGEST_ERROR:
        return
    advice = "Remove step, so that the solver chooses its own."
    if shorter := _step_that_does(system, numbers, steps, step):
        written = f"{shorter:g}" if shorter > 0.05 else f'"1 / {1 / shorter:.0f}"'
        advice = f"step = {written} would do."
    elif np.isnan(error):
        return  # no step helps, so the fault is not the step's: the run itself will name it
    effect = f"halving it changes a count by {error:.2%}" if error < 10 else "the solution diverges"
    raise InputError(
        "step",
        f"{step:g} is too long: {effect}, and the limit is {LARGEST_ERROR:.1%}. {advice}",
    )
