"""Engines on random models, whose states and posteriors are known by summing or by algebra."""

import jax
import numpy as np
import numpyro
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from support import CONJUGATE, COUNTS, DAILY_COUNTS, arrivals, frame, refusal

import epiloom

# Poisson arrivals, each day's seen through Poisson noise.
NOISY = CONJUGATE.set(dynamics="discrete")
RATES, HIDDEN = np.linspace(4, 25, 400), np.arange(70)
JOINT = stats.poisson.pmf(HIDDEN, RATES[:, None, None]) * stats.poisson.pmf(np.c_[COUNTS], HIDDEN)
DENSITY = stats.gamma(10).pdf(RATES) * JOINT.sum(axis=2).prod(axis=1)


def moments(values, weights):
    mean = np.average(values, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=weights))


@pytest.mark.parametrize(("method", "particles"), [("auto", 256), ("pmmh", 8)])
def test_particle_chains_are_exact_in_parameters_and_paths_however_few_the_particles(
    method, particles
):
    fit = epiloom.fit(NOISY.set({"filter.particles": particles}), DAILY_COUNTS, method)
    mean, sd = moments(RATES, DENSITY)
    assert fit.posterior["daily"].mean() == pytest.approx(mean, abs=0.12 * sd)
    assert fit.posterior["daily"].std() == pytest.approx(sd, rel=0.08)
    assert fit.log_evidence == pytest.approx(np.log(np.trapezoid(DENSITY, RATES)), abs=0.1)
    given_rate = JOINT / JOINT.sum(axis=2, keepdims=True)
    expected = np.average(given_rate @ HIDDEN, axis=0, weights=DENSITY)
    arrived = np.diff(fit.paths["X"], prepend=0)
    np.testing.assert_allclose(arrived.mean(axis=(0, 1)), expected, atol=0.35)
    assert (fit.method, fit.verdict.exact, fit.verdict.trusted) == ("pmmh", True, True)
    assert ("unscented Kalman filter proposed" in fit.account) == (method == "auto")


def test_a_proposal_that_collapses_is_rejected_and_every_path_meets_exact_counts():
    model = NOISY.set({"observations.cases.noise": "exact", "daily.rate": 5})
    counts = [1, 3, 0, 2, 6, 1]
    fit = epiloom.fit(model, frame(day=range(1, 7), cases=counts), "pmmh")
    assert (fit.paths["X"] == np.cumsum(counts)).all()
    exact = stats.gamma(10 + sum(counts), scale=1 / 11)
    assert fit.posterior["daily"].mean() == pytest.approx(exact.mean(), abs=0.12 * exact.std())


@pytest.mark.slow
def test_the_particle_count_rises_until_the_variance_is_about_one():
    model = NOISY.set({"observations.cases.noise": "exact"})
    fit = epiloom.fit(
        model, frame(day=range(1, 61), cases=COUNTS * 6), epiloom.PMMH(iterations=300)
    )
    score = epiloom.log_likelihood(model, frame(day=range(1, 61), cases=COUNTS * 6), fit.filter)
    assert fit.filter.particles > 256
    assert 0.15 < np.var([score({"daily": 12.7}, jax.random.key(i)) for i in range(100)]) < 1.6


def test_out_of_reach_the_default_says_that_it_approximates():
    with pytest.warns(UserWarning, match="An exact fit is out of reach"):
        fit = epiloom.fit(NOISY, DAILY_COUNTS, epiloom.Automatic(minutes=1e-6))
    assert not fit.verdict.exact
    mean, sd = moments(RATES, DENSITY)
    assert fit.posterior["daily"].mean() == pytest.approx(mean, abs=0.3 * sd)
    people = epiloom.forecast(fit, horizon=1).states["X"]
    assert (people == people.round()).all()
    assert people.mean() == pytest.approx(11 * mean + 1, abs=4)


def test_a_large_state_is_approximated_even_if_the_particle_filter_is_named():
    """The sum of fifty places' arrivals is that of one place."""
    flows = {"arrival": {"to": "X", "rate": "daily / 50"}}
    model = NOISY.set(strata={"place": {"levels": 50}}, flows=flows)
    with pytest.warns(UserWarning, match="An exact fit is out of reach"):
        fit = epiloom.fit(model, DAILY_COUNTS, epiloom.Automatic(minutes=1e-6), filter="particle")
    mean, sd = moments(RATES, DENSITY)
    assert fit.method == "eki"
    assert fit.posterior["daily"].mean() == pytest.approx(mean, abs=0.3 * sd)


# A random walk about an unknown level, seen through normal noise: all is jointly normal.
WALK = arrivals(
    parameters={"level": {"prior": "normal", "mean": 0, "sd": 2}, "daily": 1},
    latents={
        "x": {
            "process": "random_walk",
            "link": "identity",
            "median": "level",
            "sigma": 0.5,
            "initial_sd": 1,
        }
    },
    observations={"y": {"occupancy": "X", "mean": "x + 0 * count", "noise": "normal", "sd": 0.8}},
    start=0,
)
SEEN = np.array([1.2, 2.0, np.nan, 3.1, 2.2, 2.9])
DAYS = np.arange(1, 7)


