"""What a kernel is, and how kernels compose."""

import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from epiloom.errors import InputError
from epiloom.mcmc.density import Position, Target
from epiloom.numerics.keys import child, uniform

Tuning = Any
"""A pytree of what a kernel has learned. It changes only while `adapting`."""


class Kernel(ABC):
    """A random update of a position that leaves a density invariant. It must be hashable.

    `a >> b` runs one and then the other, and `n * a` runs one n times.
    """

    def start(self, density: Target, position: Position) -> Tuning:
        return ()

    @abstractmethod
    def step(
        self, density: Target, key: Array, position: Position, tuning: Tuning, adapting: Array
    ) -> tuple[Position, Tuning]: ...

    def _repeated(self, times: int) -> "Kernel":
        return _Repeat(self, times)

    def __rshift__(self, other: "Kernel") -> "Kernel":
        return _Sequence(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, times: int) -> "Kernel":
        if not isinstance(times, numbers.Integral) or times < 1:
            raise InputError(
                "kernel", f"repeats a whole number of times from 1, not {times!r:.60}."
            )
        return self._repeated(int(times))

    __rmul__ = __mul__


@dataclass(frozen=True)
class _Sequence(Kernel):
    first: Kernel
    second: Kernel

    def start(self, density: Target, position: Position) -> Tuning:
        return self.first.start(density, position), self.second.start(density, position)

    def step(
        self, density: Target, key: Array, position: Position, tuning: Tuning, adapting: Array
    ) -> tuple[Position, Tuning]:
        position, first = self.first.step(density, child(key, 0), position, tuning[0], adapting)
        position, second = self.second.step(density, child(key, 1), position, tuning[1], adapting)
        return position, (first, second)


@dataclass(frozen=True)
class _Repeat(Kernel):
    kernel: Kernel
    times: int

    def start(self, density: Target, position: Position) -> Tuning:
        return self.kernel.start(density, position)

    def step(
        self, density: Target, key: Array, position: Position, tuning: Tuning, adapting: Array
    ) -> tuple[Position, Tuning]:
        def again(turn: Array, now: tuple[Position, Tuning]) -> tuple[Position, Tuning]:
            return self.kernel.step(density, child(key, turn), *now, adapting)

        return lax.fori_loop(0, self.times, again, (position, tuning))


@dataclass(frozen=True)
class Looping(Kernel):
    """A kernel that repeats itself, and so scores the position where it begins only once."""

    times: int = field(default=1, kw_only=True)

    def _repeated(self, times: int) -> Kernel:
        return replace(self, times=self.times * times)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tally:
    """A kernel's proposals since the warm-up, without those that would have changed nothing.

    Attributes:
        crowded: Whether any was ever refused because a list of events had too few rows for it.
    """

    name: str = field(metadata={"static": True})
    made: Any = 0.0
    accepted: Any = 0.0
    crowded: Any = False

    def plus(self, made: Any, accepted: Any, adapting: Array, crowded: Any = False) -> "Tally":
        made = jnp.where(adapting, 0.0, self.made + made)
        accepted = jnp.where(adapting, 0.0, self.accepted + accepted)
        return Tally(self.name, made, accepted, self.crowded | crowded)


def tallies(tuning: Tuning) -> list[Tally]:
    leaves = jax.tree.leaves(tuning, is_leaf=lambda x: isinstance(x, Tally))
    return [leaf for leaf in leaves if isinstance(leaf, Tally)]


def acceptance(tuning: Tuning) -> dict[str, float]:
    """The share of each kind of proposal that was accepted, over any number of chains."""
    totals: dict[str, Any] = {}
    for one in tallies(tuning):
        made, accepted = totals.get(one.name, (0, 0))
        totals[one.name] = made + one.made, accepted + one.accepted
    return {name: float(x[1] / x[0]) if x[0] else float("nan") for name, x in totals.items()}


def chance_of(log_ratio: Array) -> Array:
    """Metropolis and Hastings's chance of acceptance. NaN is never accepted."""
    return jnp.where(log_ratio > -jnp.inf, jnp.exp(jnp.minimum(log_ratio, 0)), 0)


def chosen(flag: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), new, old)


def any_below(key: Array, count: Any, shape: tuple[int, ...] = ()) -> Array:
    """Uniform whole numbers from 0."""
    return (uniform(key, shape) * count).astype(jnp.int32)


def tuned(log_scale: Array, error: Array, turns: Array, adapting: Any) -> Array:
    """A step of Robbins and Monro's, which shrinks with the turns so far."""
    return log_scale + jnp.where(adapting, error * lax.rsqrt(turns + 1.0), 0)


def averaged(mean: Any, value: Any, turns: Array, adapting: Array) -> Any:
    """A running mean that forgets the first half of its values, when the chain was far out."""
    weight = jnp.where(adapting, 3 / (turns + 3.0), 0)
    return jax.tree.map(lambda old, new: old + weight * (new - old), mean, value)
