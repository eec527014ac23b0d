"""A filter's task, from a model and a table or from a state space and arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from epiloom.api.inputs import Observed, observe
from epiloom.api.labels import Labels
from epiloom.dynamics.prepare import Prepared, prepare
from epiloom.dynamics.suitability import settled_filter
from epiloom.errors import InputError
from epiloom.filtering.choice import engine_for
from epiloom.filtering.engine import Engine
from epiloom.filtering.problem import Problem
from epiloom.model.model import Model
from epiloom.numerics.batch import member
from epiloom.numerics.keys import seed_key
from epiloom.settings import Filter, as_filter
from epiloom.state_space import StateSpace, Tree


@dataclass(frozen=True, eq=False)
class Task:
    space: StateSpace
    method: Filter
    parameters: Tree
    steps: Tree
    observations: Tree
    rows: np.ndarray  # the steps that results are given at
    labels: Labels
    name_step: Callable[[int], str]
    observed: Observed | None = None

    def posed(self, seed: int) -> tuple[Engine, Problem]:
        seen = member(self.observations, 0)
        engine, tuning = engine_for(self.space, self.method, self.parameters, seen)
        key = seed_key(seed, "filter")
        return engine, Problem(key, self.parameters, self.steps, self.observations, tuning)


def as_arrays(tree: Tree, dtype: type | None) -> Tree:
    return jax.tree.map(lambda x: np.asarray(x, dtype), tree, is_leaf=lambda x: isinstance(x, list))


def _of_space(space: StateSpace, data: Tree, method: Filter, parameters: Tree, steps: Tree) -> Task:
    observations, steps = as_arrays(data, float), as_arrays(steps, None)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves((observations, steps))}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("data", "every array of the data and the steps needs one row per step.")
    rows = np.arange(*lengths.pop())
    steps = rows if steps is None else steps
    return Task(
        space, method, parameters, steps, observations, rows, Labels(rows), "step {}".format
    )


def chosen_filter(model: Model, method: Any) -> Filter:
    """The model's own settings, unless others are given or another filter is named."""
    own = method is None or (isinstance(method, str) and method == model.filter.method)
    return settled_filter(model, model.filter if own else as_filter(method))


def task_of(
    model: Model | StateSpace, data: Any, method: Any, parameters: Tree, steps: Tree
) -> Task:
    if isinstance(model, StateSpace):
        return _of_space(model, data, as_filter(method or "particle"), parameters, steps)
    if parameters is not None or steps is not None:
        raise InputError("parameters", "and steps go with a StateSpace. Use model.set(...).")
    observed = observe(model, data)
    method = chosen_filter(observed.model, method)
    prepared = prepare(
        observed.model, observed.timeline, seen=observed.series.values, method=method
    )
    return task_of_model(observed, prepared, method)


def task_of_model(observed: Observed, prepared: Prepared, method: Filter) -> Task:
    schedule = prepared.schedule
    arrays = prepared.numbers, schedule.steps, observed.by_step(schedule), schedule.rows
    return Task(prepared.space, method, *arrays, observed.labels, schedule.name, observed)
