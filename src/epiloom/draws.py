"""Random draws for a `StateSpace` of your own. Each takes a JAX key, as `jax.random`'s do."""

from epiloom.numerics.draws import binomial, gamma, negative_binomial, normal, poisson
from epiloom.numerics.keys import uniform

__all__ = ["binomial", "gamma", "negative_binomial", "normal", "poisson", "uniform"]
