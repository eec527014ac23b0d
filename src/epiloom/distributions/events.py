"""`EventList`: a history in continuous time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd

NO_UNIT = np.iinfo(np.int32).max


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class EventList:
    """Events in order of time, as arrays [..., row]. It acts as a named tuple of three.

    An unused row has the time +inf. `cut_after` marks the last row of a list that ran out of rows;
    it has the others' shape, so that all can be sliced alike. Read it through `truncated`.
    """

    time: Any
    transition: Any
    unit: Any
    cut_after: Any = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.time, self.transition, self.unit))

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    _fields: ClassVar = ("time", "transition", "unit")
    _replace = replace

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.time)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def truncated(self) -> Any:
        """For each list, whether another event was due when `num_steps` was reached."""
        if self.cut_after is None:
            return np.zeros(self.shape[:-1], bool)
        return self.cut_after.any(axis=-1)

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each event. Several lists are numbered in C order, as `draw`.

        If any was cut short, `truncated` is 1 in its last row.
        """
        lists = math.prod(self.shape[:-1]), self.shape[-1]
        time, transition, unit = (np.reshape(np.asarray(x), lists) for x in self)
        used = time != np.inf
        columns = {"time": time[used], "transition": transition[used], "unit": unit[used]}
        if self.truncated.any():
            columns["truncated"] = np.reshape(np.asarray(self.cut_after, int), lists)[used]
        return pd.DataFrame(({"draw": used.nonzero()[0]} if self.ndim > 1 else {}) | columns)
