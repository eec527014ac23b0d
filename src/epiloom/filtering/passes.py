"""Taking a filter through a series in one compiled loop."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.filtering.engine import Belief, Engine, Turn
from epiloom.filtering.problem import Position, Problem
from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.loops import compile_loop
from epiloom.state_space import Tree

Record = Callable[[Any, Belief, Turn], Tree]
"""(engine, belief, turn) -> what to keep of each step."""


def health_of(engine: Engine, belief: Belief, turn: Turn) -> Array:
    return belief.health


@functools.partial(jax.jit, static_argnums=(0, 2))
def begun(engine: Engine, problem: Problem, record: Record = health_of) -> tuple[Problem, Position]:
    """The first position, and the problem: this moves it to the device sooner than `device_put`."""
    belief = engine.begin(problem.key, problem.parameters)
    if belief[-1] is None:  # room for the account of an observation
        shapes = jax.eval_shape(engine.correct, belief, problem.turn(0))[-1]
        belief = belief._make([*belief[:-1], jax.tree.map(jnp.zeros_like, shapes)])
    steps = len(jax.tree.leaves(problem.observations)[0])
    kept = jax.eval_shape(functools.partial(record, engine), belief, problem.turn(0))
    records = jax.tree.map(lambda x: jnp.zeros((steps, *x.shape), x.dtype), kept)
    return problem, Position(jnp.zeros((), int), belief, jnp.zeros(steps), records)


def _filtered(
    engine: Engine, problem: Problem, position: Position, stop: Any, record: Record = health_of
) -> Position:
    """Filter up to step `stop`, or until every run of a batch has collapsed or met a fault."""

    def step(now: Position) -> Position:
        turn = problem.turn(now.steps_done)
        belief = engine.correct(engine.predict(now.belief, turn), turn)
        return now.after(belief, record(engine, belief, turn))

    def unfinished(now: Position) -> Array:
        return (now.steps_done < stop) & any_in_batch(jnp.isfinite(now.belief.log_likelihood))

    return lax.while_loop(unfinished, step, position)


_in_one_call = compile_loop(_filtered, static_argnums=0, donate_argnums=2)


def swept(
    engine: Engine, problem: Problem, record: Record = health_of
) -> tuple[Array, Tree, Belief]:
    """The log-likelihood, each step's record and the last belief, as pure JAX.

    The first is -inf after a collapse and NaN after a fault, whichever came first.
    """
    problem, position = begun(engine, problem, record)
    stop = len(position.log_likelihoods) if problem.length is None else problem.length
    end = _filtered(engine, problem, position, stop, record)
    terms, finite = end.log_likelihoods, jnp.isfinite(end.log_likelihoods)
    return jnp.where(finite.all(), terms.sum(), terms[finite.argmin()]), end.records, end.belief


class Pass:
    """A run under way, which is driven from Python. Its `belief` is valid until it proceeds."""

    def __init__(self, engine: Any, problem: Problem, position: Position) -> None:
        self.engine, self.problem, self.position = engine, problem, position

    def proceed(self, stop: int) -> None:
        """Up to step `stop`, or to a collapse or a fault."""
        self.position = _in_one_call(self.engine, self.problem, self.position, stop)

    @property
    def belief(self) -> Belief:
        return self.position.belief

    @property
    def is_sound(self) -> bool:
        return np.isfinite(np.asarray(self.position.belief.log_likelihood))

    def end(self) -> tuple[np.ndarray, np.ndarray]:
        """Lets go of all but the belief, and gives the log-likelihood and health of each step."""
        done, _, log_likelihoods, health = self.position
        return np.asarray(log_likelihoods)[: int(done)], np.asarray(health)[: int(done)]
