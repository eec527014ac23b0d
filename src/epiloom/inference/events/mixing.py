"""What is recorded of each draw, and whether the chains agree on it.

Parameters can look settled while a history is not, so the histories are watched too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epiloom.errors import listing
from epiloom.inference.diagnostics import GOOD_RHAT, ess_and_rhat, least_ess_and_most_rhat
from epiloom.inference.events.density import EVENTS, PARAMETERS, ModelDensity
from epiloom.inference.events.grid import Grid
from epiloom.inference.verdict import FEWEST_EFFECTIVE, MOST_RHAT
from epiloom.mcmc.density import Position

_MOST_GROUPS = 8
_SETTLED_RHAT, _GOOD_RHAT_OF_SIGNS = 1.1, 1.03


class Record(NamedTuple):
    """Of one draw, or else of many over (draw, chain).

    Attributes:
        signs: For each of a few groups of units, each flow's events so far, averaged over the time;
            and then a sum of the latents' shocks.
    """

    coordinates: Any
    signs: Any

    @property
    def _varied(self) -> np.ndarray:
        """Exact data may fix a flow, and one that all but never happens has no useful ranks."""
        differs = np.abs(self.signs - np.median(self.signs, axis=(0, 1))) > 1e-6
        return differs.mean(axis=(0, 1)) > 0.1

    def _mixing_of_signs(self) -> tuple[np.ndarray, np.ndarray]:
        return ess_and_rhat(self.signs[..., self._varied].swapaxes(0, 1))

    def settling(self) -> tuple[bool, float]:
        """Whether the chains roughly agree, and the least effective sample size."""
        both = ess_and_rhat(self.coordinates.swapaxes(0, 1)), self._mixing_of_signs()
        ess, rhat = map(np.concatenate, zip(*both, strict=True))
        return rhat.max(initial=1) < _SETTLED_RHAT, ess.min(initial=np.inf)

    def is_worth(self, wanted: int) -> bool:
        ess, rhat = least_ess_and_most_rhat(self.coordinates.swapaxes(0, 1))
        ess_of_signs, rhat_of_signs = self._mixing_of_signs()
        signs_agree = (ess_of_signs >= wanted / 2) & (rhat_of_signs < _GOOD_RHAT_OF_SIGNS)
        return bool(ess >= wanted and rhat < GOOD_RHAT and signs_agree.all())

    def doubts(self, grid: Grid) -> tuple[str, ...]:
        ess, rhat = self._mixing_of_signs()
        names = [*(slot.whole for slot in grid.positions.flows), "the latents"]
        unsettled = np.nonzero(self._varied)[1][(rhat > MOST_RHAT) | (ess < FEWEST_EFFECTIVE)]
        if not (shown := listing({names[index]: None for index in unsettled})):
            return ()
        return (
            f"The chains have not settled on the history of {shown}: "
            f"R-hat is up to {rhat.max():.3g}, and the effective sample size as low as "
            f"{ess.min():.0f}. Raise fit.minutes or, if the counts are noisy, use the method pmmh.",
        )


def recorded(density: ModelDensity, position: Position) -> tuple[Record, Position]:
    events = density.ledger(EVENTS, position).open(position[EVENTS]).events
    coordinates, shocks = jnp.split(position[PARAMETERS], [density.atlas.size])
    _, steps, units = events.shape
    groups = np.arange(units) * min(units, _MOST_GROUPS) // units
    so_far = jnp.einsum("fsu,s->uf", events, 1 - jnp.arange(steps) / steps)
    signs = jnp.pad(jax.ops.segment_sum(so_far, groups, groups[-1] + 1), [(0, 0), (0, 1)])
    return Record(coordinates, signs.at[0, -1].set(shocks.sum())), position
