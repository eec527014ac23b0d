"""Turns each observation into a `Stream`, with its signals and the formulas of its noise."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from epiloom.data.clock import TOLERANCE
from epiloom.data.weekdays import MONDAY
from epiloom.errors import InputError, require_known
from epiloom.model.expressions import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    SHARE,
    Expression,
    Quantity,
    Range,
)
from epiloom.model.formula import Formula
from epiloom.model.layout import Layout
from epiloom.model.noises import ARGUMENTS, NOISES, Noise
from epiloom.model.observations import Delay, Observation, Signal
from epiloom.model.reader import Reader
from epiloom.model.structure import DailyDelay, Gauge, Stream
from epiloom.model.timed import Cycle, Picked
from epiloom.model.trees import built, multiplied

NEVER = -1e9  # the time of the newest value, where there is none
_RANGES = {"dispersion": POSITIVE, "trials": NON_NEGATIVE, "sd": NON_NEGATIVE, "sigma": POSITIVE}


def newest_row(stream: str) -> tuple[str, str]:
    """The keys, among the numbers, of each level's last time with a value and of the spacing."""
    return f"{stream}.newest row", f"{stream}.spacing"


class Streams:
    def __init__(self, layout: Layout, reader: Reader, flows: Collection[str]) -> None:
        self.model, self.layout, self.reader, self.flows = layout.model, layout, reader, flows

    def _daily(self, place: str, delay: Delay, axes: tuple[str, ...]) -> DailyDelay:
        if delay.probabilities:
            later = np.cumsum(delay.probabilities[::-1])[::-1]
            waiting = self.reader.constant(f"{place}.waiting", np.append(later[1:], 0) / later[0])
            return DailyDelay(place, "given", len(later), waiting=waiting)
        mean, sd = (
            self.reader.quantity(f"{place}.{key}", getattr(delay, key), axes, POSITIVE)
            for key in ("mean", "sd")
        )
        return DailyDelay(place, delay.distribution, delay.longest or 0, mean, sd)

    def _gauge(self, stream: str, known_as: str, signal: Signal) -> Gauge:
        reader, delay, own = self.reader, signal.delay, known_as == "count"
        place = f"observations.{stream}" + f".signals.{known_as}" * (not own)
        require_known(f"{place}.flow", "flow", signal.flow, self.flows)
        for key in ("compartment", "occupancy"):
            names = getattr(signal, key)
            require_known(f"{place}.{key}", "compartment", names, self.model.compartments)
        axes = self.layout.per(place, signal.per)
        name = stream + f".{known_as}" * (not own)
        sources = signal.flow, signal.compartment, signal.occupancy
        gauge = Gauge(name, place, known_as, axes, *sources)
        if signal.rate is not None:
            common = self.layout.common(signal.compartment)
            rate = reader.changing_quantity(f"{place}.rate", signal.rate, common)
            gauge = replace(gauge, sampling_rate=rate)
        if not delay:
            return gauge
        if delay.mean is None or delay.distribution != "erlang":
            return replace(gauge, daily=self._daily(f"{place}.delay", delay, axes))
        mean = reader.changing_quantity(f"{place}.delay.mean", delay.mean, axes, POSITIVE)
        return replace(gauge, stages=delay.stages, delay=mean)

    def _habits(self, name: str, seen: Observation) -> dict[str, Expression]:
        """The factors by which the weekday and late reports change the mean."""
        reader, place, habits = self.reader, f"observations.{name}", dict[str, Expression]()
        if seen.weekday:
            key, zero = f"{place}.weekday", reader.day_zero(f"{place}.weekday")
            reader.define(key, f"{key}.offset", (zero - MONDAY) % 7 + 1 - TOLERANCE, ())
            day = Formula.of(built("t + offset", offset=f"{key}.offset"))
            factors = seen.weekday if isinstance(seen.weekday, tuple) else (1.0,)
            habits[key] = Cycle(reader.sequence(key, factors, seen.per), day)
        if seen.reported and isinstance(seen.reported, tuple):
            key, (newest, spacing) = f"{place}.reported", newest_row(name)
            never = np.full([len(reader.levels[axis]) for axis in seen.per], NEVER)  # without data
            reader.name(key, newest, reader.constant(newest, never, seen.per))
            reader.define(key, spacing, 1.0, ())
            age = Formula.of(built("(newest - t) / spacing", newest=newest, spacing=spacing))
            habits[key] = Picked(reader.sequence(key, seen.reported, seen.per), age)
        return habits

    def stream(self, name: str, seen: Observation) -> Stream:
        reader, place = self.reader, f"observations.{name}"
        axes, may_read = self.layout.per(place, seen.per), reader.state | {*seen.all_signals}
        gauges = tuple(self._gauge(name, *item) for item in seen.all_signals.items())

        def stated(key: str, allowed: Range) -> Quantity:
            return reader.quantity(f"{place}.{key}", getattr(seen, key), axes, allowed, may_read)

        noise = seen.noise if isinstance(seen.noise, Noise) else NOISES[seen.noise]
        if seen.noise == "exact" and self.model.moves_whole_people and seen.mean == "count":
            noise = replace(noise, support="count")
        arguments = [stated(key, _RANGES[key]) for key in ARGUMENTS.get(str(seen.noise), ())]
        arguments += [
            reader.quantity(f"{place}.arguments.{index}", value, axes, FINITE, may_read)
            for index, value in enumerate(seen.arguments)
        ]
        signed = noise.support == "real" and seen.noise != "exact"
        allowed = FINITE if signed else NON_NEGATIVE
        binomial = seen.probability is not None
        factors = (
            [stated("probability", SHARE), arguments[0]] if binomial else [stated("mean", allowed)]
        )
        for key, habit in self._habits(name, seen).items():
            factors.append(reader.placed(key, habit, axes, NON_NEGATIVE, reader.state))
        product = Formula.of(multiplied([factor.place for factor in factors]))
        reads = frozenset().union(*(factor.reads for factor in factors))
        mean = Quantity(place, product, axes, allowed, reads) if factors[1:] else factors[0]
        if seen.outliers is not None and seen.noise == "exact":
            raise InputError(f"{place}.outliers", "does not go with exact noise. Remove it.")
        outliers = None if seen.outliers is None else stated("outliers", SHARE)
        return Stream(
            name=name,
            axes=axes,
            gauges=gauges,
            noise=noise,
            mean=mean,
            factors=tuple(factors),
            arguments=tuple(arguments),
            outliers=outliers,
            knows_trials=binomial and arguments[0].reads.isdisjoint(may_read - {"t"}),
        )
