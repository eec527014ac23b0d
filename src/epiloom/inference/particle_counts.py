"""How many particles a likelihood needs.

Noise only slows a chain, and a variance of about 1 in the log-likelihood is the best bargain.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from epiloom.inference.charts import log_prior
from epiloom.inference.effort import seconds_of
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.target import Target
from epiloom.methods import Chains
from epiloom.settings import ParticleFilter

FEWEST_PARTICLES, USUAL_PARTICLES, _MOST_PARTICLES = 64, 256, 2**17
GOOD_VARIANCE, MOST_VARIANCE = 1.0, 3.0
_QUICK_SECONDS = 3e-3  # for a run; fewer particles would not repay another compilation
_RUNS_FOR_EACH_EFFECTIVE = 8
_PAIRS = 24


class Guide(NamedTuple):
    """Rough draws, and what gave them."""

    draws: np.ndarray
    source: str


class Noise(NamedTuple):
    variance: float
    height: float  # the posterior's log density, where that was measured


class Tuned(NamedTuple):
    likelihood: Likelihood
    variance: float  # of its logarithm


def most_particles(target: Target, settings: Chains) -> int:
    """As many as the settings leave time for."""
    runs = _RUNS_FOR_EACH_EFFECTIVE * settings.ess * max(1, target.atlas.size / 6)
    each = seconds_of(target, ParticleFilter(particles=1))
    return min(int(60 * settings.minutes / (runs * each)), _MOST_PARTICLES)


def first_likelihood(target: Target, most: int) -> Likelihood:
    # A count that the model states is only a limit here, and is in `most`.
    usual = target.particle_filter(1).model_copy(update={"particles": USUAL_PARTICLES})
    count = USUAL_PARTICLES if seconds_of(target, usual) < _QUICK_SECONDS else FEWEST_PARTICLES
    return Likelihood(target, usual.model_copy(update={"particles": min(count, most)}))


def noise_of(likelihood: Likelihood, draws: np.ndarray) -> Noise:
    """That of the log-likelihood, at the better half of some draws."""
    points = draws[likelihood.target.random.integers(len(draws), size=2 * _PAIRS)]
    best = points[np.argsort(-likelihood(points) - log_prior(points))[:_PAIRS]]
    first, second = likelihood(np.tile(best, (2, 1))).reshape(2, -1)
    both = np.isfinite(first) & np.isfinite(second)
    if not both.any():
        return Noise(np.inf, -np.inf)
    # A run that collapses with chance p is as harmful as a variance of p / (1 - p).
    variance = np.mean(np.square(first[both] - second[both])) / 2 + both.mean() ** -0.5 - 1
    return Noise(float(variance), float(np.median((first + log_prior(best))[both])))


def best_guide(likelihood: Likelihood, guides: Iterable[Guide]) -> Guide:
    """Noise is great wherever the data are unlikely, so it may be a guide's fault: try the next."""
    tried = []
    for guide in guides:
        tried.append((noise := noise_of(likelihood, guide.draws), guide))
        if noise.variance <= MOST_VARIANCE:
            break
    return max(tried, key=lambda pair: pair[0].height)[1]


def tuned(likelihood: Likelihood, draws: np.ndarray, most: int) -> Tuned:
    """With more particles, if those are needed, up to `most`."""
    while (variance := noise_of(likelihood, draws).variance) > GOOD_VARIANCE:
        if (count := likelihood.method.size) >= most:
            break
        count = min(count * 2 ** int(min(np.ceil(np.log2(variance / 0.7)), 3)), most)
        method = likelihood.method.model_copy(update={"particles": count})
        likelihood = Likelihood(likelihood.target, method)
    return Tuned(likelihood, variance)
