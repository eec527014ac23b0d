"""Coordinates in which a prior is exactly standard normal.

Any real coordinate maps into the prior's support, and a move that keeps a standard normal keeps
the prior, however skewed it is. The map is a table, so another prior compiles nothing.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.model.axes import Labelled
from epiloom.model.priors import Prior
from epiloom.numerics import draws
from epiloom.numerics.keys import child

# Linear interpolation between these is exact for normal and lognormal priors, and elsewhere errs
# by about 1e-6 on the log or logit scale. Beyond them the last slope continues.
_KNOTS = np.linspace(-8, 8, 4097)

ValueOf = Callable[[str], Array]
Named = dict[str, Any]


def log_prior(coordinates: Any) -> Any:
    """The prior's log density, along the last dimension."""
    return -((coordinates**2).sum(axis=-1) + coordinates.shape[-1] * math.log(2 * math.pi)) / 2


class Chart(NamedTuple):
    unbounded: Array | np.ndarray  # at each knot; see `Law.unbounded_quantile`
    low: Array | float
    high: Array | float

    @classmethod
    def of(cls, prior: Prior) -> "Chart":
        law = prior.law
        return cls(law.unbounded_quantile(_KNOTS), float(law.low), float(law.high))

    def _by_support(self, between: Array, above: Array, anywhere: Array) -> Array:
        return jnp.where(
            self.high < np.inf, between, jnp.where(self.low > -np.inf, above, anywhere)
        )

    def natural(self, coordinate: Array, value_of: ValueOf) -> Array:
        position = (coordinate - _KNOTS[0]) / (_KNOTS[1] - _KNOTS[0])
        knot = jnp.clip(position, 0, len(_KNOTS) - 2).astype(jnp.int32)
        left, right = jnp.take(self.unbounded, knot), jnp.take(self.unbounded, knot + 1)
        unbounded = left + (position - knot) * (right - left)
        # The branches not taken must stay finite, or a reverse gradient would be NaN.
        span = jnp.where(self.high < np.inf, self.high - self.low, 0)
        above = jnp.exp(jnp.minimum(unbounded, 700))
        return self._by_support(
            self.low + span * jax.nn.sigmoid(unbounded), self.low + above, unbounded
        )

    def coordinate(self, value: Array, value_of: ValueOf) -> Array:
        above = jnp.log(value - self.low)
        unbounded = self._by_support(above - jnp.log(self.high - value), above, value)
        return jnp.interp(unbounded, self.unbounded, _KNOTS, "extrapolate", "extrapolate")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pooled:
    """A normal or lognormal whose mean and sd may be other parameters, each with its axes."""

    moments: tuple[float | tuple[str, tuple[str, ...]], ...] = field(metadata={"static": True})
    axes: tuple[str, ...] = field(metadata={"static": True})
    log: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, prior: Prior, priors: Mapping[str, Prior]) -> "Pooled":
        moments = tuple(
            (x, priors[x].per if x in priors else ()) if isinstance(x, str) else x
            for x in prior.arguments.values()
        )
        return cls(moments, prior.per, prior.prior == "lognormal")

    def _normal(self, value_of: ValueOf) -> tuple[Any, Any]:
        """The mean and sd of the value, or of its logarithm."""
        mean, sd = (
            x if isinstance(x, float) else Labelled(value_of(x[0]), x[1]).along(self.axes)
            for x in self.moments
        )
        if not self.log:
            return mean, sd
        variance = jnp.log1p((sd / mean) ** 2)
        return jnp.log(mean) - variance / 2, jnp.sqrt(variance)

    def natural(self, coordinate: Array, value_of: ValueOf) -> Array:
        mean, sd = self._normal(value_of)
        return jnp.exp(mean + sd * coordinate) if self.log else mean + sd * coordinate

    def coordinate(self, value: Array, value_of: ValueOf) -> Array:
        mean, sd = self._normal(value_of)
        return ((jnp.log(value) if self.log else value) - mean) / sd


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Atlas:
    """The charts of all estimated parameters, whose coordinates make up one vector."""

    charts: dict[str, Chart | Pooled]
    fixed: Named  # the numbers that pooled priors name
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, priors: Mapping[str, Prior], numbers: Named) -> "Atlas":
        return cls(
            {k: Pooled.of(x, priors) if x.parents else Chart.of(x) for k, x in priors.items()},
            {k: numbers[k] for prior in priors.values() for k in prior.parents if k not in priors},
            tuple((name, np.shape(numbers[name])) for name in priors),
        )

    @property
    def size(self) -> int:
        return len(self.owners)

    @property
    def owners(self) -> list[str]:
        """The parameter that each coordinate belongs to."""
        return [name for name, shape in self.shapes for _ in range(math.prod(shape))]

    @property
    def pooled(self) -> list[str]:
        return [name for name, chart in self.charts.items() if isinstance(chart, Pooled)]

    def split(self, vectors: Any) -> Named:
        """Each parameter's part of the last dimension."""
        parts, first = {}, 0
        for name, shape in self.shapes:
            part = vectors[..., first : (first := first + math.prod(shape))]
            parts[name] = part.reshape(vectors.shape[:-1] + shape)
        return parts

    def joined(self, parts: Named, count: int) -> np.ndarray:
        """The inverse of `split`, for so many vectors."""
        columns = [parts[name].reshape(count, -1) for name, _ in self.shapes]
        return np.concatenate([np.zeros((count, 0)), *columns], axis=1)

    def drawn(self, key: Array) -> Named:
        """Coordinates from the prior."""
        return {name: draws.normal(child(key, name), shape) for name, shape in self.shapes}

    def natural(self, coordinates: Named) -> Named:
        """Every estimated parameter's value."""

        def value_of(name: str) -> Array:
            if name in self.fixed:
                return self.fixed[name]
            return self.charts[name].natural(coordinates[name], value_of)

        return {name: value_of(name) for name, _ in self.shapes}

    def values(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """The values at vectors of coordinates, with any leading dimensions."""
        leading = vectors.shape[:-1]
        found = jax.device_get(_values(self, vectors.reshape(math.prod(leading), self.size)))
        return {name: found[name].reshape(leading + shape) for name, shape in self.shapes}

    def vectors(self, values: Named, count: int) -> np.ndarray:
        """The coordinates of so many sets of values."""
        own = {name: np.reshape(values[name], (count, *shape)) for name, shape in self.shapes}
        return self.joined(jax.device_get(_coordinates(self, own)) if own else {}, count)


@jax.jit
def _values(atlas: Atlas, vectors: Array) -> Named:
    return jax.vmap(lambda vector: atlas.natural(atlas.split(vector)))(vectors)


@jax.jit
def _coordinates(atlas: Atlas, values: Named) -> Named:
    def of_one(own: Named) -> Named:
        value_of = (atlas.fixed | own).__getitem__
        return {name: atlas.charts[name].coordinate(x, value_of) for name, x in own.items()}

    return jax.vmap(of_one)(values)
