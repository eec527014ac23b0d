"""Iterated filtering (IF2; Ionides and others 2015).

The particles' parameters take a random walk through pass after pass of the data, with ever smaller
steps, and so gather at the maximum of the likelihood.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import logsumexp

from epiloom.data.grids import has_values
from epiloom.errors import counted
from epiloom.filtering.engine import Turn
from epiloom.filtering.particle import Bootstrap, Cloud
from epiloom.filtering.passes import swept
from epiloom.filtering.problem import Problem
from epiloom.filtering.run import Run
from epiloom.inference.charts import Named
from epiloom.inference.climbing import Climbed, heights_of
from epiloom.inference.curvature import Heights, Normal, Peak, peak_of
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.optimise import require_no_pooling
from epiloom.inference.particle_counts import MOST_VARIANCE, first_likelihood, tuned
from epiloom.inference.peak_doubts import misshapen, rivals
from epiloom.inference.swarms import Shared, columns, swarm, with_columns
from epiloom.inference.target import Failure, Target
from epiloom.methods import IF2
from epiloom.numerics import draws
from epiloom.numerics.batch import stacked
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.loops import compile_loop
from epiloom.numerics.resampling import systematic
from epiloom.numerics.threads import side_by_side
from epiloom.state_space import Carrier

_PARTICLES = 2000
_FIRST_SHARE, _LAST_SHARE = 1.0, 0.15  # of the swarm's covariance, which one pass adds
_WIDEST = 0.3  # prior sds in one pass, lest a parameter that nothing holds run away
_AVERAGED = 0.25  # of the passes, whose means give the estimate
_VARIANCE, _SPACING = 0.03, 1.4  # of a mean of runs, and in sds, for the curvature
_MOST_REPEATS, _TOLERANCE, _NEAR = 40, 0.4, 0.4


class _Tuning(NamedTuple):
    swarm: Array  # a row for each particle
    root: Array  # of the perturbation before the first step
    by_row: Array  # the same after each observation


def _from_swarm(key: Array, shared: Shared) -> Named:
    """Half of a pass's perturbation comes first, since that alone reaches the initial state."""
    swarm, root, _ = shared.tuning
    index = (uniform(child(key, 0)) * len(swarm)).astype(int)
    return shared.atlas.split(swarm[index] + root @ draws.normal(child(key, 1), (len(root),)))


def _perturbed(key: Array, cloud: Cloud, was_resampled: Array, turn: Turn) -> Carrier:
    shared, particles = turn.parameters, cloud.particles

    def moved() -> Carrier:
        matrix = columns(particles, shared, len(cloud.log_weights))
        noise = shared.tuning.by_row @ draws.normal(key, matrix.shape)
        return with_columns(particles, shared, matrix + noise)

    return lax.cond(cloud.observed, moved, lambda: particles)


def _posed(problem: Problem, ticket: Array, tuning: _Tuning) -> Problem:
    shared = problem.parameters._replace(tuning=tuning)
    return problem._replace(key=child(problem.key, ticket), parameters=shared)


@functools.partial(compile_loop, static_argnums=0)
def _pass(engine: Bootstrap, problem: Problem, ticket: Array, tuning: _Tuning) -> list[Array]:
    """Its log-likelihood and the swarm after it. One that collapses gives the swarm before."""
    own = _posed(problem, ticket, tuning)
    total, _, last = swept(engine, own)
    reached = jnp.where(jnp.isfinite(total), last.reached, jnp.cumsum(jnp.exp(last.log_weights)))
    parents = systematic(uniform(child(own.key, "swarm")), reached)
    return [total, columns(last.particles, own.parameters, engine.count).T[parents]]


def _roots(swarms: np.ndarray, share: float, floor: float) -> np.ndarray:
    """Of half the covariance that one pass adds to each swarm."""
    apart = swarms - swarms.mean(axis=1, keepdims=True)
    variances, directions = np.linalg.eigh(share * apart.mT @ apart / swarms.shape[1])
    variances = np.clip(variances, floor**2, max(floor, _WIDEST) ** 2)
    return directions * np.sqrt(variances / 2)[:, None]


