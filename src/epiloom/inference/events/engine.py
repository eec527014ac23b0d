"""Warms the chains up, runs them until they are worth enough, and hands on their draws."""

import math

import numpy as np

from epiloom.errors import counted
from epiloom.inference.estimate import Estimate, Histories
from epiloom.inference.events.grid import Grid
from epiloom.inference.events.histories import histories_of
from epiloom.inference.events.mixing import Record
from epiloom.inference.events.running import Running
from epiloom.inference.events.suitability import require_events
from epiloom.inference.paths import path_count
from epiloom.inference.retracing import simulated
from epiloom.inference.target import Target
from epiloom.mcmc.chains import BATCH
from epiloom.methods import Events
from epiloom.numerics.batch import joined, member, width

_FIRST_ROUND, _WARM_UP_SHARE = 200, 0.3  # iterations; of the time allowed
_SCREENED = 64


def _whole_batches(draws: float) -> int:
    return BATCH * max(math.ceil(draws / BATCH), 1)


def _warm_up(run: Running, settings: Events, most: float) -> float:
    """In rounds that double until the chains agree. Gives the iterations that `ess` may need."""
    draws, thin = _whole_batches(settings.warmup or min(_FIRST_ROUND, most)), 1
    while True:
        run.goal = run.iterations + thin * (draws + settings.kept)
        record = run.advance(np.zeros(draws, bool), thin, True)[0]
        settled, ess = member(record, slice(draws // 2, None)).settling()
        if settled or settings.warmup or run.iterations + 2 * thin * draws > most:
            return thin * draws / 2 * settings.ess / ess
        thin *= 2


def _sample(run: Running, settings: Events, needed: float, most: float) -> tuple[Record, Histories]:
    """In blocks, of which four to eight are held: every other draw goes when there are more."""
    warm, block = run.iterations, _whole_batches(min(settings.kept, most) / 4)
    thin = max(int(min(needed / 2, most) / (4 * block)), 1)
    room = path_count(run.target, width(run.chains[0].position))
    stride = math.ceil(6 * block * settings.chains / room)  # between the draws that keep a history
    run.goal, count = warm + 4 * block * thin, 4 * block
    record, positions = run.advance(np.arange(count) % stride == 0, thin, False)
    while not record.is_worth(settings.ess) and (count + block) * thin <= most:
        if count == 8 * block:
            record, positions = member(record, slice(0, None, 2)), positions[::2]
            count, thin = count // 2, 2 * thin
        run.goal += block * thin
        later, more = run.advance((count + np.arange(block)) % stride == 0, thin, False)
        record, positions, count = joined([record, later]), positions + more, count + block
    return record, histories_of(run.grid, run.density, np.arange(0, count, stride), positions)


def fit(target: Target, settings: Events) -> Estimate:
    require_events(grid := Grid(target))
    # The chains pass over faults in formulas, so those are looked for first.
    from_prior = target.random.standard_normal((_SCREENED, target.atlas.size))
    simulated(target, from_prior, target.tickets(_SCREENED))
    run = Running(grid, settings.chains)
    most = 60 * settings.minutes / run.seconds
    run.become_possible(_WARM_UP_SHARE * most)
    needed, warm = _warm_up(run, settings, _WARM_UP_SHARE * most), run.iterations
    record, histories = _sample(
        run, settings, needed, max(most - warm, (1 - _WARM_UP_SHARE) * most)
    )
    account = (
        f"{counted(settings.chains, 'chain')} drew the hidden events, in "
        f"{run.iterations - warm:,} iterations each after a warm-up of {warm:,}."
    )
    account += " They stopped at fit.minutes." * (not record.is_worth(settings.ess))
    coordinates = record.coordinates.swapaxes(0, 1)
    return Estimate(
        "events", account, coordinates, None, doubts=record.doubts(grid), histories=histories
    )
