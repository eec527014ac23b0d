"""A filter's log-likelihood at many coordinates at once, on every core."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import logsumexp

from epiloom.dynamics.system import System
from epiloom.filtering.choice import engine_for
from epiloom.filtering.engine import Belief, Engine, Turn
from epiloom.filtering.particle import Bootstrap, Cloud
from epiloom.filtering.passes import Record, health_of, swept
from epiloom.filtering.problem import Problem
from epiloom.filtering.run import BREAKDOWN, Run
from epiloom.inference.charts import Atlas
from epiloom.inference.effort import seconds_of
from epiloom.inference.target import Failure, Target
from epiloom.numerics.batch import divided_up, joined, member
from epiloom.numerics.keys import child
from epiloom.numerics.loops import compile_loop
from epiloom.numerics.threads import in_batches
from epiloom.settings import Filter, UnscentedFilter
from epiloom.state_space import Tree

PLAUSIBLE = 3.5  # prior sds; a fault within them is the model's, and beyond them the proposal's
_NUMBERS_AT_ONCE, _MOST_LANES = 12_000, 32
_INQUIRIES = 4  # into a NaN, each of which takes seconds
_SECONDS_IN_A_RESULT = 2.0
_PARTICLES_AFRESH = 40_000


def posed_at(
    system: System, problem: Problem, atlas: Atlas, coordinates: Array, ticket: Any
) -> Problem:
    parameters = system.completed(problem.parameters | atlas.natural(atlas.split(coordinates)))
    return problem._replace(key=child(problem.key, ticket), parameters=parameters)


_posed_at = jax.jit(posed_at, static_argnums=0)


def _with_parents(engine: Bootstrap, cloud: Cloud, turn: Turn) -> tuple[Array, Array]:
    return cloud.health, cloud.parents


def _last_weights(engine: Engine, problem: Problem, records: Tree, last: Belief) -> Tree:
    return (*records, last.log_weights) if isinstance(engine, Bootstrap) else (records,)


Finish = Callable[[Any, Problem, Tree, Belief], Tree]
"""(engine, problem, records, last belief) -> what to keep of a run."""


@functools.partial(compile_loop, static_argnums=(0, 1, 2, 3))
def _runs(
    engine: Engine,
    system: System,
    record: Record,
    finish: Finish,
    problem: Problem,
    atlas: Atlas,
    coordinates: Array,
    tickets: Array,
) -> tuple[Array, Tree]:
    def one(vector: Array, ticket: Array) -> tuple[Array, Tree]:
        own = posed_at(system, problem, atlas, vector, ticket)
        total, records, last = swept(engine, own, record)
        return total, finish(engine, own, records, last)

    return jax.vmap(one)(coordinates, tickets)


class Likelihood:
    """That of one filter. Unless it only `guides`, a fault at plausible values stops the fit.

    Attributes:
        lanes: How many runs one compiled call makes.
        seconds: Roughly how long one run takes.
        breakdowns: How many runs at plausible values gave NaN that no formula accounts for.
    """

    def __init__(self, target: Target, method: Filter, guides: bool = False) -> None:
        self.target, self.method, self.breakdowns = target, method, 0
        self._inquiries = 0 if guides else _INQUIRIES
        plain = not (method.is_gaussian or method.axis)
        self.prepared = prepared = target.prepared if plain else target.prepared_for(method)
        numbers, seen = prepared.numbers, target.observations(prepared)
        self.engine, tuning = engine_for(prepared.space, method, numbers, member(seen, 0))
        problem = Problem(target.key, numbers, prepared.schedule.steps, seen, tuning)
        self.problem, self.atlas = jax.device_put((problem.padded(), target.atlas))
        size = 4 * target.width if isinstance(method, UnscentedFilter) else method.size
        fitting = max(_NUMBERS_AT_ONCE / (size * target.width), 1)
        self.lanes = min(2 ** int(math.log2(fitting)), _MOST_LANES)
        self.seconds = seconds_of(target, method)
        self.is_noisy = not (method.is_gaussian or target.is_deterministic)

    @property
    def wording(self) -> str:
        return "the exact likelihood" if self.target.is_deterministic else self.method.wording

    @property
    def inexact(self) -> tuple[str, ...]:
        if isinstance(self.engine, Bootstrap):
            return ()
        return (f"The likelihood is approximated by {self.wording}.",)

    def tickets(self, count: int) -> np.ndarray:
        """A likelihood without noise keeps its random numbers, and so is smooth."""
        return self.target.tickets(count) if self.is_noisy else np.zeros(count, np.int64)

    def batch(
        self,
        coordinates: np.ndarray,
        tickets: np.ndarray,
        record: Record | None = None,
        finish: Finish = _last_weights,
    ) -> tuple[Array, Tree]:
        """One call of `lanes` runs. By default each gives its health, and any ancestry."""
        record = record or (_with_parents if isinstance(self.engine, Bootstrap) else health_of)
        static = self.engine, self.prepared.system, record, finish
        return _runs(*static, self.problem, self.atlas, coordinates, tickets)

    def recalled(
        self,
        kind: str,
        function: Callable[..., list[Any]],
        coordinates: np.ndarray,
        tickets: np.ndarray,
    ) -> list[np.ndarray]:
        """The results of a function of a `batch`, of which the first is the log-likelihood."""
        kind, every = kind + repr(self.method), functools.partial(in_batches, function, self.lanes)
        stride = self.lanes * max(8, int(_SECONDS_IN_A_RESULT / self.seconds / self.lanes))
        scores, *others = joined(
            self.target.journal.recall(
                kind, every, *(x[i : i + stride] for x in (coordinates, tickets))
            )
            for i in range(0, len(tickets), stride)
        )
        return [self._without_faults(scores, coordinates, tickets), *others]

    def __call__(self, coordinates: np.ndarray, tickets: np.ndarray | None = None) -> np.ndarray:
        """The log-likelihood of each row, or -inf."""
        tickets = self.tickets(len(coordinates)) if tickets is None else tickets
        return self.recalled("score", lambda *x: [self.batch(*x)[0]], coordinates, tickets)[0]

    def posed(self, coordinates: np.ndarray, ticket: int) -> Problem:
        return _posed_at(self.prepared.system, self.problem, self.atlas, coordinates, ticket)

    def failure(self, coordinates: np.ndarray, ticket: int = 0, blind: bool = False) -> Failure:
        """Why a run ends early. A `blind` one meets no data before the last row."""
        problem = self.posed(coordinates, ticket)
        if blind:
            earlier = slice(int(problem.length) - 1)
            blank = jax.tree.map(lambda x: x.at[earlier].set(np.nan), problem.observations)
            problem = problem._replace(observations=blank)
        return Failure(Run(self.engine, problem), self.prepared, self.method, coordinates)

    def _without_faults(
        self, scores: np.ndarray, coordinates: np.ndarray, tickets: np.ndarray
    ) -> np.ndarray:
        (faulty,) = np.nonzero(~(scores < np.inf))
        distances = np.abs(coordinates).max(axis=1, initial=0)
        self.breakdowns += int((distances[faulty] < PLAUSIBLE).sum())
        if faulty.size and self._inquiries:
            index = faulty[distances[faulty].argmin()]
            best = np.where(np.isfinite(scores), scores, -np.inf).argmax()
            # Where the data lead beyond the plausible, a fault near them would bend the posterior.
            beside = np.abs(coordinates[index] - coordinates[best]).max(initial=0) < 0.5
            if distances[index] < PLAUSIBLE or (beside and np.isfinite(scores).mean() > 0.5):
                failure = self.failure(coordinates[index], tickets[index])
                if failure.run.fault and failure.run.fault.problem != BREAKDOWN:
                    raise failure
                self._inquiries -= 1
        return np.where(scores < np.inf, scores, -np.inf)

    def afresh(self, coordinates: np.ndarray) -> float:
        """At one point, from the mean of several runs if they differ."""
        count = min(divided_up(_PARTICLES_AFRESH, self.method.size), 200) if self.is_noisy else 1
        return float(logsumexp(self(np.tile(coordinates, (count, 1)))) - np.log(count))

    def screened(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The stated values and draws from the prior, with their scores. Some are finite."""
        target = self.target
        for more in (1, 8):
            draws = target.random.standard_normal((more * count - 1, target.atlas.size))
            points = np.vstack([target.stated, draws])
            if np.isfinite(scores := self(points)).any():
                return points, scores
        raise self.failure(target.stated)
