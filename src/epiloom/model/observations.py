"""Observations as users write them: signals, delays, noise and the habits of reporting."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from epiloom.data.fields import MomentField, OneOrMore, PathField
from epiloom.errors import InputError, require_known, unknown
from epiloom.model.fields import Value, ValueField, as_number, as_value
from epiloom.model.noises import ARGUMENTS, NOISES, Noise
from epiloom.model.parts import MOST_STAGES, require_distinct
from epiloom.settings import Section

LONGEST_DELAY = 365
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
FROM_DATA = "from_data"
_MOST_REPORTED = 5  # first reports may be too high, but this is a percentage
_WEEKDAY_PRIOR = {"prior": "lognormal", "mean": 1.0, "sd": 0.3}


def _by_day(given: Any) -> Any:
    """Daily chances, from a list or from anything with SciPy's `sf`."""
    if not hasattr(given, "sf"):
        return given.tolist() if hasattr(given, "tolist") else given
    # An event falls anywhere within its day, and so may be reported on a later one.
    waiting = given.sf(np.arange(LONGEST_DELAY)[:, None] + (np.arange(200) + 0.5) / 200).mean(
        axis=1
    )
    if not waiting[-1] < 1e-3:
        raise InputError("", f"gives delays of more than {LONGEST_DELAY} days. Shorten it.")
    return (-np.diff([1, *waiting[waiting >= 1e-4], 0])).tolist()


class Delay(Section):
    """The time from an event to its report.

    Attributes:
        mean: In days. Alone or with `stages` it gives an Erlang delay, of sd mean / sqrt(stages).
        distribution: Another family, with `mean` and `sd`. No event waits more than `longest` days.
        probabilities: In place of all those: the chances of a report 0, 1, 2, ... days after the
            event's own day, or a SciPy distribution of days.
    """

    mean: ValueField | None = None
    stages: int = Field(default=1, ge=1, le=MOST_STAGES)
    distribution: Literal["erlang", "gamma", "lognormal"] = "erlang"
    sd: ValueField | None = None
    longest: int | None = Field(default=None, ge=1, le=LONGEST_DELAY)
    probabilities: (
        Annotated[
            tuple[Annotated[float, Field(ge=0)], ...],
            Field(min_length=1, max_length=LONGEST_DELAY + 1),
            BeforeValidator(_by_day),
        ]
        | None
    ) = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.probabilities:
            self.require_keys("probabilities", {"probabilities"})
            if abs((total := sum(self.probabilities)) - 1) > 0.02:
                advice = "To report only some events, scale the observation's mean."
                raise InputError("probabilities", f"add up to {total:.4g}, not to 1. {advice}")
        elif self.distribution == "erlang":
            what = "an Erlang delay (distribution may name another)"
            self.require_keys(what, {"mean"}, {"distribution", "stages"})
        else:
            self.require_keys(self.distribution, {"mean", "sd"}, {"distribution", "longest"})
        return self


class Signal(Section):
    """It counts a `flow`, samples a `compartment` at a `rate`, or reads an `occupancy`."""

    flow: OneOrMore = ()
    compartment: OneOrMore = ()
    occupancy: OneOrMore = ()
    rate: ValueField | None = None
    per: OneOrMore = ()
    delay: Delay | None = None

    @property
    def sources(self) -> tuple[str, ...]:
        return self.flow + self.compartment + self.occupancy

    def _needs_source(self) -> bool:
        return True

    @model_validator(mode="after")
    def _check_signal(self) -> Self:
        kinds = sum(map(bool, [self.flow, self.compartment, self.occupancy]))
        if kinds > 1 or (not kinds and self._needs_source()):
            raise InputError("", "needs exactly one of flow, compartment and occupancy.")
        require_distinct("", self.sources)
        if bool(self.compartment) != (self.rate is not None):
            raise InputError(
                "rate",
                "goes with compartment, and only with it. To read how many are in a compartment, "
                'use occupancy; to scale a count, use mean = "0.5 * count".',
            )
        if self.delay and not (self.flow or self.compartment):
            raise InputError(
                "delay", "applies to events: observe a flow, or sample a compartment at a rate."
            )
        return self


class Vintages(Section):
    """Past releases of the data, from which to estimate how complete the newest `rows` are.

    The table has the data's columns, and a `release` column that tells the releases apart. With
    `until`, that column holds times, and later releases are left out.
    """

    vintages: PathField
    release: str = "as_of"
    rows: int = Field(default=4, ge=1, le=LONGEST_DELAY)
    until: MomentField | None = None


