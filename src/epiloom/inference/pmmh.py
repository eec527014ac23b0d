"""Particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010).

A particle filter's likelihood is unbiased, so the chains are exact however noisy it is.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from epiloom.errors import InputError, counted
from epiloom.inference import chains, liu_west
from epiloom.inference.charts import log_prior
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.mixtures import Mixture, fitted
from epiloom.inference.particle_counts import (
    MOST_VARIANCE,
    USUAL_PARTICLES,
    Guide,
    Tuned,
    best_guide,
    first_likelihood,
    most_particles,
    noise_of,
    tuned,
)
from epiloom.inference.target import Target
from epiloom.inference.tempering import tempered
from epiloom.inference.verdict import FEWEST_EFFECTIVE
from epiloom.inference.walkers import Walkers
from epiloom.methods import PMMH, Chains

_HOPELESS_VARIANCE, _MOST_BROKEN = 10.0, 0.01
_SECONDS_A_MOVE = 0.2  # of all the walkers
_PRIOR_SHARE = 0.1  # of the first walkers, in case the guide has missed something


def walkers_for(likelihood: Likelihood) -> int:
    """How many to temper: more where they are cheap."""
    size = likelihood.atlas.size
    fewest, most = max(200, 30 * size), min(80 * size**2, 5000)
    return int(max(fewest, min(_SECONDS_A_MOVE / likelihood.seconds, most)))


def explored(likelihood: Likelihood, guide: np.ndarray | None) -> Walkers:
    """Rough draws, by way of those of a guide or else from the prior."""
    target = likelihood.target
    start = Mixture.prior(target.atlas.size)
    if guide is not None:
        start = fitted(target.random, guide).widened(1.15).blended(start, _PRIOR_SHARE)
    return tempered(likelihood, start, walkers_for(likelihood))


def _doubts(likelihood: Likelihood, found: chains.Sampled, variance: float) -> Iterator[str]:
    if not found.converged and variance > MOST_VARIANCE:
        yield (
            f"The log-likelihood of {likelihood.wording} is so noisy that the chains can stick. "
            "Use more particles, or a model with more noise in its observations."
        )
    elif not found.converged and found.ess < FEWEST_EFFECTIVE:
        yield (
            f"The chains stopped with as few as {found.ess:.0f} effective draws. Raise fit.minutes "
            "or fit.iterations, or narrow the priors."
        )
    if found.broken > _MOST_BROKEN:
        yield (
            f"{found.broken:.0%} of the chains' proposals broke {likelihood.wording}, so part of "
            "the posterior is missing. Use the particle filter."
        )


def estimate_from(
    likelihood: Likelihood, walkers: Walkers, settings: Chains, variance: float = 0.0
) -> Estimate:
    found = chains.sample(likelihood, walkers, settings, getattr(settings, "iterations", None))
    noise = f", whose log-likelihood has a variance of {variance:.2g}" * likelihood.is_noisy
    account = (
        f"{counted(settings.chains, 'Metropolis-Hastings chain')} of {found.iterations:,} steps "
        f"used {likelihood.wording}{noise}, and accepted {found.acceptance:.0%}."
    )
    account += " They stopped short of their goal." * (not found.converged)
    draws = found.draws
    return Estimate(
        "pmmh",
        account,
        draws.coordinates,
        likelihood.method,
        tickets=draws.tickets,
        inexact=likelihood.inexact,
        doubts=tuple(_doubts(likelihood, found, variance)),
        log_evidence=found.log_evidence,
        statistics={"lp": draws.scores + log_prior(draws.coordinates)},
    )


def corrected(first: Tuned, guide: np.ndarray, settings: Chains, most: int) -> Estimate:
    """From a guide's draws to exact ones, with at most so many particles."""
    walkers = explored(first.likelihood, guide)
    likelihood, variance = first
    if (
        likelihood.method.size < most
        and noise_of(likelihood, walkers.coordinates).variance > MOST_VARIANCE
    ):
        likelihood, variance = tuned(likelihood, walkers.coordinates, most)
        walkers = explored(likelihood, walkers.coordinates)
    return estimate_from(likelihood, walkers, settings, variance)


def without_noise(likelihood: Likelihood, settings: Chains) -> Estimate:
    return estimate_from(likelihood, explored(likelihood, likelihood.target.earlier), settings)


def guides(target: Target, others: Iterable[Guide] = ()) -> Iterator[Guide]:
    """In the order in which to try them."""
    if target.earlier is not None:
        yield Guide(target.earlier, "the earlier fit")
    yield from others
    yield Guide(liu_west.guide(target), "a Liu-West filter")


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
        is_free, most = True, max(most_particles(target, settings), USUAL_PARTICLES)
        first = first_likelihood(target, most)
    guide = best_guide(first, guides(target)).draws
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
