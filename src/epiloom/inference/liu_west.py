"""Liu and West's filter (2001): every particle carries parameters of its own.

Resampling leaves copies, so the parameters then shrink towards their mean and are jittered, by
amounts that keep the cloud's mean and covariance. That move is not the model's, so the result is
approximate, and the more so the more often it is made.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.errors import listing, require_known
from epiloom.filtering.engine import Turn
from epiloom.filtering.particle import Bootstrap, Cloud
from epiloom.filtering.run import Run
from epiloom.inference.effort import seconds_of
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import PLAUSIBLE
from epiloom.inference.swarms import Shared, columns, swarm, with_columns
from epiloom.inference.target import Failure, Target
from epiloom.inference.tempering import resampled
from epiloom.methods import LiuWest
from epiloom.numerics import draws
from epiloom.numerics.batch import member
from epiloom.numerics.keys import child
from epiloom.settings import ParticleFilter
from epiloom.state_space import Carrier

FEWEST_PARTICLES = 500
_FEWEST_FOR_EACH = 10  # effective particles, for each estimated number
_PARTICLES, _MORE_PARTICLES, _SECONDS_FOR_MORE = 10_000, 40_000, 10
_GUIDE, _GUIDE_DRAWS = LiuWest(discount=0.95, jitter_floor=0.001), 1000  # better too wide


class _Tuning(NamedTuple):
    shrinkage: float
    jitter_floor: float
    at_every_observation: bool
    forgetting: np.ndarray | None  # each coordinate's rate, per day
    carried: Carrier | None  # the particles after earlier rows


class _Continuing(Bootstrap):
    def begin(self, key: Array, shared: Shared) -> Cloud:
        """They are copies, so they count as just resampled."""
        due = {"observed": jnp.array(True), "health": jnp.zeros(())}
        return super().begin(key, shared)._replace(particles=shared.tuning.carried, **due)


def _carried(target: Target, count: int) -> Carrier | None:
    if not target.past:
        return None
    ends = target.past.ends
    own = target.atlas.split(target.atlas.vectors(ends.parameters, len(ends)))
    return member(Carrier(ends.states, own), np.arange(count) % len(ends))


def _jittered(key: Array, cloud: Array, weights: Array, tuning: _Tuning) -> Array:
    mean = (cloud @ weights)[:, None]
    jitter = (1 - tuning.shrinkage**2) * ((cloud - mean) * weights) @ (cloud - mean).T
    jitter += jnp.diag(jnp.maximum(tuning.jitter_floor - jnp.diag(jitter), 0))
    variances, directions = jnp.linalg.eigh(jitter)
    root = directions * jnp.sqrt(jnp.maximum(variances, 0))
    return mean + tuning.shrinkage * (cloud - mean) + root @ draws.normal(key, cloud.shape)


def _forgetful(key: Array, cloud: Array, weights: Array, lost: Array) -> Array:
    """With a share of what the data said of each coordinate `lost`, and the prior in its place."""
    mean, lost = (cloud @ weights)[:, None], lost[:, None]
    variance = (jnp.square(cloud - mean) @ weights)[:, None]
    ratio = 1 / (1 - lost + lost * variance)  # of the new variance to the old
    noise = jnp.sqrt(variance * jnp.maximum(ratio - 1, 0)) * draws.normal(key, cloud.shape)
    return mean * (1 - lost) * ratio + jnp.sqrt(jnp.minimum(ratio, 1)) * (cloud - mean) + noise


def _move(key: Array, cloud: Cloud, was_resampled: Array, turn: Turn) -> Carrier:
    shared: Shared = turn.parameters
    tuning: _Tuning = shared.tuning
    count = len(cloud.log_weights)

    def moved(particles: Carrier, how: Callable[..., Array], label: int, by: object) -> Carrier:
        matrix, weights = columns(particles, shared, count), jnp.exp(cloud.log_weights)
        return with_columns(particles, shared, how(child(key, label), matrix, weights, by))

    particles = lax.cond(
        was_resampled | (cloud.observed & tuning.at_every_observation),
        lambda: moved(cloud.particles, _jittered, 0, tuning),
        lambda: cloud.particles,
    )
    if tuning.forgetting is None:
        return particles
    return moved(particles, _forgetful, 1, -jnp.expm1(-tuning.forgetting * turn.step.duration))


def _shrinkage(settings: LiuWest) -> float:
    return (3 * settings.discount - 1) / (2 * settings.discount)


def _run(target: Target, settings: LiuWest, method: ParticleFilter, reach: float = np.inf) -> Run:
    require_known("fit.memory", "parameter with a prior", settings.memory, target.model.priors)
    rates = np.array([1 / settings.memory.get(name, np.inf) for name in target.atlas.owners])
    tuning = _Tuning(
        shrinkage=_shrinkage(settings),
        jitter_floor=settings.jitter_floor,
        at_every_observation=settings.move_after == "observation",
        forgetting=rates if settings.memory else None,
        carried=_carried(target, method.particles),
    )
    engine, problem = swarm(target, method, _move if target.atlas.size else None, tuning)
    problem = problem._replace(parameters=problem.parameters._replace(reach=reach))
    run = Run(_Continuing(**vars(engine)) if target.past else engine, problem, target.progress)
    if run.fault:
        raise Failure(run, target.prepared, method)
    return run


def _drawn(target: Target, run: Run, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some of the last particles by weight, and their coordinates."""
    own, log_weights = jax.device_get((run.last.particles.own, run.last.log_weights))
    chosen = resampled(target.random, log_weights, count)
    return chosen, target.atlas.joined(own, len(log_weights))[chosen]


