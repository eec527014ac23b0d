"""Delays of any distribution, counted in whole days from the day of the event."""

from dataclasses import replace
from typing import Any

import jax.scipy.special
import numpy as np
import scipy.special

from epiloom.errors import InputError
from epiloom.model.observations import LONGEST_DELAY
from epiloom.model.scope import Scope
from epiloom.model.structure import DailyDelay, Gauge, Structure

_NEGLIGIBLE = 1e-3  # of the events, which are reported on the longest delay's day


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


def with_longest_delays(scope: Scope, estimated: frozenset[str]) -> Structure:
    """The structure, with room in each delay that states none, in whole weeks."""

    def sized(gauge: Gauge) -> Gauge:
        if not (delay := gauge.daily) or not (delay.mean and delay.sd):
            return gauge
        whole = replace(gauge, daily=replace(delay, longest=delay.longest or LONGEST_DELAY))
        waiting = (
            still_waiting(scope, whole).reshape(delay.longest or LONGEST_DELAY, -1).max(axis=1)
        )
        if waiting[-1] > 0.05:
            problem = f"leaves {waiting[-1]:.0%} of events unreported after {len(waiting)} days."
            raise InputError(delay.place, f"{problem} Shorten it, or raise its longest.")
        margin = 2 if estimated & (delay.mean.reads | delay.sd.reads) else 1
        weeks = int(margin * (waiting > _NEGLIGIBLE).sum() // 7 + 1)
        return replace(gauge, daily=replace(delay, longest=delay.longest or 7 * weeks))

    structure = scope.structure
    streams = [replace(x, gauges=tuple(map(sized, x.gauges))) for x in structure.streams]
    return replace(structure, streams=tuple(streams))
