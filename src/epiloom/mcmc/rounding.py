"""Whole numbers of events near a guess, which meet exact data and leave no count negative.

Those are linear constraints on the events so far, so an integer programme either finds such a
history or proves that there is none.
"""

import bisect
import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from epiloom.distributions.network import Ends
from epiloom.mcmc.guessing import Reading


class Impossible(Exception):
    """No history meets the constraints.

    Attributes:
        units: A flag for each unit that has none.
        first: Finds the index of a reading, and the label of its first sum that cannot be met.
    """

    def __init__(self, units: np.ndarray, first: Callable[[], tuple[int, int]]) -> None:
        self.units, self.first = units, first


def order_of(ends: Ends) -> np.ndarray:
    """A place for each transition, after those that feed it wherever there is no cycle."""
    finished: list[int | None] = []

    def visit(state: int | None, seen: set[int | None]) -> None:
        if state not in seen:
            seen.add(state)
            for target in (b for a, b in ends if a == state and b is not None):
                visit(target, seen)
            finished.insert(0, state)

    seen: set[int | None] = set()
    for source, _ in ends:
        visit(source, seen)
    return np.argsort(np.argsort([finished.index(source) for source, _ in ends], kind="stable"))


class Constraints:
    """On cumulative events, flattened from [transition, step, unit].

    If people may move several times in a step, the transitions are taken in `order`.
    """

    def __init__(
        self,
        incidence: np.ndarray,
        readings: Sequence[Reading],
        shape: tuple[int, ...],
        order: np.ndarray | None,
    ) -> None:
        self.readings = list(readings)
        flows, steps, units = self.shape = shape
        exits, arrivals = np.maximum(-incidence, 0), np.maximum(incidence, 0)
        prompt = np.zeros_like(arrivals)  # the arrivals who may move on within the same step
        if order is not None:
            prompt = arrivals * (order < np.where(exits, order, flows).min(axis=1, keepdims=True))
        now, before = sparse.eye_array(steps * units), sparse.eye_array(steps * units, k=-units)
        # The rows are each cell's events, each state's net gain, and then each exact sum.
        self._events = sparse.kron(sparse.eye_array(flows), now - before, "csr")
        spare = sparse.kron(prompt - exits, now, "csr")
        spare += sparse.kron(arrivals - prompt, before, "csr")
        blocks, self._names, totals = [self._events, spare], [], []
        for index, one in enumerate(readings):
            if one.exact:
                (cells,) = np.nonzero(labels := one.labels.ravel())
                entries = np.ones(len(cells)), (labels[cells] - 1, cells)
                blocks.append(
                    sparse.csr_array(entries, (len(one.totals) - 1, labels.size)) @ self._events
                )
                self._names += [(index, label) for label in range(1, len(one.totals))]
                totals.append(one.totals[1:])
        self._matrix, self._totals = sparse.vstack(blocks, "csr"), np.hstack([[], *totals])
        rows, columns = self._matrix.nonzero()
        self._last_steps = np.zeros(self._matrix.shape[0], int)
        np.maximum.at(self._last_steps, rows, columns // units % steps)
        # Units are solved apart, unless a sum joins them.
        own = np.zeros(self._matrix.shape[0], int)
        own[rows] = columns % units
        links = sparse.coo_array((np.ones(len(rows)), (own[rows], columns % units)), (units, units))
        groups = connected_components(links, directed=False)[1]
        self._row_groups, self._column_groups = groups[own], np.tile(groups, flows * steps)

    def _correction(
        self, rows: np.ndarray, group: int, bounds: np.ndarray, least: bool
    ) -> np.ndarray | None:
        from scipy.optimize import LinearConstraint, milp  # it takes a third of a second to load

        own = self._matrix[rows][:, self._column_groups == group]
        limits = LinearConstraint(sparse.hstack([own, -own]), *bounds[:, rows])
        found = milp(
            np.full(2 * own.shape[1], float(least)),
            constraints=limits,
            integrality=1,
            options={"mip_rel_gap": 0.5},
        )
        return None if found.x is None else np.subtract(*found.x.round().reshape(2, -1))

    def _first_impossible(
        self, rows: np.ndarray, group: int, bounds: np.ndarray
    ) -> tuple[int, int]:
        first_sum = self._matrix.shape[0] - len(self._totals)
        others, sums = rows[rows < first_sum], rows[rows >= first_sum]
        # Within a step, a count of 0 goes first, so that the blame falls on events.
        sums = sums[np.lexsort((self._totals[sums - first_sum] > 0, self._last_steps[sums]))]

        def fails(last: int) -> bool:
            so_far = np.append(others, sums[: last + 1])
            return self._correction(so_far, group, bounds, least=False) is None

        first = bisect.bisect_left(range(len(sums) - 1), True, key=fails)
        return self._names[sums[first] - first_sum]

    def nearest(self, guess: np.ndarray, initial: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """From one uniform offset for each unit. Along a chain of states, rounding is enough."""
        so_far = np.floor(guess.cumsum(axis=1) + offsets).ravel()
        people = np.repeat(initial.T[:, None], self.shape[1], axis=1).ravel()
        low = np.hstack([np.zeros(guess.size), -people, self._totals])
        high = np.hstack([np.full(guess.size + people.size, np.inf), self._totals])
        bounds = np.stack([low, high]) - self._matrix @ so_far
        (broken,) = np.nonzero((bounds[0] > 0) | (bounds[1] < 0))
        failed = {}
        for group in dict.fromkeys(self._row_groups[broken[np.argsort(self._last_steps[broken])]]):
            (rows,) = np.nonzero(self._row_groups == group)
            if (correction := self._correction(rows, group, bounds, least=True)) is None:
                failed[group] = functools.partial(self._first_impossible, rows, group, bounds)
            else:
                so_far[self._column_groups == group] += correction
        for first in failed.values():
            raise Impossible(np.isin(self._column_groups[: len(initial)], list(failed)), first)
        return (self._events @ so_far).reshape(self.shape)
