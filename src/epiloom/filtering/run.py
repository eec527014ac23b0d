"""One pass of any filter over a series, which can be replayed for what it believed."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.filtering import sharing
from epiloom.filtering.engine import Belief, Divisible, Engine, Turn
from epiloom.filtering.problem import Position, Problem
from epiloom.numerics.batch import any_in_batch, member
from epiloom.numerics.loops import Progress, compile_loop, spans
from epiloom.numerics.threads import one_blas_thread
from epiloom.state_space import Fault, Tree

BREAKDOWN = (
    "the filter's moments are no longer finite. Check the parameters and the sds of the latents, "
    "or use the particle filter."
)


Record = Callable[[Any, Belief, Turn], Tree]
"""(engine, belief, turn) -> what to keep of each step."""


def health_of(engine: Engine, belief: Belief, turn: Turn) -> Array:
    return belief.health


@functools.partial(jax.jit, static_argnums=(0, 2))
def _begin(
    engine: Engine, problem: Problem, record: Record = health_of
) -> tuple[Problem, Position]:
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


def _proceed(engine: Engine, problem: Problem, position: Position, stop: int) -> Position:
    if isinstance(engine, Divisible) and sharing.is_worthwhile(position.belief):
        return sharing.filtered(engine, problem, position, stop)
    return _in_one_call(engine, problem, position, stop)


def swept(
    engine: Engine, problem: Problem, record: Record = health_of
) -> tuple[Array, Tree, Belief]:
    """The log-likelihood, each step's record and the last belief, as pure JAX.

    The first is -inf after a collapse and NaN after a fault, whichever came first.
    """
    problem, position = _begin(engine, problem, record)
    stop = len(position.log_likelihoods) if problem.length is None else problem.length
    end = _filtered(engine, problem, position, stop, record)
    terms, finite = end.log_likelihoods, jnp.isfinite(end.log_likelihoods)
    return jnp.where(finite.all(), terms.sum(), terms[finite.argmin()]), end.records, end.belief


class Run:
    """Runs a filter once, keeping its last belief and a few numbers for each step.

    It stops early at a collapse, whose step has a log-likelihood of -inf, or at a `fault`.

    Attributes:
        health: The ESS of particles, or that of a Gaussian filter's `Innovation`.
    """

    def __init__(self, engine: Engine, problem: Problem, progress: Progress | None = None) -> None:
        self.engine, self._on_host = engine, problem.padded(512)
        seen = member(jax.tree.leaves(self._on_host.observations), slice(self._on_host.length))
        self.observed = np.any([~np.isnan(x).reshape(len(x), -1).all(axis=1) for x in seen], axis=0)
        with one_blas_thread():
            self.problem, position = _begin(engine, self._on_host)
            for _, stop in spans(len(self.observed), progress):
                position = _proceed(engine, self.problem, position, stop)
                if not np.isfinite(np.asarray(position.belief.log_likelihood)):
                    break
        done = int(position.steps_done)
        self.last: Belief = position.belief
        self.log_likelihoods = np.asarray(position.log_likelihoods)[:done]
        self.health = np.asarray(position.records)[:done]
        self.collapsed = bool(self.log_likelihoods[-1] == -np.inf)
        self.fault = self._find_fault(done - 1) if np.isnan(self.log_likelihoods[-1]) else None

    def turn(self, step: int) -> Turn:
        turn = self._on_host.turn(np.int64(step))
        return turn._replace(parameters=self.problem.parameters, tuning=self.problem.tuning)

    def replay(self, steps: Iterable[int]) -> Iterator[Belief]:
        """The belief after each of some ascending steps, exactly as it was in the first pass.

        Each is valid until the next is asked for.
        """
        _, position = _begin(self.engine, self._on_host)
        for step in steps:
            position = _proceed(self.engine, self.problem, position, int(step) + 1)
            yield position.belief

    def _find_fault(self, index: int) -> Fault:
        (before,), turn = self.replay([index - 1]), self.turn(index)
        if not (culprit := self.engine.culprit(before, self.last, turn)):
            return Fault(index, BREAKDOWN)
        return Fault(index, self.engine.space.explain(*culprit, turn.parameters, turn.step))
