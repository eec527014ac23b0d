"""Model time in days, and the dates that it stands for."""

import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epiloom.errors import InputError

Moment = float | datetime.date
_EPOCH = datetime.date(1970, 1, 1)
_SECONDS_A_DAY = 86_400
MOST_STEPS = 10_000_000

TOLERANCE = 1e-6
"""Days. Times closer than this are the same time."""


def as_days(place: str, moment: Moment, dated: bool) -> float:
    """A date as days since 1970, or a number as it is. It must be of the data's own kind."""
    if isinstance(moment, datetime.date) != dated:
        raise InputError(
            place, f"should be a {'date' if dated else 'number'}, as the data's times are."
        )
    return float((moment - _EPOCH).days) if isinstance(moment, datetime.date) else moment


def as_moments(days: ArrayLike, dated: bool) -> list[Moment]:
    """The inverse of `as_days`."""
    return np.asarray(days, float).astype("datetime64[D]" if dated else float).tolist()


@dataclass(frozen=True)
class Clock:
    """`zero` is the date of t = 0, in days since 1970, or None where there are no dates."""

    zero: float | None = None

    @classmethod
    def of_data(cls, dated: bool) -> "Clock":
        """For times as a table gives them: days since 1970, or its own numbers."""
        return cls(0.0 if dated else None)

    def labels(self, times: ArrayLike) -> np.ndarray:
        """Times as users see them: dates where there are any."""
        if self.zero is None:
            return np.asarray(times, float)
        return np.round(np.add(times, self.zero) * _SECONDS_A_DAY).astype("datetime64[s]")

    def name(self, time: float) -> str:
        """One time, for a message."""
        return when(self.labels(time))


def when(label: Any) -> str:
    """A date or a number of days, for a message."""
    if (label := np.asarray(label)).dtype.kind in "if":
        return f"day {label:.10g}"
    return str(label.astype("datetime64[s]")).removesuffix("T00:00:00")


def as_labels(days: ArrayLike, dated: bool) -> np.ndarray:
    """Days since 1970 as dates, and other days as they are."""
    return Clock.of_data(dated).labels(days)


def days_in(labels: ArrayLike) -> np.ndarray:
    """The inverse of `as_labels`."""
    labels = np.asarray(labels)
    return (labels.astype("datetime64[D]") if labels.dtype.kind == "M" else labels).astype(float)


def off_grid(days: np.ndarray, spacing: float) -> np.ndarray:
    """Which of `days` are not a multiple of `spacing`."""
    return np.abs(days - np.round(days / spacing) * spacing) > TOLERANCE


def require_few_steps(count: float) -> None:
    """Refuse a run that is too long, before its steps take memory."""
    if count > MOST_STEPS:
        raise InputError(
            "",
            f"the run would take {count:.3g} steps, and the limit is {MOST_STEPS:,}. Check that "
            "times are in days; then shorten the run or lengthen the step.",
        )
