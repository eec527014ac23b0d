"""Model time in days, and the dates that it stands for."""

import datetime
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

Moment = float | datetime.date
EPOCH = datetime.date(1970, 1, 1)
_SECONDS_A_DAY = 86_400

TOLERANCE = 1e-6
"""Days. Times closer than this are the same time."""


def as_days(moment: Moment, dated: bool) -> float | None:
    """A date as days since 1970 or a number as it is; None if the data have the other kind."""
    if isinstance(moment, datetime.date):
        return float((moment - EPOCH).days) if dated else None
    return None if dated else moment


@dataclass(frozen=True)
class Clock:
    """`zero` is the date of t = 0, in days since 1970, or None where there are no dates."""

    zero: float | None = None

    def labels(self, times: ArrayLike) -> np.ndarray:
        """Times as users see them: dates where there are any."""
        if self.zero is None:
            return np.asarray(times, float)
        return np.round(np.add(times, self.zero) * _SECONDS_A_DAY).astype("datetime64[s]")

    def name(self, time: float) -> str:
        """One time, for a message."""
        if self.zero is None:
            return f"day {time:.10g}"
        return str(self.labels(time)).removesuffix("T00:00:00")
