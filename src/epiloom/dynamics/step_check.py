"""Refuses an ODE's fixed step if halving it changes the solution."""

import functools
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import Array, lax

from epiloom.dynamics.ode import vector_field
from epiloom.dynamics.schedule import Schedule, Step, substeps
from epiloom.dynamics.system import Numbers, State, System
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.errors import InputError
from epiloom.model.model import Model
from epiloom.model.resolve import Resolved
from epiloom.model.structure import Structure
from epiloom.numerics.batch import member
from epiloom.numerics.integrators import rk4
from epiloom.numerics.loops import padded

LARGEST_ERROR = 1e-3
_SMALLEST_SCALE = 0.01  # of a series' own peak: below it, errors are judged against that level
_MOST_SUBSTEPS = 2_000_000  # in the search for a step that would do

# The run that each model last passed the check on, so that another seed does not repeat it.
_accepted: WeakKeyDictionary[Resolved, tuple[float, bytes]] = WeakKeyDictionary()


def _plain_rk4(
    transitions: Transitions, key: Array, counts: Counts, scope: Any, step: Step
) -> Counts:
    return rk4(vector_field(transitions, scope), step.start, counts, step.duration, step.substeps)


@functools.partial(jax.jit, static_argnums=0)
def _median_path(structure: Structure, numbers: Numbers, steps: Step, count: int) -> State:
    system, key = System(structure, _plain_rk4), jax.random.key(0)
    state = system.initial(key, numbers)
    state |= {latent.name: 0 * state[latent.name] for latent in structure.latents}

    def advance(index: Array, carry: tuple[State, State]) -> tuple[State, State]:
        state = system.advance(key, carry[0], numbers, member(steps, index))
        return state, {name: carry[1][name].at[index].set(now) for name, now in state.items()}

    path = {name: lax.broadcast(now, steps.start.shape) for name, now in state.items()}
    return lax.fori_loop(0, count, advance, (state, path))[1]


def _halving_error(model: Model, schedule: Schedule, step: float) -> float:
    """The largest relative change in any count when the step is halved; NaN if one diverges."""
    still = {name: 0 * days for name, days in schedule.steps.moves.items()}

    def path(halved: int) -> np.ndarray:
        parts = substeps(schedule.steps.duration, step) * halved
        steps = padded(schedule.steps._replace(moves=still, substeps=parts))
        states = _median_path(
            model.resolved.structure, model.resolved.numbers, steps, len(schedule)
        )
        rows = [np.asarray(values)[: len(schedule)] for values in states.values()]
        return np.hstack([values.reshape(len(schedule), -1) for values in rows])

    coarse, fine = path(1), path(2)
    with np.errstate(all="ignore"):
        scale = np.maximum(np.abs(fine), _SMALLEST_SCALE * np.abs(fine).max(axis=0))
        return float(np.max(np.where(coarse == fine, 0, np.abs(coarse - fine) / scale)))


def check_step(model: Model, schedule: Schedule) -> None:
    """Check the step over this run, at the stated values and with latents at their medians."""
    if model.dynamics != "ode" or model.step is None:
        return
    times = schedule.timeline.start, schedule.steps.duration.tobytes()
    if _accepted.get(model.resolved) == times:
        return
    error = _halving_error(model, schedule, model.step)
    if error <= LARGEST_ERROR:
        _accepted[model.resolved] = times
        return
    advice = "Remove step, so that the solver chooses its own."
    shorter = 2 ** np.ceil(np.log2(model.step) - 1)
    while schedule.steps.duration.sum() / shorter < _MOST_SUBSTEPS:
        last_error = _halving_error(model, schedule, shorter)
        if last_error <= LARGEST_ERROR:
            written = f"{shorter:g}" if shorter > 0.05 else f'"1 / {1 / shorter:.0f}"'
            advice = f"step = {written} would do; or remove step, and the solver chooses its own."
            break
        shorter /= 2
    else:
        if np.isnan(error):
            return  # no step helps, so the fault is not the step's: the run itself will name it
    effect = f"halving it changes a count by {error:.2%}" if error < 10 else "the solution diverges"
    raise InputError(
        "step",
        f"{model.step:g} is too long: {effect}, and the limit is {LARGEST_ERROR:.1%}. {advice}",
    )
