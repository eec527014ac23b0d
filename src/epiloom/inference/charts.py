"""Coordinates in which a prior is exactly standard normal.

Any real coordinate maps into the prior's support, and a move that keeps a standard normal keeps
the prior, however skewed it is. The map is a table, so another prior compiles nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.model.priors import Prior

# Linear interpolation between these is exact for normal and lognormal priors, and elsewhere errs
# by about 1e-6 on the log or logit scale. Beyond them the last slope continues.
_KNOTS = np.linspace(-8, 8, 4097)


class Chart(NamedTuple):
    unbounded: Array | np.ndarray  # at each knot; see `Law.unbounded_quantile`
    low: Array | float
    high: Array | float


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
