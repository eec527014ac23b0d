"""The default: chooses an engine from the model and the data, and says why."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from epiloom.filtering.run import Run
from epiloom.inference import eki, liu_west, pmmh
from epiloom.inference import particle_counts as counts
from epiloom.inference.effort import seconds_of
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.target import Failure, Target
from epiloom.methods import EKI, NUTS, Automatic, Events, LiuWest
from epiloom.settings import ParticleFilter, UnscentedFilter

_MOST_FOR_TEMPERING, _MOST_FOR_LIU_WEST = 80, 10  # estimated numbers
_GUIDE_DRAWS, _SCREENED = 2000, 128
_GUIDE_SECONDS = 0.02  # for a run, times the estimated numbers; with more, tempering is too slow


def _because(reason: str, estimate: Estimate) -> Estimate:
    return replace(estimate, account=f"{reason} {estimate.account}")


def _of_deterministic(target: Target, settings: Automatic) -> Estimate:
    reason = "The model is deterministic, so its likelihood is exact."
    if target.atlas.size <= _MOST_FOR_TEMPERING:
        likelihood = Likelihood(target, ParticleFilter(particles=1))
        return _because(reason, pmmh.without_noise(likelihood, settings))
    from epiloom.inference import nuts  # NumPyro's samplers take a second to load

    found = nuts.fit(target, NUTS(chains=settings.chains, draws=settings.kept))
    return _because(f"{reason} So many parameters need its gradient.", found)


def _can_temper(target: Target) -> bool:
    method = target.gaussian_filter
    if not isinstance(method, UnscentedFilter):
        return False
    return seconds_of(target, method) * target.atlas.size < _GUIDE_SECONDS


def _gaussian_guide(target: Target) -> Iterator[counts.Guide]:
    method = target.gaussian_filter
    if method and (_can_temper(target) or target.atlas.size > _MOST_FOR_LIU_WEST):
        likelihood = Likelihood(target, method, guides=True)
        with suppress(Failure):  # particles may yet explain what two moments cannot
            if _can_temper(target):
                draws = pmmh.explored(likelihood, None).coordinates
            else:
                draws = eki.inverted(likelihood, EKI())[0].draw(target.random, _GUIDE_DRAWS)
            yield counts.Guide(draws, method.wording)


def _approximate(target: Target, settings: Automatic, obstacle: str, limit: str) -> Estimate:
    method = target.gaussian_filter
    if not method:
        found = liu_west.one_pass(target, LiuWest())
    elif _can_temper(target):
        found = pmmh.without_noise(Likelihood(target, method), settings)
    else:
        found = eki.with_likelihood(Likelihood(target, method), EKI())
    why = f"An exact fit is out of reach, since {obstacle}. Raising {limit} may allow one."
    found = replace(found, inexact=(why, *found.inexact))
    return _because("No particle filter could correct an approximation in time.", found)


def _of_state(target: Target) -> Estimate:
    reason, named = "No parameter has a prior, so only the state is estimated.", target.named_filter
    if not named or isinstance(named, ParticleFilter):
        return _because(reason, liu_west.fit(target, LiuWest()))
    likelihood = Likelihood(target, named)
    found = Estimate(
        "filter", reason, np.zeros((1, 1, 0)), named, None, likelihood.inexact, ess=np.nan
    )
    if isinstance(named, UnscentedFilter):
        return found
    run = Run(likelihood.engine, likelihood.posed(np.zeros(0), 0), target.progress)
    if run.fault or run.collapsed:
        raise Failure(run, likelihood.prepared, named)
    return replace(found, members=run, log_evidence=float(run.log_likelihoods.sum()))


def _of_exact_counts(target: Target, settings: Automatic) -> Estimate | None:
    """Particles seldom meet a count exactly, so the events are drawn instead where they can be."""
    model = target.model
    if "filter" in model.model_fields_set or all(
        x.noise != "exact" for x in model.observations.values()
    ):
        return None
    from epiloom.inference import events  # NumPyro takes half a second to load

    if not events.can_fit(target):
        return None
    found = events.fit(target, Events(**settings.model_dump(exclude={"method"})))
    return _because("Some flows are counted exactly, which particles would seldom match.", found)


def fit(target: Target, settings: Automatic) -> Estimate:
    if found := _of_exact_counts(target, settings):
        return found
    if not target.atlas.size:
        return _of_state(target)
    if target.is_deterministic:
        return _of_deterministic(target, settings)
    affordable, limit = counts.most_particles(target, settings), "fit.minutes"
    if affordable < counts.FEWEST_PARTICLES:
        return _approximate(target, settings, "a particle filter of this model is too slow", limit)
    if (most := min(affordable, target.particle_filter(affordable).particles)) < affordable:
        limit = "filter.particles"
    likelihood = counts.first_likelihood(target, most)
    # A guide passes over faults in formulas, so they are looked for first.
    likelihood(target.random.standard_normal((_SCREENED, target.atlas.size)))
    guide = counts.best_guide(likelihood, pmmh.guides(target, _gaussian_guide(target)))
    tuned = counts.tuned(likelihood, guide.draws, most)
    if tuned.variance > counts.MOST_VARIANCE:
        obstacle = f"the likelihood is too noisy even with {tuned.likelihood.wording}"
        return _approximate(target, settings, obstacle, limit)
    reason = f"The model is random, so {guide.source} proposed and a particle filter corrected."
    return _because(reason, pmmh.corrected(tuned, guide.draws, settings, most))
