"""Delays of any distribution, counted in whole days from the day of the event."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.scipy.special
import numpy as np
import scipy  # which loads `special` when it is first used

from epiloom.errors import InputError
from epiloom.model.observations import LONGEST_DELAY
from epiloom.model.scope import Scope, unguarded
from epiloom.model.structure import DailyDelay, Gauge, Structure

_NEGLIGIBLE = 1e-3  # of the events, which are reported on the longest delay's day
_MOST_LEFT = 0.02


def _excess(scope: Scope, delay: DailyDelay, days: Any) -> Any:
    """The expected part of a delay that lies beyond each of some positive numbers of days."""
    assert delay.mean is not None
    assert delay.sd is not None
    xp, mean, sd = scope.xp, scope.value(delay.mean), scope.value(delay.sd)
    special: Any = scipy.special if xp is np else jax.scipy.special
    if delay.distribution == "gamma":
        shape, scaled = (mean / sd) ** 2, days * mean / sd**2
        tails = special.gammaincc(shape + 1, scaled), special.gammaincc(shape, scaled)
    else:
        sigma = xp.sqrt(xp.log1p((sd / mean) ** 2))
        z = xp.log(mean / days) / sigma
        tails = special.ndtr(z + sigma / 2), special.ndtr(z - sigma / 2)
    excess = mean * tails[0] - days * tails[1]
    return xp.concatenate([xp.broadcast_to(mean, excess[:1].shape), excess])


def still_waiting(scope: Scope, gauge: Gauge) -> Any:
    """The chance that an event is unreported at the end of its own day, the next, and so on."""
    delay, xp, cells = gauge.daily, scope.xp, [1] * len(gauge.axes)
    assert delay is not None
    if delay.waiting:
        return delay.waiting.evaluate(scope).values.reshape(-1, *cells)
    days = np.arange(1.0, delay.longest + 1).reshape(-1, *cells)
    return xp.maximum(-xp.diff(_excess(scope, delay, days), axis=0), 0)


def _varying(structure: Structure) -> list[Gauge]:
    return [gauge for gauge in structure.gauges if gauge.daily and gauge.daily.mean]


def all_fit(scope: Scope) -> Any:
    """Whether each delay has room for nearly all its events."""
    lefts = [still_waiting(scope, gauge)[-1].max() for gauge in _varying(scope.structure)]
    return scope.xp.all(scope.xp.asarray(lefts) <= _MOST_LEFT)


def require_room_for_delays(scope: Scope, values: str) -> None:
    """Refuse a delay that would be cut short. `values` says whose the scope's are."""
    for gauge in _varying(scope.structure):
        if gauge.daily and (left := still_waiting(scope, gauge)[-1].max()) > _MOST_LEFT:
            problem = f"leaves {left:.0%} of events unreported after {gauge.daily.longest} days"
            has_room = gauge.daily.longest < LONGEST_DELAY
            advice = "Raise its longest." if has_room else "Use an Erlang delay."
            raise InputError(gauge.daily.place, f"at {values} it {problem}. {advice}")


def with_longest_delays(structure: Structure, cases: Sequence[Mapping[str, Any]]) -> Structure:
    """The structure, with whole weeks of room in each delay for each of these sets of numbers."""

    def sized(gauge: Gauge) -> Gauge:
        if not gauge.daily or gauge.daily.longest:
            return gauge
        whole = replace(gauge, daily=replace(gauge.daily, longest=LONGEST_DELAY))
        waiting = [still_waiting(Scope(structure, x, {}, guard=unguarded), whole) for x in cases]
        days = max((x.reshape(len(x), -1) > _NEGLIGIBLE).any(axis=1).sum() for x in waiting)
        longest = min(7 * (int(days) // 7 + 1), LONGEST_DELAY)
        return replace(gauge, daily=replace(gauge.daily, longest=longest))

    with np.errstate(all="ignore"):
        streams = [replace(x, gauges=tuple(map(sized, x.gauges))) for x in structure.streams]
    return replace(structure, streams=tuple(streams))
