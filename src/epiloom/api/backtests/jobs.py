"""One fit and its forecast: all that a worker is given, and what it gives back."""

from typing import NamedTuple

import pandas as pd

from epiloom.api.fitting import origin_of
from epiloom.api.forecasting import future_of
from epiloom.api.inputs import Observed
from epiloom.api.mixture import in_variant, of_variant
from epiloom.errors import InputError

FAILED, DOUBTED = "failed", "doubted"


class Problem(NamedTuple):
    """`place` is empty if it concerns the whole round."""

    place: str
    kind: str
    message: str


class Job(NamedTuple):
    """It holds nothing that was not known in its round.

    Attributes:
        left_out: By axis, the levels whose data could not be used.
    """

    place: str
    variants: dict[str, Observed]
    weights: dict[str, float]
    seed: int
    left_out: dict[str, list[str]]

    @property
    def observed(self) -> Observed:
        return next(iter(self.variants.values()))


class Outcome(NamedTuple):
    """`is_final` unless it failed for a reason that may pass, such as a lack of memory."""

    table: pd.DataFrame | None
    problems: list[Problem]
    is_final: bool = True


def failure(job: Job, error: Exception) -> Outcome:
    refused = isinstance(error, InputError)
    message = str(error) if refused else f"{type(error).__name__}: {error}"
    return Outcome(None, [Problem(job.place, FAILED, message)], refused)


def run(job: Job) -> Outcome:
    origins, doubts, settings = {}, [], job.observed.model.forecast
    try:
        for name, observed in job.variants.items():
            with in_variant(name):
                origins[name], own = origin_of(observed, job.seed)
            doubts += of_variant(name, own)
        table = future_of(origins, job.weights, settings, job.seed).table(settings)
    except Exception as error:  # whatever it is, the other places and rounds go on
        return failure(job, error)
    for axis, levels in job.left_out.items():
        if axis in table:
            table = table[~table[axis].isin([*levels, settings.totals.get(axis, levels[0])])]
    return Outcome(table, [Problem(job.place, DOUBTED, doubt) for doubt in doubts])
