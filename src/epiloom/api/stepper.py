"""`Stepper`: any filter, one step at a time."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from epiloom.api.inputs import require_instance
from epiloom.api.tasks import as_arrays
from epiloom.errors import InputError
from epiloom.filtering.choice import engine_for
from epiloom.filtering.engine import Engine, Law, Normal, Sample, Turn, as_rows
from epiloom.numerics.keys import child, seed_key
from epiloom.numerics.loops import compile_loop
from epiloom.numerics.threads import one_blas_thread
from epiloom.settings import Filter, as_filter
from epiloom.state_space import StateSpace, Tree


@functools.partial(compile_loop, static_argnums=(0, 1))
def _compiled(engine: Engine, verb: str, *arguments: Any) -> Any:
    return getattr(engine, verb)(*arguments)


@dataclass(frozen=True, eq=False, repr=False)
class Belief:
    """What a filter believes of the state. It never changes, so it can be kept or branched from.

    Attributes:
        steps: How many steps it has been predicted through.
        log_likelihood: That of all the observations which it has met.
    """

    steps: int
    log_likelihood: float
    _engine: Engine
    _own: Any
    _step: Tree
    _key: Array  # for its next correction

    @functools.cached_property
    def _law(self) -> Law:
        return self._engine.laws(self._own)[1]

    @property
    def sample(self) -> Sample:
        """The `particles` or members, and their `weights`."""
        if isinstance(self._law, Normal):
            raise InputError("sample", "the unscented filter has none. Use mean and covariance.")
        return self._law

    @property
    def mean(self) -> Tree:
        if isinstance(law := self._law, Normal):
            return jax.device_get(law.mean)
        return jax.tree.map(lambda x: np.tensordot(law.weights, x, 1), law.particles)

    @property
    def covariance(self) -> np.ndarray:
        """That of the flattened state."""
        if isinstance(law := self._law, Normal):
            return np.asarray(law.root) @ np.asarray(law.root).T
        apart = np.asarray(as_rows(law.particles) - ravel_pytree(self.mean)[0])
        return (law.weights * apart.T) @ apart


class Stepper:
    """A filter on a state space. Each step is a `predict` and then, if it has data, a `correct`.

    With the same seed, it gives what `filter` does.
    """

    def __init__(
        self,
        space: StateSpace,
        method: Filter | str = "particle",
        parameters: Tree = None,
        *,
        seed: int = 0,
    ) -> None:
        require_instance("space", space, StateSpace, "A model has one in epiloom.take_apart.")
        self._engine_for = functools.partial(engine_for, space, as_filter(method), parameters)
        # Only the tuning depends on the shape of an observation, which is not yet known.
        labels = space.blocks(parameters).observations if space.blocks else None
        self._engine, self._tuning = self._engine_for(as_arrays(labels, None))
        self._tuned = False
        self._parameters, self._key = parameters, seed_key(seed, "filter")

    def _after(self, verb: str, belief: Belief, turn: Turn) -> Any:
        with one_blas_thread():
            own = jax.block_until_ready(_compiled(self._engine, verb, belief._own, turn))
        numbers = jax.tree.leaves((own.log_likelihood, self._engine.laws(own)[1]))
        if any(np.isnan(x).any() for x in numbers):
            raise InputError(f"step {turn.number}", "gave NaN. Run epiloom.filter to learn why.")
        return own

    def start(self) -> Belief:
        """The belief before the first step."""
        own = _compiled(self._engine, "begin", self._key, self._parameters)
        return Belief(0, 0.0, self._engine, own, _step=0, _key=child(self._key, "start"))

    def predict(self, belief: Belief, step: Tree = None) -> Belief:
        """The belief one step on. `step` is by default its number, from 0."""
        step = belief.steps if step is None else step
        turn = Turn(self._key, np.int64(belief.steps), self._parameters, step, None, self._tuning)
        own = self._after("predict", belief, turn)
        return replace(belief, steps=belief.steps + 1, _own=own, _step=step, _key=self._key)

    def correct(self, belief: Belief, observation: Tree, step: Tree = None) -> Belief:
        """The belief given an observation. `step` is by default that of the last `predict`."""
        seen, step = as_arrays(observation, float), belief._step if step is None else step
        if not self._tuned:
            self._tuning, self._tuned = self._engine_for(seen)[1], True
        number = np.int64(max(belief.steps - 1, 0))
        turn = Turn(belief._key, number, self._parameters, step, seen, self._tuning)
        own = self._after("correct", belief, turn)
        total = belief.log_likelihood + float(own.log_likelihood)
        return replace(belief, log_likelihood=total, _own=own, _key=child(belief._key, "again"))