def guide(target: Target) -> np.ndarray:
    """Rough draws for an exact engine to begin with: after a collapse, those up to it."""
    run = _run(target, _GUIDE, ParticleFilter(particles=_PARTICLES), PLAUSIBLE)
    return _drawn(target, run, _GUIDE_DRAWS)[1]


def _doubts(target: Target, run: Run, settings: LiuWest, found: np.ndarray) -> Iterator[str]:
    owners, count = np.array(target.atlas.owners), len(found)
    least, distinct = run.health.min(), len(np.unique(found, axis=0))
    fewest = _FEWEST_FOR_EACH * (len(owners) + 1)
    if count < FEWEST_PARTICLES:
        yield f"So few particles cannot describe a posterior. Use {FEWEST_PARTICLES} or more."
    elif min(least, distinct) < fewest:
        when = target.prepared.schedule.name(int(run.health.argmin()))
        yield (
            f"The cloud of parameters collapsed onto {min(least, distinct):.0f} particles"
            f"{f' at {when}' * bool(least < fewest)}, so its spread means little. Use the "
            "default method, or more particles."
        )
    share = max(1 - _shrinkage(settings) ** 2, 0.01)
    if pinned := dict.fromkeys(owners[share * found.var(axis=0) < settings.jitter_floor]):
        yield (
            f"The data pin {listing(pinned)} far more tightly than the prior does. Liu-West is "
            "least accurate there: its jitter widens the intervals and can shift the estimates. "
            "Use the default method."
        )


def fit(target: Target, settings: LiuWest) -> Estimate:
    target.require_particles("liu-west")
    return one_pass(target, settings)


def one_pass(target: Target, settings: LiuWest) -> Estimate:
    estimates, more = bool(target.atlas.size), ParticleFilter(particles=_MORE_PARTICLES)
    quick = seconds_of(target, more) < _SECONDS_FOR_MORE
    method = target.particle_filter(_MORE_PARTICLES if estimates and quick else _PARTICLES)
    run = _run(target, settings, method)
    if run.collapsed:
        raise Failure(run, target.prepared, method)
    chosen, found = _drawn(target, run, method.particles)
    return Estimate(
        "liu-west",
        f"One pass of {method.wording}" + ", each with parameters of its own" * estimates + ".",
        found[None],
        method,
        tickets=chosen[None],
        inexact=("Liu-West moves parameters in a way that the model does not.",) * estimates,
        doubts=tuple(_doubts(target, run, settings, found)) if estimates else (),
        ess=float(run.health.min()),
        log_evidence=float(run.log_likelihoods.sum()),
        run=run,
    )
