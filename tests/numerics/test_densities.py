import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from epiloom.numerics.densities import negative_binomial_log_prob, poisson_log_prob
from epiloom.numerics.elementary import log, log1p, normal_quantile

negative_binomial, poisson = jax.jit(negative_binomial_log_prob), jax.jit(poisson_log_prob)


@given(count=st.integers(0, 10**6), mean=st.floats(1e-3, 1e6), size=st.floats(1e-2, 1e5))
def test_count_densities_agree_with_scipy(count, mean, size):
    expected = stats.nbinom.logpmf(count, size, size / (size + mean))
    assert negative_binomial(count, mean, size) == pytest.approx(expected, rel=1e-7, abs=1e-7)
    assert poisson(count, mean) == pytest.approx(stats.poisson.logpmf(count, mean), abs=1e-7)


@pytest.mark.parametrize("size", [1e12, 1e18, 1e100])
def test_a_huge_dispersion_gives_the_poisson_limit(size):
    assert negative_binomial(7, 4.5, size) == pytest.approx(stats.poisson.logpmf(7, 4.5), abs=1e-9)


@pytest.mark.parametrize("size", [0.5, 30.0, 5000.0])
def test_the_negative_binomials_gradient_is_its_closed_form(size):
    count, mean = 9.0, 4.0
    by_mean = count / mean - (count + size) / (mean + size)
    by_size = special.digamma(count + size) - special.digamma(size) - math.log1p(mean / size)
    by_size += (mean - count) / (mean + size)
    gradient = jax.grad(negative_binomial_log_prob, (1, 2))(count, mean, size)
    np.testing.assert_allclose(gradient, [by_mean, by_size], rtol=1e-6)


def test_logarithms_agree_with_numpy_to_the_last_places():
    x = np.concatenate([np.geomspace(1e-300, 1e300, 5001), np.linspace(0.5, 2, 5001)])
    np.testing.assert_allclose(log(x), np.log(x), rtol=1e-15)
    np.testing.assert_allclose(log1p(x), np.log1p(x), rtol=1e-15)
    np.testing.assert_allclose(log1p(-x[x < 1]), np.log1p(-x[x < 1]), rtol=1e-15)
    edges = log(np.array([0, np.inf, -1, np.nan]))
    np.testing.assert_array_equal(edges, [-np.inf, np.inf, np.nan, np.nan])


def test_the_normal_quantile_agrees_with_scipy():
    lower = np.geomspace(2.0**-53, 0.499, 20_001)
    u = np.concatenate([lower, 1 - lower])
    np.testing.assert_allclose(normal_quantile(u), special.ndtri(u), rtol=4e-9)
