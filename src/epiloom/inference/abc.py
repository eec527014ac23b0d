"""Approximate Bayesian computation: keep the parameters whose simulations are most like the data.

Summaries are learned by regressing the parameters on their simulations (Fearnhead and Prangle
2012). Each later round proposes near the draws of the one before, and weights by the prior.
"""

import functools
from dataclasses import replace

import numpy as np

from epiloom.errors import InputError
from epiloom.inference.charts import log_prior
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.mixtures import Mixture, fitted
from epiloom.inference.retracing import simulated
from epiloom.inference.target import Target
from epiloom.inference.tempering import effective_size, resampled
from epiloom.methods import ABC
from epiloom.numerics.batch import width
from epiloom.numerics.loops import require_room
from epiloom.settings import ParticleFilter

_NEAR_SHARE = 0.5  # of the simulations, by their values, from which summaries are learned
_MOST_FEATURES = 300
_ALONE, _PARTICLES, _TRIED = ParticleFilter(particles=1), 1024, 40  # for the paths


def _features(target: Target, values: dict[str, np.ndarray]) -> np.ndarray:
    """A row for each series of what was observed, on scales where noise is about even."""
    parts = []
    for stream in target.model.resolved.structure.streams:
        seen = target.seen[stream.name]
        own, given = values[stream.name][:, ~np.isnan(seen)], seen[~np.isnan(seen)]
        if stream.noise.support != "real":
            own, given = np.sqrt(np.maximum(own, 0)), np.sqrt(given)
        spread = np.sqrt(np.mean(np.square(np.diff(given)))) if len(given) > 1 else 0
        parts.append(own / (spread or 1))
    return np.hstack(parts)


def _learned(points: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each simulation's squared distance from the data, by the parameters that it suggests."""
    if errors.shape[1] > _MOST_FEATURES:
        edges = np.linspace(0, errors.shape[1], _MOST_FEATURES, endpoint=False).astype(int)
        errors = np.add.reduceat(errors, edges, axis=1)
    centred, wanted = errors - errors.mean(axis=0), points - points.mean(axis=0)
    gram = centred.T @ centred
    ridge = np.diag(1e-3 * np.diag(gram) + 1e-12)
    slopes = np.linalg.solve(gram + ridge, centred.T @ wanted)
    left = np.atleast_2d(np.cov((wanted - centred @ slopes).T))
    left += 1e-12 * np.eye(len(left))
    return np.square(np.linalg.solve(np.linalg.cholesky(left), (errors @ slopes).T)).sum(axis=0)


def _nearest(
    target: Target, settings: ABC, points: np.ndarray, tickets: np.ndarray
) -> list[np.ndarray]:
    """The indices of the simulations to keep."""
    data = _features(target, {name: values[None] for name, values in target.seen.items()})
    drawn, sound = simulated(target, points, tickets)
    errors = _features(target, drawn) - data
    order = np.argsort(np.where(sound, np.square(errors).sum(axis=1), np.inf), kind="stable")
    if settings.distance == "learned" and errors.size:
        near = order[: int(_NEAR_SHARE * sound.sum())]
        order = near[np.argsort(_learned(points[near], errors[near]), kind="stable")]
    return [order[: settings.draws]]


def fit(target: Target, settings: ABC) -> Estimate:
    if not target.prepared.space.draw:
        raise InputError("fit.method", "abc simulates data, so every noise needs a draw. Add it.")
    require_room("fit.simulations", 3 * settings.simulations * width(target.seen), "Use fewer.")
    random, draws, proposal = target.random, target.earlier, Mixture.prior(target.atlas.size)
    for done in range(settings.rounds):
        if draws is not None:
            proposal = fitted(random, draws).widened(1.4)
        points = proposal.draw(random, settings.simulations)
        points = points[np.abs(points).max(axis=1) < proposal.reach]
        tickets = target.tickets(len(points))
        nearest = functools.partial(_nearest, target, settings)
        (kept,) = target.journal.recall("abc", nearest, points, tickets)
        log_weights = log_prior(points[kept]) - proposal.log_density(points[kept])
        kept = kept[resampled(random, log_weights, settings.draws)]
        draws = points[kept]
        target.report(done + 1, settings.rounds)
    method = _ALONE if target.is_deterministic else target.particle_filter(_PARTICLES)
    estimate = Estimate(
        "abc",
        f"{settings.rounds} × {settings.simulations:,} simulations were compared with the data.",
        points[None, kept],
        method,
        inexact=("ABC matches summaries of the data, and only nearly, which widens intervals.",),
        ess=effective_size(log_weights),
    )
    if np.isfinite(Likelihood(target, method)(points[kept[:_TRIED]])).all():
        return estimate
    why = "No filter could follow the data, so paths and forecasts go on from the kept simulations."
    inexact = (*estimate.inexact, why)
    return replace(
        estimate, filter=_ALONE, tickets=tickets[None, kept], is_blind=True, inexact=inexact
    )