def walks_posterior():
    """The mean and covariance of the level, and then of the walk on each day."""
    prior = np.full((7, 7), 4.0)
    prior[1:, 1:] += 1 + 0.25 * np.minimum.outer(DAYS, DAYS)
    seen = DAYS[~np.isnan(SEEN)]
    gain = prior[:, seen] @ np.linalg.inv(prior[np.ix_(seen, seen)] + 0.64 * np.eye(len(seen)))
    return gain @ SEEN[seen - 1], prior - gain @ prior[seen]


@pytest.mark.parametrize(
    ("method", "filter", "tolerance"),
    [
        ("map", "ukf", 0.1),
        ("eki", "ukf", 0.1),
        ("pmmh", "ukf", 0.1),
        ("eki", "enkf", 0.2),
        pytest.param("nuts", "ukf", 0.12, marks=pytest.mark.slow),
    ],
)
def test_gaussian_filters_give_the_joint_law_of_a_linear_model(method, filter, tolerance):
    fit = epiloom.fit(WALK, frame(day=DAYS, y=SEEN), method, filter=filter)
    mean, covariance = walks_posterior()
    assert fit.parameters["mean"][0] == pytest.approx(mean[0], abs=0.1)
    assert fit.parameters["sd"][0] ** 2 == pytest.approx(covariance[0, 0], rel=0.15)
    np.testing.assert_allclose(fit.states["x"].sel(statistic="mean"), mean[1:], atol=tolerance)
    level = fit.posterior["level"].sel(draw=fit.paths["draw"]).values.reshape(-1, 1)
    joint = np.cov(np.hstack([level, fit.paths["x"].values.reshape(len(level), -1)]).T)
    np.testing.assert_allclose(joint[1:], covariance[1:], atol=0.2 if filter == "enkf" else 0.07)
    assert not fit.verdict.exact


def test_a_model_without_priors_is_forecast_from_any_filter():
    model, data = WALK.set(level=0), frame(day=DAYS, y=SEEN)
    fit, filtered = epiloom.fit(model, data, filter="ukf"), epiloom.filter(model, data, "ukf")
    assert fit.log_likelihood == pytest.approx(filtered.log_likelihood)
    mean, sd = filtered.states["x"].values[-1, :2]
    ahead = epiloom.forecast(fit, horizon=1).draws["y"]
    assert ahead.mean() == pytest.approx(mean, abs=0.08)
    assert ahead.var() == pytest.approx(sd**2 + 0.25 + 0.64, rel=0.1)


def test_a_guide_never_hides_a_formulas_fault():
    model = NOISY.set(daily={"prior": "normal", "mean": 10, "sd": 6})
    message = refusal(epiloom.fit, model, DAILY_COUNTS)
    assert "flows.arrival.rate: is -" in message
    assert "This was with daily = -" in message


def test_the_likelihood_serves_a_users_own_numpyro_model():
    observe = epiloom.likelihood_factor(CONJUGATE, DAILY_COUNTS)

    def model():
        observe("counts", {"daily": numpyro.sample("daily", numpyro.distributions.Gamma(10, 1))})

    value, slope = jax.value_and_grad(lambda x: log_density(model, (), {}, {"daily": x})[0])(12.0)
    assert value == pytest.approx(
        stats.gamma(10).logpdf(12) + stats.poisson.logpmf(COUNTS, 12).sum()
    )
    assert slope == pytest.approx((9 + sum(COUNTS)) / 12 - 11)
    assert "noise would mislead" in refusal(
        epiloom.likelihood_factor, NOISY, DAILY_COUNTS, "particle"
    )


def test_abc_needs_no_filter_where_counts_are_exact_and_large():
    model = NOISY.set({"observations.cases.noise": "exact", "flows.arrival.rate": "1e5 * daily"})
    counts = np.random.default_rng(0).poisson(1.2e6, 10)
    fit = epiloom.fit(model, DAILY_COUNTS.assign(cases=counts), epiloom.ABC(simulations=8000))
    assert fit.posterior["daily"].mean() == pytest.approx(counts.mean() / 1e5, abs=0.01)
    np.testing.assert_allclose(fit.paths["X"][..., -1], 1e6 * fit.posterior["daily"], rtol=2e-3)


@pytest.mark.slow
def test_an_update_stays_exact_when_revisions_leave_the_earlier_draws_far_behind():
    earlier = epiloom.fit(NOISY, DAILY_COUNTS.assign(cases=3), epiloom.Automatic(minutes=0.2))
    fit, (mean, sd) = earlier.update(DAILY_COUNTS), moments(RATES, DENSITY)
    assert (fit.verdict.exact, fit.filter.particles) == (True, 256)
    assert fit.posterior["daily"].mean() == pytest.approx(mean, abs=0.12 * sd)


@pytest.mark.parametrize("method", ["auto", "pmmh"])
def test_with_every_observation_blank_particle_chains_return_the_prior(method):
    draws = epiloom.fit(NOISY, DAILY_COUNTS.assign(cases=np.nan), method).posterior["daily"]
    assert stats.kstest(draws.values.ravel(), stats.gamma(10).cdf).statistic < 0.06
