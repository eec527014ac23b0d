"""Ensemble Kalman inversion whose spread is that of the posterior.

Each member's forward map is the filter's standardised error and log sd for every value, so the
ensemble learns the data's Fisher information. Each iteration first inflates the ensemble by as much
as its tempered update narrows it, which makes the posterior its fixed point (Huang, Huang, Reich
and Stuart 2022). Otherwise it would shrink for as long as it ran.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from epiloom.errors import InputError
from epiloom.filtering.engine import Belief, Engine, Turn
from epiloom.filtering.particle import Bootstrap
from epiloom.filtering.problem import Problem
from epiloom.inference.charts import log_prior
from epiloom.inference.climbing import heights_of
from epiloom.inference.curvature import Normal
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.peak_doubts import far_from_normal
from epiloom.inference.target import Target
from epiloom.methods import EKI
from epiloom.numerics.batch import member
from epiloom.state_space import Tree

_FEWEST_MEMBERS, _MEMBERS_FOR_EACH = 64, 4
_STEP, _MOST_NARROWING = 0.6, 9.0  # of the variance in one iteration
_MULTIPLES = 2.0 ** np.arange(-5, 3)  # of a long step, which are tried
_SPREAD = 0.7  # of the members, in the law's sds
_RIDGE = 0.01
_SETTLED = 0.03  # sds
_USUAL_ERROR = 3.0  # sds; a larger one counts by its logarithm


def _errors(engine: Engine, belief: Belief, turn: Turn) -> Array:
    """Each value's standardised error, above the sd that it is measured in."""
    if not isinstance(engine, Bootstrap):
        return belief[-1].errors
    assert engine.space.moments is not None
    moments = engine.space.moments(member(belief.particles, 0), turn.parameters, turn.step)
    seen, mean, variance = (ravel_pytree(x)[0] for x in (turn.seen, *moments))
    sd = jnp.where(jnp.isnan(seen), 0, jnp.sqrt(variance))
    return jnp.stack([jnp.where(sd > 0, (seen - mean) / sd, 0), sd])


def _all_records(engine: Engine, problem: Problem, records: Tree, last: Belief) -> Tree:
    return records


def _forward(likelihood: Likelihood, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each member's log-likelihood, and a row whose slopes square to the Fisher information."""
    rows = likelihood.prepared.schedule.rows

    def of_batch(points: np.ndarray, tickets: np.ndarray) -> list[np.ndarray]:
        scores, errors = likelihood.batch(points, tickets, _errors, _all_records)
        return [np.asarray(scores), np.asarray(errors)[:, rows]]

    scores, found = likelihood.recalled("eki", of_batch, members, likelihood.tickets(len(members)))
    errors, sds = np.nan_to_num(found).transpose(2, 0, 1, 3).reshape(2, len(members), -1)
    known = (sds > 0).all(axis=0)
    beyond = np.log(np.maximum(np.abs(errors) / _USUAL_ERROR, 1))
    tamed = np.clip(errors, -_USUAL_ERROR, _USUAL_ERROR) * (1 + beyond)
    return scores, np.hstack([tamed[:, known], np.log(sds[:, known])])


def _first(likelihood: Likelihood, count: int) -> Normal:
    target = likelihood.target
    if target.earlier is not None:
        covariance = np.atleast_2d(np.cov(target.earlier.T)) + 1e-12 * np.eye(target.atlas.size)
        return Normal(target.earlier.mean(axis=0), np.linalg.cholesky(covariance))
    points, scores = likelihood.screened(2 * count)
    return Normal(points[np.argmax(scores + log_prior(points))], 0.3 * np.eye(points.shape[1]))


def _corrected(hessian: np.ndarray, half: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """The least change to a Hessian that gives it these bends, along the rows of `half`."""
    kernel = np.square(half @ half.T)
    misses = bends - ((half @ hessian) * half).sum(axis=1)
    weights = np.linalg.solve(kernel + _RIDGE * np.diag(np.diag(kernel)), misses)
    return hessian + half.T * weights @ half


def inverted(likelihood: Likelihood, settings: EKI) -> tuple[Normal, int]:
    """The ensemble's law, and the iteration at which it settled, or else 0."""
    target, size = likelihood.target, likelihood.atlas.size
    count = settings.members or max(_FEWEST_MEMBERS, _MEMBERS_FOR_EACH * size)
    if count < 2 * size + 2:
        problem = f"is too few for {size} numbers. Use {2 * size + 2} or more."
        raise InputError("fit.members", problem)
    # Mirrored pairs with exactly unit covariance, so that no sampling error reaches a slope.
    pairs = (count - 1) // 2
    half = np.linalg.qr(target.random.standard_normal((pairs, size)))[0] * np.sqrt(pairs)
    (mean, root), step, before, length = _first(likelihood, count), _STEP, np.zeros(size), np.inf
    for iteration in range(1, settings.iterations + 1):
        target.report(iteration, settings.iterations)
        offsets = _SPREAD * half @ root.T
        scores, outputs = _forward(
            likelihood, mean + np.vstack([offsets, -offsets, np.zeros(size)])
        )
        if not np.isfinite(scores).all():
            root = root / 2
            continue
        slopes, pull = (
            half.T @ (x[:pairs] - x[pairs:-1]) / (2 * _SPREAD * pairs) for x in (outputs, scores)
        )
        hessian = slopes @ slopes.T
        if length < 1:  # near the peak, the members' own scores tell the curvature better
            falls = 2 * scores[-1] - scores[:pairs] - scores[pairs:-1]
            hessian = _corrected(hessian, half, falls / _SPREAD**2)
        bends, directions = np.linalg.eigh(root.T @ root + hessian)
        pull, root, half = (pull - mean @ root) @ directions, root @ directions, half @ directions
        precisions = 1 - step + step * np.maximum(bends, 0)
        shift = step * pull / precisions
        if (length := float(np.linalg.norm(shift * np.sqrt(precisions)))) > 1:
            trials = mean + np.outer(_MULTIPLES, root @ shift)
            shift = shift * _MULTIPLES[heights_of(likelihood, True)(trials).argmax()]
        elif np.linalg.solve(root, before) @ shift < 0:  # it overshot
            step = max(0.7 * step, 0.2)
        before = root @ shift
        mean, root = mean + before, root / np.sqrt(np.minimum(precisions, _MOST_NARROWING))
        if max(length, np.abs(np.log(precisions)).max() / 2) < _SETTLED * step / _STEP:
            return Normal(mean, root), iteration
    return Normal(mean, root), 0


def fit(target: Target, settings: EKI) -> Estimate:
    return with_likelihood(Likelihood(target, target.smooth_filter("eki")), settings)


def with_likelihood(likelihood: Likelihood, settings: EKI) -> Estimate:
    target = likelihood.target
    if not likelihood.engine.space.moments:
        raise InputError("fit.method", "eki needs the variance of every noise. Use map or nuts.")
    law, settled = inverted(likelihood, settings)
    doubts = (
        f"The ensemble had not settled after {settings.iterations} iterations. Raise "
        "fit.iterations, or use the method pmmh.",
    ) * (not settled)
    return Estimate(
        "eki",
        f"Ensemble Kalman inversion took {settled or settings.iterations} iterations, with "
        f"{likelihood.wording}.",
        law.draw(target.random, settings.draws)[None],
        likelihood.method,
        inexact=(*likelihood.inexact, "The draws are from a normal law about one peak."),
        doubts=doubts or tuple(far_from_normal(heights_of(likelihood, True), law, target.random)),
        ess=np.nan,
    )
