"""What the kernels for hidden events share: which transitions are hidden, and what is learned."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.errors import InputError
from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.kernel import Looping, Tally, averaged
from epiloom.mcmc.ledger import History, Ledger


class Learned(NamedTuple):
    """Proposals lean towards the mean history of the warm-up, which has heard the data."""

    usual: Any  # a `History` of means
    calls: Array
    log_scales: Array  # one for each kind of proposal
    jumps: Array  # the mean square change in the counts that each has made
    turns: Array
    tally: Tally


def intensity(usual_events: Array) -> Array:
    """How readily events are put in each cell: as usual, but never so seldom as to bar one."""
    return usual_events + 0.1 * usual_events.mean(axis=-2, keepdims=True).clip(max=1) + 1e-3


@dataclass(frozen=True)
class OnEvents(Looping):
    """A kernel for one history.

    Attributes:
        name: The part that holds the history.
        transitions: The indices of those that are hidden. The others stay as they are. `Move` takes
            one more often if it is listed more often.
    """

    name: str
    transitions: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "transitions", tuple(np.ravel(self.transitions).tolist()))

    def hidden_in(self, ledger: Ledger) -> np.ndarray:
        """A flag for each transition."""
        known = range(ledger.shape[0])
        if not self.transitions or not all(type(x) is int and x in known for x in self.transitions):
            problem = f"should be some of 0 to {known[-1]}, but are {list(self.transitions)}."
            raise InputError(f"{type(self).__name__}, transitions", problem)
        return np.isin(known, self.transitions)

    def _learned(self, density: Target, position: Position, log_scales: Array) -> Learned:
        ledger = density.ledger(self.name, position)
        self.hidden_in(ledger)
        usual = ledger.open(position[self.name])._replace(rows=None)
        tally = Tally(f"{type(self).__name__}({self.name}, {sorted({*self.transitions})})")
        return Learned(usual, jnp.zeros(()), log_scales, 0 * log_scales, 0 * log_scales, tally)

    def _taught(self, learned: Learned, history: History, adapting: Array) -> Learned:
        usual = averaged(learned.usual, history._replace(rows=None), learned.calls + 1, adapting)
        return learned._replace(usual=usual, calls=learned.calls + adapting)
