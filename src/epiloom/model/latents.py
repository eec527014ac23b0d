"""Latent processes as users write them, and their places in a `Structure`."""

from collections.abc import Collection
from typing import Literal, Self

from pydantic import model_validator

from epiloom.data.fields import OneOrMore
from epiloom.errors import InputError
from epiloom.model.expressions import FINITE, NON_NEGATIVE, POSITIVE, PROPORTION, SHARE
from epiloom.model.fields import Days, ValueField
from epiloom.model.reader import Reader
from epiloom.model.structure import Process
from epiloom.settings import Section

_WANDERING = {"link", "initial_sd"}
_KEYS = {  # those that each process needs, and those that it may have
    "ar1": ({"median", "tau", "sigma"}, _WANDERING),
    "random_walk": ({"median", "sigma"}, _WANDERING),
    "trend": ({"median", "sigma"}, {"tau", "slope", "slope_sd", *_WANDERING}),
    "gamma_noise": ({"sigma"}, set()),
    "arrivals": ({"rate"}, {"size", "size_sd", "share", "concentration"}),
}
_MEDIAN_RANGE = {"log": POSITIVE, "logit": PROPORTION, "identity": FINITE}
_RANGES = {
    "tau": POSITIVE,
    "sigma": NON_NEGATIVE,
    "initial_sd": NON_NEGATIVE,
    "slope": FINITE,
    "slope_sd": NON_NEGATIVE,
    "rate": NON_NEGATIVE,
    "size": POSITIVE,
    "size_sd": POSITIVE,
    "share": SHARE,
    "concentration": POSITIVE,
}


class Latent(Section):
    """A random process that formulas read, which moves every `every` days.

    Attributes:
        median: On the natural scale. It may read earlier latents, and so be added to them.
        tau: The correlation time in days of an "ar1", or of a damped "trend"'s slope.
        sigma: On the scale of `link`: the stationary sd with a `tau`, and otherwise the sd gained
            in a day. That of a trend is its slope's.
        initial_sd: The sd before the first move.
        slope: A trend's first change per day, with the sd `slope_sd`.
        rate: Of "arrivals", per day. Each brings a `size`, gamma with any `size_sd`, or a `share`,
            beta with any `concentration`.
    """

    process: Literal["ar1", "random_walk", "trend", "gamma_noise", "arrivals"]
    median: ValueField | None = None
    tau: ValueField | None = None
    sigma: ValueField | None = None
    initial_sd: ValueField | None = None
    slope: ValueField | None = None
    slope_sd: ValueField | None = None
    rate: ValueField | None = None
    size: ValueField | None = None
    size_sd: ValueField | None = None
    share: ValueField | None = None
    concentration: ValueField | None = None
    link: Literal["log", "logit", "identity"] = "log"
    every: Days = 1.0
    per: OneOrMore = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed, optional = _KEYS[self.process]
        self.require_keys(
            f"the process {self.process}", needed, {"process", "every", "per"} | optional
        )
        if self.process == "arrivals":
            mark, spread = ("size", "size_sd") if self.share is None else ("share", "concentration")
            self.require_keys(mark, {mark}, {"process", "every", "per", "rate", spread})
        return self


def process_of(
    reader: Reader, name: str, latent: Latent, axes: tuple[str, ...], earlier: Collection[str]
) -> Process:
    """A latent, whose keys may read the `earlier` ones. A rate of arrivals may read counts too."""
    place, later = f"latents.{name}", reader.latents.difference(earlier)
    wanders = latent.median is not None
    values = {key: value for key, value in latent if key in _RANGES and value is not None}
    values["median"] = latent.median if wanders else float(latent.process == "gamma_noise")
    ranges = _RANGES | {"median": _MEDIAN_RANGE[latent.link] if wanders else FINITE}
    quantities = {}
    for key, value in values.items():
        may_read = reader.state if key == "rate" else reader.latents
        quantities[key] = reader.quantity(f"{place}.{key}", value, axes, ranges[key], may_read)
        for other in sorted(quantities[key].reads & later):
            raise InputError(f"{place}.{key}", f"can read only earlier latents. Move {other} up.")
    if latent.tau is not None:  # what reverts starts in its stationary law
        quantities.setdefault(
            "initial_sd" if latent.process == "ar1" else "slope_sd", quantities["sigma"]
        )
    return Process(name, axes, latent.process, latent.link if wanders else "identity", **quantities)
