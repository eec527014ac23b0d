"""Priors, stated on the parameter's natural scale."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import scipy  # which loads `special` when it is first used
from pydantic import PlainValidator, model_validator

from epiloom.data.fields import OneOrMore
from epiloom.errors import InputError, require_known
from epiloom.model.fields import Number, Positive, as_number
from epiloom.settings import Section


class Law(NamedTuple):
    """A distribution on the open interval (low, high)."""

    mean: float
    low: float
    high: float
    # The quantile at Φ(z), for a standard normal z, mapped to the real line: as it is if the
    # interval has no end, by the logarithm if it has one, and by the logit if it has two.
    unbounded_quantile: Callable[[np.ndarray], np.ndarray]

    @property
    def usual_range(self) -> np.ndarray:
        """Its central 99%."""
        ends = self.unbounded_quantile(scipy.special.ndtri([0.005, 0.995]))
        if math.isfinite(self.high):
            return self.low + (self.high - self.low) * scipy.special.expit(ends)
        return self.low + np.exp(ends) if math.isfinite(self.low) else ends


def _normal(mean: float, sd: float) -> Law:
    return Law(mean, -math.inf, math.inf, lambda z: mean + sd * z)


def _lognormal(mean: float, sd: float) -> Law:
    variance = math.log1p((sd / mean) ** 2)
    centre = math.log(mean) - variance / 2
    return Law(mean, 0, math.inf, lambda z: centre + math.sqrt(variance) * z)


def _log(x: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(x, np.finfo(float).tiny))


def _gamma(shape: float, rate: float) -> Law:
    def log_quantile(z: np.ndarray) -> np.ndarray:
        tail = scipy.special.ndtr(-np.abs(z))
        below = scipy.special.gammaincinv(shape, tail)
        above = scipy.special.gammainccinv(shape, tail)
        return _log(np.where(z < 0, below, above) / rate)

    return Law(shape / rate, 0, math.inf, log_quantile)


def _half_normal(scale: float) -> Law:
    square = _gamma(1 / 2, 1 / (2 * scale**2)).unbounded_quantile
    return Law(scale * math.sqrt(2 / math.pi), 0, math.inf, lambda z: square(z) / 2)


def _beta(alpha: float, beta: float) -> Law:
    def logit_quantile(z: np.ndarray) -> np.ndarray:
        tail = scipy.special.ndtr(-np.abs(z))
        lower, upper = scipy.special.betaincinv, scipy.special.betainccinv
        x = np.where(z < 0, lower(alpha, beta, tail), upper(alpha, beta, tail))
        rest = np.where(z < 0, upper(beta, alpha, tail), lower(beta, alpha, tail))
        return _log(x) - _log(rest)

    return Law(alpha / (alpha + beta), 0, 1, logit_quantile)


def _beta_by_moments(mean: float, sd: float) -> Law:
    size = mean * (1 - mean) / sd**2 - 1
    if size <= 0:
        raise InputError("", "a beta prior needs 0 < mean < 1 and sd² < mean × (1 − mean).")
    return _beta(mean * size, (1 - mean) * size)


def _uniform(low: float, high: float) -> Law:
    if low >= high:
        raise InputError("", "a uniform prior needs low < high.")
    log_below = scipy.special.log_ndtr
    return Law((low + high) / 2, low, high, lambda z: log_below(z) - log_below(-z))


_FORMS: dict[str, dict[tuple[str, ...], Callable[..., Law]]] = {
    "normal": {("mean", "sd"): _normal},
    "lognormal": {("mean", "sd"): _lognormal},
    "gamma": {
        ("shape", "rate"): _gamma,
        ("mean", "sd"): lambda mean, sd: _gamma((mean / sd) ** 2, mean / sd**2),
    },
    "exponential": {
        ("rate",): lambda rate: _gamma(1, rate),
        ("mean",): lambda mean: _gamma(1, 1 / mean),
    },
    "halfnormal": {("scale",): _half_normal},
    "beta": {("alpha", "beta"): _beta, ("mean", "sd"): _beta_by_moments},
    "uniform": {("low", "high"): _uniform},
}


def _number_or_name(given: Any) -> float | str:
    return given if isinstance(given, str) and given.isidentifier() else as_number(given)


_NumberOrName = Annotated[float | str, PlainValidator(_number_or_name, float | str)]


class Prior(Section):
    """A parameter to estimate. Simulation and filtering use `value`, or else the prior's mean.

    With `per`, each level of those axes has its own. The `mean` or `sd` of a normal or lognormal
    may name another parameter, which pools the levels.
    """

    prior: Literal["normal", "lognormal", "gamma", "exponential", "halfnormal", "beta", "uniform"]
    per: OneOrMore = ()
    mean: _NumberOrName | None = None
    sd: _NumberOrName | None = None
    shape: Positive | None = None
    rate: Positive | None = None
    scale: Positive | None = None
    alpha: Positive | None = None
    beta: Positive | None = None
    low: Number | None = None
    high: Number | None = None
    value: Number | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """The numbers, or the names of parameters, that state the distribution."""
        return {k: x for k, x in self if x is not None and k not in ("prior", "per", "value")}

    @property
    def parents(self) -> tuple[str, ...]:
        """The parameters that it depends on."""
        return tuple(name for name in self.arguments.values() if isinstance(name, str))

    @property
    def law(self) -> Law:
        forms = _FORMS[self.prior]
        for keys, build in forms.items():
            if set(keys) == set(self.arguments):
                return build(**self.arguments)
        usage = ", or ".join(" and ".join(keys) for keys in forms)
        raise InputError("", f"a {self.prior} prior takes {usage}.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.sd, float) and self.sd <= 0:
            raise InputError("sd", f"should be greater than 0, but is {self.sd:g}.")
        if self.parents:
            if self.prior not in ("normal", "lognormal") or {*self.arguments} != {"mean", "sd"}:
                raise InputError("", "only the mean and sd of a normal or lognormal can be names.")
            return self
        if self.prior != "normal" and isinstance(self.mean, float) and self.mean <= 0:
            raise InputError("mean", "must be positive: it is on the parameter's own scale.")
        try:
            law = self.law
        except ArithmeticError:
            raise InputError("", "has numbers too extreme to compute with.") from None
        if self.value is not None and not law.low <= self.value <= law.high:
            problem = f"lies outside the prior's range, {law.low:g} to {law.high:g}."
            raise InputError("value", problem)
        return self


def stated_value(name: str, parameters: Mapping[str, Any], via: tuple[str, ...] = ()) -> float:
    """The one number that a parameter has outside a fit, given all the model's parameters."""
    prior, place = parameters[name], f"parameters.{name}"
    if isinstance(prior, float):
        return prior
    if not isinstance(prior, Prior) or name in via:
        raise InputError(place, f"is in {via[-1]}'s prior, so it needs a number or its own prior.")
    require_known(place, "parameter", prior.parents, parameters)
    values = {one: stated_value(one, parameters, (*via, name)) for one in prior.parents}
    for parent in prior.parents:
        if not set(getattr(parameters[parent], "per", ())) <= set(prior.per):
            raise InputError(f"{place}.per", f"needs every axis of {parent}.")
        must_be_positive = parent == prior.sd or prior.prior == "lognormal"
        if must_be_positive and not _is_positive(parameters[parent]):
            raise InputError(place, f"needs {parent} to be positive, whatever its prior gives.")
    known = prior.model_copy(update={k: values.get(x, x) for k, x in prior.arguments.items()})
    return known.law.mean if prior.value is None else prior.value


def _is_positive(parameter: Prior | float) -> bool:
    if not isinstance(parameter, Prior):
        return parameter > 0
    return parameter.prior == "lognormal" if parameter.parents else parameter.law.low >= 0
