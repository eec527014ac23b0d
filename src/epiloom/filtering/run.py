"""One pass of any filter over a series, which can be replayed for what it believed."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from epiloom.filtering.divided import DividedPass
from epiloom.filtering.engine import Belief, Divisible, Engine, Turn
from epiloom.filtering.particle import Bootstrap
from epiloom.filtering.passes import Pass, begun
from epiloom.filtering.problem import Problem
from epiloom.filtering.sharing import SharedPass, is_worthwhile
from epiloom.numerics.loops import Progress, spans
from epiloom.numerics.threads import one_blas_thread
from epiloom.state_space import Fault

BREAKDOWN = (
    "the filter's moments are no longer finite. Check the parameters and the sds of the latents, "
    "or use the particle filter."
)


def _pass_of(engine: Engine, on_host: Problem) -> Pass | DividedPass:
    """At its start, on all the cores if the belief is large."""
    problem, position = begun(engine, on_host)
    if not (isinstance(engine, Divisible) and is_worthwhile(position.belief)):
        return Pass(engine, problem, position)
    if isinstance(engine, Bootstrap) and engine.refresh is None:
        return DividedPass(engine, problem, position)
    return SharedPass(engine, problem, position)


class Run:
    """Runs a filter once, keeping its last belief and a few numbers for each step.

    It stops early at a collapse, whose step has a log-likelihood of -inf, or at a `fault`.

    Attributes:
        health: The ESS of particles, or that of a Gaussian filter's `Innovation`.
    """

    def __init__(self, engine: Engine, problem: Problem, progress: Progress | None = None) -> None:
        self.engine, self._on_host = engine, problem.padded(512)
        self.observed = self._on_host.observed
        with one_blas_thread():
            self._pass = _pass_of(engine, self._on_host)
            for _, stop in spans(len(self.observed), progress):
                self._pass.proceed(stop)
                if not self._pass.is_sound:
                    break
        self.problem = self._pass.problem
        self.log_likelihoods, self.health = self._pass.end()
        *earlier, final = self.log_likelihoods
        self.collapsed = bool(final == -np.inf)
        self.fault = self._find_fault(len(earlier)) if np.isnan(final) else None

    @functools.cached_property
    def last(self) -> Belief:
        belief = self._pass.belief
        del self._pass  # which may hold the same in another form
        return belief

    def turn(self, step: int) -> Turn:
        turn = self._on_host.turn(np.int64(step))
        return turn._replace(parameters=self.problem.parameters, tuning=self.problem.tuning)

    def replay(self, steps: Iterable[int]) -> Iterator[Belief]:
        """The belief after each of some ascending steps, exactly as it was in the first pass.

        Each is valid until the next is asked for.
        """
        again = _pass_of(self.engine, self._on_host)
        for step in steps:
            again.proceed(int(step) + 1)
            yield again.belief

    def _find_fault(self, index: int) -> Fault:
        # The first pass may have taken other particles further than those at fault.
        (before,), (after,), turn = self.replay([index - 1]), self.replay([index]), self.turn(index)
        if not (culprit := self.engine.culprit(before, after, turn)):
            return Fault(index, BREAKDOWN)
        return Fault(index, self.engine.space.explain(*culprit, turn.parameters, turn.step))
