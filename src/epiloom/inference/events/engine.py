"""Runs the chains until they agree, and hands on their draws."""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epiloom.errors import counted, listing
from epiloom.inference.diagnostics import ess_and_rhat
from epiloom.inference.estimate import Estimate
from epiloom.inference.events.density import EVENTS, PARAMETERS, ModelDensity
from epiloom.inference.events.grid import Grid
from epiloom.inference.events.histories import histories_of, most_histories
from epiloom.inference.events.plan import plan
from epiloom.inference.events.starts import fault_in, first_positions
from epiloom.inference.events.suitability import require_events
from epiloom.inference.retracing import simulated
from epiloom.inference.target import Target
from epiloom.inference.verdict import FEWEST_EFFECTIVE, MOST_RHAT
from epiloom.mcmc import chains as running
from epiloom.mcmc.chains import BATCH
from epiloom.mcmc.density import Position
from epiloom.mcmc.starting import FLOOR, MOST_REPAIRS
from epiloom.methods import Events
from epiloom.numerics.batch import member
from epiloom.numerics.keys import child
from epiloom.numerics.threads import joined, side_by_side, stacked

_GOOD_RHAT, _SETTLED_RHAT = 1.015, 1.1
_FIRST_WARM_UP, _WARM_UP_SHARE = 8 * BATCH, 0.3  # iterations; of the time allowed
_MOST_GROUPS, _SCREENED = 8, 64
_SECONDS_IN_A_RESULT = 5.0


class _Draws(NamedTuple):
    """Each has the draws first, and then the chains."""

    vectors: Any
    timing: Any  # the mean so far of each flow's events, in each of a few groups of units


def _recorded(density: ModelDensity, position: Position) -> tuple[_Draws, Position]:
    events = density.ledger(EVENTS, position).open(position[EVENTS]).events
    _, steps, units = events.shape
    so_far = jnp.einsum("fsu,s->uf", events, 1 - jnp.arange(steps) / steps)
    groups = np.arange(units) * min(units, _MOST_GROUPS) // units
    return _Draws(
        position[PARAMETERS], jax.ops.segment_sum(so_far, groups, groups[-1] + 1)
    ), position


