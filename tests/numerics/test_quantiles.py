"""The inverse CDFs against SciPy's laws, without sampling."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from epiloom.numerics.quantiles import EXPANSION_FROM_MEAN, binomial_quantile, poisson_quantile

PROMISED = 1e-6
SWITCH = EXPANSION_FROM_MEAN
EDGE = 2.0**-53  # the least uniform that is ever drawn


def total_variation(quantile, law):
    """Bisects for the u at which the quantile passes each count, which gives the law it draws."""
    first = max(np.floor(law.mean() - 7 * law.std() - 20), 0)
    size = 4 ** int(np.ceil(np.log(14 * law.std() + 64) / np.log(4)))  # few shapes to compile
    counts = first + np.arange(-1, size - 1)
    low, high = np.full(size, EDGE), np.full(size, 1 - EDGE)
    for _ in range(54):
        middle = (low + high) / 2
        below = np.asarray(quantile(middle)) <= counts
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    outside = low[0] + 1 - low[-1] + law.cdf(counts[0]) + law.sf(counts[-1])
    return (np.abs(np.diff(low) - law.pmf(counts[1:])).sum() + outside) / 2


def binomial_distance(n, p):
    return total_variation(lambda u: binomial_quantile(u, float(n), float(p)), stats.binom(n, p))


def poisson_distance(rate):
    # SciPy's Poisson mass loses digits at a large rate; its binomial's, from Boost, does not.
    law = stats.poisson(rate) if rate < 1e6 else stats.binom(10**18, rate / 1e18)
    return total_variation(lambda u: poisson_quantile(u, float(rate)), law)


@pytest.mark.parametrize("n", [0, 1, 2, 7, 39, 40, 41, 50, 100, 1000, 10**6, 10**10])
def test_binomial_is_within_the_promise_for_every_p(n):
    near_switch = [m / n for m in (SWITCH - 1e-9, SWITCH, SWITCH + 0.5, 2 * SWITCH) if m < n]
    for p in [0, 1e-300, 1e-12, 1e-4, 0.03, 0.3, 0.5, *near_switch]:
        assert binomial_distance(n, p) < PROMISED, p
        assert binomial_distance(n, 1 - p) < PROMISED, 1 - p


@pytest.mark.parametrize(
    "rate", [0, 1e-300, 1e-6, 0.5, 10, SWITCH - 1e-9, SWITCH, 25, 100, 1e4, 1e8, 1e9]
)
def test_poisson_is_within_the_promise(rate):
    assert poisson_distance(rate) < PROMISED


@settings(max_examples=150)
@given(mean=st.floats(0.01, 300), p=st.floats(1e-7, 0.5), flip=st.booleans())
def test_binomial_is_within_the_promise_where_the_methods_meet(mean, p, flip):
    assert binomial_distance(round(mean / p), 1 - p if flip else p) < PROMISED


def test_the_distance_notices_a_rounded_normal():
    def rounded(u):
        return np.round(30 + np.sqrt(30) * special.ndtri(u))

    assert total_variation(rounded, stats.poisson(30)) > 0.01


@pytest.mark.parametrize(
    ("n", "p"), [(40, 0.5), (60, 0.66), (1e3, 0.02), (1e3, 0.0199), (1e9, 0.3)]
)
def test_quantiles_rise_with_u_and_stay_in_range_out_to_the_last_uniform(n, p):
    u = np.clip(special.ndtr(np.linspace(-8.3, 8.3, 4096)), EDGE, 1 - EDGE)
    for counts, most in [(binomial_quantile(u, n, p), n), (poisson_quantile(u, n * p), np.inf)]:
        assert (np.diff(counts) >= 0).all()
        assert counts[0] >= 0
        assert counts[-1] <= most


def test_a_mixed_batch_gives_each_member_scipys_quantile():
    random = np.random.default_rng(1)
    u, p = random.random(4096), random.random(4096) ** 4
    n = np.floor(10 ** random.uniform(0, 7, 4096))
    np.testing.assert_array_equal(binomial_quantile(u, n, p), stats.binom.ppf(u, n, p))
    np.testing.assert_array_equal(poisson_quantile(u, n * p), stats.poisson.ppf(u, n * p))


def test_a_poisson_rate_too_large_to_enumerate_has_the_normal_limit():
    u = np.array([1e-6, 0.3, 0.5, 0.99])
    offsets = poisson_quantile(u, 1e15) - 1e15
    np.testing.assert_allclose(offsets, np.sqrt(1e15) * special.ndtri(u), atol=5)


def test_invalid_parameters_give_nan_and_do_not_hang():
    n, p = np.array([-1, 2.5, np.nan, np.inf, 5, 5, 5]), np.array([*[0.5] * 4, -0.1, 1.1, np.nan])
    assert np.isnan(binomial_quantile(0.5, n, p)).all()
    assert np.isnan(poisson_quantile(0.5, np.array([-1, np.nan, np.inf]))).all()
