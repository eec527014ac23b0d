"""`filter`: the likelihood of data and the hidden states behind them."""

from epiloom.api.filter_result import FilterResult
from epiloom.api.tasks import task_of
from epiloom.data.sources import Source
from epiloom.errors import warn_of
from epiloom.filtering.run import Run
from epiloom.model.model import Model
from epiloom.numerics.loops import Progress
from epiloom.settings import Filter
from epiloom.state_space import StateSpace, Tree


def filter(
    model: Model | StateSpace,
    data: Source | Tree,
    method: Filter | str | None = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
    parameters: Tree = None,
    steps: Tree = None,
) -> FilterResult:
    """Run a filter over data, at the model's stated values.

    `method` is a filter's settings or its name: "particle", "ukf", "enkf" or "block". With a
    `Model`, it is by default the model's own `[filter]`, and `data` is a path or a frame. With a
    `StateSpace`, `data` is a pytree of arrays with a row for each step, `parameters` goes to its
    functions, and so does each row of `steps` (by default 0, 1, ...).
    """
    task = task_of(model, data, method, parameters, steps)
    result = FilterResult(Run(*task.posed(seed), progress), task, seed)
    warn_of(result.warnings)
    return result