class _Run:
    def __init__(self, grid: Grid, settings: Events) -> None:
        self.grid, self.target, self.settings = grid, grid.target, settings
        self.density = jax.device_put(replace(ModelDensity.of(grid), floor=np.float64(FLOOR)))
        positions = first_positions(grid, self.density, settings.chains)
        self.kernel, self.seconds = plan(grid, self.density, positions[0])
        keys = [child(self.target.key, int(x)) for x in self.target.tickets(settings.chains)]
        begin = functools.partial(running.begun, self.kernel, self.density)
        self.chains = [jax.device_get(begin(*x)) for x in zip(keys, positions, strict=True)]
        self.iterations = 0
        self.most = max(60 * settings.minutes / (settings.chains * self.seconds), BATCH)

    def _leg(self, batches: int, thin: int, adapting: bool, kept: np.ndarray) -> Any:
        """The draws of some batches, and the positions at the `kept` ones."""
        if self.grid.has_times:
            self.chains = running.with_room(self.chains, EVENTS, self.grid.shape[0])
        given = self.kernel, _recorded, self.density, thin, adapting

        def of_chain(chain: running.Chain) -> Any:
            found = []
            for flags in kept.reshape(batches, BATCH):
                chain, (draws, positions) = running.advanced(*given, chain)
                found.append((jax.device_get(draws), member(jax.device_get(positions), flags)))
            return chain, joined(found)

        leaves, layout = jax.tree.flatten(stacked(self.chains))
        found_layout = jax.tree.structure((self.chains[0], (_Draws(0, 0), self.chains[0].position)))

        def onward(*leaves: np.ndarray) -> list[np.ndarray]:
            chains = (jax.tree.unflatten(layout, own) for own in zip(*leaves, strict=True))
            return jax.tree.leaves(stacked(side_by_side(of_chain, chains)))

        chains, found = jax.tree.unflatten(
            found_layout, self.target.journal.recall("events", onward, *leaves)
        )
        self.chains = [member(chains, index) for index in range(len(self.chains))]
        self.iterations += batches * BATCH * thin
        return jax.tree.map(lambda x: x.swapaxes(0, 1), found)

    def advance(
        self, kept: np.ndarray, thin: int, adapting: bool, goal: float
    ) -> tuple[_Draws, list[Position]]:
        """A draw for each flag of `kept`, whose length is a number of batches."""
        batch_seconds = BATCH * thin * self.seconds * len(self.chains)
        length = BATCH * max(int(_SECONDS_IN_A_RESULT / batch_seconds), 1)
        draws, positions = [], []
        for flags in np.split(kept, range(length, len(kept), length)):
            found = self._leg(len(flags) // BATCH, thin, adapting, flags)
            draws.append(found[0])
            positions += [member(found[1], index) for index in range(flags.sum())]
            self.target.report(self.iterations, goal)
        return joined(draws), positions

    def become_possible(self) -> None:
        """Any chain that finds no possible history takes another's."""
        for _ in range(MOST_REPAIRS):
            self.advance(np.zeros(BATCH, bool), 1, True, _FIRST_WARM_UP + 2 * self.settings.kept)
            faults = [fault_in(self.grid, self.density, chain.position) for chain in self.chains]
            if not any(faults) or self.iterations > _WARM_UP_SHARE * self.most:
                break
        if faults[0] and all(faults):
            raise faults[0]
        sound = self.chains[faults.index(None)]
        pairs = zip(self.chains, faults, strict=True)
        self.chains = [sound._replace(key=chain.key) if fault else chain for chain, fault in pairs]
        self.density = replace(self.density, floor=jax.device_put(np.float64(0)))

    def warm_up(self) -> float:
        """In ever longer rounds until the chains agree. Gives their iterations to an effective draw."""
        fixed, draws = self.settings.warmup, _FIRST_WARM_UP
        draws = BATCH * math.ceil((fixed or min(draws, _WARM_UP_SHARE * self.most)) / BATCH)
        thin = 1
        while True:
            goal = self.iterations + thin * (draws + self.settings.kept)
            found = self.advance(np.zeros(draws, bool), thin, True, goal)[0]
            ess, rhat = _mixing(member(found, slice(draws // 2, None)), self.target.atlas.size)
            late = self.iterations + 2 * thin * draws > _WARM_UP_SHARE * self.most
            if fixed or late or rhat.max(initial=1) < _SETTLED_RHAT:
                return thin * draws / 2 * len(self.chains) / ess.min(initial=np.inf)
            thin *= 2


def _varies(timing: np.ndarray) -> np.ndarray:
    """Exact data may fix a flow, and one that all but never happens has no useful ranks."""
    return (np.abs(timing - np.median(timing, axis=(0, 1))) > 1e-6).mean(axis=(0, 1)) > 0.1


def _mixing(draws: _Draws, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The effective sizes and R-hats of the parameters, and then of the timings that vary."""
    columns = np.concatenate(
        [draws.vectors[..., :size], draws.timing[..., _varies(draws.timing)]], 2
    )
    return ess_and_rhat(columns.swapaxes(0, 1))


def _doubts(grid: Grid, draws: _Draws) -> tuple[str, ...]:
    ess, rhat = _mixing(draws, 0)
    flows = np.nonzero(_varies(draws.timing))[1][(rhat > MOST_RHAT) | (ess < FEWEST_EFFECTIVE)]
    names = dict.fromkeys(grid.positions.flows[flow].whole for flow in flows)
    return (
        f"The chains have not settled on the hidden events of {listing(names)}: R-hat is up to "
        f"{rhat.max(initial=1):.3g}, and the effective sample size as low as {ess.min(initial=0 if not len(ess) else np.inf):.0f}. Raise fit.minutes or, if counts are "
        "large and noisy, use the method pmmh.",
    ) * bool(names)


def fit(target: Target, settings: Events) -> Estimate:
    require_events(grid := Grid(target))
    # The chains pass over faults in formulas, so those are looked for first.
    simulated(
        target,
        target.random.standard_normal((_SCREENED, target.atlas.size)),
        target.tickets(_SCREENED),
    )
    run, size = _Run(grid, settings), target.atlas.size
    run.become_possible()
    lag = run.warm_up()
    warm, block = run.iterations, BATCH * math.ceil(settings.kept / 4 / BATCH)
    left = max(run.most - warm, 4 * block)
    thin = int(np.clip(lag * settings.ess / (settings.chains * 8 * block), 1, left / (4 * block)))
    # A history is kept for every so many draws, and both thin out by half as the chains grow.
    stride = math.ceil(6 * block * settings.chains / most_histories(grid, run.chains[0].position))
    parts: list[_Draws] = []
    positions: list[Position] = []
    count, goal = 0, 4 * block
    while True:
        kept = np.arange(count, goal) % stride == 0
        found = run.advance(kept, thin, False, warm + goal * thin)
        parts, positions, count = [joined([*parts, found[0]])], positions + found[1], goal
        ess, rhat = _mixing(parts[0], size)
        wanted = np.where(np.arange(len(ess)) < size, settings.ess, settings.ess / 2)
        converged = (ess >= wanted).all() and (
            rhat < _GOOD_RHAT + 0.015 * (wanted < settings.ess)
        ).all()
        if converged or (count + block) * thin > left:
            break
        if count == 8 * block:
            parts, positions = [member(parts[0], slice(0, None, 2))], positions[::2]
            count, thin = count // 2, 2 * thin
        goal = count + block
    (draws,) = parts
    account = (
        f"{counted(settings.chains, 'chain')} drew the hidden events with the parameters, in "
        f"{run.iterations - warm:,} iterations each after a warm-up of {warm:,}."
    )
    account += " They stopped at fit.minutes, short of fit.ess." * (not converged)
    return Estimate(
        "events",
        account,
        draws.vectors[..., :size].swapaxes(0, 1),
        None,
        doubts=_doubts(grid, draws),
        histories=histories_of(grid, run.density, np.arange(0, count, stride), positions),
    )
