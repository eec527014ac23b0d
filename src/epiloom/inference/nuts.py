"""NumPyro's No-U-Turn sampler, in the units of a Laplace approximation."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from epiloom.dynamics.system import System
from epiloom.errors import counted
from epiloom.filtering.engine import Engine
from epiloom.filtering.passes import swept
from epiloom.filtering.problem import Problem
from epiloom.inference.charts import Atlas, log_prior
from epiloom.inference.climbing import heights_of
from epiloom.inference.curvature import Normal
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood, posed_at
from epiloom.inference.optimise import summit
from epiloom.inference.target import Target
from epiloom.methods import NUTS
from epiloom.numerics.batch import stacked
from epiloom.numerics.derivatives import by_forward_mode
from epiloom.numerics.loops import compile_loop
from epiloom.numerics.threads import side_by_side

_STARTS, _CANDIDATES = 4, 8  # of the search for the peak; for each chain's first point
_ITERATIONS_AT_ONCE = 20
_DEEPEST_TREE, _MOST_FOR_DENSE_MASS = 8, 25


def _kernel(
    engine: Engine, system: System, settings: NUTS, given: Any, key: Array, start: ParamInfo
) -> tuple[Any, Any]:
    """The first state, and the function that moves one on."""
    problem: Problem
    atlas: Atlas
    problem, atlas, law = given

    def potential(white: Array) -> Array:
        coordinates = law.mean + law.root @ white
        total = swept(engine, posed_at(system, problem, atlas, coordinates, 0))[0]
        return -total - log_prior(coordinates)

    begin, step = hmc(by_forward_mode(potential), algo="NUTS")
    first = begin(
        start,
        settings.warmup,
        step_size=0.5,
        dense_mass=len(law.mean) <= _MOST_FOR_DENSE_MASS,
        target_accept_prob=settings.target_accept,
        max_tree_depth=_DEEPEST_TREE,
        rng_key=key,
    )
    return first, step


@functools.partial(compile_loop, static_argnums=(0, 1, 2))
def _begin(engine: Engine, system: System, settings: NUTS, *arguments: Any) -> Any:
    first = _kernel(engine, system, settings, *arguments)[0]
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), first)  # no weak types, for `jit`


@functools.partial(compile_loop, static_argnums=(0, 1, 2))
def _proceed(engine: Engine, system: System, settings: NUTS, given: Any, state: Any) -> Any:
    here = ParamInfo(state.z, state.potential_energy, state.z_grad)
    step = _kernel(engine, system, settings, given, state.rng_key, here)[1]

    def iterate(now: Any, _: None) -> tuple[Any, Any]:
        new = step(now)
        return new, (new.z, -new.potential_energy, new.energy, new.diverging, new.num_steps)

    return lax.scan(iterate, state, length=_ITERATIONS_AT_ONCE)


def _first_points(likelihood: Likelihood, law: Normal, chains: int) -> list[ParamInfo]:
    """Scattered about the peak, but not so low that a chain might be lost."""
    size, heights = len(law.mean), heights_of(likelihood, True)
    shrinking = 1.5 * 0.5 ** np.arange(_CANDIDATES)[:, None]
    offsets = 1e-3 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    points = []
    for direction in likelihood.target.random.standard_normal((chains, size)):
        candidates = np.vstack([shrinking * direction, np.zeros(size)])
        found = heights(law.mean + candidates @ law.root.T)
        white = candidates[np.argmax(found > found[-1] - 10 - 2 * size)]
        around = heights(law.mean + (white + offsets) @ law.root.T)
        ahead, behind = np.where(np.isfinite(around), around, around[0])[1:].reshape(2, -1)
        points.append(ParamInfo(white, -around[0], (behind - ahead) / 2e-3))
    return points


def fit(target: Target, settings: NUTS) -> Estimate:
    likelihood = Likelihood(target, target.smooth_filter("nuts"))
    top = summit(likelihood, True, _STARTS)
    law = top.peak.law
    static = likelihood.engine, likelihood.prepared.system, settings
    given = likelihood.problem, likelihood.atlas, jax.device_put(law)
    keys = target.random.integers(2**32, size=(settings.chains, 2), dtype=np.uint32)
    points = _first_points(likelihood, law, settings.chains)
    states = stacked(side_by_side(functools.partial(_begin, *static, given), keys, points))
    leaves, structure = jax.tree.flatten(states)

    def proceed(*leaves: np.ndarray) -> list[np.ndarray]:
        chains = (jax.tree.unflatten(structure, own) for own in zip(*leaves, strict=True))
        later = side_by_side(functools.partial(_proceed, *static, given), chains)
        return jax.tree.leaves(stacked(later))

    total, parts = settings.warmup + settings.draws, []
    for done in range(0, total, _ITERATIONS_AT_ONCE):
        found = target.journal.recall("nuts", proceed, *leaves)
        leaves, kept = found[: len(leaves)], found[len(leaves) :]
        parts.append(kept)
        target.report(done + _ITERATIONS_AT_ONCE, total)
    white, lp, energy, diverging, steps = (
        np.concatenate(x, axis=1)[:, settings.warmup : total] for x in zip(*parts, strict=True)
    )
    doubts = (
        f"{diverging.sum():,} of {diverging.size:,} trajectories diverged, so part of the "
        "posterior may be missed. Raise fit.target_accept, or use the method pmmh.",
    ) * bool(diverging.any())
    return Estimate(
        "nuts",
        f"{counted(settings.chains, 'No-U-Turn chain')} of {total:,} steps used "
        f"{likelihood.wording}.",
        law.mean + white @ law.root.T,
        likelihood.method,
        inexact=likelihood.inexact,
        doubts=(*doubts, *top.rivals),
        statistics={"lp": lp, "energy": energy, "diverging": diverging, "n_steps": steps},
    )
