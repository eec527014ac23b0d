"""What any engine hands on to a forecast."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Posterior:
    """Equally weighted joint draws, in random order along the first dimension of every array."""

    parameters: dict[str, np.ndarray]
    states: dict[str, np.ndarray]  # at the last row of the data, hidden compartments included

    def __len__(self) -> int:
        return len(next(iter(self.states.values())))
