"""Particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010).

A particle filter's likelihood is unbiased, so the chains are exact however noisy it is. Noise only
slows them, and a variance of about 1 in its logarithm is the best bargain.
"""

from typing import NamedTuple

import numpy as np

from epiloom.errors import InputError
from epiloom.inference import chains, liu_west
from epiloom.inference.charts import log_prior
from epiloom.inference.effort import seconds_of
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.mixtures import Mixture, fitted
from epiloom.inference.target import Target
from epiloom.inference.tempering import tempered
from epiloom.inference.walkers import Walkers
from epiloom.methods import PMMH, Chains
from epiloom.settings import ParticleFilter

FEWEST_PARTICLES, _USUAL_PARTICLES, _MOST_PARTICLES = 64, 256, 2**17
_QUICK_SECONDS = 3e-3  # for a run; fewer particles would not repay another compilation
_RUNS_FOR_EACH_EFFECTIVE = 8
GOOD_VARIANCE, MOST_VARIANCE, _HOPELESS_VARIANCE = 1.0, 3.0, 10.0
_PAIRS = 24
_SECONDS_A_MOVE = 0.2  # of all the walkers
_PRIOR_SHARE = 0.1  # of the first walkers, in case the guide has missed something


class Tuned(NamedTuple):
    likelihood: Likelihood
    variance: float  # of its logarithm


def most_particles(target: Target, settings: Chains) -> int:
    """As many as the settings leave time for."""
    runs = _RUNS_FOR_EACH_EFFECTIVE * settings.ess * max(1, target.atlas.size / 6)
    each = seconds_of(target, ParticleFilter(particles=1))
    return min(int(60 * settings.minutes / (runs * each)), _MOST_PARTICLES)


def first_likelihood(target: Target, most: int) -> Likelihood:
    usual = target.particle_filter(1).model_copy(update={"particles": _USUAL_PARTICLES})
    count = _USUAL_PARTICLES if seconds_of(target, usual) < _QUICK_SECONDS else FEWEST_PARTICLES
    return Likelihood(target, usual.model_copy(update={"particles": min(count, most)}))


def walkers_for(likelihood: Likelihood) -> int:
    """How many to temper: more where they are cheap."""
    size = likelihood.atlas.size
    fewest = max(200, 30 * size)
    return int(
        np.clip(_SECONDS_A_MOVE / likelihood.seconds, fewest, max(fewest, min(80 * size**2, 5000)))
    )


def explored(likelihood: Likelihood, guide: np.ndarray | None) -> Walkers:
    """Rough draws, by way of those of a guide or else from the prior."""
    target = likelihood.target
    start = Mixture.prior(target.atlas.size)
    if guide is not None:
        start = fitted(target.random, guide).widened(1.15).blended(start, _PRIOR_SHARE)
    return tempered(likelihood, start, walkers_for(likelihood))


def variance_of(likelihood: Likelihood, draws: np.ndarray) -> float:
    """That of the log-likelihood, at the better half of some draws."""
    points = draws[likelihood.target.random.integers(len(draws), size=2 * _PAIRS)]
    best = points[np.argsort(-likelihood(points) - log_prior(points))[:_PAIRS]]
    first, second = likelihood(np.tile(best, (2, 1))).reshape(2, -1)
    both = np.isfinite(first) & np.isfinite(second)
    if not both.any():
        return np.inf
    # A run that collapses with chance p is as harmful as a variance of p / (1 - p).
    return float(np.mean(np.square(first[both] - second[both])) / 2 + both.mean() ** -0.5 - 1)


def tuned(likelihood: Likelihood, draws: np.ndarray, most: int) -> Tuned:
    """With more particles, if those are needed, up to `most`."""
    while (variance := variance_of(likelihood, draws)) > GOOD_VARIANCE:
        if (count := likelihood.method.size) >= most:
            break
        count = min(count * 2 ** int(min(np.ceil(np.log2(variance / 0.7)), 3)), most)
        method = likelihood.method.model_copy(update={"particles": count})
        likelihood = Likelihood(likelihood.target, method)
    return Tuned(likelihood, variance)


def estimate_from(
    likelihood: Likelihood, walkers: Walkers, settings: Chains, variance: float = 0.0
) -> Estimate:
    found = chains.sample(likelihood, walkers, settings, getattr(settings, "iterations", None))
    noise = f", whose log-likelihood has a variance of {variance:.2g}" * likelihood.is_noisy
    account = (
        f"{settings.chains} Metropolis-Hastings chains of {found.iterations:,} steps used "
        f"{likelihood.wording}{noise}, and accepted {found.acceptance:.0%}."
    )
    doubts = (
        f"The log-likelihood of {likelihood.wording} is so noisy that the chains can stick. Use "
        "more particles, or a model with more noise in its observations.",
    ) * (variance > MOST_VARIANCE and not found.converged)
    draws = found.draws
    return Estimate(
        "pmmh",
        account,
        draws.coordinates,
        likelihood.method,
        tickets=draws.tickets,
        inexact=likelihood.inexact,
        doubts=doubts,
        log_evidence=found.log_evidence,
        statistics={"lp": draws.scores + log_prior(draws.coordinates)},
    )


def corrected(first: Tuned, guide: np.ndarray, settings: Chains, most: int) -> Estimate:
    """From a guide's draws to exact ones, with at most so many particles."""
    walkers = explored(first.likelihood, guide)
    likelihood, variance = first
    if (
        likelihood.method.size < most
        and variance_of(likelihood, walkers.coordinates) > MOST_VARIANCE
    ):
        likelihood, variance = tuned(likelihood, walkers.coordinates, most)
        walkers = explored(likelihood, walkers.coordinates)
    return estimate_from(likelihood, walkers, settings, variance)


def without_noise(likelihood: Likelihood, settings: Chains) -> Estimate:
    return estimate_from(likelihood, explored(likelihood, likelihood.target.earlier), settings)


def fit(target: Target, settings: PMMH) -> Estimate:
    named = target.named_filter
    if target.is_deterministic:
        return without_noise(Likelihood(target, target.smooth_filter("pmmh")), settings)
    if named and named.is_gaussian:
        return without_noise(Likelihood(target, named), settings)
    if (named and named.axis) or "particles" in target.model.filter.stated:
        first = Likelihood(target, named or target.model.filter)
        is_free, most = False, first.method.size
    else:
        is_free, most = True, max(most_particles(target, settings), _USUAL_PARTICLES)
        first = first_likelihood(target, most)
    guide = liu_west.guide(target) if target.earlier is None else target.earlier
    found = tuned(first, guide, most)
    if np.isinf(found.variance):
        raise found.likelihood.failure(guide[0])
    if is_free and found.variance > _HOPELESS_VARIANCE:
        raise InputError(
            "fit.method",
            f"pmmh cannot mix: the log-likelihood of {found.likelihood.wording} has a variance of "
            f"{found.variance:,.0f}, and about 1 is needed. Raise fit.minutes to allow more "
            "particles, or use the default method, which then approximates.",
        )
    return corrected(found, guide, settings, most)
