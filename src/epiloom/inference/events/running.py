"""A fit's chains, which advance together in legs that a checkpoint keeps."""

import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from epiloom.inference.events.density import EVENTS, ModelDensity
from epiloom.inference.events.faults import fault_in
from epiloom.inference.events.grid import Grid
from epiloom.inference.events.mixing import Record, recorded
from epiloom.inference.events.plan import plan
from epiloom.inference.events.starts import first_positions
from epiloom.mcmc.chains import BATCH, Chain, advanced, begun
from epiloom.mcmc.density import Position
from epiloom.mcmc.lists import with_enough_rows
from epiloom.mcmc.starting import FLOOR, MOST_REPAIRS
from epiloom.numerics.batch import joined, member, stacked
from epiloom.numerics.keys import child
from epiloom.numerics.threads import side_by_side

_SECONDS_IN_A_LEG = 5.0


class Running:
    """The chains, where they now stand.

    Attributes:
        seconds: Roughly how long one iteration of all the chains takes.
        goal: The iterations that are expected in all, for showing progress.
    """

    def __init__(self, grid: Grid, chains: int) -> None:
        self.grid, self.target = grid, grid.target
        self.density = jax.device_put(replace(ModelDensity.of(grid), floor=np.float64(FLOOR)))
        positions = first_positions(grid, self.density, chains)
        self.kernel, seconds = plan(grid, self.density, positions[0])
        keys = [child(self.target.key, ticket) for ticket in self.target.tickets(chains)]
        begin = functools.partial(begun, self.kernel, self.density)
        self.chains: list[Chain] = jax.device_get(list(map(begin, keys, positions)))
        self.seconds, self.iterations, self.goal = chains * seconds, 0, 40 * BATCH

    def _leg(self, kept: np.ndarray, thin: int, adapting: bool, chains: list[Chain]) -> Any:
        batch = functools.partial(advanced, self.kernel, recorded, self.density, thin, adapting)

        def of_chain(chain: Chain) -> Any:
            found = []
            for flags in kept.reshape(-1, BATCH):
                chain, (record, positions) = jax.device_get(batch(chain))
                found.append((record, member(positions, flags)))
            return chain, joined(found)

        # The journal knows only lists of arrays.
        layout = jax.tree.structure((chains[0], (Record(0, 0), chains[0].position)))
        leaves = self.target.journal.recall(
            "events",
            lambda *_: jax.tree.leaves(stacked(side_by_side(of_chain, chains))),
            *jax.tree.leaves(stacked(chains)),
            np.append(kept, [thin, adapting]),
        )
        later, found = jax.tree.unflatten(layout, leaves)
        by_draw = jax.tree.map(lambda x: x.swapaxes(0, 1), found)
        return [member(later, index) for index in range(len(chains))], by_draw

    def advance(self, kept: np.ndarray, thin: int, adapting: bool) -> tuple[Record, list[Position]]:
        """A draw for each flag, in whole batches, and all the chains' positions at those `kept`."""
        length = BATCH * max(int(_SECONDS_IN_A_LEG / (BATCH * thin * self.seconds)), 1)
        records, positions = [], []
        for flags in np.split(kept, range(length, len(kept), length)):
            leg = functools.partial(self._leg, flags, thin, adapting)
            self.chains, (record, found) = with_enough_rows(
                leg, self.chains, {EVENTS: self.grid.shape[0]}
            )
            self.iterations += len(flags) * thin
            self.target.report(self.iterations, self.goal)
            records.append(record)
            positions += [member(found, index) for index in range(flags.sum())]
        return joined(records), positions

    def become_possible(self, most_iterations: float) -> None:
        """A chain that finds no possible history takes another's. If none does, that is refused."""
        for _ in range(MOST_REPAIRS):
            self.advance(np.zeros(BATCH, bool), 1, True)
            faults = [fault_in(self.grid, self.density, chain.position) for chain in self.chains]
            if not any(faults) or self.iterations > most_iterations:
                break
        if faults[0] and all(faults):
            raise faults[0]
        sound, pairs = self.chains[faults.index(None)], zip(self.chains, faults, strict=True)
        self.chains = [sound._replace(key=chain.key) if fault else chain for chain, fault in pairs]
        self.density = replace(self.density, floor=jax.device_put(np.float64(0)))
