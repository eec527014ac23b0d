"""Every history of a tiny chain multinomial with its chance, worked out by SciPy alone."""

import itertools

import numpy as np
from scipy import stats


def _of_source(people, rates):
    """Each way for one state's people to leave by its exits in a step of one day."""
    leaving = -np.expm1(-rates.sum()) * rates / (rates.sum() or 1)
    for moved in itertools.product(range(people + 1), repeat=len(rates)):
        if (stayed := people - sum(moved)) >= 0:
            chance = stats.multinomial.pmf([*moved, stayed], people, [*leaving, 1 - leaving.sum()])
            if chance > 0 or not people:
                yield moved, chance if people else 1.0


def steps_from(rate_functions, incidence, time, state):
    """Each array of events [unit, transition] that a step may bring, and its chance."""
    rates = np.stack([np.broadcast_to(f(time, state), len(state)) for f in rate_functions], 1)
    places = [
        (unit, np.flatnonzero(row < 0), int(state[unit, source]))
        for unit in range(len(state))
        for source, row in enumerate(incidence)
        if (row < 0).any()
    ]
    options = [list(_of_source(people, rates[unit, exits])) for unit, exits, people in places]
    for choice in itertools.product(*options):
        events = np.zeros(rates.shape)
        for (unit, exits, _), (moved, _) in zip(places, choice, strict=True):
            events[unit, exits] = moved
        yield events, np.prod([chance for _, chance in choice])


def histories(rate_functions, incidence, initial, steps):
    """The events [history, step, unit, transition], and the chance of each history."""
    found = [([], np.asarray(initial, float), 1.0)]
    for time in range(steps):
        states = {state.tobytes(): state for _, state, _ in found}
        options = {
            k: list(steps_from(rate_functions, incidence, time, x)) for k, x in states.items()
        }
        found = [
            ([*past, events], state + events @ incidence.T, chance * more)
            for past, state, chance in found
            for events, more in options[state.tobytes()]
        ]
    return np.array([x[0] for x in found]), np.array([x[2] for x in found])


def assert_frequencies(draws, outcomes, chances):
    """Independent draws are all among the outcomes, and pass Pearson's test at a level of 1e-4."""
    index = {x.tobytes(): number for number, x in enumerate(np.asarray(outcomes, float) + 0)}
    found = np.bincount(
        [index[x.tobytes()] for x in np.asarray(draws, float) + 0], minlength=len(index)
    )
    expected = len(draws) * chances / chances.sum()
    order = np.argsort(expected)
    bins = np.unique(np.cumsum(expected[order]) // 20, return_inverse=True)[1]  # pools the rare
    found, expected = (np.bincount(bins, x[order]) for x in (found, expected))
    assert stats.chisquare(found, expected).pvalue > 1e-4
