"""Settings of the ways of fitting; `[fit]` in a model file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from epiloom.errors import InputError
from epiloom.settings import Section, as_one_of

_Draws = Annotated[int, Field(ge=20, le=1_000_000)]
_Several = Annotated[int, Field(ge=1, le=1000)]


class Method(Section):
    """The settings of any way of fitting."""

    method: str


class Chains(Method):
    """Markov chains, which run until every parameter has an effective sample size of `ess`.

    Attributes:
        draws: How many of each chain are kept.
        minutes: The most work to plan for, in minutes of one core. It is reckoned from the model's
            size and never from a clock, so that the result is the same on any machine.
    """

    chains: _Several = 4
    draws: _Draws = 500
    ess: int = Field(default=600, ge=1)
    minutes: float = Field(default=10, gt=0)

    @property
    def kept(self) -> int:
        """Of each chain: enough to hold the effective sample size."""
        return max(self.draws, 3 * self.ess // self.chains)


class Automatic(Chains):
    """Chooses an engine that is exact, unless that would take more than `minutes`."""

    method: Literal["auto"] = "auto"


class PMMH(Chains):
    """Particle marginal Metropolis-Hastings. `iterations` fixes the length of each chain."""

    method: Literal["pmmh"] = "pmmh"
    iterations: _Draws | None = None


class Events(Chains):
    """Chains over the parameters and the hidden events. `warmup` fixes that of each chain."""

    method: Literal["events"] = "events"
    warmup: _Draws | None = None


class NUTS(Method):
    """NumPyro's No-U-Turn sampler. `warmup` and `draws` are those of each chain."""

    method: Literal["nuts"] = "nuts"
    chains: _Several = 4
    warmup: _Draws = 200
    draws: _Draws = 500
    target_accept: float = Field(default=0.85, gt=0, lt=1)


class Optimum(Method):
    """The best of several `starts`, with `draws` from a normal law fitted there.

    With `profile`, each parameter also gains a profile interval that holds with chance `level`.
    """

    starts: _Several = 6
    draws: _Draws = 2000
    profile: bool = False
    level: float = Field(default=0.95, gt=0, lt=1)


class MAP(Optimum):
    """The posterior's mode, in coordinates where the prior is standard normal."""

    method: Literal["map"] = "map"


class MLE(Optimum):
    """Maximum likelihood. Priors give only each parameter's range, scale and starts."""

    method: Literal["mle"] = "mle"
    profile: bool = True


class IF2(Method):
    """Maximum likelihood by iterated filtering, the best of several `searches`.

    Over one pass, parameters are perturbed in proportion to their spread, and by at least
    `perturbation` prior sds. That floor falls to `cooling` times as much by the last pass.
    """

    method: Literal["if2"] = "if2"
    searches: _Several = 4
    iterations: _Several = 40
    perturbation: float = Field(default=0.2, gt=0, le=2)
    cooling: float = Field(default=0.03, gt=0, le=1)
    draws: _Draws = 1000


class EKI(Method):
    """Ensemble Kalman inversion, with 4 `members` for each estimated number and 64 at least."""

    method: Literal["eki"] = "eki"
    members: int | None = Field(default=None, ge=4, le=100_000)
    iterations: _Several = 40
    draws: _Draws = 2000


class ABC(Method):
    """Approximate Bayesian computation. One round is plain rejection.

    Each round keeps the `draws` of its `simulations` that are nearest to the data: by summaries
    that it has "learned" by regression, or by the "values" themselves.
    """

    method: Literal["abc"] = "abc"
    rounds: _Several = 5
    simulations: int = Field(default=50_000, ge=100)
    draws: _Draws = 2000
    distance: Literal["learned", "values"] = "learned"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if 4 * self.draws > self.simulations:
            raise InputError("draws", "should be at most a quarter of simulations. Change either.")
        return self


class LiuWest(Method):
    """A particle filter whose particles carry parameters.

    The parameters are jittered after each resampling or, as in ConfigurableEpi, each observation.
    A lower `discount` moves them further. `jitter_floor` is the least variance of a move, as a
    share of the prior's variance. `memory` gives the days over which some forget the data.
    """

    method: Literal["liu-west"] = "liu-west"
    discount: float = Field(default=0.99, ge=1 / 3, le=1)
    jitter_floor: float = Field(default=1e-5, ge=0, le=1)
    move_after: Literal["resampling", "observation"] = "resampling"
    memory: dict[str, Annotated[float, Field(gt=0)]] = {}


METHODS: dict[str, type[Method]] = {
    "auto": Automatic,
    "pmmh": PMMH,
    "events": Events,
    "nuts": NUTS,
    "map": MAP,
    "mle": MLE,
    "if2": IF2,
    "eki": EKI,
    "abc": ABC,
    "liu-west": LiuWest,
}


def as_method(given: Any) -> Method:
    return as_one_of(METHODS, given, "PMMH")
