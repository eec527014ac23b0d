"""Each observation noise, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import arrivals, assert_law, assert_mean, filtered, frame, refusal

import epiloom


def noisy(daily=12, **keys):
    seen = {"cases": {"flow": "arrival", **keys}}
    return arrivals(parameters={"daily": daily}, observations=seen, step=1)


def on_counts(chances):
    return stats.rv_discrete(values=(np.arange(len(chances)), chances / chances.sum()))


COUNTS = np.arange(200)
LAWS = {
    "binomial": ({"probability": 0.3}, stats.binom(12, 0.3)),
    "beta_binomial": (
        {"probability": "count / 40", "trials": 50, "dispersion": 5},
        stats.betabinom(50, 1.5, 3.5),
    ),
    "discretised_normal": (
        {"mean": "count / 4", "sd": "sqrt(count)"},
        on_counts(-np.diff(stats.norm(3, 12**0.5).sf(COUNTS + 0.5), prepend=1)),
    ),
    "normal": ({"mean": "count - 13", "sd": 2}, stats.norm(-1, 2)),
    "lognormal": ({"sigma": 0.4}, stats.lognorm(0.4, scale=12 * np.exp(-0.08))),
}


@pytest.mark.parametrize("noise", LAWS)
def test_density_draws_and_moments_are_the_laws(noise):
    keys, law = LAWS[noise]
    model, counts = noisy(noise=noise, **keys), hasattr(law, "pmf")
    values = law.ppf([0.001, 0.2, 0.5, 0.999])
    result = filtered(model, frame(day=[1, 2, 3, 4], cases=values))
    expected = law.logpmf(values) if counts else law.logpdf(values)
    np.testing.assert_allclose(result.conditional_log_likelihood, expected, rtol=1e-9)
    np.testing.assert_allclose(
        result.predictions["cases"][0, :2], [law.mean(), law.std()], rtol=2e-3
    )
    drawn = epiloom.simulate(model, 1, 20_000)["cases"].values[:, 1]
    if counts:
        assert_law(drawn, law)
    else:
        assert stats.kstest(drawn, law.cdf).pvalue > 1e-3


def test_trials_that_are_not_whole_are_the_neighbouring_numbers():
    model = noisy(7.25, noise="binomial", probability=0.9)
    law = on_counts(0.75 * stats.binom(7, 0.9).pmf(COUNTS) + 0.25 * stats.binom(8, 0.9).pmf(COUNTS))
    result = filtered(model, frame(day=[1, 2, 3], cases=[0, 7, 8]))
    np.testing.assert_allclose(result.conditional_log_likelihood, law.logpmf([0, 7, 8]))
    assert_law(epiloom.simulate(model, 1, 20_000)["cases"][:, 1], law)


def test_a_rounded_normal_keeps_its_digits_in_both_tails():
    model = noisy(1000, noise="discretised_normal", sd=10)
    result = filtered(model, frame(day=[1, 2, 3], cases=[0, 400, 1600]))
    tail = stats.norm.logcdf(-59.95) + np.log(
        -np.expm1(np.diff(stats.norm.logcdf([-59.95, -60.05]))[0])
    )
    np.testing.assert_allclose(
        result.conditional_log_likelihood, [stats.norm.logcdf(-99.95), tail, tail]
    )


@pytest.mark.parametrize(
    ("keys", "ordinary", "wild"),
    [
        (
            {"noise": "poisson"},
            stats.poisson(12).pmf,
            lambda y: -np.diff(stats.lomax(2, scale=12.5).sf([y, y + 1]), axis=0)[0],
        ),
        (
            {"noise": "lognormal", "sigma": 0.4},
            LAWS["lognormal"][1].pdf,
            stats.lomax(2, scale=12).pdf,
        ),
        ({"noise": "normal", "sd": 2}, stats.norm(12, 2).pdf, stats.t(2, 12, 20).pdf),
    ],
)
def test_outliers_come_from_a_heavy_tail(keys, ordinary, wild):
    model, values = noisy(outliers=0.1, **keys), np.array([1, 12, 5000])
    found = filtered(model, frame(day=[1, 2, 3], cases=values)).conditional_log_likelihood
    np.testing.assert_allclose(found, np.log(0.9 * ordinary(values) + 0.1 * wild(values)))
    drawn = epiloom.simulate(model, 1, 100_000)["cases"].values[:, 1]
    assert_mean(drawn > 99.5, 0.1 * wild(np.arange(100, 10**6)).sum())
    assert "outliers: have no variance" in refusal(
        epiloom.filter, model, frame(day=[1, 2], cases=1), "ukf"
    )


def test_an_outlier_never_exceeds_known_trials():
    model = noisy(noise="binomial", trials=20, probability="count / 15", outliers=0.1)
    law = on_counts(0.9 * stats.binom(20, 0.8).pmf(COUNTS) + 0.1 * stats.randint(0, 21).pmf(COUNTS))
    found = filtered(model, frame(day=[1, 2], cases=[0, 20])).conditional_log_likelihood
    np.testing.assert_allclose(found, law.logpmf([0, 20]))
    drawn = epiloom.simulate(model, 1, 20_000)["cases"][:, 1]
    assert_law(drawn, law)
    assert drawn.max() == 20


def test_a_density_of_ones_own_is_used_and_says_what_else_it_lacks():
    def log_density(value, mean, scale):
        return jax.scipy.stats.laplace.logpdf(value, mean, scale)

    data = frame(day=[1, 2], cases=[-0.5, 13])
    model = noisy(noise=epiloom.Noise(log_density, support="real"), arguments=["daily / 4"])
    assert filtered(model, data).log_likelihood == pytest.approx(
        stats.laplace(12, 3).logpdf([-0.5, 13]).sum()
    )
    assert "has no draw" in refusal(epiloom.simulate, model)
    assert "has no variance" in refusal(epiloom.filter, model, data, "ukf")
    assert "with its own noise" in str(epiloom.check(model, data))
    whole = epiloom.Noise(
        log_density, variance=lambda mean, scale: 2 * jnp.square(scale), support="real"
    )
    found = epiloom.filter(model.set({"observations.cases.noise": whole}), data, "ukf")
    assert found.log_likelihood == pytest.approx(stats.norm(12, 18**0.5).logpdf([-0.5, 13]).sum())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"noise": "binomial"}, "probability: is missing"),
        (
            {"noise": "binomial", "probability": 0.5, "mean": "count"},
            "mean: does not go with binomial",
        ),
        ({"noise": "lognormal", "sd": 1}, "sd: does not go with lognormal"),
        ({"noise": "binomial", "probability": 1.5}, "must be from 0 to 1"),
        ({"noise": "exact", "outliers": 0.1}, "does not go with exact"),
    ],
)
def test_keys_that_do_not_suit_the_noise_are_refused(keys, words):
    assert words in refusal(noisy, **keys)


def test_data_outside_the_support_are_refused():
    model = noisy(noise="lognormal", sigma=1)
    assert "needs positive values" in refusal(filtered, model, frame(day=[1, 2], cases=[0.5, 0]))
