"""Smoothing and whole paths from the ancestry of a particle filter's cloud.

Only ancestors with living descendants are kept, and only as indices. There are about steps +
particles × log(particles) of them (Jacob, Murray and Rubenthaler 2015). Replays give the states.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import numpy as np

from epiloom.filtering.engine import Sample, Smoothed
from epiloom.numerics.batch import member
from epiloom.state_space import Tree

if TYPE_CHECKING:
    from epiloom.filtering.run import Run

# A row is given no later data that would leave it fewer effective ancestors than this. The next few
# rows tell it the most, so they are worth more noise.
FEWEST_ANCESTORS = 50
NEXT_ROWS, FEWEST_FOR_NEXT_ROWS = 10, 15


@dataclass
class _Generation:
    """The particles between two resamplings."""

    rows: list[int]
    kept: np.ndarray  # those with descendants
    parents: np.ndarray  # their positions among the kept of the generation before


class _FamilyTree:
    def __init__(self, count: int) -> None:
        self.everyone = np.arange(count)
        self.generations = [_Generation([], self.everyone, self.everyone)]

    def resample(self, parents: np.ndarray) -> None:
        """Add a generation, and drop whoever that leaves without descendants."""
        if np.array_equal(parents, self.everyone):
            return
        self.generations.append(child := _Generation([], self.everyone, np.array(parents, int)))
        for older in self.generations[-2::-1]:
            alive = np.bincount(child.parents, minlength=len(older.kept)) > 0
            if alive.all():
                break
            child.parents = (np.cumsum(alive) - 1)[child.parents]
            older.kept, older.parents, child = older.kept[alive], older.parents[alive], older

    def weighted(self, weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each generation's kept particles, with the summed weights of their descendants."""
        found = []
        for generation in reversed(self.generations):
            found.append((generation.kept, weights))
            weights = np.bincount(generation.parents, weights)
        return found[::-1]


def _growing(run: "Run", steps: np.ndarray, tree: _FamilyTree) -> Iterator[tuple[int, np.ndarray]]:
    """Grows the tree up to each row in turn, and gives that row and its weights."""
    rows = {int(step): row for row, step in enumerate(steps)}
    # Particles are resampled only in the step after an observation, so each of those is visited.
    after = np.flatnonzero(run.observed[: steps[-1]]) + 1
    visited = np.union1d(steps, after)
    for step, cloud in zip(visited, run.replay(visited), strict=True):
        tree.resample(np.asarray(cloud.parents))
        if step in rows:
            yield rows[step], Sample.of(cloud.particles, cloud.log_weights).weights


def _settled(run: "Run", steps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """For each row in order: ancestors, their weights, and the last row that those rest on."""
    tree = _FamilyTree(count := len(run.last.log_weights))
    met = np.cumsum(run.observed[steps])

    def fewest(row: int) -> float:
        near = any(met[row] - met[own] <= NEXT_ROWS for own in tree.generations[0].rows[-1:])
        return min(FEWEST_FOR_NEXT_ROWS if near else max(FEWEST_ANCESTORS, count**0.5), count / 20)

    earlier: list[tuple[np.ndarray, np.ndarray]] = []
    for row, weights in _growing(run, steps, tree):
        now = tree.weighted(weights)
        while earlier and 1 / (now[0][1] @ now[0][1]) < fewest(row):
            oldest, answer = tree.generations[0], earlier.pop(0)
            yield from [(*answer, row - 1)] * len(oldest.rows)
            oldest.rows.clear()
            if len(now) > 1:
                del tree.generations[0], now[0]
        tree.generations[-1].rows.append(row)
        earlier = now
    for generation, answer in zip(tree.generations, earlier, strict=True):
        yield from [(*answer, len(steps) - 1)] * len(generation.rows)


def smooth(run: "Run", steps: np.ndarray) -> Iterator[Smoothed]:
    """Each row's cloud, weighted by as much of the later data as its ancestry can bear."""
    answers = zip(_settled(run, steps), run.replay(steps), strict=True)
    for row, ((kept, weights, horizon), cloud) in enumerate(answers):
        whole = np.bincount(kept, weights, len(cloud.log_weights))
        yield Smoothed(row, Sample(cloud.particles, whole), horizon)


def paths(run: "Run", steps: np.ndarray, chosen: np.ndarray) -> Iterator[tuple[Tree, int]]:
    """At each row, the ancestors of some of the last particles, and how many of them differ."""
    tree = _FamilyTree(len(run.last.log_weights))
    for row, _ in _growing(run, steps, tree):
        tree.generations[-1].rows.append(row)
    by_row = dict[int, np.ndarray]()
    for generation in reversed(tree.generations):
        by_row |= dict.fromkeys(generation.rows, generation.kept[chosen])
        chosen = generation.parents[chosen]
    for row, cloud in enumerate(run.replay(steps)):
        yield member(jax.device_get(cloud.particles), by_row[row]), len(set(by_row[row]))


def lineages(parents: np.ndarray, runs: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The ancestors of some last particles of several runs: at the start, and after each step.

    `parents` is shaped (run, step, particle).
    """
    found = [last]
    for step in reversed(range(parents.shape[1])):
        found.append(parents[runs, step, found[-1]])
    return np.stack(found[::-1], axis=1).astype(np.int64)