def searched(target: Target, settings: IF2) -> tuple[np.ndarray, np.ndarray]:
    """Each search's end point, and its last swarm."""
    method, random = target.particle_filter(_PARTICLES), target.random
    engine, problem = swarm(target, method, _perturbed, None, _from_swarm)
    shape = (settings.searches, method.particles)
    swarms = random.standard_normal((*shape, target.atlas.size))
    swarms[0] = target.stated + swarms[0] / 2
    if target.earlier is not None:
        swarms = target.earlier[random.integers(len(target.earlier), size=shape)]
    rows = np.any([has_values(x) for x in target.seen.values()], 0)

    def tunings(swarms: np.ndarray, roots: np.ndarray) -> list[_Tuning]:
        return list(map(_Tuning, swarms, roots, roots / np.sqrt(max(rows.sum(), 1))))

    def passes(tickets: np.ndarray, swarms: np.ndarray, roots: np.ndarray) -> list[np.ndarray]:
        each = functools.partial(_pass, engine, problem)
        return stacked(side_by_side(each, tickets, tunings(swarms, roots)))

    means = []
    for way in np.linspace(0, 1, settings.iterations):
        share = _FIRST_SHARE * (_LAST_SHARE / _FIRST_SHARE) ** way
        roots = _roots(swarms, share, settings.perturbation * settings.cooling**way)
        tickets = target.tickets(settings.searches)
        totals, later = target.journal.recall("if2", passes, tickets, swarms, roots)
        if np.isnan(totals).any() or (way == 1 and np.isinf(totals).all()):
            index = np.isnan(totals).argmax()
            own = _posed(problem, tickets[index], tunings(swarms, roots)[index])
            raise Failure(Run(engine, own), target.prepared, method)
        swarms = later
        means.append(swarms.mean(axis=1))
        target.report(len(means), settings.iterations)
    return np.mean(means[-max(int(_AVERAGED * len(means)), 1) :], axis=0), swarms


def _averaged(likelihood: Likelihood, variance: float) -> Heights:
    repeats = int(np.clip(variance / _VARIANCE, 1, _MOST_REPEATS))
    single = heights_of(likelihood, False)

    def heights(points: np.ndarray) -> np.ndarray:
        return logsumexp(single(np.tile(points, (repeats, 1))).reshape(repeats, -1), axis=0)

    return heights


def _peak(heights: Heights, point: np.ndarray, last: np.ndarray) -> Peak:
    """The curvature at a search's end, or at the peak that it points to if that is clearly off."""
    (root,) = _roots(last[None], 1 / _LAST_SHARE, 1e-4)
    peak = peak_of(heights, Normal(point, root), _SPACING, _TOLERANCE)
    for _ in range(4):
        point, root = peak.law
        ahead = point + root @ peak.step
        if np.linalg.norm(peak.step) < _NEAR or heights(np.array([point, ahead])).argmax() == 0:
            break
        peak = peak_of(heights, Normal(ahead, root), _SPACING, _TOLERANCE)
    return peak


def fit(target: Target, settings: IF2) -> Estimate:
    target.require_particles("if2")
    require_no_pooling(target, "maximum likelihood")
    ends, swarms = searched(target, settings)
    method = target.particle_filter(_PARTICLES)
    most = 1 if target.is_deterministic else method.particles
    likelihood, variance = tuned(first_likelihood(target, most), ends, most)
    averaged = _averaged(likelihood, variance)
    heights = averaged(ends)
    if not np.isfinite(heights[best := heights.argmax()]):
        raise likelihood.failure(ends[best])
    peak = _peak(averaged, ends[best], swarms[best])
    others = list(map(Climbed, ends, heights))
    noisy = (
        f"The log-likelihood of {method.wording} has a variance of {variance:.2g} at the estimate, "
        "too much to place it or its intervals well. Use more particles.",
    ) * (variance > MOST_VARIANCE)
    shape = misshapen(target, heights_of(likelihood, False), peak)
    return Estimate(
        "if2",
        f"{counted(settings.searches, 'search', 'searches')} made "
        f"{counted(settings.iterations, 'pass', 'passes')} of {method.wording}. "
        f"The log-likelihoods ended within {np.ptp(heights):.2g} of one another.",
        peak.law.draw(target.random, settings.draws)[None],
        likelihood.method,
        inexact=("The draws are from a normal law at the likelihood's peak.",),
        doubts=noisy or (*shape, *rivals(peak, others)),
        ess=np.nan,
        point=peak.law.mean,
    )
