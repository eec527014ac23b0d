"""`filter`: the likelihood of data and the hidden states behind them."""

import warnings
from collections.abc import Sequence

import jax
import numpy as np

from epiloom.api.filter_result import FilterResult
from epiloom.api.inputs import Observed, observe, require_instance
from epiloom.api.labels import Labels
from epiloom.data.tables import Source
from epiloom.dynamics.prepare import Prepared, prepare
from epiloom.errors import InputError
from epiloom.filtering.run import ParticleRun
from epiloom.model.model import Model
from epiloom.numerics.keys import seed_key
from epiloom.numerics.loops import Progress
from epiloom.settings import ParticleFilter
from epiloom.state_space import StateSpace, Tree


def warn_of(messages: Sequence[str]) -> None:
    """Pass a result's warnings on to the caller of a verb."""
    for message in messages:
        warnings.warn(message, stacklevel=3)


def result_of(run: ParticleRun, seed: int, prepared: Prepared, observed: Observed) -> FilterResult:
    schedule = prepared.schedule
    return FilterResult(run, seed, schedule.rows, observed.labels, schedule.name, observed)


def _filter_model(
    observed: Observed, method: ParticleFilter, seed: int, progress: Progress | None
) -> FilterResult:
    prepared = prepare(observed.model, observed.timeline, seen=observed.series.values)
    steps, seen = prepared.schedule.steps, observed.by_step(prepared.schedule)
    key = seed_key(seed, "filter")
    run = ParticleRun(prepared.space, method, key, prepared.numbers, steps, seen, progress=progress)
    return result_of(run, seed, prepared, observed)


def _as_arrays(tree: Tree, dtype: type | None) -> Tree:
    return jax.tree.map(lambda x: np.asarray(x, dtype), tree, is_leaf=lambda x: isinstance(x, list))


def _filter_space(
    space: StateSpace,
    observations: Tree,
    method: ParticleFilter,
    seed: int,
    progress: Progress | None,
    parameters: Tree,
    steps: Tree,
) -> FilterResult:
    observations, steps = _as_arrays(observations, float), _as_arrays(steps, None)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves((observations, steps))}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("data", "every array of the data and the steps needs one row per step.")
    rows = np.arange(*lengths.pop())
    steps = rows if steps is None else steps
    key = seed_key(seed, "filter")
    run = ParticleRun(space, method, key, parameters, steps, observations, progress=progress)
    return FilterResult(run, seed, rows, Labels(rows), "step {}".format)


def filter(
    model: Model | StateSpace,
    data: Source | Tree,
    method: ParticleFilter | None = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
    parameters: Tree = None,
    steps: Tree = None,
) -> FilterResult:
    """Run a filter over data, at the model's stated values.

    With a `Model`, `data` is a path or a frame, and `method` is by default the model's own
    `[filter]`. With a `StateSpace`, `data` is a pytree of arrays with a row for each step,
    `parameters` goes to its functions, and so does each row of `steps` (by default 0, 1, ...).
    """
    if method is not None:
        require_instance("method", method, ParticleFilter, "Pass epiloom.ParticleFilter(...).")
    if isinstance(model, StateSpace):
        method = method or ParticleFilter()
        result = _filter_space(model, data, method, seed, progress, parameters, steps)
    elif parameters is not None or steps is not None:
        raise InputError("parameters", "and steps go with a StateSpace. Use model.set(...).")
    else:
        result = _filter_model(observe(model, data), method or model.filter, seed, progress)
    warn_of(result.warnings)
    return result
