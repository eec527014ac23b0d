"""Kernels for real-valued parts, which work on unconstrained coordinates.

Both learn the scale of the parts given all the others, which the spread of the draws overstates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpyro.distributions import biject_to
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

from epiloom.errors import InputError, require_known
from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.kernel import Looping, Tally, averaged, chance_of, chosen, tuned
from epiloom.numerics import draws
from epiloom.numerics.keys import child, uniform
from epiloom.numerics.traced import traced

_FIRST_SCALE, _DEEPEST_TREE = 0.1, 8


class _Free(NamedTuple):
    """Some parts as one unconstrained vector."""

    vector: Array
    position: Callable[[Array], Position]
    log_density: Callable[[Array], Array]


@dataclass(frozen=True)
class _OnParts(Looping):
    names: str | tuple[str, ...]

    def __post_init__(self) -> None:
        names = (self.names,) if isinstance(self.names, str) else tuple(self.names)
        object.__setattr__(self, "names", names)

    @property
    def _tally(self) -> Tally:
        return Tally(f"{type(self).__name__}({', '.join(self.names)})")

    def _free(self, density: Target, position: Position) -> _Free:
        require_known("kernel", "part", self.names, position)
        histories = density.ledgers(position)
        for name in self.names:
            if name in histories or density.support(name, position).is_discrete:
                raise InputError("kernel", f"{self._tally.name} needs real numbers, unlike {name}.")
        # A support may rest on other parts, so each is taken once those before it have moved.
        order = [name for name in density.order(position) if name in self.names]
        vector, unravel = ravel_pytree(
            {k: biject_to(density.support(k, position)).inv(position[k] * 1.0) for k in order}
        )

        def placed(vector: Array) -> tuple[Position, Any]:
            now, jacobian, parts = dict(position), 0.0, unravel(vector)
            for name in order:
                onto = biject_to(density.support(name, now))
                now[name] = onto(parts[name])
                jacobian += onto.log_abs_det_jacobian(parts[name], now[name]).sum()
            return now, jacobian

        def log_density(vector: Array) -> Array:
            now, jacobian = placed(vector)
            return density(now) + jacobian

        # Folding works out once whatever the other parts alone decide.
        return _Free(vector, lambda x: placed(x)[0], traced(log_density, vector).folded())


class _Shape(NamedTuple):
    root: Array  # of the proposal's covariance
    turns: Array
    tally: Tally


@dataclass(frozen=True)
class RandomWalk(_OnParts):
    """Normal steps in some named parts together, shaped by Vihola's robust adaptive Metropolis."""

    def start(self, density: Target, position: Position) -> _Shape:
        size = self._free(density, position).vector.size
        return _Shape(_FIRST_SCALE * jnp.eye(size), jnp.zeros(()), self._tally)

    def step(
        self, density: Target, key: Array, position: Position, tuning: _Shape, adapting: Array
    ) -> tuple[Position, _Shape]:
        free = self._free(density, position)
        size = free.vector.size
        wanted = 0.234 + 0.2 / size
        shocks = draws.normal(child(key, "shocks"), (self.times, size))

        def attempt(now: Any, luck: tuple[Array, Array]) -> tuple[Any, None]:
            ((here, score), (root, turns, tally)), (shock, bar) = now, luck
            stride = root @ shock
            there = here + stride, free.log_density(here + stride)
            chance = chance_of(there[1] - score)
            gain = jnp.where(adapting, jnp.minimum(1, 2 * size * (turns + 1) ** -0.6), 0)
            stretch = jnp.sqrt(1 + gain * (chance - wanted)) - 1
            root += stretch * jnp.outer(stride, shock) / (shock @ shock)
            shape = _Shape(root, turns + adapting, tally.plus(1, bar < chance, adapting))
            return (chosen(bar < chance, there, (here, score)), shape), None

        first = (free.vector, free.log_density(free.vector)), tuning
        ((vector, _), tuning), _ = lax.scan(attempt, first, (shocks, uniform(key, (self.times,))))
        return free.position(vector), tuning


class _Metric(NamedTuple):
    precision: Array  # the mean square of the gradient
    log_step: Array
    turns: Array
    tally: Tally


@dataclass(frozen=True)
class NUTS(_OnParts):
    """NumPyro's No-U-Turn trajectories in some named parts, with a diagonal metric."""

    target_accept: float = 0.8

    def start(self, density: Target, position: Position) -> _Metric:
        size = self._free(density, position).vector.size
        return _Metric(jnp.ones(size), jnp.log(_FIRST_SCALE), jnp.zeros(()), self._tally)

    def step(
        self, density: Target, key: Array, position: Position, tuning: _Metric, adapting: Array
    ) -> tuple[Position, _Metric]:
        free = self._free(density, position)

        def potential(vector: Array) -> Array:
            return -free.log_density(vector)

        begin, leap = velocity_verlet(potential, euclidean_kinetic_energy)

        def trajectory(turn: Array, now: Any) -> Any:
            (vector, energy, slope), (precision, log_step, turns, tally) = now
            own = child(key, turn)
            momentum = jnp.sqrt(precision) * draws.normal(child(own, 0), vector.shape)
            tree = build_tree(
                leap,
                euclidean_kinetic_energy,
                begin(vector, momentum, energy, slope),
                1 / precision,
                jnp.exp(log_step + 0.4 * (uniform(child(own, 1)) - 0.5)),
                child(own, 2),
                max_tree_depth=_DEEPEST_TREE,
            )
            chance, slope = tree.sum_accept_probs / tree.num_proposals, tree.z_proposal_grad
            # One gradient says little, and a flat direction nothing, so neither may shrink it far.
            seen = jnp.maximum(slope**2, precision / 100)
            metric = _Metric(
                averaged(precision, seen, turns + 5, adapting),
                tuned(log_step, 2 * (chance - self.target_accept), turns, adapting),
                turns + adapting,
                tally.plus(1, chance, adapting),
            )
            return (tree.z_proposal, tree.z_proposal_pe, slope), metric

        first = (free.vector, *jax.value_and_grad(potential)(free.vector)), tuning
        (vector, _, _), tuning = lax.fori_loop(0, self.times, trajectory, first)
        return free.position(vector), tuning
