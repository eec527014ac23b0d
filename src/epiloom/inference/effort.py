"""How long a filter takes, reckoned from the model's size so that no choice rests on a clock."""

import numpy as np

from epiloom.inference.target import Target
from epiloom.settings import Filter, UnscentedFilter

# Nanoseconds of one core for each number of the state and each step, to a factor of about three.
_BY_DYNAMICS = {
    "ode": 40.0,
    "fixed-step ode": 1.5,
    "discrete": 10.0,
    "sde": 15.0,
    "continuous": 15.0,
}
_EVENT, _EVENTS_EACH_YEAR = 60.0, 2  # for each person
_GAUSSIAN = 3  # times a particle, for each sigma point or member


def seconds_of(target: Target, method: Filter) -> float:
    """Those of one run."""
    model, steps, width = target.model, target.prepared.schedule.steps, target.width
    kind = "fixed-step ode" if model.dynamics == "ode" and model.step else model.dynamics
    each = _BY_DYNAMICS[kind] * width * steps.substeps.sum()
    if model.dynamics == "continuous" and not method.is_gaussian:
        counts = model.resolved.at_start(target.timeline.origin).initial_counts()
        people = sum(np.sum(x) for x in counts.values())
        each += _EVENT * _EVENTS_EACH_YEAR * people * max(1, steps.duration.sum() / 365)
    if isinstance(method, UnscentedFilter):
        return 1e-9 * float(_GAUSSIAN * 4 * width * each + len(steps.start) * width**3)
    return 1e-9 * float(each * method.size * (_GAUSSIAN if method.is_gaussian else 1))
