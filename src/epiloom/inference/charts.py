"""Coordinates in which a prior is exactly standard normal.

Any real coordinate maps into the prior's support, and a move that keeps a standard normal keeps
the prior, however skewed it is. The map is a table, so another prior compiles nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.model.axes import Labelled
from epiloom.model.priors import Prior

# Linear interpolation between these is exact for normal and lognormal priors, and elsewhere errs
# by about 1e-6 on the log or logit scale. Beyond them the last slope continues.
_KNOTS = np.linspace(-8, 8, 4097)


class Chart(NamedTuple):
    unbounded: Array | np.ndarray  # at each knot; see `Law.unbounded_quantile`
    low: Array | float
    high: Array | float


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pooled:
    """A normal or lognormal whose mean and sd may be other parameters, each with its axes."""

    moments: tuple[float | tuple[str, tuple[str, ...]], ...] = field(metadata={"static": True})
    axes: tuple[str, ...] = field(metadata={"static": True})
    log: bool = field(metadata={"static": True})

    def natural(self, coordinate: Array, value_of: Callable[[str], Array]) -> Array:
        mean, sd = (
            x if isinstance(x, float) else Labelled(value_of(x[0]), x[1]).along(self.axes)
            for x in self.moments
        )
        if not self.log:
            return mean + sd * coordinate
        variance = jnp.log1p((sd / mean) ** 2)
        return mean * jnp.exp(jnp.sqrt(variance) * coordinate - variance / 2)


def charts_of(priors: Mapping[str, Prior]) -> dict[str, Chart | Pooled]:
    def pooled(prior: Prior) -> Pooled:
        moments = tuple(
            (x, priors[x].per if x in priors else ()) if isinstance(x, str) else x
            for x in prior.arguments.values()
        )
        return Pooled(moments, prior.per, prior.prior == "lognormal")

    return {name: pooled(one) if one.parents else chart_of(one) for name, one in priors.items()}


def all_natural(
    charts: Mapping[str, Chart | Pooled],
    coordinates: Mapping[str, Array],
    fixed: Mapping[str, Array],
) -> dict[str, Array]:
    """Every estimated parameter's value, given the coordinates and the other parameters."""

    def value_of(name: str) -> Array:
        if name not in charts:
            return fixed[name]
        if isinstance(chart := charts[name], Pooled):
            return chart.natural(coordinates[name], value_of)
        return natural(chart, coordinates[name])

    return {name: value_of(name) for name in coordinates}


def chart_of(prior: Prior) -> Chart:
    law = prior.law
    return Chart(law.unbounded_quantile(_KNOTS), float(law.low), float(law.high))


def natural(chart: Chart, coordinate: Array) -> Array:
    """The parameter's value at a coordinate."""
    position = (coordinate - _KNOTS[0]) / (_KNOTS[1] - _KNOTS[0])
    knot = jnp.clip(position, 0, len(_KNOTS) - 2).astype(jnp.int32)
    left, right = jnp.take(chart.unbounded, knot), jnp.take(chart.unbounded, knot + 1)
    unbounded = left + (position - knot) * (right - left)
    between = chart.low + (chart.high - chart.low) * jax.nn.sigmoid(unbounded)
    above = chart.low + jnp.exp(unbounded)
    return jnp.where(
        chart.high < jnp.inf, between, jnp.where(chart.low > -jnp.inf, above, unbounded)
    )
