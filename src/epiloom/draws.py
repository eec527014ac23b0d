"""Random draws for a `StateSpace` of your own, which every filter can follow.

Each takes a JAX key, as `jax.random`'s do. `child(key, label)` gives further keys.
"""

from epiloom.numerics.draws import beta, binomial, gamma, negative_binomial, normal, poisson
from epiloom.numerics.keys import child, uniform

__all__ = [
    "beta",
    "binomial",
    "child",
    "gamma",
    "negative_binomial",
    "normal",
    "poisson",
    "uniform",
]
