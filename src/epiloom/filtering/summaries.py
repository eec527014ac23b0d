"""Means, sds and quantiles of what a run believed, worked out by replaying it."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.filtering import moment_laws, normal_summaries
from epiloom.filtering.engine import Law, Normal, Sample, Turn
from epiloom.filtering.run import Run
from epiloom.filtering.unscented import Unscented
from epiloom.numerics.batch import stacked
from epiloom.numerics.keys import child
from epiloom.numerics.loops import Progress, compile_wide
from epiloom.numerics.threads import one_blas_thread
from epiloom.state_space import StateSpace, Tree, particle_key


class Summaries(NamedTuple):
    """Pytrees of arrays shaped (step, statistic, ...): the mean, the sd, then each quantile."""

    states: Tree  # given the observations up to the step
    fitted: Tree  # the observation's mean, given the same
    predicted: Tree  # the observation itself, given the earlier ones only


@functools.partial(compile_wide, static_argnums=0)
def views(space: StateSpace, particles: Tree, turn: Turn) -> tuple[Tree, ...]:
    """For each particle: what it describes, and its observation's mean, variance and a draw."""
    parameters, step = turn.parameters, turn.step

    def view(particle: Array, state: Tree) -> tuple[Tree, ...]:
        key = child(particle_key(turn.key, turn.number, particle), "draw")
        moments = space.moments(state, parameters, step) if space.moments else (None, None)
        draw = space.draw(key, state, parameters, step) if space.draw else None
        return space.describe(state, parameters), *moments, draw

    return jax.vmap(view)(jnp.arange(len(jax.tree.leaves(particles)[0])), particles)


def weighted_statistics(
    values: np.ndarray, weights: np.ndarray, levels: Sequence[float]
) -> np.ndarray:
    """The mean, the sd and the least value whose cumulative weight reaches each level."""
    cells = np.ascontiguousarray(np.reshape(values, (len(weights), -1)).T, float)
    mean = cells @ weights
    statistics = [mean, np.sqrt(np.square(cells - mean[:, None]) @ weights)]
    if len(levels):
        order = np.argsort(cells)
        reached, every = np.cumsum(weights[order], axis=1), np.arange(len(cells))
        targets = np.maximum(levels, np.finfo(float).tiny)
        ranks = np.array([np.searchsorted(row, targets * row[-1]) for row in reached])
        statistics += list(cells[every, order[every, ranks.T]])
    return np.reshape(statistics, (-1, *np.shape(values)[1:]))


class _Summariser:
    """Of the laws at one step."""

    def __init__(self, run: Run, step: int, levels: Sequence[float]) -> None:
        self.engine, self.turn, self.levels = run.engine, run.turn(step), tuple(levels)
        self._viewed: dict[int, tuple[Tree, ...]] = {}

    def _views(self, law: Sample) -> tuple[Tree, ...]:
        if (key := id(law.particles)) not in self._viewed:  # often only the weights differ
            self._viewed[key] = jax.device_get(views(self.engine.space, law.particles, self.turn))
        return self._viewed[key]

    def _statistics(self, tree: Tree, law: Sample) -> Tree:
        return jax.tree.map(lambda x: weighted_statistics(x, law.weights, self.levels), tree)

    def of_state(self, law: Law) -> tuple[Tree, Tree]:
        """Those of what the state describes, and of the observation's mean."""
        if isinstance(law, Sample):
            return self._statistics(self._views(law)[:2], law)
        assert isinstance(self.engine, Unscented)
        return normal_summaries.of_state(self.engine, law, self.turn, self.levels)

    def of_observation(self, law: Law) -> Tree:
        if isinstance(law, Normal):
            assert isinstance(self.engine, Unscented)
            mean, variance = normal_summaries.of_observation(self.engine, law, self.turn)
            drawn = None
        else:
            _, means, variances, draws = self._views(law)
            drawn = self._statistics(draws, law)
            if means is None:
                return drawn
            spreads = jax.tree.map(lambda x: weighted_statistics(x, law.weights, ()), means)
            mean = jax.tree.map(lambda x: x[0], spreads)
            variance = jax.tree.map(
                lambda x, own: x[1] ** 2 + np.tensordot(law.weights, own, 1), spreads, variances
            )
        if drawn is not None:
            return jax.tree.map(
                lambda x, m, v: np.concatenate([[m, np.sqrt(v)], x[2:]]), drawn, mean, variance
            )
        of_law = functools.partial(moment_laws.statistics, levels=self.levels)
        return jax.tree.map(of_law, moment_laws.supports(self.engine.space, mean), mean, variance)


def _stacked(rows: Iterable[tuple[int, Tree]], count: int, progress: Progress | None) -> Tree:
    found = {}
    with one_blas_thread():  # each row is worked out only as it is asked for
        for row, values in rows:
            found[row] = values
            if progress:
                progress(len(found), count)
    return stacked(found[row] for row in range(count))


def _laws(
    run: Run, steps: np.ndarray, levels: Sequence[float]
) -> Iterator[tuple[_Summariser, Law, Law]]:
    for step, belief in zip(steps, run.replay(steps), strict=True):
        yield _Summariser(run, step, levels), *run.engine.laws(belief)


def summarise(
    run: Run, steps: np.ndarray, levels: Sequence[float], progress: Progress | None = None
) -> Summaries:
    """Summaries at each of some ascending steps."""
    rows = (
        Summaries(*at.of_state(after), at.of_observation(before))
        for at, before, after in _laws(run, steps, levels)
    )
    return _stacked(enumerate(rows), len(steps), progress)


def predicted_states(run: Run, steps: np.ndarray, levels: Sequence[float]) -> Tree:
    """What the state describes at each step, given the observations before it."""
    rows = (at.of_state(before)[0] for at, before, _ in _laws(run, steps, levels))
    return _stacked(enumerate(rows), len(steps), None)


def smoothed(
    run: Run, steps: np.ndarray, levels: Sequence[float], progress: Progress | None = None
) -> tuple[Tree, Tree, np.ndarray]:
    """That and the observation's mean given later data too, and the last row of those data."""
    rows = (
        (row, (*_Summariser(run, steps[row], levels).of_state(law), horizon))
        for row, law, horizon in run.engine.smooth(run, steps)
    )
    return _stacked(rows, len(steps), progress)
