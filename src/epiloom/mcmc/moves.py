"""Moving events in time, in many windows at once."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.events import Learned, intensity
from epiloom.mcmc.kernel import any_below
from epiloom.mcmc.ledger import Change, History, Ledger, in_lanes, summed
from epiloom.mcmc.windows import InWindows, Proposal
from epiloom.numerics import draws
from epiloom.numerics.choice import one_of
from epiloom.numerics.elementary import log
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.resampling import running_total

MANY_UNITS = 8  # from which proposing in all at once repays scoring thrice
_FAIR_SHARE = 0.2  # of the mean weight, which each size of window has besides its own
_STRAYING = 0.2
_FEW = 0.15  # events in a cell
_WANTED = 0.4  # of the proposals that move several events


def _sizes(ledger: Ledger) -> int:
    """Windows have 2 or 3 steps, 4 to 7, and so on until one may hold them all."""
    return max(math.ceil(math.log2(ledger.shape[1])), 1)


def _windows(key: Array, length: Array, steps: int, cuts: Array | None) -> tuple[Array, Array]:
    """For each step, the edges of its window. They are evenly spaced, and then put off to cuts."""
    edges, offset = jnp.arange(steps + 1), any_below(key, length)
    earlier = later = edges
    if cuts is not None:
        earlier = lax.cummax(edges * cuts)
        later = lax.cummin(jnp.where(cuts, edges, steps), reverse=True)
    first = (earlier[:-1] + offset) // length * length - offset
    return later[jnp.maximum(first, 0)], later[jnp.minimum(first + length, steps)]


@dataclass(frozen=True)
class Move(InWindows):
    """Moves hidden events to other times, and keeps how many there are.

    Time is cut into windows of a random length. In each, the steps are paired at random, and a
    tuned share of one unit's events of one transition hops to the other step of its pair.

    Attributes:
        open_end: Whether the last window may instead replace that share by a Poisson number of new
            events. That renews those which nothing has revealed yet.
    """

    open_end: bool = False

    _highest = math.log(0.9)

    def start(self, density: Target, position: Position) -> Learned:
        ledger = density.ledger(self.name, position)
        kinds = 2 * ledger.shape[0] * _sizes(ledger)
        return self._learned(density, position, jnp.full(kinds, math.log(0.3)))

    def _by_unit(self, ledger: Ledger) -> bool:
        return ledger.shape[2] >= MANY_UNITS or (ledger.shape[2] > 1 and self._is_quiet(ledger))

    def _guide(self, ledger: Ledger, usual: History) -> Array:
        return intensity(usual.events)

    def _flow_and_size(self, key: Array, ledger: Ledger, learned: Learned) -> tuple[Array, Array]:
        """Sizes that have moved the counts further are taken more often."""
        turn = any_below(child(key, "flow"), len(self.transitions))
        flow = jnp.take(np.array(self.transitions), turn)
        jumps = learned.jumps.reshape(ledger.shape[0], -1, 2)[flow, :, 0]
        weights = jumps + _FAIR_SHARE * jumps.mean() + 1e-9
        return flow, one_of(uniform(child(key, "size")), list(weights))

    def _propose(
        self, key: Array, ledger: Ledger, history: History, guide: Array, learned: Learned
    ) -> Proposal:
        flows, steps, count = ledger.shape
        flow, size = self._flow_and_size(key, ledger, learned)
        length = (2 << size) + any_below(child(key, "length"), 2 << size)
        first, stop = _windows(child(key, "offset"), length, steps, ledger.cuts)
        is_open = (stop == steps) & (uniform(child(key, "open")) < self.open_end / 2)
        kinds = 2 * (flow * _sizes(ledger) + size) + is_open
        # Now and then it strays from what it learned, which serves badly in the tails.
        luck, level = uniform(child(key, "stray"), (2,))
        share = jnp.exp(learned.log_scales)[kinds, None] * jnp.minimum(luck / _STRAYING, 1)
        boost = jnp.where(luck < _STRAYING, (level / (1 - level)).clip(1 / 20, 20), 1)
        units = any_below(child(key, "units"), count, (steps, 1))[first]
        lanes = None if self._by_unit(ledger) else units
        events, weights = (in_lanes(x[flow], lanes) for x in (history.events, guide))
        ties = ledger.ties_in(lanes)[flow]

        # A reflection about any point pairs the steps. Those that the data keep apart stay single.
        centre = (uniform(child(key, "centre"), (steps,))[first] * (stop - first)).astype(int)
        partner = first + (centre + first - jnp.arange(steps)) % (stop - first)
        paired = (ties[partner] == ties) & ((partner != jnp.arange(steps)) & ~is_open)[:, None]
        renewed = is_open[:, None] & (ties == 0)
        # Means of a few events are too noisy to steer hops by: they would hold events in place.
        weights = jnp.where(is_open[:, None], boost * weights, weights + _FEW)
        hopping = jnp.minimum(weights[partner] / weights, 1)
        chance = jnp.where(paired, hopping, renewed | ledger.has_times)
        leaving = draws.binomial(child(key, "leaving"), events, share * chance)
        arriving = jnp.where(paired, leaving[partner], leaving)
        if self.open_end:
            new = draws.poisson(child(key, "new"), jnp.where(renewed, share * weights, 0))
            arriving = jnp.where(renewed, new, arriving)

        gain, is_flow = arriving - leaving, (jnp.arange(flows) == flow)[:, None, None]
        counts = jnp.take(ledger.incidence, flow, axis=1)[:, None, None] * running_total(gain)
        change = Change(lanes, is_flow * gain, counts, is_flow & (arriving + leaving > 0))
        return Proposal(change, first, -gain * log(weights), kinds)

    def _errors(self, proposal: Proposal, chances: Array) -> Array:
        """A single move is as small as any can be, so its refusal is no reason to try fewer."""
        cells = summed(proposal.change.touched + jnp.abs(proposal.change.events))
        several = proposal.totals(cells) > 4
        return jnp.where(several, chances - _WANTED, 0.1)