def _as_noise(given: Any) -> str | Noise:
    if not isinstance(given, Noise):
        require_known("", "choice", [str(given)], NOISES)
    return given


def _as_list(given: Any) -> tuple[Value, ...]:
    if not isinstance(values := as_value(given), tuple):
        raise InputError("", f"should be a list, but is {given!r:.80}.")
    return values


def _as_weekdays(given: Any) -> tuple[Value, ...] | str:
    if isinstance(given, str):
        require_known("", "choice", [given], [FROM_DATA, "learned"])
        return given
    if len(values := _as_list(given)) != len(WEEKDAYS):
        raise InputError("", f"has {len(values)} values, but needs seven, from Monday on.")
    return values


def _as_reported(given: Any) -> tuple[Value, ...] | Vintages:
    if isinstance(given, Mapping):
        return Vintages(**given)
    if isinstance(given, Vintages):
        return given
    for share in (shares := _as_list(given)):
        if isinstance(share, float) and not 0 <= share <= _MOST_REPORTED:
            raise InputError("", f"has {share:g}, but takes shares, such as 0.6 for 60%.")
    return shares


class Observation(Signal):
    """A data stream: a signal, read as `count` by the formulas of its `noise`.

    Attributes:
        signals: Further signals, which those formulas read by name.
        probability: In place of `mean` for binomial noise, with `trials`.
        arguments: What a `Noise` of your own takes after the mean.
        weekday: Seven factors from Monday on, or "from_data" or "learned".
        reported: The shares reported so far of the newest row, the one before and so on, or the
            `Vintages` that show them.
        outliers: The chance that a value comes from a law with a heavy tail.
    """

    signals: dict[str, Signal] = {}
    mean: ValueField = "count"
    noise: Annotated[str | Noise, PlainValidator(_as_noise, Literal[tuple(NOISES)])]
    dispersion: ValueField | None = None
    probability: ValueField | None = None
    trials: ValueField = "count"
    sd: ValueField | None = None
    sigma: ValueField | None = None
    arguments: Annotated[tuple[Any, ...], PlainValidator(_as_list, list[Any])] = ()
    weekday: (
        Annotated[
            tuple[Any, ...] | str,
            PlainValidator(_as_weekdays, list[Any] | Literal["from_data", "learned"]),
        ]
        | None
    ) = None
    reported: Annotated[
        tuple[Any, ...] | Vintages, PlainValidator(_as_reported, list[Any] | Vintages)
    ] = ()
    outliers: ValueField | None = None
    period: float | Literal["since_previous"] | None = None
    column: str | None = None

    @property
    def all_signals(self) -> dict[str, Signal]:
        """By the names that formulas read."""
        own: dict[str, Signal] = {"count": self} if self.sources else {}
        return own | self.signals

    def _needs_source(self) -> bool:
        return not self.model_fields_set & {"mean", "trials"}

    @field_validator(
        "period", mode="before", json_schema_input_type=float | Literal["since_previous"] | str
    )
    @classmethod
    def _period(cls, period: Any) -> Any:
        if period is None or period == "since_previous":
            return period
        if isinstance(period, str) and period[:1].isalpha():
            raise unknown("", "period", period, ["since_previous", "a number of days"])
        if (days := as_number(period)) < 1e-4:
            raise InputError("", "must be a positive number of days.")
        return days

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        own = isinstance(self.noise, Noise)
        keys = {"arguments"} if own else {*ARGUMENTS.get(str(self.noise), ())}
        keys.add("probability" if "trials" in keys else "mean")
        of_noises = {"mean", "probability", "arguments"}.union(*ARGUMENTS.values())
        what = "a Noise of your own" if own else f"{self.noise} noise"
        self.require_keys(what, keys, type(self).model_fields.keys() - of_noises)
        return self


def with_weekday_priors(description: dict[str, Any]) -> dict[str, Any]:
    """A description in which each "learned" weekday effect is seven parameters."""
    observations, parameters = (description.get(key, {}) for key in ("observations", "parameters"))
    if not (isinstance(observations, Mapping) and isinstance(parameters, Mapping)):
        return description
    for name, seen in observations.items():
        fields = seen.stated if isinstance(seen, Observation) else seen
        if isinstance(fields, Mapping) and str(fields.get("weekday")) == "learned":
            names = ["_".join([*name.replace("-", " ").split(), day]) for day in WEEKDAYS]
            parameters = {**parameters, **{x: parameters.get(x, _WEEKDAY_PRIOR) for x in names}}
            observations = {**observations, name: {**fields, "weekday": names}}
            description = description | {"observations": observations, "parameters": parameters}
    return description
